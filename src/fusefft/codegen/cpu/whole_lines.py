"""Cuts a pass into tiles of whole lines, and finds the lines that lie in memory without gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fusefft.codegen.cpu.kernel import (
    TILE_SOURCE,
    TILE_TARGET,
    CpuKernel,
    GridAxis,
    Relative,
    RoutineCall,
    coordinate,
)
from fusefft.codegen.cpu.line_dft import Line
from fusefft.codegen.cpu.lines import by_closeness
from fusefft.codegen.cpu.prefetch import Footprint, prefetch_boxes, with_prefetch
from fusefft.codegen.cpu.roots import VectorEnvironment
from fusefft.codegen.cpu.stages import LineFormat
from fusefft.codegen.cpu.tiling import line_axis
from fusefft.codegen.cpu.transfers import Transfer, source_reader, target_writer, work_of
from fusefft.codegen.memory import times
from fusefft.ir.boolean import TRUE
from fusefft.ir.integer import Int, as_int, weighted
from fusefft.ir.loops import Stores, lane, variable
from fusefft.ir.memory import Write
from fusefft.ir.names import SCALE
from fusefft.ir.pair import Complex
from fusefft.ir.real import ZERO, real_variable
from fusefft.model.operations import Dim, Index
from fusefft.model.passes import Pass

_TILE_BYTES = 8 << 10
_VALUE = Complex(real_variable("real"), real_variable("imag"))


def line_bytes(pass_: Pass) -> int:
    return pass_.span.line_elements * 2 * pass_.precision.size


class WholeLines:
    """Is the base of the generators whose lanes lie along `dim`.

    Attributes:
        axes: One position for each line. A tile has some neighbours along the first.
        line: The place along that one.
    """

    def __init__(self, pass_: Pass, transfers: Sequence[Transfer], lanes: int, dim: Dim) -> None:
        self.pass_, self.transfers, self.lanes, self.dim = pass_, transfers, lanes, dim
        self.env = VectorEnvironment(pass_.precision, pass_.parameters, own=lane(lanes))
        dims = by_closeness(pass_, [each for each, n in pass_.span.lines.items() if n > 1])
        self.axes = [line_axis(pass_, dim) for dim in dims] or [GridAxis(1)]
        self.line = variable("own_line", 0, as_int(self.axes[0].extent).high - 1)
        self.line_index = {
            dim: coordinate(axis, self.axes[axis].extent) if axis else self.line
            for axis, dim in enumerate(dims)
        }

    def lines_at_once(self, unit: int = 1) -> int:
        """Choose a tile's lines. Calling a routine costs as much as some dozens of elements."""
        most = max(1, _TILE_BYTES // (unit * line_bytes(self.pass_)))
        return unit * min(most, self.line.high // unit + 1)

    def ahead(self, lines: int) -> tuple[Footprint, Footprint] | None:
        return prefetch_boxes(self.pass_, dict.fromkeys(list(self.line_index)[:1], lines))

    def finish(
        self, calls: Sequence[RoutineCall], lines: int, scratch_bytes: int, notes: Sequence[str]
    ) -> CpuKernel:
        """Return the kernel that makes these calls for each tile of so many lines."""
        (extent, *strides), *others = self.axes
        counts = {"lines_at_once": lines, "line_count": extent}
        calls = [replace(call, bindings={**call.bindings, **counts}) for call in calls]
        return CpuKernel(
            [GridAxis((extent + (lines - 1)) // lines, *(s * lines for s in strides)), *others],
            with_prefetch(calls, self.ahead(lines)),
            scratch_bytes,
            -(-self.pass_.span.line_elements // self.lanes) * lines * work_of(self.transfers),
            ", ".join([*notes, f"{self.lanes} lanes along the line"]),
        )

    def index(self, transfer: Transfer, position: Int) -> Index:
        return {**dict.fromkeys(transfer.domain, as_int(0)), **self.line_index, self.dim: position}

    def plain_source(self, takes_reals: bool = False) -> Line | None:
        transfer = self.transfers[0]
        if transfer.mix or transfer.pushes:
            return None
        position = variable("position", 0, transfer.domain[self.dim] - 1)
        index = self.index(transfer, position)
        value = transfer.outputs(source_reader(self.pass_), index, self.env)[0][0].value
        is_real = transfer.has_real_dft or (takes_reals and value.imag is ZERO)
        parts = [value.real] if is_real else [value.real, value.imag]
        if any(part.op != "load" for part in parts):
            return None
        return self._packed([Write(p.data[0], p.args[0], p) for p in parts], position, False)

    def plain_target(self) -> Line | None:
        transfer = self.transfers[-1]
        if transfer.mix or any(operation.dims for operation in transfer.pulls):
            return None
        position = variable("position", 0, transfer.domain[self.dim] - 1)
        point = self.index(transfer, position)
        body = transfer.body(lambda _: _VALUE, target_writer(self.pass_), [point], self.env)
        if len(body) > 1 or not isinstance(body[0], Stores) or len(body[0].writes) != 2:
            return None
        by_value = {w.value: w for w, guard in body[0].writes if guard is TRUE}
        for value, gain in ((_VALUE, None), (_VALUE * real_variable(SCALE), Relative(SCALE))):
            if value.real in by_value and value.imag in by_value:
                parts = [by_value[value.real], by_value[value.imag]]
                return self._packed(parts, position, True, gain)
        return None

    def _packed(
        self, parts: Sequence[Write], position: Int, is_target: bool, gain: Relative | None = None
    ) -> Line | None:
        """Return the line, if the accesses to an element's parts show it to lie without gaps."""
        port, precision = self.pass_.target if is_target else self.pass_.source, self.env.precision
        if any(p.buffer.name != port.name or p.buffer.scalar is not precision for p in parts):
            return None
        strides = [axis.target_stride if is_target else axis.source_stride for axis in self.axes]
        tile = weighted((each, 1) for each in map(times, self.line_index.values(), strides))
        starts = [(p.position - position * len(parts)) * precision.size - tile for p in parts]
        gap = (starts[-1].offset - starts[0].offset) // precision.size
        if any(start.terms for start in starts) or abs(gap) != len(parts) - 1:
            return None
        data = Relative(TILE_TARGET if is_target else TILE_SOURCE, min(s.offset for s in starts))
        form = {0: LineFormat.REALS, 1: LineFormat.PAIRS, -1: LineFormat.SWAPPED_PAIRS}[gap]
        return Line(form, data, strides[0] // precision.size, gain=gain)
