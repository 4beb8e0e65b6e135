"""Lists the queues that run several passes in one launch, with the cache between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fusefft.algorithms.elementwise import Combine, Invoke
from fusefft.ir.callback import operation_count
from fusefft.model.limits import Limits
from fusefft.model.operations import flattened
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow
from fusefft.model.schedule import LineGroup, Queue, Schedule
from fusefft.planning import buffers
from fusefft.planning.cutting import packed_port
from fusefft.planning.gpu.cost import Demand, estimate, register_cap, registers_needed
from fusefft.planning.gpu.grid import Array
from fusefft.planning.gpu.rates import Rates
from fusefft.planning.gpu.schedules import grids, schedule_at, stagings

MOST_PARTS = 4

REGISTER_DOUBT = 1.1
"""A part is offered even if it is predicted to need so many times the registers that it has."""

_LIGHT_CALLBACKS, _HEAVY_CALLBACKS, _CROWDED_CODE = 24, 40, 0.25
"""Operations of callbacks that cost a queue nothing, the further ones that cost most, and that."""

_THREADS = np.array([128, 192, 256, 320, 384, 512, 640, 1024])
_BLOCKS = np.array([1, 2, 3, 4, 5, 6, 8])
_LEADS = np.array([0.4, 0.7, 1.1])[:, None, None]
"""How far one pass may run ahead of the next, as a share of the blocks that run at once."""


def item_group(whole: Pass) -> LineGroup | None:
    """Group the lines that all passes share, with as many to an item as keep accesses wide."""
    lines = whole.span.lines
    strides = [whole.load_strides, whole.store_strides]
    nearest = {d: min(s[d] or math.inf for s in strides) for d, n in lines.items() if n > 1}
    if not nearest:
        return None
    dims = tuple(sorted(nearest, key=lambda dim: nearest[dim]))
    return LineGroup(dims, min(lines[dims[0]], max(1, int(128 // nearest[dims[0]]))))


def item_count(whole: Pass, items: LineGroup) -> int:
    return -(-whole.span.line_count // items.width)


def item_bytes(whole: Pass, items: LineGroup) -> int:
    return whole.span.line_elements * items.width * 2 * whole.precision.size


def is_worth_queueing(whole: Pass, limits: Limits) -> bool:
    """Return whether an item is large for a tile but fits the cache, which the whole does not."""
    items = item_group(whole)
    if not limits.blocks_can_wait or items is None:
        return False
    size = item_bytes(whole, items)
    total = size * whole.span.line_count // items.width
    return limits.tile_bytes / 4 < size <= limits.cache_bytes / 2.9 < total / 2


def connected(whole: Pass, parts: Sequence[Pass], items: LineGroup, slots: int) -> list[Pass]:
    """Return the parts with their final ports: between two of them the target, or a ring."""
    bound = [replace(part, overflow=Overflow.IGNORE) for part in parts]
    bound[0] = replace(bound[0], source=whole.source)
    bound[-1] = replace(bound[-1], target=whole.target, overflow=whole.overflow)
    for number in range(len(parts) - 1, 0, -1):
        port = buffers.source_within_target(bound[number])
        if port and (port.is_ring or any(each and each.is_updated for each in whole.parameters)):
            port = None
        if port and whole.is_in_place:
            first = replace(bound[0], target=port)
            port = port if number > 1 or buffers.may_run_in_place(first) else None
        if port is None:
            scratch = parts[number].source
            extents = items._replace(width=items.width * slots).one_tile_of(scratch.signal.shape)
            signal = scratch.signal._replace(shape=extents)
            ring = packed_port(f"ring{number}", signal, scratch.byte_strides, whole.precision)
            port = replace(ring, is_ring=True)
        bound[number] = replace(bound[number], source=port)
        bound[number - 1] = replace(bound[number - 1], target=port)
    return bound


def unwound(whole: Pass, parts: Sequence[Pass], items: LineGroup) -> list[Pass]:
    """Return the parts as the cost model must see them, with rings as long as the data."""
    return connected(whole, parts, items, item_count(whole, items))


@dataclass
class _Best:
    """Holds a part's cheapest schedule so far, for each count of threads and of blocks."""

    cost: Array
    demand: Array
    tiles: Array
    makers: dict[tuple[int, int], Callable[[], Schedule]]
    table_bytes: float = 0


def _best_of(
    pass_: Pass, items: LineGroup, repeats: int, limits: Limits, rates: Rates, is_quick: bool
) -> _Best:
    threads = _THREADS[limits.block_threads >= _THREADS]
    shape = (len(threads), len(_BLOCKS))
    best = _Best(
        np.full(shape, np.inf), np.zeros((len(Demand._fields), *shape)), np.ones(shape), {}
    )
    for staging, work in stagings(pass_, is_quick):
        best.table_bytes = work.shared_table_bytes
        for flat in grids(work, items.one_tile_of(work.lines), threads, limits, False):
            grid = replace(
                flat,
                last_width=flat.last_width[..., None],
                threads=flat.threads[..., None],
                cluster=1,
                blocks=_BLOCKS,
                items=repeats,
            )
            result = estimate(grid, limits, rates)
            halved = result.demand._replace(
                loads=result.demand.loads / 2, stores=result.demand.stores / 2
            )
            # A kernel that spills is compiled again for fewer blocks, which would slow every part.
            cap = register_cap(grid.threads, _BLOCKS, limits)
            has_room = (registers_needed(grid, rates) <= REGISTER_DOUBT * cap) | (_BLOCKS == 1)
            costs = np.where(result.fits & has_room, halved.time(rates), np.inf)
            rows = costs.argmin(axis=0)
            *demands, tiles, _ = np.broadcast_arrays(*result.demand, grid.tiles, costs)
            least = costs.min(axis=0)
            better = least < best.cost
            cells = rows[better], *np.nonzero(better)
            best.cost[better], best.tiles[better] = least[better], tiles[cells]
            best.demand[:, better] = [demand[cells] for demand in demands]
            for cell in zip(*(each.tolist() for each in cells), strict=True):
                best.makers[cell[1:]] = partial(schedule_at, staging, grid, _BLOCKS, cell)
    return best


