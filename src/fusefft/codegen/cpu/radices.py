"""Which stages make up a length, their tables, and the order in which they are called."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fusefft.algorithms.factors import divisors, prime_factors
from fusefft.algorithms.roots import Array, unit_roots
from fusefft.codegen.cpu.program import SCRATCH, Binding, Call, Relative
from fusefft.codegen.cpu.stages import Stage
from fusefft.ir.memory import Scalar

NEAR_BYTES = 16 << 10
"""Data that stays in the first-level cache, with room left for tables and streams."""

_CYCLES = {2: 3.0, 3: 3.2, 4: 3.2, 5: 3.8, 6: 4.0, 7: 4.6, 8: 4.4, 9: 5.2, 10: 5.4}


def cycles(radices: Sequence[int]) -> float:
    """Roughly what these stages spend on one complex vector."""
    return sum(_CYCLES.get(radix, 0.6 * radix) for radix in radices)


@lru_cache(maxsize=4096)
def radices_of(length: int) -> tuple[int, ...]:
    """The largest comes first, where it needs no twiddles."""
    if length == 1:
        return ()
    largest = prime_factors(length)[-1]
    options = [r for r in _CYCLES if r % largest == 0 and length % r == 0] or [largest]
    best = min(((radix, *radices_of(length // radix)) for radix in options), key=cycles)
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
        moving = 3 if fits_one_butterfly(rows, lanes) else 8
        entering = (moving + cycles(radices_of(rows))) * filled(columns)
        return entering + cycles(radices_of(columns)) * filled(rows) + rows / 1000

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
        if earlier:
            bindings.update(span=span, twiddles=Twiddles(radix, span))
        calls.append(Call(Stage(precision, lanes, radix, not earlier), bindings, count * span))
    return calls
