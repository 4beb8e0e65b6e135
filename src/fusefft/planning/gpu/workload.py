"""Counts what one line of a staged pass asks of the hardware, before its tile is chosen."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fusefft.algorithms.bluestein import Chirp, ChirpResponse
from fusefft.algorithms.elementwise import Invoke, Unroll, line_sums_of
from fusefft.algorithms.factors import largest_prime_factor
from fusefft.algorithms.fourstep import Split, Unmerged, digit_names
from fusefft.algorithms.mirrored import MirroredButterflies
from fusefft.algorithms.rader import SAVED_SLOTS, RaderIn, RaderOut
from fusefft.algorithms.real import Pack, Unpack
from fusefft.algorithms.stages import Step, follow_cluster_digit, is_remote, stays_in_place
from fusefft.ir.callback import AXIS_OF
from fusefft.ir.node import walk
from fusefft.model.layout import Layout
from fusefft.model.operations import (
    Dft,
    Dim,
    Shape,
    Strides,
    flattened,
    strides_after,
    strides_before,
)
from fusefft.model.passes import Pass, Port
from fusefft.planning.gpu.instructions import instruction_counts

_NEAR_BYTES = 48 << 10


@dataclass(frozen=True)
class StepWork:
    """Counts the work of one step, for one point.

    Attributes:
        points: In one line.
        lookups: Complex numbers read from tables and parameters.
        holds_all: A thread must load all its points before it stores any.
        permutations: Of its loads and its stores, how many go all over the tile.
    """

    points: int
    values: int
    arithmetic: float
    bookkeeping: float
    lookups: float
    holds_all: bool
    is_fused: bool
    is_prime: bool
    permutations: int


@dataclass(frozen=True)
class Access:
    """Says how the first step loads, or the last one stores.

    Attributes:
        line_bytes: What one line moves.
        extents, strides: Of the step's dimensions, with bytes between neighbours.
        digit: The dimension that runs through a thread's registers, not across threads.
    """

    line_bytes: float
    element_bytes: int
    extents: Shape
    strides: Strides
    digit: Dim | None


@dataclass(frozen=True)
class ClusterOption:
    """Names a step whose digit a cluster could divide, and where that digit is at both ends.

    None is for an end whose own butterflies run along the digit.
    """

    step: int
    radix: int
    at_load: Dim | None
    at_store: Dim | None


@dataclass(frozen=True)
class Workload:
    """Counts the work and the bytes of a staged pass, for one line.

    Attributes:
        fetched_bytes: What main memory supplies, of the source and the parameters.
        table_bytes: Of tables and parameters that are too large to stay near the core.
        shared_table_bytes: Of the long ones, which every transform of the batch reads whole.
        reread_bytes: Of those, and of any parameter whose elements are each read several times.
        crosswise_bytes: Of parameters whose neighbouring elements belong to neighbouring lines.
        batch: The dimensions of `lines` along which the same parts of those are read again.
    """

    steps: tuple[StepWork, ...]
    lines: Shape
    tile_bytes: int
    fetched_bytes: float
    table_bytes: float
    shared_table_bytes: int
    reread_bytes: int
    crosswise_bytes: int
    batch: tuple[Dim, ...]
    value_bytes: int
    load: Access
    store: Access
    cluster_options: tuple[ClusterOption, ...]


def workload(pass_: Pass, steps: Sequence[Step]) -> Workload:
    """Count what one line of these steps asks of the hardware."""
    first, last = steps[0], steps[-1]
    lines = first.domain if len(steps) == 1 else pass_.span.lines
    count, size = math.prod(lines.values()), pass_.precision.size
    stored = [math.prod(s.result.shape.values()) * (1 + s.result.is_complex) for s in steps[:-1]]
    moved = [not stays_in_place(*run) for run in zip(steps, steps[1:], steps[2:], strict=False)]
    works = [_step_work(*each, count) for each in zip(steps, [False, *moved, False], strict=False)]
    saved_scalars = sum(
        2 * len(SAVED_SLOTS) * math.prod(step.signal.shape.values()) // (operation.prime - 1)
        for step in steps
        for operation in step.loading
        if isinstance(operation, RaderIn)
    )
    if sums := len(line_sums_of(first.loading)):
        saved_scalars += sums * math.prod(first.domain.values()) + 4 * count
        added = sums * math.prod(first.summed_points.values())
        works[0] = replace(works[0], arithmetic=works[0].arithmetic + 1.5 * added, holds_all=True)
    batch = math.prod(extent for dim, extent in lines.items() if dim in pass_.batch)
    looked_up = sum(work.points * work.values * (work.lookups // work.values) for work in works)
    is_far = looked_up * 2 * size * count // batch > _NEAR_BYTES
    return Workload(
        tuple(works),
        lines,
        (max(stored, default=0) + saved_scalars) * size // count,
        pass_.fetched_bytes / count,
        looked_up * 2 * size * is_far,
        shared := _shared_table_bytes(pass_),
        max(shared, _reread_bytes(pass_)),
        _crosswise_parameters(pass_) * pass_.span.line_elements * 2 * size,
        tuple(dim for dim in _sharing_dims(pass_) if lines.get(dim, 1) > 1),
        2 * size,
        _access(
            pass_.source, first, strides_after(first.loading, pass_.source.byte_strides), count
        ),
        _access(pass_.target, last, strides_before(last.storing, pass_.target.byte_strides), count),
        () if saved_scalars else _cluster_options(steps),
    )


def _shared_table_bytes(pass_: Pass) -> int:
    """Add up the chirps, the responses, and the parameters that are smaller than the batch."""
    total = 0
    for operation in flattened(pass_.operations):
        if isinstance(operation, Chirp | ChirpResponse):
            total += operation.count * 2 * pass_.precision.size
        elif isinstance(operation, Invoke):
            layouts = [pass_.parameters[slot] for slot in operation.callback.slots]
            sizes = [_bytes_of(layout, pass_) for layout in layouts if layout]
            total += sum(size for size in sizes if size <= pass_.source.layout.nbytes / 2)
    return total


def _sharing_dims(pass_: Pass) -> Sequence[Dim]:
    """Return the dimensions along which the largest shared parameter is the same, or the batch."""
    largest, dims = _reread_bytes(pass_), pass_.batch
    for invoke in (op for op in flattened(pass_.operations) if isinstance(op, Invoke)):
        for read in invoke.callback.reads:
            layout = pass_.parameters[read.data[0]]
            if layout and largest < layout.nbytes <= pass_.source.layout.nbytes / 2:
                used = {invoke.axes[AXIS_OF[node]] for node in walk(read.args) if node in AXIS_OF}
                largest, dims = layout.nbytes, tuple(d for d in invoke.axes if d not in used)
    return dims


def _bytes_of(parameter: Layout, pass_: Pass) -> int:
    """Count a parameter's bytes. In a template its strides may be mere factors of sizes."""
    extents = (n for n, step in zip(parameter.shape, parameter.strides, strict=True) if step)
    return (
        math.prod(extents) * parameter.element_bytes if pass_.open_extents else len(parameter.reach)
    )


