"""Vectorises a pass along a line that is long, or has no neighbours to fill the lanes.

Between routines the line lies in the scratch in natural order, as a plane of real parts and one
of imaginary parts. Where a transfer would only copy plain pairs, the Dft reads or writes the
user's array itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fusefft.codegen.cpu.kernel import (
    SCRATCH,
    TILE_SOURCE,
    TILE_TARGET,
    CpuKernel,
    GridAxis,
    Relative,
    RoutineCall,
    coordinate,
)
from fusefft.codegen.cpu.line_dft import Line, LineDft
from fusefft.codegen.cpu.lines import by_closeness, inner_lines
from fusefft.codegen.cpu.piecewise import sweeps
from fusefft.codegen.cpu.prefetch import prefetch_boxes, with_prefetch
from fusefft.codegen.cpu.radices import WORK_BYTES
from fusefft.codegen.cpu.roots import VectorEnvironment
from fusefft.codegen.cpu.stages import FIRST_LINE, LINE, LINES, LineFormat
from fusefft.codegen.cpu.tiling import line_axis
from fusefft.codegen.cpu.transfers import Transfer, source_reader, target_writer, work_of
from fusefft.codegen.memory import times
from fusefft.ir.boolean import TRUE
from fusefft.ir.integer import Int, as_int, weighted
from fusefft.ir.loops import CountedLoop, Let, Routine, Statement, Stores, lane, variable
from fusefft.ir.memory import Buffer, Write, load_real
from fusefft.ir.names import SCALE
from fusefft.ir.pair import Complex
from fusefft.ir.real import real_variable
from fusefft.model.operations import Dim, Element, Index
from fusefft.model.passes import Pass

_TILE_BYTES = 8 << 10
_SHARED_BYTES = 32 << 10  # the most that lines may come to, for the sake of sharing vectors
_STAGGER = 320  # bytes between the parts of the scratch, so that they fall in different cache sets
_VALUE = Complex(real_variable("real"), real_variable("imag"))


def _line_bytes(pass_: Pass) -> int:
    return pass_.span.line_elements * 2 * pass_.precision.size


def most_sharing(pass_: Pass, lanes: int) -> int:
    """Return how many lines may share a vector, each with at least 16 bytes of it."""
    lines = inner_lines(pass_)
    dims = by_closeness(pass_, [each for each in lines if lines[each] > 1])
    count = lines.get(dims[0], 1) if dims else 1
    return max(
        1, min(count // 2, lanes * pass_.precision.size // 16, _SHARED_BYTES // _line_bytes(pass_))
    )


class AlongLine:
    """Generates the kernel of a pass whose tile is one line, or a few short ones."""

    def __init__(self, pass_: Pass, transfers: Sequence[Transfer], lanes: int, dim: Dim) -> None:
        self.pass_, self.transfers, self.lanes, self.dim = pass_, transfers, lanes, dim
        self.env = VectorEnvironment(pass_.precision, pass_.parameters, own=lane(lanes))
        sharing, lines = most_sharing(pass_, lanes), pass_.span.lines
        self.dfts = dfts = {
            n: LineDft(pass_.precision, lanes, t.dft, sharing)
            for n, t in enumerate(transfers)
            if t.dft
        }
        dims = by_closeness(pass_, [each for each in lines if lines[each] > 1])
        self.axes = [line_axis(pass_, dim) for dim in dims] or [GridAxis(1)]
        self.line_index = {
            d: coordinate(axis, self.axes[axis].extent) for axis, d in enumerate(dims)
        }

        # Calling a routine costs as much as transforming some dozens of elements.
        extent, *strides = self.axes[0]
        high, self.lines = as_int(extent).high, 1
        if all(dft.is_fused for dft in dfts.values()):
            unit = max((dft.sharing for dft in dfts.values()), default=1)
            most = max(1, _TILE_BYTES // (unit * _line_bytes(pass_)))
            self.lines = unit * min(most, -(-high // unit))
        self.line = variable("own_line", 0, high - 1)
        tiles = (extent + (self.lines - 1)) // self.lines
        self.grid = [GridAxis(tiles, *(step * self.lines for step in strides)), *self.axes[1:]]
        self.line_index.update(dict.fromkeys(dims[:1], self.line))
        self.ahead = prefetch_boxes(pass_, dict.fromkeys(dims[:1], self.lines))
        self.plane_bytes = -(-pass_.span.line_elements * pass_.precision.size // 64) * 64 + _STAGGER
        self.plane = self.plane_bytes // pass_.precision.size

    def kernel(self) -> CpuKernel:
        """Return the kernel.

        The scratch has two halves. A Dft's tile takes the one that its line is not in.
        """
        transfers, dfts, last = self.transfers, self.dfts, len(self.transfers) - 1
        half = max([2 * self.plane_bytes, *(dft.tile_bytes for dft in dfts.values())])
        half = half * self.lines + _STAGGER
        plain = {
            0: self._plain_source() if 0 in dfts else None,
            last: self._plain_target() if last - 1 in dfts and not dfts[last - 1].is_real else None,
        }
        calls = []
        for number in range(len(transfers)):
            other, own = (
                Relative(SCRATCH, WORK_BYTES + half * (n % 2)) for n in (number - 1, number)
            )
            if not plain.get(number):
                calls.append(RoutineCall(self._routine(number), {"read": other, "written": own}))
            if number in dfts:
                line = Line(LineFormat.PLANES, own, 2 * self.plane, self.plane)
                source, target = (plain.get(n) or line for n in (number, number + 1))
                calls += dfts[number].calls(
                    source, target, self.lines, other.addend, WORK_BYTES + 2 * half
                )
        counts = {"lines_at_once": self.lines, "line_count": self.axes[0].extent}
        calls = [replace(call, bindings={**call.bindings, **counts}) for call in calls]
        notes = [dft.describe() for dft in dfts.values()]
        return CpuKernel(
            self.grid,
            with_prefetch(calls, self.ahead),
            WORK_BYTES + 2 * half + max((dft.strip_bytes for dft in dfts.values()), default=0),
            -(-self.pass_.span.line_elements // self.lanes) * self.lines * work_of(transfers),
            ", ".join([*notes, f"{self.lanes} lanes along the line"]),
        )

    def _index(self, transfer: Transfer, position: Int) -> Index:
        return {**dict.fromkeys(transfer.domain, as_int(0)), **self.line_index, self.dim: position}

    def _routine(self, number: int) -> Routine:
        pass_, lanes, transfer = self.pass_, self.lanes, self.transfers[number]
        first = LINE * (2 * self.plane)

        def read_planes(index: Index) -> Complex:
            buffer, position = Buffer("read", pass_.precision, 0), first + index[self.dim]
            parts = (0, self.plane) if transfer.given.is_complex else (0,)
            return Complex(*(load_real(buffer, position + part) for part in parts))

        def write_planes(elements: list[Element]) -> list[Statement]:
            buffer, writes = Buffer("written", pass_.precision, 0), []
            for index, value, guard in elements:
                position = first + index[self.dim]
                writes.append((Write(buffer, position, value.real), guard))
                if transfer.result.is_complex:
                    writes.append((Write(buffer, position + self.plane, value.imag), guard))
            return [Stores(writes)]

        read = read_planes if number else source_reader(pass_)
        write = write_planes if number < len(self.transfers) - 1 else target_writer(pass_)

        def build(start: Int, own: Int) -> list[Statement]:
            return transfer.body(read, write, [self._index(transfer, start + own)], self.env)

        body = [Let(self.line, FIRST_LINE + LINE), *sweeps(build, transfer.domain[self.dim], lanes)]
        loop = CountedLoop(LINE, LINES, body)
        return Routine(pass_.precision, lanes, [loop], lifts_constants=True)

    def _plain_source(self) -> Line | None:
        transfer = self.transfers[0]
        if transfer.mix or transfer.pushes:
            return None
        position = variable("position", 0, transfer.domain[self.dim] - 1)
        index = self._index(transfer, position)
        value = transfer.outputs(source_reader(self.pass_), index, self.env)[0][0].value
        parts = [value.real] if transfer.has_real_dft else [value.real, value.imag]
        if any(part.op != "load" for part in parts):
            return None
        return self._packed([Write(p.data[0], p.args[0], p) for p in parts], position, False)

    def _plain_target(self) -> Line | None:
        transfer = self.transfers[-1]
        if transfer.mix or any(operation.dims for operation in transfer.pulls):
            return None
        position = variable("position", 0, transfer.domain[self.dim] - 1)
        point = self._index(transfer, position)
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
