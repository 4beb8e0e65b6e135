"""Generates the routines of a Dft, each of which is compiled once for a radix and precision.

A tile is an array of complex vectors, each a vector of real parts and one of imaginary parts,
whose lanes are separate transforms. Stages work in place by decimation in time, so whoever fills
the tile puts each element in its digit-reversed slot, and the result is in natural order.

One line fills the lanes by the four-step identity, with n = rows * columns. It is read with
neighbouring columns in the lanes, transformed along the rows' digit, twiddled, and transposed so
that the lanes hold neighbouring rows. The last stage then has neighbouring results in its lanes.

Where a line has fewer rows than there are lanes, several lines share each vector of the tile.

The transforms of real data are symmetric, so their stages keep only the lower half of each. They
run half of the butterflies, and mirror the upper results into the slots of those left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from fusefft.algorithms.butterflies import butterfly
from fusefft.codegen.cpu.kernel import NEXT_SOURCE, NEXT_TARGET, coordinate_name
from fusefft.ir.boolean import TRUE
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import (
    CountedLoop,
    Let,
    Prefetch,
    Routine,
    Statement,
    Stores,
    lane,
    lane_order,
    paired_lane,
    variable,
)
from fusefft.ir.memory import Buffer, Write, load_int, load_real
from fusefft.ir.pair import Complex
from fusefft.ir.real import real_variable
from fusefft.ir.scalar import Scalar

CACHE_LINE = 64


class LineFormat(StrEnum):
    """Says how a line lies in memory."""

    REALS = "reals"
    PLANES = "planes"
    PAIRS = "pairs"
    SWAPPED_PAIRS = "swapped pairs"

    @property
    def has_pairs(self) -> bool:
        return self in (LineFormat.PAIRS, LineFormat.SWAPPED_PAIRS)


def lane_of(has_pairs: bool, lanes: int, precision: Scalar) -> Int:
    """Return which of a vector's neighbours in a line each lane has."""
    return paired_lane(lanes, precision) if has_pairs else lane(lanes)


def number(name: str) -> Int:
    """Return an integer variable for a count or a position."""
    return variable(name, 0, 1 << 40)


# The routines' arguments, which a call binds by these names.
BLOCKS = number("blocks")
SPAN = number("span")  # the length of the transforms that a stage joins
PITCH = number("pitch")  # vectors from one of those to the next, with any padding
ROWS, COLUMNS = number("rows"), number("columns")
KEPT_ROWS = number("kept_rows")  # all of them, or for real data the lower half
GROUPS, GROUP_PITCH = number("groups"), number("group_pitch")  # a group is a vector of rows
FIRST_STRIP, STRIPS = number("first_strip"), number("strip_count")  # and a strip, of columns
FIRST_POINT, POINTS = number("first_point"), number("points")  # in the span
PLANE = number("plane")  # scalars from a real part to its imaginary part
LINE_PITCH = number("line_pitch")  # scalars from one of a tile's lines to the next
FIRST_TURN = number("first_turn")  # in the table of offsets to prefetch
GAIN = real_variable("gain")
SLOTS = Buffer("slots", Scalar.INT32, 4, bounds=(0, 1 << 30))

_BLOCK, _POINT, _STRIP, _GROUP = map(number, ("block", "point", "strip", "group"))
_ROW, _COLUMN = map(number, ("row", "column"))

# A tile may have several short lines, and then the last tile has those that are left.
LINE, FIRST_LINE = number("line"), number(coordinate_name(0)) * number("lines_at_once")
LINES = Int.make("min", (number("lines_at_once"), number("line_count") - FIRST_LINE))


