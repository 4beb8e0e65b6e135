"""Generates the one stage routine that serves every large prime radix.

Bins k and p - k share the cosine sum of x[j] + x[p-j] and the sine sum of x[j] - x[p-j]. Written
out, that takes long to compile and spills its registers. As a loop it is a small matrix product,
which keeps the multipliers busy and beats a convolution well past a hundred.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fusefft.algorithms.roots import Array, unit_roots
from fusefft.codegen.cpu.stages import BLOCKS, POINTS, SPAN, Butterflies, number, stores
from fusefft.ir.integer import Int
from fusefft.ir.loops import Carried, CountedLoop, Let, Routine, Statement
from fusefft.ir.pair import COMPLEX_ZERO, Complex
from fusefft.ir.real import ZERO, real_variable
from fusefft.ir.scalar import Scalar

_SUMS = 12  # they fill the registers

_HALF, _ROUNDS = number("half"), number("rounds")
_BLOCK, _POINT, _PAIR, _TERM, _ROUND, _BIN = map(
    number, ("block", "point", "pair", "term", "round", "bin")
)


@dataclass(frozen=True)
class PrimeRoots:
    """Tabulates w^(jk) for each round, term j and bin k of the round. The last round steps back."""

    prime: int
    bins: int

    @property
    def rounds(self) -> int:
        return -(-(self.prime // 2) // self.bins)

    @property
    def count(self) -> int:
        return self.rounds * (self.prime // 2) * self.bins

    def values(self, precision: Scalar) -> Array:
        half = self.prime // 2
        firsts = np.minimum(np.arange(0, half, self.bins), half - self.bins) + 1
        exponents = (firsts[:, None, None] + np.arange(self.bins)) * np.arange(1, half + 1)[:, None]
        roots = unit_roots(np.arange(self.prime), self.prime, precision)
        table: Array = roots[exponents.ravel() % self.prime]
        return table


def _sum(name: str, is_real: bool) -> Complex:
    parts = ("real",) if is_real else ("real", "imag")
    return Complex(*(real_variable(f"{name}_{part}") for part in parts))


def _carrying(total: Complex, start: Complex, addend: Complex) -> list[Carried]:
    following = total + addend
    real = Carried(total.real, start.real, following.real)
    return [real] if total.imag is ZERO else [real, Carried(total.imag, start.imag, following.imag)]


@dataclass(frozen=True)
class PrimeStage(Butterflies):
    """Runs a stage of radix 2 * half + 1. It counts each pair of its inputs as one butterfly."""

    radix: int = 2
    is_first: bool = False

    @property
    def _has_real_inputs(self) -> bool:
        return self.is_real and self.is_first

    @property
    def bins(self) -> int:
        """The pairs of bins that a round sums."""
        return _SUMS // (2 if self._has_real_inputs else 4)

    def routine(self) -> Routine:
        is_real, bins = self._has_real_inputs, self.bins
        start = _BLOCK * SPAN * (_HALF * 2 + 1) + _POINT
        first = self.vector("tile", start, is_real)
        sums, differences = (self.vector("work", _TERM * 2 + n, is_real) for n in (0, 1))
        carried, results = [], []
        for k in range(bins):
            root = self.scalar("roots", (_ROUND * _HALF + _TERM) * bins + k)
            even, odd = _sum(f"even{k}", is_real), _sum(f"odd{k}", is_real)
            carried += _carrying(even, first, sums * root.real)
            carried += _carrying(odd, COMPLEX_ZERO, differences * root.imag)
            lower, upper = self._pair(start, _BIN + k)
            results.append(self.put("tile", lower, even + odd.times_i()))
            if not self.is_real:
                results.append(self.put("tile", upper, even - odd.times_i()))
            elif not self.is_first:
                mirrored = (even - odd.times_i()).conjugate()
                results.append(self.put("tile", lower - _POINT * 2, mirrored))
        first_bin = Let(_BIN, Int.make("min", (_ROUND * bins, _HALF - bins)) + 1)
        terms = CountedLoop(_TERM, _HALF, [], carried)
        rounds = CountedLoop(_ROUND, _ROUNDS, [first_bin, terms, stores(results)])

        # Bin zero comes last, as every round starts from the element that it replaces.
        total = _sum("total", is_real)
        adding = CountedLoop(_TERM, _HALF, [], _carrying(total, first, sums))
        body = [self._folding(start), rounds, adding, stores([self.put("tile", start, total)])]
        return self.finish(CountedLoop(_BLOCK, BLOCKS, [CountedLoop(_POINT, POINTS, body)]))

    def _pair(self, start: Int, j: Int) -> list[Int]:
        return [start + SPAN * j, start + SPAN * (_HALF * 2 + 1) - SPAN * j]

    def _folding(self, start: Int) -> Statement:
        """Return the loop that leaves each pair's sum and difference in the work area."""
        is_real = self._has_real_inputs
        low, high = (self.vector("tile", at, is_real) for at in self._pair(start, _PAIR + 1))
        if not self.is_first:
            low *= self.scalar("twiddles", _POINT * _HALF * 2 + _PAIR)
            high *= self.scalar("twiddles", _POINT * _HALF * 2 + _HALF * 2 - 1 - _PAIR)
        folded = [
            self.put("work", _PAIR * 2 + n, value)[: 1 if is_real else 2]
            for n, value in enumerate((low + high, low - high))
        ]
        prefetching = self.prefetch((_BLOCK * POINTS + _POINT) * _HALF + _PAIR)
        return CountedLoop(_PAIR, _HALF, [*prefetching, stores(folded)])
