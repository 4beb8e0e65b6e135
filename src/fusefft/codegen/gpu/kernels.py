"""Generates whole kernels, for one pass or for a queue of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fusefft.algorithms.stages import tiled_lines
from fusefft.codegen.gpu.body import Body, Hooks
from fusefft.codegen.gpu.prefetch import prefetches
from fusefft.codegen.gpu.tiling import Item, Tile, Tiling
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int, int_variable
from fusefft.ir.memory import Buffer
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import (
    BLOCK,
    THREAD,
    AwaitCount,
    Barrier,
    CountDone,
    Kernel,
    Statement,
    guarded,
)
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import COUNTERS, Queue, Schedule, tile_budget
from fusefft.model.sizes import Formula, formula

FIRST_TILE = "first_tile"
"""The argument of a kernel whose tiles are too many for one launch."""

_ITEMS = "items"


@dataclass(frozen=True)
class GpuKernel:
    """Holds a kernel, its count of tiles, and the arguments that follow from the sizes.

    Attributes:
        most_tiles: What the kernel can number.
        counters: The words that a queue needs cleared.
    """

    kernel: Kernel
    tiles: Formula
    most_tiles: int
    arguments: Mapping[str, Formula]
    counters: Formula = 0


def generate(pass_: Pass, schedule: Schedule | Queue, limits: Limits) -> GpuKernel:
    """Return the kernel that runs a pass with this schedule."""
    return (
        _queue(pass_, schedule, limits)
        if isinstance(schedule, Queue)
        else _single(pass_, schedule, limits)
    )


def _single(pass_: Pass, schedule: Schedule, limits: Limits) -> GpuKernel:
    tiling = Tiling(tiled_lines(pass_, schedule.staging), schedule.groups, dict(pass_.open_extents))
    cluster = schedule.cluster
    most_tiles = tiling.most_tiles
    if pass_.open_extents or most_tiles * cluster <= limits.largest_grid:
        most_tiles = min(most_tiles, limits.largest_grid // cluster)
        number = int_variable(BLOCK, 0, most_tiles * cluster - 1) // cluster
    else:
        number = int_variable(BLOCK, 0, limits.largest_grid - 1) // cluster
        number = (number + int_variable(FIRST_TILE, 0, most_tiles)).clamp(most_tiles)
    budget = tile_budget(limits, schedule.blocks)
    tile = Tile(tiling, number)
    hooks = Hooks(while_loading=prefetches(pass_, schedule, tile, limits))
    body = Body(pass_, schedule, tile, limits, budget, hooks)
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
    arguments = {name: formula(count) for name, count in tiling.arguments.items()}
    return GpuKernel(kernel, formula(tiling.true_tiles), most_tiles, arguments)


def _queue(pass_: Pass, queue: Queue, limits: Limits) -> GpuKernel:
    first = queue.parts[0][1]
    items = Tiling(pass_.span.lines, [queue.items], dict(pass_.open_extents))
    tilings = [
        Tiling(queue.items.one_tile_of(tiled_lines(part, schedule.staging)), schedule.groups)
        for part, schedule in queue.parts
    ]
    order = _BlockOrder(queue, items, [tiling.tiles for tiling in tilings])
    # The last thread is the likeliest to have no point of its own.
    signals = int_variable(THREAD, 0, first.threads - 1).equals(first.threads - 1)
    budget = tile_budget(limits, first.blocks)

    statements: list[Statement] = []
    tile_bytes = 0
    for number, ((part, schedule), tiling) in enumerate(zip(queue.parts, tilings, strict=True)):
        is_mine, item, tile = order.decode(number)
        is_last = number == len(queue.parts) - 1
        own_tile = Tile(
            tiling,
            tile,
            Item(items, item, queue.slots),
            load_cache="coherent" if number else "stream",
            store_cache="stream" if is_last else "",
        )
        slot_freed = order.finished(item - queue.slots, number + 1) if part.target.is_ring else []
        done = guarded(signals, [CountDone(*order.counter(item, number))])
        hooks = Hooks(
            before_store=guarded(signals, slot_freed),
            after_load=done if is_last and part.source.is_ring else [],
        )
        body = Body(part, schedule, own_tile, limits, budget, hooks)
        tile_bytes = max(tile_bytes, body.shared_bytes)
        start = [*guarded(signals, order.finished(item, number - 1)), Barrier()] if number else []
        end = [] if is_last else [Barrier(), *done]
        statements += guarded(is_mine, [*start, *body.statements, *end])

    kernel = Kernel(
        "transform",
        statements,
        pass_.precision,
        first.threads,
        first.blocks,
        tile_bytes,
        fp64=limits.fp64,
    )
    counts = {**items.arguments, _ITEMS: items.true_tiles}
    arguments = {name: formula(count) for name, count in counts.items()}
    counters = formula(items.true_tiles * len(queue.parts))
    most_blocks = min(limits.largest_grid, order.most)
    return GpuKernel(kernel, formula(order.blocks), most_blocks, arguments, counters)


@dataclass(frozen=True)
class _BlockOrder:
    """Works out which tile of which item a queue's block has, and counts the finished tiles."""

    queue: Queue
    items: Tiling
    tiles: list[int]

    counters = Buffer(COUNTERS, Scalar.UINT32, 4)
    most = 2**31 - 1

    @property
    def blocks(self) -> Int:
        return (self.items.true_tiles + self.queue.lag * (len(self.tiles) - 1)) * sum(self.tiles)

    def decode(self, part: int) -> tuple[Bool, Int, Int]:
        """Return whether the block runs pass number `part`, and if so its item and its tile."""
        round_number, in_round = divmod(int_variable(BLOCK, 0, self.most), sum(self.tiles))
        item, tile = round_number - part * self.queue.lag, in_round - sum(self.tiles[:part])
        is_mine = (tile >= 0) & (tile < self.tiles[part])
        is_mine &= (item >= 0) & (item < int_variable(_ITEMS, 1, self.most))
        return is_mine, item.clamp(self.items.most_tiles), tile.clamp(self.tiles[part])

    def counter(self, item: Int, part: int) -> tuple[Buffer, Int]:
        return self.counters, item * len(self.tiles) + part

    def finished(self, item: Int, part: int) -> list[Statement]:
        """Wait for all of an item's tiles in one pass. A negative item has none."""
        return guarded(item >= 0, [AwaitCount(*self.counter(item, part), self.tiles[part])])