@dataclass(frozen=True)
class StageTemplate:
    """Holds what all stage routines share: how they address vectors, tables and lines."""

    precision: Scalar
    lanes: int

    def own(self, has_pairs: bool) -> Int:
        return lane_of(has_pairs, self.lanes, self.precision)

    def buffer(self, name: str) -> Buffer:
        return Buffer(name, self.precision, self.precision.size)

    def vector(self, name: str, point: Int, is_real: bool = False) -> Complex:
        buffer, position = self.buffer(name), point * (2 * self.lanes) + lane(self.lanes)
        parts = (0,) if is_real else (0, self.lanes)
        return Complex(*(load_real(buffer, position + part) for part in parts))

    def scalar(self, name: str, point: Int) -> Complex:
        return Complex(*(load_real(self.buffer(name), point * 2 + part) for part in (0, 1)))

    def put(self, name: str, point: Int, value: Complex, at: Int | None = None) -> list[Write]:
        position = point * (2 * self.lanes) + (lane(self.lanes) if at is None else at)
        buffer, imag_position = self.buffer(name), position + self.lanes
        return [Write(buffer, position, value.real), Write(buffer, imag_position, value.imag)]

    def twiddled(self, values: Sequence[Complex], point: Int) -> list[Complex]:
        """Multiply all values but the first by the twiddles of `point`."""
        row = point * (len(values) - 1)
        later = [value * self.scalar("twiddles", row + r) for r, value in enumerate(values[1:])]
        return [values[0], *later]

    def parts(self, form: LineFormat, position: Int) -> list[Int]:
        """Return where the real and the imaginary part of a line's element lie."""
        if form is LineFormat.REALS:
            return [position]
        if form is LineFormat.PLANES:
            return [position, position + PLANE]
        real = position * 2
        return [real, real + 1] if form is LineFormat.PAIRS else [real + 1, real]

    def element(self, form: LineFormat, line: Int, row: Int) -> Complex:
        parts = self.parts(form, row * COLUMNS + _COLUMN + self.own(form.has_pairs))
        return Complex(*(load_real(self.buffer("data"), line * LINE_PITCH + at) for at in parts))

    def put_element(
        self, form: LineFormat, line: Int, position: Int, value: Complex
    ) -> list[Write]:
        parts = zip(self.parts(form, position), (value.real, value.imag), strict=True)
        return [Write(self.buffer("data"), line * LINE_PITCH + at, part) for at, part in parts]

    def transposed(
        self, group: Int, rows: Sequence[Complex], pairs: tuple[bool, bool], first: Int | int = 0
    ) -> Stores:
        """Store `rows` as a group's lanes from `first` on, and the present lanes as its elements.

        `pairs` says whether the columns, and then the rows, are in the order of `paired_lane`.
        """
        point, slot = group * GROUP_PITCH, load_int(SLOTS, _COLUMN + self.own(pairs[0])) + first
        order = enumerate(lane_order(self.own(pairs[1]))[: len(rows)])
        return stores([self.put("tile", point, rows[row], slot + at) for at, row in order])

    def first_of(self, count: Int, extent: Int) -> Int:
        """Return the first of a vector's rows or columns. The last vector steps back to fit."""
        return Int.make("min", (count * self.lanes, extent - self.lanes))

    def nearing(self, start: Int, scalars: int) -> list[Statement]:
        """Bring part of a later line into the first cache, which cannot foresee short strips."""
        places = range(0, scalars, CACHE_LINE // self.precision.size)
        return [Prefetch(self.buffer("data"), start + at, is_near=True) for at in places]

    def finish(self, loop: CountedLoop) -> Routine:
        return Routine(self.precision, self.lanes, [loop], fuses=True)


def placed_results(
    results: Sequence[Complex], point: Int, span: Int, is_real: bool
) -> list[tuple[Int, Complex]]:
    """Return the results of the butterfly at `point`, each with its bin in the longer transform."""
    radix = len(results)
    lower = radix // 2 + 1 if is_real else radix
    placed = [(span * r + point, results[r]) for r in range(lower)]
    if point.op == "const":  # its upper results mirror its own lower ones
        return placed
    upper = [(span * (radix - r) - point, results[r].conjugate()) for r in range(lower, radix)]
    return placed + upper


def prefetch_count(vectors: int, lanes: int, precision: Scalar) -> int:
    """Return the cache lines that a round prefetches of the next source, and of the next target.

    It is half of what its own complex vectors fill, so that two routines fetch a whole tile.
    """
    return -(-vectors * 2 * lanes * precision.size // 128)


def prefetching(round_number: Int, turns: int) -> list[Statement]:
    """Return the prefetches of a loop that takes `turns` offsets a round. See `prefetch`."""
    offsets, start = Buffer("offsets", Scalar.INT32, 4), (FIRST_TURN + round_number * turns) * 2
    return [
        Prefetch(Buffer(name, Scalar.INT64, 1), load_int(offsets, start + entry))
        for entry, name in enumerate([NEXT_SOURCE, NEXT_TARGET] * turns)
    ]


@dataclass(frozen=True)
class Butterflies(StageTemplate):
    """Is the base of the routines that run butterflies, and so can prefetch."""

    radix: int
    is_real: bool = field(default=False, kw_only=True)
    prefetches: bool = field(default=False, kw_only=True)

    @property
    def turns(self) -> int:
        return prefetch_count(self.radix, self.lanes, self.precision)

    def with_prefetch(self) -> Self:
        return replace(self, prefetches=True)

    def prefetch(self, butterfly: Int) -> list[Statement]:
        return prefetching(butterfly, self.turns) if self.prefetches else []


@dataclass(frozen=True)
class RadixStage(Butterflies):
    """Joins `radix` transforms of length SPAN (one, if it is first), in each of BLOCKS blocks."""

    is_first: bool

    def routine(self) -> Routine:
        first = as_int(1), as_int(1), as_int(0)
        span, points, point = first if self.is_first else (SPAN, POINTS, _POINT)
        block, is_real = _BLOCK * span * self.radix, self.is_real and self.is_first
        values = [self.vector("tile", block + point + span * r, is_real) for r in range(self.radix)]
        results = butterfly(values if self.is_first else self.twiddled(values, point))
        placed = placed_results(results, point, span, self.is_real)
        writes = [self.put("tile", block + at, value) for at, value in placed]
        body = [*self.prefetch(_BLOCK * points + point), stores(writes)]
        if self.is_first:
            return self.finish(CountedLoop(_BLOCK, BLOCKS, body))
        return self.finish(CountedLoop(_BLOCK, BLOCKS, [CountedLoop(_POINT, POINTS, body)]))


@dataclass(frozen=True)
class LoadStage(Butterflies):
    """Takes a line to its tile in one go, where the rows are few enough for one butterfly."""

    form: LineFormat
    pairs: tuple[bool, bool]
    looks_ahead: bool

    def routine(self) -> Routine:
        sharing = max(1, self.lanes // self.radix)
        line = LINE.at_most(LINES - 1) if sharing > 1 else LINE  # idle lanes repeat the last one
        rows = butterfly([self.element(self.form, line, as_int(row)) for row in range(self.radix)])
        for row in range(1, self.radix):
            rows[row] *= self.vector("twiddles", _STRIP * (self.radix - 1) + row - 1)
        first_column = Let(_COLUMN, self.first_of(_STRIP, COLUMNS))
        body = [first_column, *self.prefetch(LINE * STRIPS + _STRIP)]
        if self.looks_ahead and not self.prefetches:
            scalars = self.radix * 2 * self.lanes
            body += self.nearing((LINE + 1) * LINE_PITCH + _STRIP * scalars, scalars)
        for group, start in enumerate(range(0, self.radix, self.lanes)):
            some, first = rows[start : start + self.lanes], LINE % sharing * self.radix
            body.append(self.transposed(LINE // sharing * GROUPS + group, some, self.pairs, first))
        lines = _vectors_of_lines(sharing) * sharing
        return self.finish(CountedLoop(LINE, lines, [CountedLoop(_STRIP, STRIPS, body)]))


@dataclass(frozen=True)
class CopyStrips(StageTemplate):
    """Copies some strips of a line, each a vector of columns wide, for stages along its rows."""

    form: LineFormat

    def routine(self) -> Routine:
        point = _STRIP * ROWS + load_int(SLOTS, _ROW)
        writes = self.put("strips", point, self.element(self.form, as_int(0), _ROW))
        following = self.parts(self.form, _ROW * COLUMNS + _COLUMN + STRIPS * self.lanes)[0]
        body: list[Statement] = [
            Let(_COLUMN, self.first_of(FIRST_STRIP + _STRIP, COLUMNS)),
            Prefetch(self.buffer("data"), following),
            stores([writes[:1] if self.form is LineFormat.REALS else writes]),
        ]
        return self.finish(CountedLoop(_ROW, ROWS, [CountedLoop(_STRIP, STRIPS, body)]))


@dataclass(frozen=True)
class TransposeStrips(StageTemplate):
    """Twiddles transformed strips, and transposes them into the tile."""

    pairs: tuple[bool, bool]

    def routine(self) -> Routine:
        strip = FIRST_STRIP + _STRIP
        rows = [
            self.vector("strips", _STRIP * ROWS + _ROW + r)
            * self.vector("twiddles", strip * KEPT_ROWS + _ROW + r)
            for r in range(self.lanes)
        ]
        first_row = Let(_ROW, self.first_of(_GROUP, KEPT_ROWS))
        groups = CountedLoop(_GROUP, GROUPS, [first_row, self.transposed(_GROUP, rows, self.pairs)])
        body = CountedLoop(_STRIP, STRIPS, [Let(_COLUMN, self.first_of(strip, COLUMNS)), groups])
        return self.finish(body)


@dataclass(frozen=True)
class StoreStage(Butterflies):
    """Runs some points of the last stage, from the tile to the line. Radix one is a copy.

    For real data the line must be in the scratch, as some results land past its middle.
    """

    form: LineFormat
    is_scaled: bool
    is_first: bool
    sharing: int

    def routine(self) -> Routine:
        line, own = LINE, self.own(self.form.has_pairs)
        if self.sharing > 1:
            line, own = divmod(lane(self.lanes), self.lanes // self.sharing)
            line = (LINE * self.sharing + line).at_most(LINES - 1)
        else:
            own += _ROW
        point, pitch = (as_int(0), as_int(1)) if self.is_first else (FIRST_POINT + _POINT, PITCH)
        group = LINE * GROUPS + _GROUP if self.sharing == 1 else LINE
        values = [
            self.vector("tile", group * GROUP_PITCH + point + pitch * r) for r in range(self.radix)
        ]
        values = values if self.is_first else self.twiddled(values, point)
        placed, length = [], SPAN * ROWS * self.radix
        for r, value in enumerate(butterfly(values)):
            position = point * ROWS + SPAN * ROWS * r + own
            if not self.is_real or r <= self.radix // 2:
                placed.append((position, value * GAIN if self.is_scaled else value))
            if self.is_real and r >= self.radix // 2:
                placed.append((length - position, value.conjugate()))
        writes = [self.put_element(self.form, line, *each) for each in placed]
        body = [*self.prefetch(group if self.is_first else group * POINTS + _POINT), stores(writes)]
        body = body if self.is_first else [CountedLoop(_POINT, POINTS, body)]
        if self.sharing == 1:
            body = [
                CountedLoop(_GROUP, GROUPS, [Let(_ROW, self.first_of(_GROUP, KEPT_ROWS)), *body])
            ]
        return self.finish(CountedLoop(LINE, _vectors_of_lines(self.sharing), body))


def _vectors_of_lines(sharing: int) -> Int:
    return (LINES.at_least(1) + (sharing - 1)) // sharing


def stores(writes: Sequence[Sequence[Write]]) -> Stores:
    """Join lists of writes into one unguarded statement."""
    return Stores([(write, TRUE) for each in writes for write in each])
