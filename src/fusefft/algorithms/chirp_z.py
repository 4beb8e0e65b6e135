"""Tabulates any one-dimensional transform as a convolution of any sufficient length (Bluestein).

Each sums x[j] w^(J K) over j, where w = exp(-2 pi i / 4P), J = 2j + a and K = 2k + b, and the real
results are the real parts of such sums. With the chirp c(m) = w^(m^2 / 2),

    w^(J K) = c(J) * c(K) * conj c(K - J).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.model.problem import Kind

_OFFSETS = {
    Kind.COSINE: {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1)},
    Kind.SINE: {1: (2, 2), 2: (1, 2), 3: (2, 1), 4: (1, 1)},
}
"""By type, a and b."""


class ChirpZ(NamedTuple):
    """A transform, whose fields are as in a Problem. Its result is multiplied by `factor`."""

    kind: Kind
    length: int
    inverse: bool
    trig_type: int
    orthogonalize: bool
    factor: float

    @property
    def inputs(self) -> int:
        return self.length // 2 + 1 if self.kind is Kind.HERMITIAN else self.length

    @property
    def outputs(self) -> int:
        return self.length // 2 + 1 if self.kind is Kind.REAL else self.length

    @property
    def period(self) -> int:
        if self.kind not in _OFFSETS:
            return self.length
        ends = 0 if self.trig_type != 1 else -1 if self.kind is Kind.COSINE else 1
        return 2 * (self.length + ends)

    def tabulate(self, before: Array, taps: Array, after: Array) -> None:
        """Fill arrays of zeros with the inputs' factors, the taps, and the results' factors."""
        inputs, outputs, period = self.inputs, self.outputs, self.period
        a, b = _OFFSETS[self.kind][self.trig_type] if self.kind in _OFFSETS else (0, 0)
        step = 1 if a % 2 or b % 2 else 2
        chirp = _chirp(2 * self.length // step + 2, 8 * period // step**2, self.inverse, taps.dtype)

        def from_place(first: int, count: int) -> Array:
            return chirp[first // step :: 2 // step][:count]

        before[:inputs] = from_place(a, inputs)
        np.multiply(from_place(b, outputs), self.factor, out=after[:outputs])
        lead = int(a > b)  # c is even, and is tabulated from zero on
        taps[lead:outputs] = from_place(2 * lead + b - a, outputs - lead)
        taps[:-inputs:-1] = from_place(2 + a - b, inputs - 1)
        taps[:lead] = chirp[1]
        np.conjugate(taps, out=taps)
        if self.kind in (Kind.COMPLEX, Kind.REAL):
            return
        # Each input also stands for its mirror image, unless it is its own.
        after *= 2j if self.kind is Kind.SINE else 2
        root = math.sqrt(0.5)
        for j in (0, inputs - 1):
            before[j] *= 1 if (2 * j + a) % period else root if self.orthogonalize else 0.5
        for k in (0, outputs - 1):
            after[k] *= root if self.orthogonalize and (2 * k + b) % period == 0 else 1


def _chirp(count: int, order: int, inverse: bool, dtype: Any) -> Array:
    """Return at least `count` roots of unity, whose exponents are the squares.

    A square of three digits is a sum of terms in two, so each root is the product of three from
    short tables. That is a rounding or two less exact than `unit_roots`, and many times as quick.
    """
    base = math.ceil(math.cbrt(count))
    low = np.arange(base, dtype=np.int64)
    middle, high = low[:, None] * base, low[: -(-count // base**2), None, None] * base**2

    def roots(exponents: Array) -> Array:
        nearest = (exponents + order // 2) % order - order // 2  # a smaller angle errs less
        exact: Array = np.exp(nearest * ((2j if inverse else -2j) * math.pi / order))
        return exact.astype(dtype)

    product = roots((high + middle) ** 2) * roots(2 * high * low)
    product *= roots((2 * middle + low) * low)
    return np.ravel(product)
