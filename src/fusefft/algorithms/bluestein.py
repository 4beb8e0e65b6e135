"""Computes any length as a convolution (Bluestein). With the chirp c[j] = exp(-i pi j^2 / n),

    X[k] = c[k] * sum over j of (x[j] c[j]) * conj c[k - j].

The convolution is a filter of any convenient length from 2n - 2 up: c is even, so the taps
n - 1 and 1 - n may share a position.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusefft.algorithms.elementwise import ComplexMap, inverted
from fusefft.algorithms.filters import joined
from fusefft.algorithms.fourstep import Merge
from fusefft.algorithms.roots import Array, as_table, double_roots
from fusefft.algorithms.windows import Crop, Resize
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Dim, Environment, Index, Operation


def shortest_convolution(length: int) -> int:
    """Return the least length to which the convolution for `length` may be padded."""
    return 2 * length - 2


def wide_dtype(precision: Scalar) -> np.dtype[Any]:
    """Return the complex type that is one precision up, where the platform has one."""
    return np.dtype(np.complex128 if precision is Scalar.FLOAT32 else np.clongdouble)


def wide_spectrum(taps: Array, precision: Scalar) -> Array:
    """Return a filter's spectrum over its length. Taps of `wide_dtype` are overwritten."""
    wide = taps.astype(wide_dtype(precision), copy=False)
    np.fft.fft(wide, out=wide)
    wide /= len(wide)
    return as_table(wide, precision)


def _chirp(length: int, precision: Scalar) -> Array:
    """Return the chirp as complex128, exact to `precision`. Its second half mirrors the first."""
    position = np.arange(length // 2 + 1, dtype=np.int64)
    high, low = np.divmod(position, 1 << 16)  # the square itself could overflow
    squares = (position * high % (2 * length) << 16) + position * low
    half = double_roots(squares, 2 * length, precision)
    return np.concatenate([half, half[(length - 1) // 2 : 0 : -1] * (-1) ** length])


@dataclass(frozen=True)
class Chirp(ComplexMap):
    """Multiplies by the chirp, and is also the table that holds it."""

    dim: Dim
    length: int

    @property
    def count(self) -> int:
        return self.length

    def values(self, precision: Scalar) -> Array:
        return as_table(_chirp(self.length, precision), precision)

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return value * env.lookup(self, index[self.dim])


@dataclass(frozen=True)
class ChirpResponse(ComplexMap):
    """Multiplies by the spectrum of the chirp filter, and is also the table that holds it.

    The table has `rows` rows by low digit, as a four-step's tiles do.
    """

    dim: Dim
    length: int
    padded: int
    rows: int

    @property
    def count(self) -> int:
        return self.padded

    def values(self, precision: Scalar, transform: Callable[[Array], Array] | None = None) -> Array:
        """Compute the table, with a `transform` in double precision if one is given."""
        chirp = _chirp(self.length, precision).conjugate()
        taps = np.zeros(self.padded, np.complex128 if transform else wide_dtype(precision))
        taps[: self.length] = chirp
        taps[self.padded - self.length + 1 :] = chirp[:0:-1]
        del chirp
        if transform:
            spectrum = as_table(transform(taps) / self.padded, precision)
        else:
            spectrum = wide_spectrum(taps, precision)
        return spectrum.reshape(-1, self.rows).T.ravel()

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        column, row = divmod(index[self.dim], self.rows)
        return value * env.lookup(self, row * (self.padded // self.rows) + column)


def bluestein(
    dim: Dim, length: int, padded: int, dft: Sequence[Operation], dft_back: Sequence[Operation]
) -> list[Operation]:
    """Return the chain for `length`, from two forward DFTs of length `padded`."""
    rows = dft[-1].base if isinstance(dft[-1], Merge) else 1
    return [
        Chirp(dim, length),
        Resize(dim, length, padded),
        *joined(dft, [ChirpResponse(dim, length, padded, rows), *inverted(dft_back)]),
        Crop(dim, length),
        Chirp(dim, length),
    ]
