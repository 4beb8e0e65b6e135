"""Factors integers, and lists divisors and smooth numbers."""

from __future__ import annotations

from functools import lru_cache

GOOD_PRIME = 31
"""Up to here a butterfly always beats a convolution, which pads a line to twice its length."""


@lru_cache(maxsize=1024)
def prime_factors(number: int) -> tuple[int, ...]:
    """Return the prime factors in rising order, with repeats."""
    factors = []
    candidate = 2
    while candidate * candidate <= number:
        while number % candidate == 0:
            factors.append(candidate)
            number //= candidate
        candidate += 1 if candidate == 2 else 2
    return (*factors, number) if number > 1 else tuple(factors)


def largest_prime_factor(number: int) -> int:
    return max(prime_factors(number), default=1)


@lru_cache(maxsize=1024)
def divisors(number: int) -> tuple[int, ...]:
    """Return the divisors in rising order, from 1 to `number`."""
    found = {1}
    for prime in prime_factors(number):
        found |= {divisor * prime for divisor in found}
    return tuple(sorted(found))


def smooth_numbers(low: int, high: int, primes: tuple[int, ...]) -> list[int]:
    """Return, in rising order, the numbers from `low` to `high` made of `primes` alone."""
    products = [1]
    for prime in primes:
        for product in products:  # grows as it is walked
            if product * prime <= high:
                products.append(product * prime)
    return sorted(product for product in products if product >= low)
