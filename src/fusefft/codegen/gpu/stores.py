"""Generates a pass's stores, and tracks their peak for narrow targets. See model.peak."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from fusefft.codegen import memory
from fusefft.codegen.gpu.reduction import SubgroupReducer
from fusefft.codegen.gpu.tiling import Tile
from fusefft.ir.boolean import FALSE, TRUE
from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer, Write
from fusefft.ir.pair import Complex
from fusefft.ir.real import ZERO, as_real, call, real_variable, select_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import (
    Accumulate,
    AtomicMax,
    Declare,
    Evaluate,
    Statement,
    Store,
    flattened,
    guarded,
)
from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.operations import Element, Index
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow

_LARGEST = "largest"

_FEW_GUARDS = 4
"""With more, the values are computed first. Otherwise each guard's scope repeats the butterfly."""


def distinct(writes: Sequence[Write]) -> list[Write]:
    """Keep only the last of the writes to each address."""
    return list({(write.buffer, write.position): write for write in writes}.values())


def guarded_stores(
    elements: Sequence[Element],
    write: Callable[[Index, Complex], list[Write]],
    overflow: Overflow = Overflow.IGNORE,
) -> list[Statement]:
    """Store elements where their guards hold, with one statement for each run of equal guards."""
    statements: list[Statement] = []
    for guard, run in groupby(elements, lambda element: element.guard):
        writes = [each for at, value, _ in run for each in write(at, value)]
        statements += guarded(guard, _checked_stores(distinct(writes), overflow))
    return statements


def store_elements(pass_: Pass, tile: Tile, elements: Sequence[Element]) -> list[Statement]:
    """Return the statements that store elements to the pass's target."""
    port, statements = pass_.target, list[Statement]()
    if len({element.guard for element in elements}) > _FEW_GUARDS:
        kept = (element.value for element in elements if element.guard is not FALSE)
        statements.append(Evaluate([part for z in kept for part in (z.real, z.imag)]))

    def write(at: Index, value: Complex) -> list[Write]:
        return memory.write(port, tile.within(port, at), value, tile.store_cache)

    return statements + guarded_stores(elements, write, pass_.overflow)


def _checked_stores(writes: list[Write], overflow: Overflow) -> list[Statement]:
    if overflow is Overflow.IGNORE:
        return [Store(writes)]
    sizes = [call("fabs", peak.watched_value(w)) for w in writes if w.value is not ZERO]
    finite = [select_real(size < math.inf, size, 0.0) for size in sizes]
    tracking = [Accumulate(size.make("var", data=_LARGEST), size) for size in finite]
    if overflow is Overflow.RAISE:
        return [*tracking, Store(writes)]
    scaled, gains = zip(*map(peak.times_gain, writes), strict=True)
    return [*tracking, *guarded(as_real(0.0) < gains[0], [Store(scaled)])]


def with_peak(
    body: list[Statement], pass_: Pass, thread: Int, tile: Int, limits: Limits
) -> tuple[list[Statement], int]:
    """Add the peak's report to `body` if one is wanted, and return its on-chip bytes too."""
    if pass_.overflow is Overflow.IGNORE:
        return body, 0
    accumulators = (each.variable for each in flattened(body) if isinstance(each, Accumulate))
    own = next(accumulators, real_variable(_LARGEST))
    reducer = SubgroupReducer(thread, own.precision or pass_.precision, limits)
    largest = reducer.maximum(own)
    matters = TRUE
    if pass_.overflow is Overflow.RAISE:
        matters = as_real(peak.OVERFLOWS_AT[pass_.target.layout.scalar]) <= largest
    slot = (tile + thread // reducer.lanes) % peak.PEAK_SLOTS
    report = AtomicMax(Buffer(peak.PEAK, Scalar.UINT32, 4), slot, largest)
    ending = [*reducer.statements, *guarded(reducer.leads & matters, [report])]
    return [Declare(own, ZERO), *body, *ending], reducer.shared_bytes
