"""Computes the DFT of a short list of any length, as straight-line arithmetic.

A butterfly only adds pairs and multiplies them by floats, so it runs on expressions in both
generators and on NumPy arrays in tests.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

from fusefft.algorithms.factors import prime_factors
from fusefft.algorithms.roots import unit_root
from fusefft.ir.pair import Complex


def butterfly(values: Sequence[Complex]) -> list[Complex]:
    """Return the forward, unscaled DFT of `values`, in natural order."""
    length = len(values)
    if length == 1:
        return list(values)
    if length == 2:
        return [values[0] + values[1], values[0] - values[1]]
    primes = prime_factors(length)
    if len(primes) == 1:
        return _odd_prime(values)
    power = primes[0] ** primes.count(primes[0])
    if power < length:
        return _coprime(values, power)
    return _cooley_tukey(values, 4 if length % 8 == 0 else primes[0])


def rotate(value: Complex, exponent: int, order: int) -> Complex:
    """Multiply `value` by a root of unity.

    As cos * (1 + i tan), the last multiplication fuses with the addition that follows it. Whole
    quarter turns come out first, which keeps the tangent small.
    """
    quarters = (8 * exponent + order) // (2 * order)
    for _ in range(-quarters % 4):
        value = value.times_i()
    remainder = 4 * exponent - quarters * order
    if remainder == 0:
        return value
    root = unit_root(remainder, 4 * order)
    return (value + value.times_i() * (root.imag / root.real)) * root.real


def _odd_prime(values: Sequence[Complex]) -> list[Complex]:
    """Return the DFT of an odd prime length.

    Bins k and n - k share the cosine sum of x[j] + x[n-j] and the sine sum of x[j] - x[n-j].
    """
    length = len(values)
    half = range(1, length // 2 + 1)
    sums = [values[j] + values[-j] for j in half]
    differences = [values[j] - values[-j] for j in half]
    result = [reduce(add, sums, values[0])] * length
    for k in half:
        roots = [unit_root(j * k % length, length) for j in half]
        even = reduce(add, (s * w.real for s, w in zip(sums, roots, strict=True)), values[0])
        odd = reduce(add, (d * w.imag for d, w in zip(differences, roots, strict=True))).times_i()
        result[k], result[-k] = even + odd, even - odd
    return result


def _coprime(values: Sequence[Complex], first: int) -> list[Complex]:
    """Return the DFT by Good and Thomas's index maps, which need no twiddles."""
    length = len(values)
    second = length // first
    rows = [
        butterfly([values[(a * second + b * first) % length] for b in range(second)])
        for a in range(first)
    ]
    columns = [butterfly([row[k] for row in rows]) for k in range(second)]
    return [columns[k % second][k % first] for k in range(length)]


def _cooley_tukey(values: Sequence[Complex], radix: int) -> list[Complex]:
    length = len(values)
    rest = length // radix
    parts = [butterfly(values[r::radix]) for r in range(radix)]
    columns = [
        butterfly([rotate(parts[r][k], r * k, length) for r in range(radix)]) for k in range(rest)
    ]
    return [columns[k % rest][k // rest] for k in range(length)]
