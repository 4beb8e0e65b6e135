"""What one line of a staged pass asks of the hardware, before a tile or threads are chosen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.algorithms import trig
from fusefft.algorithms.elementwise import ComplexMap, Conjugate, Invoke, RealPart, Swap
from fusefft.algorithms.factors import largest_prime_factor
from fusefft.algorithms.fourstep import Merge, Split, Twiddle, Unmerged
from fusefft.algorithms.rader import ASIDE_SLOTS, RaderIn, RaderOut
from fusefft.algorithms.real import Pack, Unfolded, Unpack
from fusefft.algorithms.stages import Step, is_remote, keeps_places, spread_dims
from fusefft.ir.node import walk
from fusefft.model.operations import (
    Dft,
    Dim,
    Mix,
    Operation,
    Shape,
    Strides,
    strides_after,
    strides_before,
)
from fusefft.model.passes import Pass, Port
from fusefft.planning.gpu.radices import butterfly_instructions

_NEAR_BYTES = 48 << 10
_ROTATING = (trig.ToCosines, trig.FromCosines, trig.PairEnds, trig.UnpairEnds, trig.FromOddBins)
_FREE = (Swap, Conjugate, RealPart, Split, Merge, Pack, Unpack)


@dataclass(frozen=True)
class StepWork:
    """The counts are for one point.

    Attributes:
        points: In one line.
        lookups: Complex numbers read from tables and parameters.
        holds_all: A thread must load all its points before it stores any.
    """

    points: int
    values: int
    arithmetic: float
    bookkeeping: float
    lookups: float
    holds_all: bool
    is_fused: bool
    is_prime: bool


@dataclass(frozen=True)
class Access:
    """How the first step loads, or the last one stores.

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
class Sharing:
    """A step whose digit a cluster could divide, and where that digit is at both ends.

    None is for an end whose own butterflies run along the digit.
    """

    step: int
    radix: int
    at_load: Dim | None
    at_store: Dim | None


@dataclass(frozen=True)
class Workload:
    """The bytes are for one line.

    Attributes:
        table_bytes: Of tables and parameters that are too large to stay near the core.
    """

    steps: tuple[StepWork, ...]
    lines: Shape
    tile_bytes: int
    table_bytes: float
    value_bytes: int
    load: Access
    store: Access
    sharings: tuple[Sharing, ...]


def workload(whole: Pass, steps: Sequence[Step]) -> Workload:
    first, last = steps[0], steps[-1]
    lines = first.domain if len(steps) == 1 else whole.span.lines
    count, size = math.prod(lines.values()), whole.precision.size
    stored = [math.prod(s.result.shape.values()) * (1 + s.result.is_complex) for s in steps[:-1]]
    moved = [not keeps_places(*run) for run in zip(steps, steps[1:], steps[2:], strict=False)]
    works = [_step_work(*each, count) for each in zip(steps, [False, *moved, False], strict=False)]
    aside = sum(
        2 * len(ASIDE_SLOTS) * math.prod(step.signal.shape.values()) // (operation.prime - 1)
        for step in steps
        for operation in step.loading
        if isinstance(operation, RaderIn)
    )
    batch = math.prod(extent for dim, extent in lines.items() if dim in whole.batch)
    looked_up = sum(work.points * work.values * (work.lookups // work.values) for work in works)
    is_far = looked_up * 2 * size * count // batch > _NEAR_BYTES
    return Workload(
        tuple(works),
        lines,
        (max(stored, default=0) + aside) * size // count,
        looked_up * 2 * size * is_far,
        2 * size,
        _access(
            whole.source, first, strides_after(first.loading, whole.source.byte_strides), count
        ),
        _access(whole.target, last, strides_before(last.storing, whole.target.byte_strides), count),
        () if aside else _sharings(steps),
    )


def _step_work(step: Step, holds_all: bool, lines: int) -> StepWork:
    values = step.values
    arithmetic, bookkeeping, lookups = _total(step.loading + step.core + step.storing, values)
    points = math.prod(step.domain.values()) // lines
    is_fused, is_prime = len(step.core) > 1, largest_prime_factor(values) == values > 7
    return StepWork(points, values, arithmetic, bookkeeping, lookups, holds_all, is_fused, is_prime)


def _total(operations: Sequence[Operation], values: int) -> tuple[float, float, float]:
    counts = [_counts(operation, values) for operation in operations]
    return sum(c[0] for c in counts), sum(c[1] for c in counts), sum(c[2] for c in counts)


def _counts(operation: Operation, values: int) -> tuple[float, float, float]:
    """Floating-point instructions, other instructions and lookups, for so many values."""
    if isinstance(operation, _FREE):
        return 0, 0, 0
    if isinstance(operation, Dft):
        return butterfly_instructions(operation.length), 0, 0
    if isinstance(operation, RaderIn | RaderOut):
        return 0, 2 * values, values / 2  # with the bank conflicts of a permutation
    if isinstance(operation, Mix):
        return 16, 8, 1
    if isinstance(operation, Twiddle):
        powers = (values - 1).bit_length()
        return 8 * (values - 1) - 4 * powers, 0, powers
    if isinstance(operation, Unmerged | Unfolded):
        arithmetic, bookkeeping, lookups = _total(operation.maps, values)
        return arithmetic, bookkeeping + 6 * values * isinstance(operation, Unfolded), lookups
    if isinstance(operation, Invoke):
        callback = operation.callback
        nodes = list(walk([callback.real, *([] if callback.imag is None else [callback.imag])]))
        lookups = sum(node.op == "parameter" for node in nodes) / 2
        return values * sum(bool(node.args) for node in nodes) / 2, 0, values * lookups
    if isinstance(operation, _ROTATING):
        return 6 * values, 6 * values, 2 * values
    return (4 * values, 0, values) if isinstance(operation, ComplexMap) else (values, 3 * values, 0)


def _access(port: Port, step: Step, strides: Strides, lines: int) -> Access:
    layout, anchor = port.layout, step.anchor
    edge = step.loading + step.storing
    is_paired = not layout.is_complex and any(isinstance(op, Pack | Unpack) for op in edge)
    element_bytes = layout.scalar.size * (2 if layout.imag_offset else 1)
    strides = {dim: abs(strides[dim]) for dim in step.signal.shape}
    if is_paired and element_bytes not in strides.values():
        element_bytes *= 2
    digit = anchor.dim if isinstance(anchor, Dft) else None
    return Access(layout.nbytes / lines, element_bytes, step.signal.shape, strides, digit)


def _sharings(steps: Sequence[Step]) -> tuple[Sharing, ...]:
    found = []
    for number, step in enumerate(steps):
        if (number in (0, len(steps) - 1) or len(step.core) > 1) and (
            holders := spread_dims(steps, number)
        ):
            at_load, at_store = (
                None if is_remote(steps[end], holders[end][0]) else holders[end][0]
                for end in (0, -1)
            )
            found.append(Sharing(number, step.values, at_load, at_store))
    return tuple(found)
