"""Which stages make up a length, their tables, and the order in which they are called."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fusefft.algorithms.factors import divisors, prime_factors
from fusefft.algorithms.roots import Array, unit_roots
from fusefft.codegen.cpu.primes import PrimeRoots, PrimeStage
from fusefft.codegen.cpu.program import SCRATCH, Binding, Call, Relative
from fusefft.codegen.cpu.stages import Stage
from fusefft.ir.memory import Scalar

NEAR_BYTES = 16 << 10
"""Data that stays in the first-level cache, with room left for tables and streams."""

WORK_BYTES = (16 << 10) + 320
"""The start of the scratch, where a prime stage keeps one butterfly's vectors."""

_NANOSECONDS = {
    2: 1.1,
    3: 1.2,
    4: 1.15,
    5: 1.6,
    6: 1.5,
    7: 2.15,
    8: 1.65,
    9: 2.4,
    10: 2.1,
    11: 3.5,
    13: 4.5,
}
"""The radices that are written out, with what a stage spends on a complex vector (Zen 3)."""


def effort(radices: Sequence[int]) -> float:
    return sum(_NANOSECONDS.get(radix, 2 + 0.18 * radix) for radix in radices)


@lru_cache(maxsize=4096)
def radices_of(length: int) -> tuple[int, ...]:
    """The largest comes first, where it needs no twiddles."""
    if length == 1:
        return ()
    largest = prime_factors(length)[-1]
    options = [r for r in _NANOSECONDS if r % largest == 0 and length % r == 0] or [largest]
    best = min(((radix, *radices_of(length // radix)) for radix in options), key=effort)
    return tuple(sorted(best, reverse=True))


def fits_one_butterfly(rows: int, lanes: int) -> bool:
    return rows == lanes or rows == 8


@lru_cache(maxsize=1024)
def rows_of(length: int, lanes: int) -> int | None:
    """The best way to cut a line so that both factors fill the lanes, if there is one."""

    def filled(count: int) -> float:
        return -(-count // lanes) * lanes / count

    def cost(rows: int) -> float:
        columns = length // rows
        moving = 2.2 if fits_one_butterfly(rows, lanes) else 3.6
        entering = (moving + effort(radices_of(rows))) * filled(columns)
        return entering + (0.8 + effort(radices_of(columns))) * filled(rows) + rows / 250

    options = [rows for rows in divisors(length) if lanes <= rows <= length // lanes]
    return min(options, key=cost, default=None)


@dataclass(frozen=True)
class Slots:
    """Where each element goes before the stages: its digits, reversed.

    Attributes:
        padding: Slots left empty after each of the last stage's inputs.
    """

    radices: tuple[int, ...]
    padding: int = 0

    @property
    def count(self) -> int:
        return math.prod(self.radices)

    def values(self, precision: Scalar) -> Array:
        slots = np.arange(self.count, dtype=np.int32).reshape(self.radices[-1], -1)
        slots += self.padding * np.arange(len(slots), dtype=np.int32)[:, None]
        return slots.reshape(self.radices[::-1]).T.ravel()


@dataclass(frozen=True)
class Twiddles:
    """For each place in the span, the factors of a butterfly's inputs after the first."""

    radix: int
    span: int

    @property
    def count(self) -> int:
        return self.span * (self.radix - 1)

    def values(self, precision: Scalar) -> Array:
        exponents = np.outer(np.arange(self.span), np.arange(1, self.radix))
        return unit_roots(exponents.ravel(), self.radix * self.span, precision)


def stage_calls(
    precision: Scalar, lanes: int, radices: Sequence[int], blocks: int, offset: int
) -> list[Call]:
    """Transforms `blocks` blocks at `offset` in the scratch, finishing each while it is near."""
    if not radices:
        return []
    *earlier, radix = radices
    span = math.prod(earlier)
    block_bytes = radix * span * 2 * lanes * precision.size
    at_once = max(1, NEAR_BYTES // block_bytes) if earlier else blocks
    calls = []
    for first in range(0, blocks, at_once):
        count, start = min(at_once, blocks - first), offset + first * block_bytes
        calls += stage_calls(precision, lanes, earlier, count * radix, start)
        bindings: dict[str, Binding] = {"tile": Relative(SCRATCH, start), "blocks": count}
        bindings.update(span=span, twiddles=Twiddles(radix, span))
        if radix in _NANOSECONDS:
            calls.append(Call(Stage(precision, lanes, radix, not earlier), bindings, count * span))
            continue
        assert radix * 2 * lanes * precision.size <= WORK_BYTES
        roots = PrimeRoots(radix)
        bindings.update(half=radix // 2, rounds=roots.rounds, roots=roots, work=Relative(SCRATCH))
        calls.append(Call(PrimeStage(precision, lanes), bindings, count * span * (radix // 2)))
    return calls
