"""Lists the schedules of one pass, and ranks them by the cost model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from fusefft.algorithms.elementwise import Combine, Unroll, has_sum_loops, line_sums_of
from fusefft.algorithms.fourstep import Digits
from fusefft.algorithms.line_groups import Group
from fusefft.algorithms.rader import keeps_rader_whole
from fusefft.algorithms.real import Tangle, Untangle
from fusefft.algorithms.stages import distinct_dfts, packed_dfts, steps_of
from fusefft.ir.scalar import Scalar
from fusefft.model.limits import Limits
from fusefft.model.operations import Shape, is_anchor
from fusefft.model.passes import Pass
from fusefft.model.schedule import CACHE_LINE, LineGroup, Schedule, Staging
from fusefft.planning.gpu.cost import estimate
from fusefft.planning.gpu.grid import Array, ScheduleGrid
from fusefft.planning.gpu.radices import factorings
from fusefft.planning.gpu.rates import Rates
from fusefft.planning.gpu.workload import Access, ClusterOption, Workload, workload

_LARGEST_RADIX = {Scalar.FLOAT32: 36, Scalar.FLOAT64: 25}
_MOST_STAGINGS = 6
_SMALLEST_TILE_BYTES = 2048
_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, *(2**k for k in range(5, 13)))

_PRODUCT_THREADS = 64
"""A matrix product's threads take so many registers that only small blocks fill a core evenly."""


def stagings(pass_: Pass, is_quick: bool = False) -> Iterator[tuple[Staging, Workload]]:
    """Yield the radices and copies worth weighing for a pass, each with its workload.

    Args:
        is_quick: Yield only the likeliest, which is enough to compare passes by.
    """
    has_line_sums, span = bool(line_sums_of(pass_.operations)), pass_.span
    splits = [op for op in span.loading if isinstance(op, Digits) and not isinstance(op, Group)]
    if has_line_sums and any(dim in span.lines for op in splits for dim in op.dims):
        return  # the tile has only a part of each line
    largest = _LARGEST_RADIX[pass_.precision]
    dfts, mirrorable = distinct_dfts(span.core), [*packed_dfts(span.core).values()]
    anchors = [operation for operation in span.core if is_anchor(operation)]
    is_filter = any((type(a), type(b)) == (Untangle, Tangle) for a, b in pairwise(anchors))
    combined = {dim for op in anchors if isinstance(op, Combine) for dim in op.dims}
    if combined - {dft.dim for dft in dfts} and not is_filter:
        mirrorable = []  # a few lines of an odd count of points would leave many threads idle
    options = [list(enumerate(factorings(dft.length, largest))) for dft in dfts]
    if len(options) > 3:
        options = [each[:1] for each in options]
    combinations = sorted(product(*options), key=lambda chosen: sum(rank for rank, _ in chosen))
    for number, chosen in enumerate(combinations[: 1 if is_quick else _MOST_STAGINGS]):
        falling = tuple(radices for _, radices in chosen)
        rising = tuple(radices[::-1] for radices in falling)
        orders = [falling, rising] if number < 2 and not is_quick else [falling]
        for radices in dict.fromkeys(orders):
            plain = workload(pass_, steps_of(pass_, Staging(radices)))
            yield Staging(radices), plain
            for copies in product(_copies(plain.load, plain), _copies(plain.store, plain)):
                if any(copies) and not (copies[0] and has_line_sums):
                    staging = Staging(radices, *copies)
                    yield staging, workload(pass_, steps_of(pass_, staging))
            packed = [own for dft, own in zip(dfts, radices, strict=True) if dft in mirrorable]
            if packed and all(len(own) > 1 and 2 * own[-1] <= largest for own in packed):
                staging = Staging(radices, is_mirrored=True)
                yield staging, workload(pass_, steps_of(pass_, staging))


