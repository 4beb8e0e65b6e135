"""Computes SciPy's cosine and sine transforms from a real or a half-length complex DFT.

Type I: the real DFT of the even or odd extension.
DCT-II (Makhoul): put the even samples first and the odd ones after them backwards, take the real
    DFT V, and then y[k] - i y[n-k] = 2 w(4n)^k V[k]. DCT-III runs that backwards.
DCT-IV, even n: with t[j] = (x[2j] + i x[n-1-2j]) w(8n)^(4j+1) and T its DFT,
    y[2k] - i y[n-1-2k] = 2 w(2n)^k T[k].
DCT-IV, odd n: continue x as its cosines do, take every fourth sample, and with S their real DFT,
    y[k] - i y[n-1-k] = 2 w(8n)^(2k+1) S[2k+1].
DST-II, III and IV: the DCT between a reversal and alternating signs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fusefft.algorithms.elementwise import RealPart
from fusefft.algorithms.roots import Roots
from fusefft.algorithms.windows import Crop
from fusefft.ir.integer import Int, as_int, select_int
from fusefft.ir.pair import COMPLEX_ZERO, Complex, select
from fusefft.ir.real import select_real
from fusefft.model.operations import (
    Dim,
    Element,
    Environment,
    Gather,
    Index,
    Map,
    Mix,
    Operation,
    Reader,
    Scatter,
    Signal,
)


class Dfts(Protocol):
    """Supplies the DFTs on which the cosine and sine transforms are built."""

    def complex(self, dim: Dim, length: int) -> list[Operation]: ...

    def real(self, dim: Dim, length: int) -> list[Operation]: ...

    def hermitian(self, dim: Dim, length: int) -> list[Operation]: ...


@dataclass(frozen=True)
class Weigh(Map):
    """Multiplies the element at `position` by `weight`."""

    dim: Dim
    position: int
    weight: float

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return select(index[self.dim].equals(self.position), value * self.weight, value)


@dataclass(frozen=True)
class Alternate(Map):
    """Negates every odd element."""

    dim: Dim

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return select((index[self.dim] % 2).equals(0), value, -value)


@dataclass(frozen=True)
class ImagPart(RealPart):
    """Keeps only the imaginary part, as a real number."""

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return Complex(value.imag)


@dataclass(frozen=True)
class ReadBackwards(Gather):
    """Reverses a line as it is loaded."""

    length: int

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        return read({**index, self.dim: self.length - 1 - index[self.dim]})


@dataclass(frozen=True)
class WriteBackwards(Scatter):
    """Reverses a line as it is stored."""

    length: int

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        return [Element({**index, self.dim: self.length - 1 - index[self.dim]}, value)]


@dataclass(frozen=True)
class ExtendEven(Gather):
    """Reads x, and then x backwards without its ends."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, 2 * self.length - 2)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        position = index[self.dim]
        source = position.reflect(2 * self.length - 2)
        return read({**index, self.dim: source})


