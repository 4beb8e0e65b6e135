"""Transforms short rows of plain complex numbers in two stages, and never parts their pairs.

A vector then holds half as many numbers, in one register instead of two. So the radices can be
twice as large, and no shuffle is spent on the way in or out. A twiddle costs more, which would
outweigh that from the third stage on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusefft.algorithms.butterflies import butterfly, rotate
from fusefft.algorithms.factors import divisors
from fusefft.algorithms.roots import Array, unit_roots
from fusefft.codegen.cpu.kernel import SCRATCH, Binding, CpuKernel, Relative, RoutineCall
from fusefft.codegen.cpu.radices import is_wide, is_written_out, lane_waste, radices_of, stage_cost
from fusefft.codegen.cpu.stages import (
    GAIN,
    LINE,
    LINE_PITCH,
    LINES,
    LineFormat,
    StageTemplate,
    number,
    prefetching,
    stores,
)
from fusefft.codegen.cpu.transfers import Sweep
from fusefft.codegen.cpu.whole_lines import WholeLines, line_bytes
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import CountedLoop, Routine, Statement, lane
from fusefft.ir.memory import Write, load_real
from fusefft.ir.pair import Complex
from fusefft.ir.real import ZERO, Real, select_real
from fusefft.ir.scalar import Scalar

_AHEAD = 2048  # bytes, to the line that is brought into the first cache
_HELD_VECTORS = 16  # a line of no more stays in registers between the stages
_LARGEST_RADIX = 20, 32  # for 16 registers, and for the 32 of AVX-512
_LONGEST_BYTES = 10 << 10  # a longer line and its twiddles overflow the first cache
_STAGE_COST = 1.3, 1.5  # beside that of the stages in a tile, with the loads and stores

_RESULT_PITCH = number("result_pitch")


def best_factors(length: int, lanes: int, precision: Scalar) -> tuple[float, int] | None:
    """Return a line's estimated nanoseconds and its rows, if two stages can transform it."""
    wide, width, options = is_wide(lanes, precision), lanes // 2, []
    for rows in divisors(length) if 2 * length * precision.size <= _LONGEST_BYTES else ():
        pair = rows, length // rows
        fits = width <= min(pair) and max(pair) <= _LARGEST_RADIX[wide]
        if fits and all(map(is_written_out, radices_of(length))):
            costs = [stage_cost(radices_of(each, wide), wide) for each in pair]
            cost = costs[0] * lane_waste(pair[1], width) + costs[1] * lane_waste(rows, width)
            options.append((_STAGE_COST[wide] * cost * length / lanes, rows))
    return min(options, default=None)


