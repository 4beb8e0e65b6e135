"""Generates whole kernels, for one pass or for a queue of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fusefft.algorithms.stages import tiled_lines
from fusefft.codegen.gpu.body import Body
from fusefft.codegen.gpu.tiling import Item, Tile, Tiling
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int, as_int, int_variable
from fusefft.ir.memory import Buffer, Space, load_int
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import (
    BLOCK,
    THREAD,
    TILE,
    AwaitCount,
    Barrier,
    CountDone,
    Declare,
    Kernel,
    Statement,
    StoreWord,
    TakeTicket,
    guarded,
)
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import COUNTERS, TICKET_BYTES, Queue, Schedule, tile_budget

FIRST_TILE = "first_tile"
"""The argument of a kernel whose tiles are too many for one launch."""

_ITEMS = "items"


@dataclass(frozen=True)
class GpuKernel:
    """Holds a kernel, its count of tiles, and the arguments that the plan alone decides."""

    kernel: Kernel
    tiles: int
    arguments: Mapping[str, int]


def generate(pass_: Pass, schedule: Schedule | Queue, limits: Limits) -> GpuKernel:
    """Return the kernel that runs a pass with this schedule."""
    return (
        _queue(pass_, schedule, limits)
        if isinstance(schedule, Queue)
        else _single(pass_, schedule, limits)
    )


def _single(pass_: Pass, schedule: Schedule, limits: Limits) -> GpuKernel:
    outermost = schedule.groups[-1].dims[-1:]
    is_open = bool(outermost) and outermost[0] in pass_.batch
    tiling = Tiling(tiled_lines(pass_, schedule.staging), schedule.groups, is_open)
    cluster = schedule.cluster
    if tiling.tiles * cluster <= limits.largest_grid:
        number = int_variable(BLOCK, 0, tiling.most_tiles * cluster - 1) // cluster
    else:
        number = int_variable(BLOCK, 0, limits.largest_grid - 1) // cluster
        number = (number + int_variable(FIRST_TILE, 0, tiling.most_tiles)).clamp(tiling.most_tiles)
    budget = tile_budget(limits, schedule.blocks)
    body = Body(pass_, schedule, Tile(tiling, number), limits, budget)
    kernel = Kernel(
        "transform",
        body.statements,
        pass_.precision,
        schedule.threads,
        schedule.blocks,
        body.shared_bytes,
        cluster,
        limits.fp64,
    )
    return GpuKernel(kernel, tiling.tiles, tiling.arguments)


def _queue(pass_: Pass, queue: Queue, limits: Limits) -> GpuKernel:
    first = queue.parts[0][1]
    items = Tiling(pass_.span.lines, [queue.items], queue.items.dims[-1] in pass_.batch)
    tilings = [
        Tiling(queue.items.one_tile_of(tiled_lines(part, schedule.staging)), schedule.groups)
        for part, schedule in queue.parts
    ]
    tickets = _Tickets(queue, items, [tiling.tiles for tiling in tilings])
    leads = int_variable(THREAD, 0, first.threads - 1).equals(0)
    budget = tile_budget(limits, first.blocks) - TICKET_BYTES

    ticket = int_variable("ticket", 0, tickets.most)
    work: list[Statement] = []
    tile_bytes = 0
    for number, ((part, schedule), tiling) in enumerate(zip(queue.parts, tilings, strict=True)):
        is_mine, item, tile = tickets.decode(ticket, number)
        is_last = number == len(queue.parts) - 1
        own_tile = Tile(
            tiling,
            tile,
            Item(items, item, queue.slots),
            load_cache="coherent" if number else "stream",
            store_cache="stream" if is_last else "",
        )
        before_store = tickets.slot_freed(item, number) if part.target.is_ring else []
        body = Body(part, schedule, own_tile, limits, budget, guarded(leads, before_store))
        tile_bytes = max(tile_bytes, body.shared_bytes)
        done: list[Statement] = []
        if not is_last or part.source.is_ring:
            done = [Barrier(), *guarded(leads, [CountDone(*tickets.counter(item, number))])]
        work += guarded(is_mine, [*body.statements, *done])

    word = -(-tile_bytes // TICKET_BYTES) * TICKET_BYTES
    words = Buffer(TILE, Scalar.INT32, 4, Space.SHARED)
    taken = int_variable("taken", 0, tickets.most)
    start = [
        TakeTicket(tickets.counters, as_int(0), taken),
        StoreWord(words, as_int(word // 4), taken),
        *tickets.input_ready(taken),
    ]
    share = Declare(ticket, load_int(words, as_int(word // 4)))
    statements = [*guarded(leads, start), Barrier(), share, *work]
    kernel = Kernel(
        "transform",
        statements,
        pass_.precision,
        first.threads,
        first.blocks,
        word + TICKET_BYTES,
        fp64=limits.fp64,
    )
    return GpuKernel(kernel, tickets.count, {**items.arguments, _ITEMS: items.tiles})


@dataclass(frozen=True)
class _Tickets:
    """Works out which tile of which item a ticket stands for, and what that must wait for."""

    queue: Queue
    items: Tiling
    tiles: list[int]

    counters = Buffer(COUNTERS, Scalar.UINT32, 4)
    most = 2**31 - 1

    @property
    def count(self) -> int:
        return (self.items.tiles + self.queue.lag * (len(self.tiles) - 1)) * sum(self.tiles)

    def decode(self, ticket: Int, part: int) -> tuple[Bool, Int, Int]:
        """Return whether the ticket is for pass number `part`, and if so its item and its tile."""
        round_number, in_round = divmod(ticket, sum(self.tiles))
        item, tile = round_number - part * self.queue.lag, in_round - sum(self.tiles[:part])
        is_mine = (tile >= 0) & (tile < self.tiles[part])
        is_mine &= (item >= 0) & (item < int_variable(_ITEMS, 1, self.most))
        return is_mine, item.clamp(self.items.most_tiles), tile.clamp(self.tiles[part])

    def counter(self, item: Int, part: int) -> tuple[Buffer, Int]:
        return self.counters, item * len(self.tiles) + part + 1

    def input_ready(self, ticket: Int) -> list[Statement]:
        """Wait for the item's previous pass."""
        statements: list[Statement] = []
        for part in range(1, len(self.tiles)):
            is_mine, item, _ = self.decode(ticket, part)
            wait = AwaitCount(*self.counter(item, part - 1), self.tiles[part - 1])
            statements += guarded(is_mine, [wait])
        return statements

    def slot_freed(self, item: Int, part: int) -> list[Statement]:
        """Wait for the last reader of the ring's slot that this part is about to fill."""
        earlier = item - self.queue.slots
        wait = AwaitCount(*self.counter(earlier, part + 1), self.tiles[part + 1])
        return guarded(earlier >= 0, [wait])