def _reread_bytes(pass_: Pass) -> int:
    """Add up the parameters that a load callback reads at several places for one element."""
    callbacks = [op.callback for op in pass_.span.loading if isinstance(op, Invoke)]
    places = {(read.data[0], read.args) for each in callbacks for read in each.reads}
    counts = Counter(slot for slot, _ in places)
    layouts = [pass_.parameters[slot] for slot, count in counts.items() if count > 1]
    return sum(_bytes_of(layout, pass_) for layout in layouts if layout)


def _crosswise_parameters(pass_: Pass) -> int:
    """Count the array parameters that a long filter reads while its spectrum is out of order."""
    lines, strides = pass_.span.lines, pass_.load_strides
    if any(n > 1 and strides[dim] == pass_.source.layout.element_bytes for dim, n in lines.items()):
        return 0  # the tile's lines are neighbours in the source, and so in the parameters
    return sum(
        len(each.callback.slots)
        for operation in pass_.span.core
        if isinstance(operation, Unmerged) and operation.merge.low in lines
        for each in operation.maps
        if isinstance(each, Invoke)
    )


def _step_work(step: Step, holds_all: bool, lines: int) -> StepWork:
    values = step.values
    arithmetic, bookkeeping, lookups = instruction_counts(
        step.loading + step.core + step.storing, values
    )
    unroll = step.anchor
    while isinstance(unroll, Unroll):
        bookkeeping, lookups = bookkeeping * unroll.share, lookups * unroll.share
        arithmetic, unroll = arithmetic * math.sqrt(unroll.share), unroll.within
    points = math.prod(step.domain.values()) // lines
    is_fused, is_prime = len(step.core) > 1, largest_prime_factor(values) == values > 7
    permutations = sum(isinstance(op, RaderIn | RaderOut) for op in step.loading + step.storing)
    counts = arithmetic, bookkeeping, lookups
    return StepWork(points, values, *counts, holds_all, is_fused, is_prime, permutations)


def _access(port: Port, step: Step, strides: Strides, lines: int) -> Access:
    layout, anchor = port.layout, step.anchor
    edge = step.loading + step.storing
    is_paired = not layout.is_complex and any(isinstance(op, Pack | Unpack) for op in edge)
    element_bytes = layout.scalar.size * (2 if layout.imag_offset else 1)
    strides = {dim: abs(strides[dim]) for dim in step.signal.shape}
    nbytes = layout.nbytes
    if nearest := min(filter(None, port.guide), default=0):  # the layout is a stand-in
        nbytes, element_bytes = nbytes // element_bytes * min(nearest, 16), min(nearest, 16)
    if is_paired and element_bytes not in strides.values():
        element_bytes *= 2
    digit, shape = anchor.dim if isinstance(anchor, Dft) else None, step.signal.shape
    if isinstance(anchor, MirroredButterflies):
        split = Split(anchor.dim, *digit_names(anchor.dim), anchor.rest)
        digit, shape = split.high, split.after(step.signal).shape
        strides = split.strides_after(strides)
    return Access(nbytes / lines, element_bytes, shape, strides, digit)


def _cluster_options(steps: Sequence[Step]) -> tuple[ClusterOption, ...]:
    found = []
    for number, step in enumerate(steps):
        if (number in (0, len(steps) - 1) or len(step.core) > 1) and (
            cluster_dims := follow_cluster_digit(steps, number)
        ):
            at_load, at_store = (
                None if is_remote(steps[end], cluster_dims[end][0]) else cluster_dims[end][0]
                for end in (0, -1)
            )
            found.append(ClusterOption(number, step.values, at_load, at_store))
    return tuple(found)
