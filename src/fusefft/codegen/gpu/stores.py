"""A pass's stores to memory, with the watch that 16-bit targets need. See model.peak."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

from fusefft.codegen import memory
from fusefft.codegen.gpu.reduction import SubgroupReducer
from fusefft.codegen.gpu.tiling import Tile
from fusefft.ir.boolean import TRUE
from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer, Write
from fusefft.ir.real import ZERO, as_real, call, real_variable, select_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import Accumulate, Declare, RaiseKey, Statement, Store, guarded
from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.operations import Element
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow

_LARGEST = real_variable("largest")
_GAIN = real_variable(peak.GAIN)


def distinct(writes: Sequence[Write]) -> list[Write]:
    """Of writes to one place, the last."""
    return list({(write.buffer, write.position): write for write in writes}.values())


def store_elements(pass_: Pass, tile: Tile, elements: Sequence[Element]) -> list[Statement]:
    port, statements = pass_.target, []
    for guard, run in groupby(elements, lambda element: element.guard):
        writes = [
            write
            for at, value, _ in run
            for write in memory.write(port, tile.within(port, at), value, tile.store_cache)
        ]
        statements += guarded(guard, _checked_stores(distinct(writes), pass_.overflow))
    return statements


def _checked_stores(writes: list[Write], overflow: Overflow) -> list[Statement]:
    if overflow is Overflow.IGNORE:
        return [Store(writes)]
    sizes = [call("fabs", write.value) for write in writes if write.value is not ZERO]
    tracking = [Accumulate(_LARGEST, select_real(s < math.inf, s, 0.0)) for s in sizes]
    if overflow is Overflow.RAISE:
        return [*tracking, Store(writes)]
    scaled = [write._replace(value=write.value * _GAIN) for write in writes]
    return [*tracking, *guarded(ZERO < _GAIN, [Store(scaled)])]


def with_peak(
    body: list[Statement], pass_: Pass, thread: Int, tile: Int, limits: Limits
) -> tuple[list[Statement], int]:
    """`body`, and then its peak's report if one is wanted; and the on-chip bytes for that."""
    if pass_.overflow is Overflow.IGNORE:
        return body, 0
    reducer = SubgroupReducer(thread, pass_.precision, limits)
    largest = reducer.maximum(_LARGEST)
    matters = TRUE
    if pass_.overflow is Overflow.RAISE:
        matters = as_real(peak.OVERFLOWS_AT[pass_.target.layout.scalar]) <= largest
    slot = (tile + thread // reducer.lanes) % peak.PEAK_SLOTS
    report = RaiseKey(Buffer(peak.PEAK, Scalar.UINT32, 4), slot, largest)
    ending = [*reducer.statements, *guarded(reducer.leads & matters, [report])]
    return [Declare(_LARGEST, ZERO), *body, *ending], reducer.shared_bytes