def queue_time(
    whole: Pass,
    parts: Sequence[Pass],
    demands: Sequence[Demand],
    table_bytes: float,
    lag: Array,
    lead: Array,
    limits: Limits,
    rates: Rates,
) -> Array:
    """Predict a queue's cycles.

    Only the ends reach main memory, and as much of the middle and the tables as the cache cannot
    keep. A share counts even so, since the cache is not much faster than main memory.

    Args:
        table_bytes: What all parts read of tables and parameters, for one item.
        lead: The tiles of `lag` rounds, as a share of the blocks that run at once.
    """
    items = item_group(whole)
    assert items is not None
    # The cache must hold a ring whole, and of the target what lies between two passes.
    rings = sum(part.source.is_ring for part in parts)
    held = rings * slots_for(lag) + (len(parts) - 1 - rings) * (lag + 1)
    crowding = held * item_bytes(whole, items) / (limits.cache_bytes * rates.queue_cache)
    missed = 1 - (1 - rates.queue_share) / (1 + crowding**rates.queue_sharpness)
    total = Demand(*(sum(each) for each in zip(*demands, strict=True)))
    loads, stores = demands[0].loads, demands[-1].stores
    tables = table_bytes * item_count(whole, items) / limits.cores / rates.memory_bytes
    stall = rates.queue_stall + rates.ring_stall * rings
    time = total._replace(
        loads=loads + (total.loads - loads + tables) * missed,
        stores=stores + (total.stores - stores) * missed,
        latency=total.latency * (1 + stall * np.maximum(rates.queue_lead - lead, 0)),
    ).time(rates)
    filling = (len(parts) - 1) * lag / item_count(whole, items) / 4
    # Parts that wait for arithmetic gain nothing, and crowd each other out of the code's cache.
    callbacks = (
        op.callback for op in flattened(whole.operations) if isinstance(op, Invoke | Combine)
    )
    heavy = max(sum(operation_count(each.roots) for each in callbacks) - _LIGHT_CALLBACKS, 0)
    time = time * (1 + min(heavy / _HEAVY_CALLBACKS, 1) * _CROWDED_CODE)
    further_parts = rates.queue_part * (len(parts) - 2) * (1 + rings)
    return time * (1 + filling + further_parts + rates.ring * rings)


def ranked(
    whole: Pass, parts: Sequence[Pass], limits: Limits, rates: Rates, is_quick: bool = False
) -> list[tuple[float, Queue]]:
    """Return queues of `parts`, a cut of `whole`, cheapest first. Parts share a launch shape."""
    items = item_group(whole)
    assert items is not None
    count, sketch = item_count(whole, items), unwound(whole, parts, items)
    bests = [_best_of(pass_, items, count, limits, rates, is_quick) for pass_ in sketch]
    tiles, resident = sum(best.tiles for best in bests), limits.cores * _BLOCKS
    lags = np.ceil(_LEADS * resident / tiles)
    demands = [Demand(*best.demand) for best in bests]
    tables, leads = sum(best.table_bytes for best in bests), lags * tiles / resident
    costs = queue_time(whole, sketch, demands, tables, lags, leads, limits, rates)
    fits = tiles * (count + lags * len(parts)) < min(limits.largest_grid, 2**31)
    fits &= np.isfinite(sum(best.cost for best in bests))
    found: dict[Queue, float] = {}
    cells = sorted(map(tuple, np.argwhere(fits)), key=lambda cell: costs[cell])
    for cell in cells[: 1 if is_quick else 10]:
        schedules = [best.makers[cell[1:]]() for best in bests]
        found.setdefault(queue_of(whole, parts, schedules, int(lags[cell])), float(costs[cell]))
    return [(cost, queue) for queue, cost in found.items()]


def slots_for(lag: Array) -> Array:
    """Return how many items a ring holds.

    A slot is free `lag + 1` rounds on. Its next writer waits late, so less slack will do.
    """
    return lag + 1 + lag // 2


def queue_of(
    whole: Pass, parts: Sequence[Pass], schedules: Sequence[Schedule], lag: int, slots: int = 0
) -> Queue:
    """Return the queue that runs `parts` with these schedules."""
    items, slots = item_group(whole), slots or slots_for(lag)
    assert items is not None
    passes = connected(whole, parts, items, slots)
    return Queue(tuple(zip(passes, schedules, strict=True)), items, lag, slots)
