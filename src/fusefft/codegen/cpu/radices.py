"""Chooses the stages that make up a length, their tables, and the order of their calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from fusefft.algorithms.factors import divisors, prime_factors
from fusefft.algorithms.roots import Array, unit_roots
from fusefft.codegen.cpu.kernel import SCRATCH, Binding, Relative, RoutineCall
from fusefft.codegen.cpu.primes import PrimeRoots, PrimeStage
from fusefft.codegen.cpu.stages import RadixStage
from fusefft.ir.scalar import Scalar

NEAR_BYTES = 16 << 10
"""Data that stays in the first-level cache, with room left for tables and streams."""

FAR_BYTES = 512 << 10
"""Data that stays in the second-level cache, or just beyond it."""

WORK_BYTES = (16 << 10) + 320
"""The start of the scratch, where a prime stage keeps one butterfly's vectors."""

# The radices that are written out, with what a stage spends on a complex vector: on Zen 3, and with
# the wide vectors of AVX-512, whose 32 registers hold larger butterflies.
_NANOSECONDS = {
    2: (1.1, 0.9),
    3: (1.2, 0.87),
    4: (1.15, 0.85),
    5: (1.6, 1.15),
    6: (1.5, 1.15),
    7: (2.15, 1.5),
    8: (1.65, 1.17),
    9: (2.4, 1.5),
    10: (2.1, 1.45),
    11: (3.5, 2.25),
    12: (math.inf, 1.5),
    13: (4.5, 2.65),
    15: (math.inf, 1.8),
    16: (math.inf, 1.5),
}

# And what it takes to bring a line into its tile: in one butterfly, for each more line that shares
# the vectors, and by way of strips.
_LOADING, _PER_SHARER, _COPYING = 1.5, 0.35, 3.4


def is_wide(lanes: int, precision: Scalar) -> bool:
    """Return whether the vectors are those of AVX-512."""
    return lanes * precision.size > 32


def stage_cost(radices: Sequence[int], wide: bool = False) -> float:
    """Estimate the nanoseconds that stages of these radices spend on a complex vector."""
    return sum(_NANOSECONDS[r][wide] if is_written_out(r) else 2 + 0.18 * r for r in radices)


def is_written_out(radix: int) -> bool:
    """Return whether a radix has a butterfly of its own, and not the looped one of large primes."""
    return radix in _NANOSECONDS


