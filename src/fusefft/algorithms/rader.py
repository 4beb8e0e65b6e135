"""Computes a prime length p as a convolution of length p - 1. With g a generator modulo p,

    X[g^-k] = x[0] + sum over j of x[g^j] * w(p)^(g^(j-k)),        X[0] = x[0] + sum of x[g^j].

That is half of Bluestein's arithmetic, for two permutations. x[0] and X[0] are no part of the
convolution, so they are saved on chip, and the whole algorithm must stay in one pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from fusefft.algorithms.bluestein import wide_spectrum
from fusefft.algorithms.elementwise import ComplexMap, inverted
from fusefft.algorithms.factors import prime_factors
from fusefft.algorithms.roots import Array, unit_roots
from fusefft.ir.integer import as_int
from fusefft.ir.pair import Complex, select
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import (
    Dft,
    Dim,
    Element,
    Environment,
    Gather,
    Index,
    Operation,
    Reader,
    Scatter,
    Signal,
    Strides,
)

FIRST_SAMPLE, FIRST_BIN = SAVED_SLOTS = (0, 1)

_FAR = 2**40
"""The stride by which a permutation says that neighbours do not stay neighbours."""


@dataclass(frozen=True)
class Powers:
    """Tabulates g^(sign * k) modulo the prime."""

    prime: int
    sign: int

    @property
    def count(self) -> int:
        return self.prime - 1

    def values(self, precision: Scalar) -> Array:
        prime, orders = self.prime, [self.count // f for f in prime_factors(self.count)]
        generator = next(g for g in count(2) if all(pow(g, order, prime) != 1 for order in orders))
        step = pow(generator, self.sign, prime)
        return np.array([pow(step, k, prime) for k in range(self.count)], np.int32)


@dataclass(frozen=True)
class RaderIn(Gather):
    """Reads the samples in the order of the generator's powers, and saves x[0]."""

    prime: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.prime - 1)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        j = index[self.dim]
        env.save_value(FIRST_SAMPLE, index, read({**index, self.dim: as_int(0)}), j.equals(0))
        return read({**index, self.dim: env.position(Powers(self.prime, 1), j, self.prime)})

    def strides_after(self, strides: Strides) -> Strides:
        return {**strides, self.dim: _FAR}


@dataclass(frozen=True)
class RaderResponse(ComplexMap):
    """Multiplies by the filter's spectrum, and is also the table that holds it.

    Adding x[0] to bin zero adds it to every result.
    """

    dim: Dim
    prime: int

    @property
    def count(self) -> int:
        return self.prime - 1

    def values(self, precision: Scalar) -> Array:
        taps = unit_roots(Powers(self.prime, -1).values(precision), self.prime)
        response = wide_spectrum(taps, precision)
        response[0] = -1 / self.count  # exactly, and it meets the data's mean
        return response

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        k, first = index[self.dim], env.saved_value(FIRST_SAMPLE, index)
        env.save_value(FIRST_BIN, index, first + value, k.equals(0))
        product = value * env.lookup(self, k)
        return select(k.equals(0), product + first, product)


@dataclass(frozen=True)
class RaderOut(Scatter):
    """Writes the bins in natural order, with the saved X[0]."""

    prime: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.prime)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        k = index[self.dim]
        return [
            Element({**index, self.dim: as_int(0)}, env.saved_value(FIRST_BIN, index), k.equals(0)),
            Element(
                {**index, self.dim: env.position(Powers(self.prime, -1), k, self.prime)}, value
            ),
        ]

    def strides_before(self, strides: Strides) -> Strides:
        return {**strides, self.dim: _FAR}


def rader(dim: Dim, prime: int) -> list[Operation]:
    """Return the chain for a prime length, by Rader's algorithm."""
    dft = Dft(dim, prime - 1)
    return [
        RaderIn(dim, prime),
        dft,
        RaderResponse(dim, prime),
        *inverted([dft]),
        RaderOut(dim, prime),
    ]


def keeps_rader_whole(operations: Sequence[Operation]) -> bool:
    """Return whether a run of operations neither begins nor ends inside Rader's algorithm."""
    marks = [type(op) for op in operations if isinstance(op, RaderIn | RaderOut)]
    return marks == [RaderIn, RaderOut] * (len(marks) // 2)
