"""Lanes along a line: a tile is one line, which is long, or has no neighbours to fill the lanes.

Between routines the line lies in the scratch in natural order, as a plane of real parts and one
of imaginary parts. Where a transfer would only copy plain pairs, the Dft reads or writes the
user's array itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.codegen.cpu.across import by_closeness
from fusefft.codegen.cpu.cases import by_cases
from fusefft.codegen.cpu.program import (
    SCRATCH,
    SOURCE_PLACE,
    TARGET_PLACE,
    Axis,
    Binding,
    Call,
    Program,
    Relative,
    coordinate,
)
from fusefft.codegen.cpu.radices import (
    NEAR_BYTES,
    Slots,
    Twiddles,
    fits_one_butterfly,
    radices_of,
    rows_of,
    stage_calls,
)
from fusefft.codegen.cpu.roots import VectorEnvironment, in_vectors
from fusefft.codegen.cpu.stages import Entry, Exit, Form, Strips, Turn
from fusefft.codegen.cpu.transfers import (
    Transfer,
    source_reader,
    stepping_loop,
    sweeps,
    target_writer,
)
from fusefft.ir.boolean import TRUE
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import Routine, Statement, Stores, lane, variable
from fusefft.ir.memory import Buffer, Scalar, Write, load_real
from fusefft.ir.pair import Complex
from fusefft.ir.real import Real, real_variable
from fusefft.model.operations import Dim, Element, Index
from fusefft.model.passes import Pass
from fusefft.model.problem import SCALE

_LARGEST_EXIT = 8
_STAGGER = 320  # bytes between the parts of the scratch, so that they fall in different cache sets
_VALUE = Complex(real_variable("real"), real_variable("imag"))


@dataclass(frozen=True)
class StripTwiddles:
    """For each strip and each row from `first_row` on, a vector of w^(row * column)."""

    rows: int
    columns: int
    lanes: int
    first_row: int

    @property
    def count(self) -> int:
        return -(-self.columns // self.lanes) * (self.rows - self.first_row) * self.lanes

    def values(self, precision: Scalar) -> Array:
        starts = np.minimum(np.arange(0, self.columns, self.lanes), self.columns - self.lanes)
        columns = starts[:, None, None] + np.arange(self.lanes)
        exponents = columns * np.arange(self.first_row, self.rows)[:, None]
        return in_vectors(exponents, self.rows * self.columns, precision)


@dataclass(frozen=True)
class Line:
    """Where a Dft finds or leaves its line. `strides` are the grid's, in scalars."""

    form: Form
    data: Relative
    place: Relative | int = 0
    strides: Sequence[int] = ()
    gain: Relative | None = None