def short_rows(whole: WholeLines, rows: int) -> CpuKernel | None:
    """Return the kernel of a pass that is one Dft, if its lines are plain on both sides."""
    source, target, pass_ = whole.plain_source(takes_reals=True), whole.plain_target(), whole.pass_
    if not (source and target):
        return None
    lines, columns, width = (
        whole.lines_at_once(),
        pass_.span.line_elements // rows,
        whole.lanes // 2,
    )
    rounds = -(-rows // width) - (-columns // width)
    turns = -(-line_bytes(pass_) // (64 * rounds)) if whole.ahead(lines) else 0
    forms, is_scaled = (source.form, target.form), target.gain is not None
    routine = TwoStages(pass_.precision, whole.lanes, rows, columns, forms, is_scaled, turns)
    bindings: dict[str, Binding] = {
        "data": source.data,
        "line_pitch": source.pitch,
        "result": target.data,
        "result_pitch": target.pitch,
        "gain": target.gain or 0,
        "tile": Relative(SCRATCH),
        "twiddles": PairTwiddles(rows, columns, width),
    }
    call, note = RoutineCall(routine, bindings, lines * rounds * turns), f"{rows}, turn, {columns}"
    return whole.finish([call], lines, 2 * line_bytes(pass_), [f"radices {note}, in pairs"])


@dataclass(frozen=True)
class PairTwiddles:
    """Tabulates w^(row * column) for each strip and each row but the first.

    A vector has each real part twice, and the next each imaginary part, negated and then as it is.
    """

    rows: int
    columns: int
    width: int

    @property
    def count(self) -> int:
        return -(-self.columns // self.width) * (self.rows - 1) * 2 * self.width

    def values(self, precision: Scalar) -> Array:
        starts = np.minimum(np.arange(0, self.columns, self.width), self.columns - self.width)
        columns = starts[:, None, None] + np.arange(self.width)
        exponents = (columns * np.arange(1, self.rows)[:, None]).ravel()
        roots = unit_roots(exponents, self.rows * self.columns, precision).reshape(-1, self.width)
        table: Array = np.stack([roots.real * (1 + 1j), roots.imag * (-1 + 1j)], axis=1).ravel()
        return table


@dataclass(frozen=True)
class TwoStages(StageTemplate):
    """Transforms a tile's lines of rows * columns, by the four-step identity.

    Attributes:
        forms: Of the lines that it reads and writes.
        turns: The cache lines that each butterfly prefetches of the next tile.
    """

    rows: int
    columns: int
    forms: tuple[LineFormat, LineFormat]
    is_scaled: bool
    turns: int

    def routine(self) -> Routine:
        width, columns, tile = self.lanes // 2, self.columns, self.buffer("tile")
        strips, groups = Sweep("column", width, columns), Sweep("row", width, self.rows)
        rounds = len(strips.starts) + len(groups.starts)
        if len(strips.starts) * self.rows <= _HELD_VECTORS:
            held: dict[int, Sequence[Real]] = {}
            for strip, column in enumerate(strips.starts):
                held.update(enumerate(self._first(as_int(strip), as_int(column)), column))
            rows = zip(map(as_int, groups.starts), *(held[n] for n in range(columns)), strict=True)
            writes = [self._second(row, vectors) for row, *vectors in rows]
            body = [*prefetching(LINE, rounds * self.turns), stores(writes)]
            return self.finish(CountedLoop(LINE, LINES, body))

        scalars = self.rows * columns * (1 + self.forms[0].has_pairs)
        ahead, share = -(-_AHEAD // (scalars * self.precision.size)), -(-scalars // rounds)

        def place(group: Int | int, column: Int | int) -> Int:
            return lane(self.lanes) + (group * columns + column) * self.lanes

        def loop(sweep: Sweep, first_round: int, writes: Sequence[Sequence[Write]]) -> Statement:
            round_ = first_round + sweep.counter
            fetching = prefetching(LINE * rounds + round_, self.turns)
            fetching = fetching or self.nearing((LINE + ahead) * LINE_PITCH + round_ * share, share)
            return sweep.loop([*fetching, stores(writes)])

        entering = [
            [Write(tile, place(group, strips.start + n), each) for group, each in enumerate(column)]
            for n, column in enumerate(self._first(strips.counter, strips.start))
        ]
        vectors = [load_real(tile, place(groups.counter, column)) for column in range(columns)]
        leaving = [self._second(groups.start, vectors)]
        body = [loop(strips, 0, entering), loop(groups, len(strips.starts), leaving)]
        return self.finish(CountedLoop(LINE, LINES, body))

    def _first(self, strip: Int, column: Int) -> list[Sequence[Real]]:
        """Return, for each column of a strip, its transformed and twiddled groups of rows."""
        lanes, table = self.lanes, self.buffer("twiddles")
        rows = self._dft([self._loaded(row, column) for row in range(self.rows)])
        for row in range(1, self.rows):
            entry = (strip * (self.rows - 1) + row - 1) * (2 * lanes) + lane(lanes)
            real, imag = (load_real(table, entry + part) for part in (0, lanes))
            rows[row] = rows[row] * real + self._exchanged(rows[row]) * (imag * self._sign)
        starts = Sweep("row", lanes // 2, self.rows).starts
        return list(zip(*(_transposed(rows[s : s + lanes // 2]) for s in starts), strict=True))

    def _loaded(self, row: int, column: Int) -> Real:
        lanes, data, first = self.lanes, self.buffer("data"), column + row * self.columns
        if self.forms[0].has_pairs:
            return load_real(data, LINE * LINE_PITCH + first * 2 + lane(lanes))
        skipped = lanes // 2 if row else 0  # the unwanted half must lie within the line
        reals = load_real(data, LINE * LINE_PITCH + first - skipped + lane(lanes))
        picks = tuple(lanes + at if at % 2 else skipped + at // 2 for at in range(lanes))
        return Real.make("shuffle", (reals, ZERO), picks)

    def _second(self, row: Int, vectors: Sequence[Real]) -> list[Write]:
        at, results = LINE * _RESULT_PITCH + row * 2 + lane(self.lanes), self._dft(vectors)
        if self.forms.count(LineFormat.SWAPPED_PAIRS) == 1:
            results = list(map(self._exchanged, results))
        return [
            Write(
                self.buffer("result"),
                at + 2 * self.rows * n,
                each * GAIN if self.is_scaled else each,
            )
            for n, each in enumerate(results)
        ]

    @property
    def _sign(self) -> int:
        return -1 if self.forms[0] is LineFormat.SWAPPED_PAIRS else 1

    def _exchanged(self, vector: Real) -> Real:
        return Real.make("shuffle", (vector,), tuple(at ^ 1 for at in range(self.lanes)))

    def _dft(self, vectors: Sequence[Real]) -> list[Real]:
        """Take the vectors as real numbers, so that each two results need only one shuffle."""
        bins, count, is_first = (
            _half_spectrum(vectors),
            len(vectors),
            (lane(self.lanes) % 2).equals(0),
        )
        results = [bins[min(k, count - k)].real for k in range(count)]
        for k in range(1, (count + 1) // 2):
            imag, sign = bins[k].imag, self._sign
            if imag.op == "neg":
                imag, sign = -imag, -sign
            results[k] += self._exchanged(imag) * select_real(is_first, -sign, sign)
            results[-k] += self._exchanged(imag) * select_real(is_first, sign, -sign)
        return results


def _half_spectrum(values: Sequence[Real]) -> list[Complex]:
    """Return the lower half of the DFT of real values, and compute nothing that mirrors it."""
    length = len(values)
    if length % 8:
        return butterfly(list(map(Complex, values)))[: length // 2 + 1]
    even, odd = _half_spectrum(values[::2]), _half_spectrum(values[1::2])
    pairs = [(each, rotate(odd[k], k, length)) for k, each in enumerate(even)]
    return [a + b for a, b in pairs] + [(a - b).conjugate() for a, b in pairs[-2::-1]]


def _transposed(vectors: list[Real]) -> list[Real]:
    """Transpose a square of pairs, by exchanging ever larger blocks."""
    count = len(vectors)
    for block in (1 << power for power in range(count.bit_length() - 1)):
        low = tuple(at + 2 * (count - block) * bool(at // 2 & block) for at in range(2 * count))
        high = tuple(at + 2 * block for at in low)
        vectors = [
            Real.make(
                "shuffle", (vectors[n & ~block], vectors[n | block]), high if n & block else low
            )
            for n in range(count)
        ]
    return vectors
