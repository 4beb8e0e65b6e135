"""Lists the schedules of one pass, and ranks them by the cost model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from fusefft.algorithms.stages import distinct_dfts, steps_of
from fusefft.ir.memory import Scalar
from fusefft.model.limits import Limits
from fusefft.model.operations import Shape
from fusefft.model.passes import Pass
from fusefft.model.schedule import LineGroup, Schedule, Staging
from fusefft.planning.gpu.cost import Array, Rates, Trial, estimate
from fusefft.planning.gpu.radices import factorings
from fusefft.planning.gpu.workload import Access, Workload, workload

_LARGEST_RADIX = {Scalar.FLOAT32: 36, Scalar.FLOAT64: 25}
_MOST_STAGINGS = 6
_CACHE_LINE = 128
_WIDTHS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, *(2**k for k in range(5, 13))])


def stagings(whole: Pass) -> Iterator[tuple[Staging, Workload]]:
    largest = _LARGEST_RADIX[whole.precision]
    options = [
        list(enumerate(factorings(d.length, largest))) for d in distinct_dfts(whole.span.core)
    ]
    if len(options) > 3:
        options = [each[:1] for each in options]
    combinations = sorted(product(*options), key=lambda chosen: sum(rank for rank, _ in chosen))
    for number, chosen in enumerate(combinations[:_MOST_STAGINGS]):
        falling = tuple(radices for _, radices in chosen)
        rising = tuple(radices[::-1] for radices in falling)
        for radices in dict.fromkeys([falling, rising] if number < 2 else [falling]):
            plain = workload(whole, steps_of(whole, Staging(radices)))
            yield Staging(radices), plain
            for copies in product(_copies(plain.load, plain), _copies(plain.store, plain)):
                if any(copies):
                    staging = Staging(radices, *copies)
                    yield staging, workload(whole, steps_of(whole, staging))


def _copies(access: Access, work: Workload) -> Sequence[bool]:
    """A copy is worth weighing if the threads' accesses break off at a butterfly's own digit."""
    if access.digit is None:
        return (False,)
    step = access.strides[access.digit]
    others = [s for dim, s in access.strides.items() if s and access.extents[dim] > 1]
    is_broken = 0 < step < _CACHE_LINE and (step % 32 != 0 or step <= 64) and len(others) > 1
    return (False, True) if is_broken else (False,)


def _fast_lines(access: Access, lines: Shape) -> list[str]:
    """The dimensions of lines whose neighbours are nearer than any within a line."""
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
    """Ways to group the lines. The last group's width is yet to be chosen."""
    loads, stores = _fast_lines(work.load, lines), _fast_lines(work.store, lines)
    guide, fast = (work.load, loads) if loads or not stores else (work.store, stores)
    dims = [dim for dim, extent in lines.items() if extent > 1]
    dims.sort(key=lambda dim: guide.strides[dim] or math.inf)
    yield (LineGroup(tuple(dims), 0),)
    if loads and stores and loads[0] != stores[0]:  # a transposition between lines
        width = min(lines[stores[0]], _CACHE_LINE // work.store.element_bytes)
        others = LineGroup(tuple(dim for dim in dims if dim != stores[0]), 0)
        yield from ((LineGroup((stores[0],), w), others) for w in {width, max(width // 2, 1)})
    elif 1 < (count := math.prod(lines[dim] for dim in fast)) < _CACHE_LINE // guide.element_bytes:
        others = LineGroup(tuple(dim for dim in dims if dim not in fast), 0)
        yield LineGroup(tuple(fast), count), others  # a few channels: take them all


def trials(
    work: Workload, lines: Shape, thread_counts: Array, limits: Limits, clusters: bool
) -> Iterator[Trial]:
    """Grids of the last group's width, down the rows, by threads, along the columns."""
    is_narrow = min(work.load.element_bytes, work.store.element_bytes) < 8
    for groups in groupings(work, lines):
        count = math.prod(lines[dim] for dim in groups[-1].dims)
        fixed_bytes = work.tile_bytes * math.prod(group.width for group in groups[:-1])
        widths = np.unique(np.minimum(_WIDTHS, count))
        plain = Trial(work, lines, groups, widths[:, None], thread_counts[None, :])
        for sharing in [None, *(work.sharings if clusters else ())]:
            for cluster in range(2, limits.cluster + 1) if sharing else (1,):
                tile_bytes = widths * fixed_bytes / cluster
                keep = tile_bytes <= limits.tile_bytes
                if sharing:  # only for tiles that would leave a block alone on its core
                    keep &= (tile_bytes * cluster > limits.tile_bytes / 2) & (widths <= 32)
                    keep &= sharing.radix % cluster == 0
                if not keep.any():
                    continue
                trial = replace(
                    plain, last_width=widths[keep, None], sharing=sharing, cluster=cluster
                )
                yield trial
                if is_narrow:
                    yield replace(trial, width=2)


def schedule_at(staging: Staging, trial: Trial, blocks: Array, place: tuple[int, ...]) -> Schedule:
    last_width, threads, blocks = np.broadcast_arrays(trial.last_width, trial.threads, blocks)
    return Schedule(
        staging,
        (*trial.groups[:-1], trial.groups[-1]._replace(width=int(last_width[place]))),
        int(threads[place]),
        int(blocks[place]),
        trial.cluster,
        trial.sharing.step if trial.sharing else 0,
        trial.width,
    )


def thread_counts(limits: Limits) -> Array:
    step = min(limits.subgroup, limits.block_threads)
    return np.arange(step, limits.block_threads + 1, step)


def ranked(
    whole: Pass, limits: Limits, rates: Rates, each: int = 1
) -> list[tuple[float, Schedule]]:
    """The schedules that fit, cheapest first: the best `each` tiles of every trial."""
    element_bytes = whole.precision.size * 2
    is_alone = len(whole.span.core) == 1
    if (
        whole.span.line_elements * element_bytes > 2 * limits.tile_bytes * limits.cluster
        and not is_alone
    ):
        return []
    found = []
    for staging, work in stagings(whole):
        for trial in trials(work, work.lines, thread_counts(limits), limits, limits.cluster > 1):
            result = estimate(trial, limits, rates)
            costs = np.where(result.fits, result.demand.time(rates), np.inf)
            columns = costs.argmin(axis=1)
            for row in np.argsort(costs.min(axis=1), kind="stable")[:each]:
                if np.isfinite(cost := costs[row, columns[row]]):
                    schedule = schedule_at(staging, trial, result.blocks, (row, columns[row]))
                    found.append((float(cost), schedule))
    return sorted(found, key=lambda entry: entry[0])