@lru_cache(maxsize=4096)
def radices_of(length: int, wide: bool = False) -> tuple[int, ...]:
    """Return the cheapest radices, with the largest first, where it needs no twiddles."""
    if length == 1:
        return ()
    largest = prime_factors(length)[-1]
    firsts = [r for r in _NANOSECONDS if r % largest == 0 and length % r == 0] or [largest]
    options = ((radix, *radices_of(length // radix, wide)) for radix in firsts)
    return tuple(sorted(min(options, key=partial(stage_cost, wide=wide)), reverse=True))


def fits_one_butterfly(rows: int, lanes: int) -> bool:
    """Return whether a line's rows are few enough for a LoadStage."""
    return lanes % rows == 0 or rows == 8


def kept_of(length: int, is_real: bool) -> int:
    """Return how many bins of a transform are computed."""
    return length // 2 + 1 if is_real else length


def lane_waste(count: int, lanes: int) -> float:
    """Return the ratio of all lanes to used ones, in the vectors that hold `count` elements."""
    return -(-count // lanes) * lanes / count


def line_cost(rows: int, columns: int, lanes: int, is_real: bool) -> float:
    """Estimate the nanoseconds for a vector of a line that fills the lanes, moves included."""
    kept, sharing = kept_of(rows, is_real), max(1, lanes // rows)
    moving = _LOADING + _PER_SHARER * (sharing - 1) if fits_one_butterfly(rows, lanes) else _COPYING
    entering = (moving + stage_cost(radices_of(rows))) * lane_waste(columns, lanes)
    leaving = (0.6 + stage_cost(radices_of(columns))) * lane_waste(kept * sharing, lanes)
    return (entering + leaving + rows / 250) * kept / rows


@lru_cache(maxsize=1024)
def rows_of(length: int, lanes: int, is_real: bool, sharing: int) -> int | None:
    """Return the best count of rows with which both factors fill the lanes, if there is one.

    Up to `sharing` lines may fill them together.
    """
    shared = () if is_real else [n for n in divisors(lanes) if n > 1 and n * sharing >= lanes]
    options = [n for n in divisors(length) if n in shared or kept_of(n, is_real) >= lanes]
    options = [n for n in options if length // n >= lanes]
    return min(options, key=lambda n: line_cost(n, length // n, lanes, is_real), default=None)


@dataclass(frozen=True)
class Slots:
    """Tabulates where each element goes before the stages, which is at its digits reversed.

    Attributes:
        padding: Slots left empty after each of the last stage's inputs.
        unit: What a slot counts for.
    """

    radices: tuple[int, ...]
    padding: int = 0
    unit: int = 1

    @property
    def count(self) -> int:
        return math.prod(self.radices)

    def values(self, precision: Scalar) -> Array:
        slots = np.arange(self.count, dtype=np.int32).reshape(self.radices[-1], -1)
        slots += self.padding * np.arange(len(slots), dtype=np.int32)[:, None]
        return slots.reshape(self.radices[::-1]).T.ravel() * self.unit


@dataclass(frozen=True)
class Twiddles:
    """Tabulates the factors of a butterfly's inputs after the first, for each point of the span."""

    radix: int
    span: int

    @property
    def count(self) -> int:
        return self.span * (self.radix - 1)

    def values(self, precision: Scalar) -> Array:
        exponents = np.outer(np.arange(self.span), np.arange(1, self.radix))
        return unit_roots(exponents.ravel(), self.radix * self.span, precision)


@dataclass(frozen=True)
class Stages:
    """Lists the calls to the stages of one Dft, but for the first if that `is_begun`."""

    precision: Scalar
    lanes: int
    radices: tuple[int, ...]
    is_real: bool = False
    is_begun: bool = False

    def calls(self, blocks: int, offset: int) -> list[RoutineCall]:
        """Return the calls for `blocks` blocks at `offset`, finishing each while it is cached."""
        if len(self.radices) < 2:
            return [self._last(blocks, offset)] if self.radices and not self.is_begun else []
        earlier = replace(self, radices=self.radices[:-1])
        block_bytes = math.prod(self.radices) * 2 * self.lanes * self.precision.size
        at_once, calls = max(1, NEAR_BYTES // block_bytes), []
        for first in range(0, blocks, at_once):
            count, start = min(at_once, blocks - first), offset + first * block_bytes
            calls += [*earlier.calls(count * self.radices[-1], start), self._last(count, start)]
        return calls

    def _last(self, blocks: int, offset: int) -> RoutineCall:
        *earlier, radix = self.radices
        span, is_first = math.prod(earlier), not earlier
        points = kept_of(span, self.is_real)
        bindings: dict[str, Binding] = {"tile": Relative(SCRATCH, offset), "blocks": blocks}
        bindings.update(span=span, points=points, twiddles=Twiddles(radix, span))
        if is_written_out(radix):
            stage = RadixStage(self.precision, self.lanes, radix, is_first, is_real=self.is_real)
            return RoutineCall(stage, bindings, blocks * points)
        assert radix * 2 * self.lanes * self.precision.size <= WORK_BYTES
        looped = PrimeStage(self.precision, self.lanes, is_first=is_first, is_real=self.is_real)
        roots = PrimeRoots(radix, looped.bins)
        bindings.update(half=radix // 2, rounds=roots.rounds, roots=roots, work=Relative(SCRATCH))
        return RoutineCall(looped, bindings, blocks * points * (radix // 2))
