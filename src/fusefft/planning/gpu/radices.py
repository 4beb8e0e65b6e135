"""Factors a Dft into butterflies, and counts a butterfly's instructions."""

from __future__ import annotations

import math
from functools import lru_cache

from fusefft.algorithms.factors import divisors, prime_factors

_STEP_INSTRUCTIONS = 14
"""For each value: a twiddle, a load and a store."""


@lru_cache(maxsize=256)
def butterfly_instructions(radix: int) -> float:
    """Count fused multiply-adds and other instructions, case by case as in `butterflies`."""
    primes = prime_factors(radix)
    if len(primes) <= 1:
        return 4 if radix == 2 else (radix - 1) * (radix + 4)
    power = primes[0] ** primes.count(primes[0])
    first = power if power < radix else 4 if radix % 8 == 0 else primes[0]
    second = radix // first
    rotations = 0 if power < radix or radix == 4 else (first - 1) * (second - 1)
    inner = first * butterfly_instructions(second) + second * butterfly_instructions(first)
    return inner + 2.5 * rotations


@lru_cache(maxsize=1024)
def factorings(length: int, largest: int) -> tuple[tuple[int, ...], ...]:
    """List falling radices, cheapest first: the evenest with the fewest steps, or one more."""
    found = _factorings(length, length, largest) if length > 1 else [(1,)]
    fewest = min(map(len, found))

    def price(radices: tuple[int, ...]) -> float:
        work = sum(butterfly_instructions(radix) / radix + _STEP_INSTRUCTIONS for radix in radices)
        return work + 4 * math.log2(radices[0] / radices[-1])

    ranked = sorted(found, key=price)
    shortest = [radices for radices in ranked if len(radices) == fewest]
    longer = [radices for radices in ranked if len(radices) == fewest + 1]
    return (shortest[0], *longer[:1], *shortest[1:3], *longer[1:2])


def _is_offered(radix: int, largest: int) -> bool:
    """Return whether a butterfly of this radix may be used.

    A prime's square may be a little larger, as nothing lies between it and the prime.
    """
    primes = prime_factors(radix)
    is_square = len(primes) == 2 and primes[0] == primes[1]
    return len(primes) == 1 or radix <= largest * (1.4 if is_square else 1)


def _factorings(length: int, at_most: int, largest: int) -> list[tuple[int, ...]]:
    if length == 1:
        return [()]
    return [
        (radix, *rest)
        for radix in divisors(length)[1:]
        if radix <= at_most and _is_offered(radix, largest)
        for rest in _factorings(length // radix, radix, largest)
    ]
