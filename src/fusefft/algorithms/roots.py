"""Computes roots of unity, exp(-2 pi i k / n), rounded once.

A root computed as `exp` of a rounded angle is off by an ulp or more, and a transform multiplies
by hundreds of them. So a few roots are computed in 128-bit fixed point, and the rest as their
products in double-double arithmetic. No long double is needed, which many platforms lack.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fusefft.ir.integer import Int
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Environment

Array = np.ndarray[Any, Any]
Wide = tuple[Array, Array]
"""A number as the sum of a double and a far smaller one."""

LONGEST_TABLE = 1 << 14
"""Beyond this many roots, the product of two short tables' entries is kinder to the cache."""

_BITS = 128
_TWO_PI = 0x6_487ED511_0B4611A6_2633145C_06E0E689
_CHUNK = 1 << 14  # elements at a time, so that the temporaries stay in cache


@lru_cache(maxsize=4096)
def unit_root(exponent: int, order: int) -> complex:
    """Return one root, correctly rounded to double precision."""
    real, imag = _fixed_root(exponent % order, order)
    return complex(_split(real)[0], _split(imag)[0])


def unit_roots(exponents: Array, order: int, precision: Scalar = Scalar.FLOAT64) -> Array:
    """Return the roots for a flat array of integers, as complex numbers of `precision`."""
    return as_table(double_roots(exponents, order, precision), precision)


def as_table(numbers: Array, precision: Scalar) -> Array:
    """Round complex numbers to `precision`."""
    return numbers.astype(
        np.complex64 if precision is Scalar.FLOAT32 else np.complex128, copy=False
    )


def double_roots(exponents: Array, order: int, precision: Scalar) -> Array:
    """Return the roots as complex128, but only as exact as `precision` needs."""
    exponents = np.asarray(exponents, np.int64) % order
    if precision is Scalar.FLOAT32:
        roots: Array = np.exp(exponents * (-2j * math.pi / order))
        parts = roots.view(np.float64)
        parts[np.abs(parts) < 1e-15] = 0  # at the quarter turns
        return roots
    chunks = range(0, len(exponents), _CHUNK)
    return np.concatenate([_products(exponents[at : at + _CHUNK], order) for at in chunks])


@dataclass(frozen=True)
class Roots:
    """Tabulates the roots with exponents `start + step * k`, for k below `count`."""

    order: int
    count: int
    step: int = 1
    start: int = 0

    def values(self, precision: Scalar) -> Array:
        exponents = self.start + self.step * np.arange(self.count, dtype=np.int64)
        return unit_roots(exponents, self.order, precision)

    def at(self, position: Int, env: Environment) -> Complex:
        if self.count <= LONGEST_TABLE:
            return env.lookup(self, position)
        return env.root(self.order, position * self.step + self.start)


def _fixed_root(exponent: int, order: int) -> tuple[int, int]:
    """Return a root's two parts in fixed point, by the power series."""
    angle = _TWO_PI * exponent // order
    sums, term, power = [0, 0, 0, 0], 1 << _BITS, 0
    while term:
        sums[power % 4] += term
        power += 1
        term = (term * angle >> _BITS) // power
    return sums[0] - sums[2], sums[3] - sums[1]


def _split(fixed: int) -> tuple[float, float]:
    if abs(fixed) < 1 << 32:  # the series' own error, at a quarter turn
        return 0.0, 0.0
    high = float(fixed)
    return math.ldexp(high, -_BITS), math.ldexp(fixed - int(high), -_BITS)


@lru_cache(maxsize=64)
def _powers(step: int, count: int, order: int) -> Array:
    """Return rows of both parts' high and low halves, for the exponents `step * k`."""
    cos, sin = _fixed_root(step % order, order)
    real, imag, rows = 1 << _BITS, 0, []
    for _ in range(count):
        rows.append((*_split(real), *_split(imag)))
        real, imag = (real * cos - imag * sin) >> _BITS, (real * sin + imag * cos) >> _BITS
    return np.array(rows).T.copy()


def _products(exponents: Array, order: int) -> Array:
    """Return each root as the product of one table entry for each digit of its exponent."""
    base = min(math.isqrt(order) + 1, 1024)
    digit = _powers(1, base, order)[:, exponents % base]
    real, imag = (digit[0], digit[1]), (digit[2], digit[3])
    step = base
    while step < order:
        digit = _powers(step, base, order)[:, exponents // step % base]
        cos, sin, minus_sin = (digit[0], digit[1]), (digit[2], digit[3]), (-digit[2], -digit[3])
        real, imag = _dot(real, cos, imag, minus_sin), _dot(real, sin, imag, cos)
        step *= base
    roots = np.stack([real[0], imag[0]], axis=-1)
    roots[np.abs(roots) < 1e-28] = 0
    return roots.view(np.complex128).ravel()


def _dot(a: Wide, b: Wide, c: Wide, d: Wide) -> Wide:
    """Return a * b + c * d."""
    (first, first_error), (second, second_error) = _multiply(a, b), _multiply(c, d)
    total = first + second
    rounded_second = total - first
    error = (first - (total - rounded_second)) + (second - rounded_second)
    error += first_error + second_error
    high = total + error
    return high, error - (high - total)


def _multiply(a: Wide, b: Wide) -> Wide:
    """Multiply by Dekker's method, in which halves of 26 bits multiply exactly."""
    (a_top, a_rest), (b_top, b_rest) = _halves(a[0]), _halves(b[0])
    product = a[0] * b[0]
    error = ((a_top * b_top - product) + a_top * b_rest + a_rest * b_top) + a_rest * b_rest
    return product, error + (a[0] * b[1] + a[1] * b[0])


def _halves(value: Array) -> Wide:
    spread = value * (2.0**27 + 1)
    top = spread - (spread - value)
    return top, value - top