def _copies(access: Access, work: Workload) -> Sequence[bool]:
    """Offer a copy step too if the threads' accesses scatter, or break off at the digit."""
    if access.digit is None:
        return (False,)
    step = access.strides[access.digit]
    others = [s for dim, s in access.strides.items() if s and access.extents[dim] > 1]
    is_broken = 0 < step < CACHE_LINE and (step % 32 != 0 or step <= 64) and len(others) > 1
    is_permuted = min(others, default=0) > CACHE_LINE
    return (False, True) if is_broken or is_permuted else (False,)


def _fast_lines(access: Access, lines: Shape) -> list[str]:
    """Return the dimensions of lines whose neighbours are nearer than any within a line."""
    within = (
        s for d, s in access.strides.items() if d not in lines and access.extents[d] > 1 and s
    )
    nearest = min(within, default=math.inf)
    if access.digit and access.digit in lines and access.extents[access.digit] > 1:
        nearest = access.strides[access.digit] or math.inf
    fast = [
        dim for dim, extent in lines.items() if extent > 1 and 0 < access.strides[dim] < nearest
    ]
    return sorted(fast, key=lambda dim: access.strides[dim])


def groupings(work: Workload, lines: Shape) -> Iterator[tuple[LineGroup, ...]]:
    """Yield the groupings of the lines. The last group's width is yet to be chosen."""
    loads, stores = _fast_lines(work.load, lines), _fast_lines(work.store, lines)
    guide, fast = (work.load, loads) if loads or not stores else (work.store, stores)
    dims = [dim for dim, extent in lines.items() if extent > 1]
    dims.sort(key=lambda dim: guide.strides[dim] or math.inf)
    yield (LineGroup(tuple(dims), 0),)
    if loads and stores and loads[0] != stores[0]:  # a transposition between lines
        width = min(lines[stores[0]], CACHE_LINE // work.store.element_bytes)
        others = LineGroup(tuple(dim for dim in dims if dim != stores[0]), 0)
        yield from ((LineGroup((stores[0],), w), others) for w in {width, max(width // 2, 1)})
    elif 1 < (count := math.prod(lines[dim] for dim in fast)) < CACHE_LINE // guide.element_bytes:
        others = LineGroup(tuple(dim for dim in dims if dim not in fast), 0)
        yield LineGroup(tuple(fast), count), others  # a few channels: take them all


def _batch_first(groups: tuple[LineGroup, ...], work: Workload) -> tuple[LineGroup, ...]:
    """Number the tiles along the batch first, so that they share each part of a large table."""
    *others, last = groups
    count = len(work.batch)
    if not 0 < count < len(last.dims) or set(last.dims[-count:]) != set(work.batch):
        return groups
    return *others, LineGroup(last.dims[-count:], 1), LineGroup(last.dims[:-count], 0)


def grids(
    work: Workload, lines: Shape, thread_counts: Array, limits: Limits, is_alone: bool
) -> Iterator[ScheduleGrid]:
    """Yield grids with a row for each width and cluster, and a column for each thread count.

    Args:
        is_alone: Whether the pass has a launch of its own, and is not part of a queue.
    """
    has_large_tables = 0 < limits.cache_bytes / 8 < work.reread_bytes
    is_narrow = min(work.load.element_bytes, work.store.element_bytes) < 8
    for grouping in groupings(work, lines):
        groups = _batch_first(grouping, work) if is_alone and has_large_tables else grouping
        count = math.prod(lines[dim] for dim in groups[-1].dims)
        unit = work.tile_bytes * math.prod(group.width for group in groups[:-1])
        widths = sorted({min(width, count) for width in _WIDTHS})
        alone = [w for w in widths if w * unit <= limits.tile_bytes]
        alone = [w for w in alone if w * unit >= _SMALLEST_TILE_BYTES] or alone[-10:]
        options: list[tuple[ClusterOption | None, list[tuple[int, int]]]] = [
            (None, [(w, 1) for w in alone])
        ]
        for cluster_option in work.cluster_options if is_alone and limits.cluster > 1 else ():
            # Only for tiles that would otherwise have a core to themselves.
            large = [w for w in widths if w <= 32 and w * unit > limits.tile_bytes / 2]
            sizes = [
                size for size in range(2, limits.cluster + 1) if cluster_option.radix % size == 0
            ]
            pairs = [
                (w, size) for w in large for size in sizes if w * unit <= limits.tile_bytes * size
            ]
            options.append((cluster_option, pairs))
        for option, pairs in options:
            if pairs:
                width, cluster = np.array(pairs).T[..., None]
                grid = ScheduleGrid(
                    work, lines, groups, width, thread_counts[None, :], 1, option, cluster
                )
                yield from [grid, replace(grid, width=2)] if is_narrow else [grid]


def schedule_at(
    staging: Staging, grid: ScheduleGrid, blocks: Array, cell: tuple[int, ...]
) -> Schedule:
    """Return the schedule in one cell of a grid."""
    arrays = np.broadcast_arrays(grid.last_width, grid.threads, blocks, grid.cluster)
    last_width, threads, blocks, cluster = (int(array[cell]) for array in arrays)
    groups = (*grid.groups[:-1], grid.groups[-1]._replace(width=last_width))
    spread = grid.cluster_option.step if grid.cluster_option else 0
    return Schedule(staging, groups, threads, blocks, cluster, spread, grid.width)


def grid_of(
    pass_: Pass, schedule: Schedule, items: LineGroup | None = None, count: int = 0
) -> ScheduleGrid:
    """Return the grid of just this schedule; with `items`, in a queue of `count` of them."""
    work = workload(pass_, steps_of(pass_, schedule.staging))
    cluster_options = {
        cluster_option.step: cluster_option for cluster_option in work.cluster_options
    }
    return ScheduleGrid(
        work,
        items.one_tile_of(work.lines) if items else work.lines,
        schedule.groups,
        schedule.groups[-1].width,
        schedule.threads,
        schedule.width,
        cluster_options[schedule.spread] if schedule.cluster > 1 else None,
        schedule.cluster,
        schedule.blocks,
        count or None,
    )


def thread_counts(limits: Limits) -> Array:
    """Return the sizes of block worth weighing."""
    step = min(limits.subgroup, limits.block_threads)
    counts = np.arange(step, limits.block_threads + 1, step)
    return counts[(counts <= 384) | (counts % 64 == 0)]


def ranked(
    pass_: Pass, limits: Limits, rates: Rates, each: int = 1, is_quick: bool = False
) -> list[tuple[float, Schedule]]:
    """Return the schedules that fit, cheapest first: the best `each` tiles of every grid."""
    line_bytes = pass_.span.line_elements * pass_.precision.size * 2
    if line_bytes > limits.tile_bytes * limits.cluster and len(pass_.span.core) > 1:
        return []
    if not keeps_rader_whole(pass_.operations):
        return []
    found = []
    is_product = has_sum_loops(pass_.operations) and isinstance(pass_.span.core[0], Unroll)
    for staging, work in stagings(pass_, is_quick):
        for grid in grids(work, work.lines, thread_counts(limits), limits, True):
            result = estimate(grid, limits, rates)
            # A subgroup that is idle in every step would only take registers from the others.
            busiest = max(step.points for step in work.steps) * grid.share
            is_useful = grid.threads < busiest + limits.subgroup
            if is_product:
                is_useful = is_useful & (grid.threads <= _PRODUCT_THREADS) & (grid.rounds[0] == 1)
            costs = np.where(result.fits & is_useful, result.demand.time(rates), np.inf)
            columns = costs.argmin(axis=1)
            for row in np.argsort(costs.min(axis=1), kind="stable")[:each]:
                if np.isfinite(cost := costs[row, columns[row]]):
                    schedule = schedule_at(staging, grid, result.blocks, (row, columns[row]))
                    found.append((float(cost), schedule))
    return sorted(found, key=lambda entry: entry[0])