class Along:
    def __init__(self, step: Pass, transfers: Sequence[Transfer], lanes: int, dim: Dim) -> None:
        self.step, self.transfers, self.lanes, self.dim = step, transfers, lanes, dim
        self.env = VectorEnvironment(step.precision, step.parameters, lanes=lanes)
        lines = step.span.lines
        dims = by_closeness(step, [each for each in lines if lines[each] > 1])
        self.extents = [lines[each] for each in dims] or [1]
        self.coordinates = [coordinate(axis, n) for axis, n in enumerate(self.extents)]
        self.line_index = dict(zip(dims, self.coordinates, strict=False))

        size, self.vector_bytes = step.precision.size, 2 * lanes * step.precision.size
        plane_bytes = -(-step.span.line_elements * size // 64) * 64 + _STAGGER
        self.plane = plane_bytes // size
        tiles = [self._tile_vectors(t.dft.length) for t in transfers if t.dft]
        self.half_bytes = max(2 * plane_bytes, max(tiles, default=0) * self.vector_bytes) + _STAGGER
        self.scratch_bytes = 2 * self.half_bytes

    def _rows(self, length: int) -> int:
        rows = rows_of(length, self.lanes)
        assert rows is not None
        return rows

    def _tile_vectors(self, length: int) -> int:
        return -(-self._rows(length) // self.lanes) * (length // self._rows(length))

    def program(self) -> Program:
        transfers, last = self.transfers, len(self.transfers) - 1
        source = self._plain_source() if transfers[0].dft else None
        target = self._plain_target() if transfers[-2].dft else None
        calls, notes = [], []
        for number, transfer in enumerate(transfers):
            other, own = (
                Relative(SCRATCH, self.half_bytes * (n % 2)) for n in (number - 1, number)
            )
            if not (number == 0 and source) and not (number == last and target):
                calls.append(Call(self._routine(number), {"read": other, "written": own}))
            if transfer.dft:
                line, length = Line(Form.PLANES, own), transfer.dft.length
                calls += self._enter(length, source if number == 0 and source else line, other)
                calls += self._exit(
                    length, target if number == last - 1 and target else line, other
                )
                rows = self._rows(length)
                factors = ("x".join(map(str, radices_of(n))) for n in (rows, length // rows))
                notes.append(f"radices {', turn, '.join(factors)}")
        strides = [end.strides if end else [0] * len(self.extents) for end in (source, target)]
        return Program(
            [Axis(*axis) for axis in zip(self.extents, *strides, strict=True)],
            calls,
            self.scratch_bytes,
            -(-self.step.span.line_elements // self.lanes) * sweeps(transfers),
            ", ".join([*notes, f"{self.lanes} lanes along the line"]),
        )

    def _enter(self, length: int, line: Line, tile: Relative) -> list[Call]:
        precision, lanes, rows = self.step.precision, self.lanes, self._rows(length)
        columns = length // rows
        strips, is_fused = -(-columns // lanes), fits_one_butterfly(rows, lanes)
        bindings: dict[str, Binding] = {
            **self._bindings(length, line, tile),
            "twiddles": StripTwiddles(rows, columns, lanes, int(is_fused)),
            "slots": Slots(radices_of(columns)),
            "strip_count": strips,
        }
        if is_fused:
            return [Call(Entry(precision, lanes, rows, line.form), bindings)]
        offset, radices = 2 * self.half_bytes, radices_of(rows)
        at_once = max(1, NEAR_BYTES // 2 // (rows * self.vector_bytes))
        self.scratch_bytes = max(self.scratch_bytes, offset + at_once * rows * self.vector_bytes)
        bindings["strips"] = Relative(SCRATCH, offset)
        calls = []
        for first in range(0, strips, at_once):
            count = min(at_once, strips - first)
            some = {**bindings, "first_strip": first, "strip_count": count}
            calls.append(
                Call(Strips(precision, lanes, line.form), {**some, "slots": Slots(radices)})
            )
            calls += stage_calls(precision, lanes, radices, count, offset)
            calls.append(Call(Turn(precision, lanes), some))
        return calls

    def _exit(self, length: int, line: Line, tile: Relative) -> list[Call]:
        precision, lanes, rows = self.step.precision, self.lanes, self._rows(length)
        earlier = list(radices_of(length // rows))
        radix = earlier.pop() if earlier[-1] <= _LARGEST_EXIT else 1
        span, blocks = math.prod(earlier), -(-rows // lanes) * radix
        bindings: dict[str, Binding] = {
            **self._bindings(length, line, tile),
            "twiddles": Twiddles(radix, span) if radix > 1 else 0,
            "span": span,
            "gain": line.gain or 0,
        }
        exit_call = Call(Exit(precision, lanes, radix, line.form, line.gain is not None), bindings)
        return [*stage_calls(precision, lanes, earlier, blocks, tile.addend), exit_call]

    def _bindings(self, length: int, line: Line, tile: Relative) -> dict[str, Binding]:
        rows = self._rows(length)
        return {
            "data": line.data,
            "line": line.place,
            "plane": self.plane,
            "tile": tile,
            "rows": rows,
            "columns": length // rows,
            "groups": -(-rows // self.lanes),
        }

    def _index(self, transfer: Transfer, position: Int) -> Index:
        return {**dict.fromkeys(transfer.domain, as_int(0)), **self.line_index, self.dim: position}

    def _routine(self, number: int) -> Routine:
        step, lanes, transfer = self.step, self.lanes, self.transfers[number]

        def read_planes(index: Index) -> Complex:
            buffer, position = Buffer("read", step.precision, 0), index[self.dim]
            parts = (0, self.plane) if transfer.given.is_complex else (0,)
            return Complex(*(load_real(buffer, position + part) for part in parts))

        def write_planes(elements: list[Element]) -> list[Statement]:
            buffer, writes = Buffer("written", step.precision, 0), []
            for index, value, guard in elements:
                writes.append((Write(buffer, index[self.dim], value.real), guard))
                if transfer.result.is_complex:
                    writes.append((Write(buffer, index[self.dim] + self.plane, value.imag), guard))
            return [Stores(writes)]

        read = read_planes if number else source_reader(step)
        write = write_planes if number < len(self.transfers) - 1 else target_writer(step)

        def build(start: Int) -> list[Statement]:
            point = self._index(transfer, start + lane(lanes))
            return transfer.body(read, write, [point], self.env)

        extent = transfer.domain[self.dim]
        start = variable("position", 0, extent - lanes)
        body = build(start)
        cases = by_cases(build, start, lanes, body)
        loop = stepping_loop(start, lanes, extent, [cases] if cases else body)
        return Routine(step.precision, lanes, [loop], lifts_constants=True)

    def _plain_source(self) -> Line | None:
        transfer = self.transfers[0]
        if transfer.mix or transfer.pushes:
            return None
        position = variable("position", 0, transfer.domain[self.dim] - 1)
        index = self._index(transfer, position)
        value = transfer.outputs(source_reader(self.step), index, self.env)[0][0].value
        if value.real.op != "load" or value.imag.op != "load":
            return None
        parts = [Write(part.data[0], part.args[0], part) for part in (value.real, value.imag)]
        return self._pairs(parts, position, SOURCE_PLACE, None)

    def _plain_target(self) -> Line | None:
        transfer = self.transfers[-1]
        if transfer.mix or any(operation.dims for operation in transfer.pulls):
            return None
        position = variable("position", 0, transfer.domain[self.dim] - 1)
        point = self._index(transfer, position)
        body = transfer.body(lambda _: _VALUE, target_writer(self.step), [point], self.env)
        if len(body) > 1 or not isinstance(body[0], Stores) or len(body[0].writes) != 2:
            return None
        by_value: dict[Real, Write] = {w.value: w for w, guard in body[0].writes if guard is TRUE}
        for value, gain in ((_VALUE, None), (_VALUE * real_variable(SCALE), Relative(SCALE))):
            if value.real in by_value and value.imag in by_value:
                parts = [by_value[value.real], by_value[value.imag]]
                return self._pairs(parts, position, TARGET_PLACE, gain)
        return None

    def _pairs(
        self, parts: Sequence[Write], position: Int, place: str, gain: Relative | None
    ) -> Line | None:
        """The line, if the accesses to an element's two parts show it to be contiguous pairs."""
        real, imag = parts
        buffer, gap = real.buffer, imag.position - real.position
        if buffer != imag.buffer or buffer.scalar is not self.step.precision or buffer.table:
            return None
        weights = dict(real.position.terms)
        strides = [weights.pop(each, 0) for each in self.coordinates]
        if gap.terms or abs(gap.offset) != 1 or weights != {position: 2}:
            return None
        form = Form.PAIRS if gap.offset == 1 else Form.SWAPPED_PAIRS
        start = min(real.position.offset, imag.position.offset)
        return Line(form, Relative(buffer.name), Relative(place, start), strides, gain)
