"""The calls that transform one line, with its own elements in the lanes: see `stages`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.codegen.cpu.program import SCRATCH, Binding, Call, Relative
from fusefft.codegen.cpu.radices import (
    NEAR_BYTES,
    Slots,
    Twiddles,
    fits_one_butterfly,
    radices_of,
    stage_calls,
)
from fusefft.codegen.cpu.roots import in_vectors
from fusefft.codegen.cpu.stages import Entry, Exit, Form, Strips, Turn
from fusefft.ir.memory import Scalar

_LARGEST_EXIT = 10
_CONFLICT_BYTES = 2048  # places a multiple of this apart crowd into a few sets of the cache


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
    """Where a Dft finds or leaves its line. `plane` is the scalars from real to imaginary part."""

    form: Form
    data: Relative
    plane: int = 0
    gain: Relative | None = None


class LineDft:
    """
    Attributes:
        tile_bytes, strip_bytes: The two pieces of scratch that it needs.
    """

    def __init__(self, precision: Scalar, lanes: int, rows: int, columns: int) -> None:
        self.precision, self.lanes, self.rows, self.columns = precision, lanes, rows, columns
        self.vector_bytes = 2 * lanes * precision.size
        self.groups, self.strips = -(-rows // lanes), -(-columns // lanes)
        self.earlier = list(radices_of(columns))
        self.last = self.earlier.pop() if self.earlier[-1] <= _LARGEST_EXIT else 1
        self.span = math.prod(self.earlier)
        self.pitch = self.span + (self.span * self.vector_bytes % _CONFLICT_BYTES == 0)
        self.tile_bytes = self.groups * self.last * self.pitch * self.vector_bytes
        self.is_fused = fits_one_butterfly(rows, lanes)
        self.strips_at_once = max(1, NEAR_BYTES // 2 // (rows * self.vector_bytes))
        self.strip_bytes = 0 if self.is_fused else self.strips_at_once * rows * self.vector_bytes

    def describe(self) -> str:
        factors = ("x".join(map(str, radices_of(n))) for n in (self.rows, self.columns))
        return f"radices {', turn, '.join(factors)}"

    def calls(self, source: Line, target: Line, tile: int, strips: int) -> list[Call]:
        """`tile` and `strips` are offsets in the scratch. The two lines may be one."""
        blocks, pitch_bytes = self.groups * self.last, self.pitch * self.vector_bytes
        runs = [(blocks, tile)]
        if self.pitch > self.span:
            runs = [(1, tile + block * pitch_bytes) for block in range(blocks)]
        calls = self._enter(source, tile, strips)
        for run in runs:
            calls += stage_calls(self.precision, self.lanes, self.earlier, *run)
        return calls + self._exit(target, tile)

    def _bindings(self, line: Line, tile: int) -> dict[str, Binding]:
        return {
            "data": line.data,
            "plane": line.plane,
            "tile": Relative(SCRATCH, tile),
            "rows": self.rows,
            "columns": self.columns,
            "groups": self.groups,
            "group_pitch": self.last * self.pitch,
        }

    def _enter(self, line: Line, tile: int, strips: int) -> list[Call]:
        precision, lanes, radices = self.precision, self.lanes, radices_of(self.rows)
        bindings: dict[str, Binding] = {
            **self._bindings(line, tile),
            "twiddles": StripTwiddles(self.rows, self.columns, lanes, int(self.is_fused)),
            "slots": Slots((*self.earlier, self.last), self.pitch - self.span),
            "strips": Relative(SCRATCH, strips),
            "strip_count": self.strips,
        }
        if self.is_fused:
            return [Call(Entry(precision, lanes, self.rows, line.form), bindings, self.strips)]
        calls = []
        for first in range(0, self.strips, self.strips_at_once):
            count = min(self.strips_at_once, self.strips - first)
            some = {**bindings, "first_strip": first, "strip_count": count}
            calls += [
                Call(Strips(precision, lanes, line.form), {**some, "slots": Slots(radices)}),
                *stage_calls(precision, lanes, radices, count, strips),
                Call(Turn(precision, lanes), some),
            ]
        return calls

    def _exit(self, line: Line, tile: int) -> list[Call]:
        routine = Exit(self.precision, self.lanes, self.last, line.form, line.gain is not None)
        bindings: dict[str, Binding] = {
            **self._bindings(line, tile),
            "twiddles": Twiddles(self.last, self.span) if self.last > 1 else 0,
            "span": self.span,
            "pitch": self.pitch,
            "gain": line.gain or 0,
        }
        # Groups share the line's cache lines, so they take turns at a few places each.
        at_once = max(1, NEAR_BYTES // (self.groups * self.last * self.vector_bytes))
        at_once = self.span if self.groups == 1 else at_once
        calls = []
        for first in range(0, self.span, at_once):
            count = min(at_once, self.span - first)
            some = {**bindings, "first_place": first, "places": count}
            calls.append(Call(routine, some, count * self.groups))
        return calls