@dataclass(frozen=True)
class ExtendOdd(Gather):
    """Reads 0, -x, 0, x backwards. This sign makes the DST the imaginary part."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, 2 * self.length + 2)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        position, middle = index[self.dim], self.length + 1
        source = (position.reflect(2 * middle) - 1).clamp(self.length)
        value = read({**index, self.dim: source})
        value = select(position < middle, -value, value)
        return select(position.equals(0) | position.equals(middle), COMPLEX_ZERO, value)


def _makhoul(position: Int, length: int) -> Int:
    """Return the sample that stands at `position` once the even ones come first."""
    return (position * 2).reflect(2 * length - 1)


@dataclass(frozen=True)
class EvensFirst(Gather):
    """Reads the even samples, and then the odd ones backwards."""

    length: int

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        return read({**index, self.dim: _makhoul(index[self.dim], self.length)})


@dataclass(frozen=True)
class Interleave(Scatter):
    """Puts the samples back in order, which undoes EvensFirst."""

    length: int

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        return [Element({**index, self.dim: _makhoul(index[self.dim], self.length)}, value)]


@dataclass(frozen=True)
class ToCosines(Scatter):
    """Rotates half a spectrum into the DCT-II's coefficients."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length, False)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        k, length = index[self.dim], self.length
        value *= Roots(4 * length, length // 2 + 1).at(k, env) * 2.0
        upper = {**index, self.dim: (length - k).at_most(length - 1)}
        return [
            Element(index, Complex(value.real)),
            Element(upper, Complex(-value.imag), (k > 0) & (k * 2 < length)),
        ]


@dataclass(frozen=True)
class FromCosines(Gather):
    """Rotates the DCT-III's coefficients into half a spectrum."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length // 2 + 1, True)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        k, length = index[self.dim], self.length
        upper = read({**index, self.dim: (length - k).at_most(length - 1)})
        value = Complex(read(index).real, -select_real(k.equals(0), 0.0, upper.real))
        return value * Roots(4 * length, length // 2 + 1).at(k, env).conjugate()


@dataclass(frozen=True)
class PairEnds(Gather):
    """Pairs samples from both ends of a line into rotated complex numbers, for the DCT-IV."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length // 2, True)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        j, length = index[self.dim], self.length
        front, back = (read({**index, self.dim: at}).real for at in (j * 2, length - 1 - j * 2))
        return Complex(front, back) * Roots(8 * length, length // 2, 4, 1).at(j, env)


@dataclass(frozen=True)
class UnpairEnds(Scatter):
    """Rotates each bin into a coefficient at either end of the DCT-IV's result."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length, False)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        k, length = index[self.dim], self.length
        value *= Roots(2 * length, length // 2).at(k, env) * 2.0
        return [
            Element({**index, self.dim: k * 2}, Complex(value.real)),
            Element({**index, self.dim: length - 1 - k * 2}, Complex(-value.imag)),
        ]


@dataclass(frozen=True)
class EveryFourth(Gather):
    """Reads every fourth sample of x, -x backwards, -x, x backwards."""

    length: int

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        position = (index[self.dim] * 4).reflect(4 * self.length - 1)
        value = read({**index, self.dim: position.reflect(2 * self.length - 1)})
        return select(position < self.length, value, -value)


@dataclass(frozen=True)
class FromOddBins(Scatter):
    """Rotates the odd bins into the DCT-IV. An even bin stands for its odd mirror image."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length, False)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        (half, parity), length = divmod(index[self.dim], 2), self.length
        k = select_int(parity.equals(1), half, length // 2 - half)
        value = select(parity.equals(1), value, value.conjugate())
        value *= Roots(8 * length, length // 2 + 1, 2, 1).at(k, env) * 2.0
        return [
            Element({**index, self.dim: k}, Complex(value.real)),
            Element({**index, self.dim: length - 1 - k}, Complex(-value.imag), index[self.dim] > 0),
        ]


@dataclass(frozen=True)
class SeparateParts(Gather):
    """Makes complex data two real lines, along a dimension that had one element."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, 2, False)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        value = read({**index, self.dim: as_int(0)})
        return Complex(select_real(index[self.dim].equals(0), value.real, value.imag))


@dataclass(frozen=True)
class JoinParts(Mix):
    """Makes two real lines one complex line, which undoes SeparateParts."""

    @property
    def groups(self) -> int:
        return 1

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, 1, True)

    def sources(self, group: Int) -> list[Int]:
        return [as_int(0), as_int(1)]

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        return [(index[self.dim], Complex(values[0].real, values[1].real))]


ROTATIONS = (ToCosines, FromCosines, PairEnds, UnpairEnds, FromOddBins)
"""The operations that multiply each element by a root of unity."""


def cosine(dim: Dim, length: int, kind: int, orthogonalize: bool, dfts: Dfts) -> list[Operation]:
    """Return the chain for the DCT of type `kind`."""

    def weigh(weight: float, *positions: int) -> list[Operation]:
        return [Weigh(dim, position, weight) for position in positions if orthogonalize]

    up, down, ends = math.sqrt(2), math.sqrt(0.5), (0, length - 1)
    if kind == 1:
        extended = [ExtendEven(dim, length), *dfts.real(dim, 2 * length - 2), RealPart()]
        return [*weigh(up, *ends), *extended, *weigh(down, *ends)]
    if kind == 2:
        spectrum = [EvensFirst(dim, length), *dfts.real(dim, length)]
        return [*spectrum, ToCosines(dim, length), *weigh(down, 0)]
    if kind == 3:
        samples = [*dfts.hermitian(dim, length), Interleave(dim, length)]
        return [*weigh(up, 0), FromCosines(dim, length), *samples]
    if length % 2 == 0:
        return [PairEnds(dim, length), *dfts.complex(dim, length // 2), UnpairEnds(dim, length)]
    return [EveryFourth(dim, length), *dfts.real(dim, length), FromOddBins(dim, length)]


def sine(dim: Dim, length: int, kind: int, orthogonalize: bool, dfts: Dfts) -> list[Operation]:
    """Return the chain for the DST of type `kind`."""
    if kind == 1:
        spectrum = dfts.real(dim, 2 * length + 2)
        return [ExtendOdd(dim, length), *spectrum, ImagPart(), Crop(dim, length, 1)]
    inner = cosine(dim, length, kind, orthogonalize, dfts)
    if kind == 2:
        return [Alternate(dim), *inner, WriteBackwards(dim, length)]
    return [ReadBackwards(dim, length), *inner, Alternate(dim)]
