"""One stage routine for every large prime radix.

Bins k and p - k share the cosine sum of x[j] + x[p-j] and the sine sum of x[j] - x[p-j]. Written
out, that takes long to compile and spills its registers. As a loop it is a small matrix product,
which keeps the multipliers busy and beats a convolution well past a hundred.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fusefft.algorithms.roots import Array, unit_roots
from fusefft.codegen.cpu.stages import BLOCKS, SPAN, Butterflies, number, stores
from fusefft.ir.integer import Int
from fusefft.ir.loops import Carried, Let, Loop, Routine, Statement
from fusefft.ir.memory import Scalar
from fusefft.ir.pair import NOTHING, Complex
from fusefft.ir.real import real_variable

BINS = 3
"""Pairs of bins at a time. Their twelve sums fill the registers."""

_HALF, _ROUNDS = number("half"), number("rounds")
_BLOCK, _PLACE, _PAIR, _TERM, _ROUND, _BIN = map(
    number, ("block", "place", "pair", "term", "round", "bin")
)


@dataclass(frozen=True)
class PrimeRoots:
    """For each round and each term j, w^(jk) for the round's bins k. The last round steps back."""

    prime: int

    @property
    def rounds(self) -> int:
        return -(-(self.prime // 2) // BINS)

    @property
    def count(self) -> int:
        return self.rounds * (self.prime // 2) * BINS

    def values(self, precision: Scalar) -> Array:
        half = self.prime // 2
        firsts = np.minimum(np.arange(0, half, BINS), half - BINS) + 1
        exponents = (firsts[:, None, None] + np.arange(BINS)) * np.arange(1, half + 1)[:, None]
        roots = unit_roots(np.arange(self.prime), self.prime, precision)
        table: Array = roots[exponents.ravel() % self.prime]
        return table


def _sum(name: str) -> Complex:
    return Complex(real_variable(f"{name}_real"), real_variable(f"{name}_imag"))


def _carrying(total: Complex, start: Complex, addend: Complex) -> list[Carried]:
    following = total + addend
    return [
        Carried(total.real, start.real, following.real),
        Carried(total.imag, start.imag, following.imag),
    ]


@dataclass(frozen=True)
class PrimeStage(Butterflies):
    """A Stage of radix 2 * half + 1. It counts each pair of its inputs as one butterfly."""

    radix: int = 2

    def routine(self) -> Routine:
        prime = _HALF * 2 + 1
        start = _BLOCK * SPAN * prime + _PLACE

        def pair(j: Int) -> list[Int]:
            return [start + SPAN * j, start + SPAN * prime - SPAN * j]

        twiddles = _PLACE * _HALF * 2
        low, high = (
            self.vector("tile", at) * self.scalar("twiddles", twiddles + j)
            for at, j in zip(pair(_PAIR + 1), (_PAIR, _HALF * 2 - 1 - _PAIR), strict=True)
        )
        folded = [
            self.put("work", _PAIR * 2, low + high),
            self.put("work", _PAIR * 2 + 1, low - high),
        ]
        folding = Loop(
            _PAIR, _HALF, [*self.fetch((_BLOCK * SPAN + _PLACE) * _HALF + _PAIR), stores(folded)]
        )

        first = self.vector("tile", start)
        sums, differences = self.vector("work", _TERM * 2), self.vector("work", _TERM * 2 + 1)
        carried, results = [], []
        for k in range(BINS):
            root = self.scalar("roots", (_ROUND * _HALF + _TERM) * BINS + k)
            even, odd = _sum(f"even{k}"), _sum(f"odd{k}")
            carried += _carrying(even, first, sums * root.real)
            carried += _carrying(odd, NOTHING, differences * root.imag)
            values = even + odd.times_i(), even - odd.times_i()
            results += [
                self.put("tile", *each) for each in zip(pair(_BIN + k), values, strict=True)
            ]
        bins = Let(_BIN, Int.make("min", (_ROUND * BINS, _HALF - BINS)) + 1)
        rounds = Loop(_ROUND, _ROUNDS, [bins, Loop(_TERM, _HALF, [], carried), stores(results)])

        # Bin zero comes last, as every round starts from the element that it replaces.
        total = _sum("total")
        adding = Loop(_TERM, _HALF, [], _carrying(total, first, sums))
        body: list[Statement] = [folding, rounds, adding, stores([self.put("tile", start, total)])]
        return self.finish(Loop(_BLOCK, BLOCKS, [Loop(_PLACE, SPAN, body)]))
