"""Lists the calls that transform one line with its own elements in the lanes. See `stages`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.codegen.cpu.kernel import SCRATCH, Binding, Relative, RoutineCall
from fusefft.codegen.cpu.radices import (
    NEAR_BYTES,
    Slots,
    Stages,
    Twiddles,
    fits_one_butterfly,
    is_wide,
    kept_of,
    radices_of,
    rows_of,
)
from fusefft.codegen.cpu.roots import in_vectors
from fusefft.codegen.cpu.stages import (
    CopyStrips,
    LineFormat,
    LoadStage,
    StoreStage,
    TransposeStrips,
    lane_of,
)
from fusefft.ir.integer import Int
from fusefft.ir.loops import lane_order
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Dft, RealDft

_LARGEST_STORE_RADIX = 10, 16  # the second with wide vectors
_FEWEST_STRIPS = 4  # at once: a walk down one strip finds each cache line in another page
_CONFLICT_BYTES = 2048  # addresses a multiple of this apart crowd into a few cache sets


@dataclass(frozen=True)
class StripTwiddles:
    """Tabulates a vector of w^(row * column) for each strip and each row of `kept`.

    `lanes` has each lane's column in its strip.
    """

    rows: int
    columns: int
    lanes: Sequence[int]
    kept: range

    @property
    def count(self) -> int:
        return -(-self.columns // len(self.lanes)) * len(self.kept) * len(self.lanes)

    def values(self, precision: Scalar) -> Array:
        width = len(self.lanes)
        starts = np.minimum(np.arange(0, self.columns, width), self.columns - width)
        columns = starts[:, None, None] + np.array(self.lanes)
        exponents = columns * np.array(self.kept)[:, None]
        return in_vectors(exponents, self.rows * self.columns, precision)


@dataclass(frozen=True)
class Line:
    """Says where a Dft finds or leaves its line.

    Attributes:
        pitch, plane: The scalars to the tile's next line, and between a line's two parts.
    """

    form: LineFormat
    data: Relative
    pitch: Int | int
    plane: int = 0
    gain: Relative | None = None


class LineDft:
    """Transforms one line as rows times columns, so that its own elements fill the lanes.

    Attributes:
        sharing: How many lines share the lanes. The argument is the most that may.
        tile_bytes, strip_bytes: The two parts of scratch that it needs.
    """

    def __init__(self, precision: Scalar, lanes: int, dft: Dft, sharing: int) -> None:
        self.precision, self.lanes, self.is_real = precision, lanes, isinstance(dft, RealDft)
        rows = rows_of(dft.length, lanes, self.is_real, sharing)
        assert rows is not None
        self.rows, self.columns = rows, columns = rows, dft.length // rows
        self.kept_rows, self.sharing = kept_of(rows, self.is_real), max(1, lanes // rows)
        self.vector_bytes = 2 * lanes * precision.size
        self.groups, self.strips = -(-self.kept_rows // lanes), -(-columns // lanes)
        wide = is_wide(lanes, precision)
        self.first, self.earlier = radices_of(rows, wide), list(radices_of(columns, wide))
        self.last = self.earlier.pop() if self.earlier[-1] <= _LARGEST_STORE_RADIX[wide] else 1
        self.span = math.prod(self.earlier)
        self.pitch = self.span + (self.span * self.vector_bytes % _CONFLICT_BYTES == 0)
        self.tile_bytes = self.groups * self.last * self.pitch * self.vector_bytes
        self.is_fused = fits_one_butterfly(rows, lanes)
        self.strips_at_once = max(_FEWEST_STRIPS, NEAR_BYTES // 2 // (rows * self.vector_bytes))
        self.strip_bytes = 0 if self.is_fused else self.strips_at_once * rows * self.vector_bytes

    def describe(self) -> str:
        later = [*self.earlier, self.last] if self.last > 1 else self.earlier
        factors = ("x".join(map(str, each)) for each in (self.first, later))
        return f"radices {', turn, '.join(factors)}"

    def calls(
        self, source: Line, target: Line, lines: int, tile: int, strips: int
    ) -> list[RoutineCall]:
        """Return the calls that transform `source` into `target`, which may be the same line.

        They take several `lines` only if it `is_fused`. `tile` and `strips` are scratch offsets.
        """
        vectors = -(-lines // self.sharing)
        blocks, pitch_bytes = vectors * self.groups * self.last, self.pitch * self.vector_bytes
        runs = [(blocks, tile)]
        if self.pitch > self.span:
            runs = [(1, tile + block * pitch_bytes) for block in range(blocks)]
        calls = self._load_calls(source, target.form, vectors * self.sharing, tile, strips)
        for run in runs:
            calls += Stages(self.precision, self.lanes, tuple(self.earlier)).calls(*run)
        return calls + self._store_calls(target, vectors, tile)

    def _bindings(self, line: Line, tile: int) -> dict[str, Binding]:
        return {
            "data": line.data,
            "line_pitch": line.pitch,
            "plane": line.plane,
            "tile": Relative(SCRATCH, tile),
            "rows": self.rows,
            "kept_rows": self.kept_rows,
            "columns": self.columns,
            "groups": self.groups,
            "group_pitch": self.last * self.pitch,
        }

    def _load_calls(
        self, line: Line, result: LineFormat, lines: int, tile: int, strips: int
    ) -> list[RoutineCall]:
        precision, lanes, radices = self.precision, self.lanes, self.first
        form = LineFormat.REALS if self.is_real else line.form
        pairs = form.has_pairs, result.has_pairs and self.sharing == 1
        order = lane_order(lane_of(form.has_pairs, lanes, precision))
        twiddled = range(int(self.is_fused), self.kept_rows)
        bindings: dict[str, Binding] = {
            **self._bindings(line, tile),
            "twiddles": StripTwiddles(self.rows, self.columns, order, twiddled),
            "slots": Slots((*self.earlier, self.last), self.pitch - self.span, 2 * lanes),
            "strips": Relative(SCRATCH, strips),
            "strip_count": self.strips,
        }
        if self.is_fused:
            is_short = 2 * self.rows * self.columns * precision.size <= NEAR_BYTES // 2
            looks_ahead = is_short and form.has_pairs and not is_wide(lanes, precision)
            stage = LoadStage(precision, lanes, self.rows, form, pairs, looks_ahead)
            return [RoutineCall(stage, bindings, lines * self.strips)]
        calls = []
        for first in range(0, self.strips, self.strips_at_once):
            count = min(self.strips_at_once, self.strips - first)
            some = {**bindings, "first_strip": first, "strip_count": count}
            calls += [
                RoutineCall(CopyStrips(precision, lanes, form), {**some, "slots": Slots(radices)}),
                *Stages(precision, lanes, radices, self.is_real).calls(count, strips),
                RoutineCall(TransposeStrips(precision, lanes, pairs), some),
            ]
        return calls

    def _store_calls(self, line: Line, vectors: int, tile: int) -> list[RoutineCall]:
        shape = self.precision, self.lanes, self.last, line.form
        routine = StoreStage(
            *shape, line.gain is not None, self.span == 1, self.sharing, is_real=self.is_real
        )
        bindings: dict[str, Binding] = {
            **self._bindings(line, tile),
            "twiddles": Twiddles(self.last, self.span) if self.last > 1 else 0,
            "span": self.span,
            "pitch": self.pitch,
            "gain": line.gain or 0,
        }
        # Groups share the line's cache lines, so they take turns at a few points each.
        at_once = max(1, NEAR_BYTES // (self.groups * self.last * self.vector_bytes))
        at_once = self.span if self.groups == 1 else at_once
        calls = []
        for first in range(0, self.span, at_once):
            count = min(at_once, self.span - first)
            some = {**bindings, "first_point": first, "points": count}
            calls.append(RoutineCall(routine, some, vectors * count * self.groups))
        return calls
