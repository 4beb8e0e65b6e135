"""Transforms real data with half the work, since X[n - k] is the conjugate of X[k].

Even n = 2m: pack z[j] = x[2j] + i x[2j+1], take Z, its DFT of length m, and untangle:

    X[k] = (Z[k] + conj Z[m-k]) / 2 - i w(n)^k (Z[k] - conj Z[m-k]) / 2.

Odd n: take the complex DFT and drop half of it, or a RealDft where there is one. That serves the
inverse too, by way of Hartley's transform: with H the DFT of the real signal Re X - Im X,

    x[j] = Re H[j] - Im H[j],    x[n-j] = Re H[j] + Im H[j].

Any n = n1 n2: in the four-step identity the first DFTs are real, so only n1 // 2 + 1 of the
second ones are needed, and their upper halves fold over to fill the gaps. No element needs its
mirror image, which in a long line would lie in another tile.

No arithmetic joins two lines, so a loud or broken line cannot touch its neighbour. The imaginary
parts at zero and Nyquist frequency are replaced by zero, never multiplied by it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.algorithms.elementwise import RealPart, inverted
from fusefft.algorithms.fourstep import Digits, LeadingTwiddle, Merge, Split, Twiddle, digit_names
from fusefft.algorithms.roots import Roots
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int
from fusefft.ir.pair import Complex, select
from fusefft.model.operations import (
    Dim,
    Element,
    Environment,
    Gather,
    Index,
    Mix,
    Nested,
    Operation,
    Reader,
    RealDft,
    Scatter,
    Signal,
    Strides,
)

Chain = Sequence[Operation]


@dataclass(frozen=True)
class Pack(Gather):
    """Reads two neighbouring real samples as one complex number."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, signal.shape[self.dim] // 2, True)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        even, odd = (read({**index, self.dim: index[self.dim] * 2 + part}) for part in (0, 1))
        return Complex(even.real, odd.real)

    def strides_after(self, strides: Strides) -> Strides:
        return {**strides, self.dim: strides[self.dim] * 2}


@dataclass(frozen=True)
class Unpack(Scatter):
    """Writes one complex number as two neighbouring real samples."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, signal.shape[self.dim] * 2, False)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        return [
            Element({**index, self.dim: index[self.dim] * 2 + part}, Complex(number))
            for part, number in enumerate((value.real, value.imag))
        ]

    def strides_before(self, strides: Strides) -> Strides:
        return {**strides, self.dim: strides[self.dim] * 2}


def untangled(own: Complex, mirror: Complex, root: Complex) -> tuple[Complex, Complex]:
    """Return X[k] and X[m - k], from Z[k], Z[m - k] and w(n)^k."""
    even = (own + mirror.conjugate()) * 0.5
    odd = (mirror.conjugate() - own).times_i() * (root * 0.5)
    return even + odd, even.conjugate() - odd.conjugate()


def tangled(own: Complex, mirror: Complex, root: Complex) -> tuple[Complex, Complex]:
    """Return twice Z[k] and Z[m - k], from X[k], X[m - k] and w(n)^k."""
    even = own + mirror.conjugate()
    odd = (own - mirror.conjugate()).times_i() * root.conjugate()
    return even + odd, (even - odd).conjugate()


@dataclass(frozen=True)
class _Mirrored(Mix):
    """Pairs k with m - k."""

    half: int

    @property
    def groups(self) -> int:
        return self.half // 2 + 1

    def root(self, group: Int, env: Environment) -> Complex:
        return Roots(2 * self.half, self.groups).at(group, env)


@dataclass(frozen=True)
class Untangle(_Mirrored):
    """Turns the DFT of packed pairs into the lower half of the real signal's spectrum."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.half + 1, True)

    def sources(self, group: Int) -> list[Int]:
        return [group, (self.half - group) % self.half]

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        group = index[self.dim]
        own, mirror = untangled(values[0], values[1], self.root(group, env))
        return [(group, own), (self.half - group, mirror)]


@dataclass(frozen=True)
class Tangle(_Mirrored):
    """Computes the inverse of Untangle, times two."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.half, True)

    def sources(self, group: Int) -> list[Int]:
        return [group, self.half - group]

    def follows(self, earlier: Mix) -> bool:
        return earlier == Untangle(self.dim, self.half)

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        group = index[self.dim]
        own, mirror = (select(group.equals(0), Complex(v.real), v) for v in values)
        own, mirror = tangled(own, mirror, self.root(group, env))
        return [(group, own), ((self.half - group) % self.half, mirror)]


def _across(value: Complex, frequency: Int, length: int) -> Complex:
    """Convert between bin `frequency` of the whole spectrum and its image in the lower half."""
    is_real = frequency.equals(0)
    if length % 2 == 0:
        is_real |= frequency.equals(length // 2)
    value = select(frequency > length // 2, value.conjugate(), value)
    return select(is_real, Complex(value.real), value)


@dataclass(frozen=True)
class Halve(Scatter):
    """Keeps the lower half of a spectrum."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length // 2 + 1)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        frequency, last = index[self.dim], self.length // 2
        value = select(frequency.equals(0), Complex(value.real), value)
        return [Element({**index, self.dim: frequency.at_most(last)}, value, frequency <= last)]


@dataclass(frozen=True)
class Mirror(Gather):
    """Completes a spectrum from its lower half."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        frequency = index[self.dim]
        value = read({**index, self.dim: frequency.reflect(self.length)})
        return _across(value, frequency, self.length)


@dataclass(frozen=True)
class Complete(Scatter):
    """Keeps the lower half of a real array's spectrum where it is, and adds its mirror image.

    Attributes:
        others: The other transformed dimensions, with their lengths.
    """

    length: int
    others: tuple[tuple[Dim, int], ...]

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.dim, *(dim for dim, _ in self.others)

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        frequency = index[self.dim]
        image = {**index, **{dim: (length - index[dim]) % length for dim, length in self.others}}
        image[self.dim] = (self.length - frequency).at_most(self.length - 1)
        has_image = (frequency > 0) & (frequency * 2 < self.length)
        return [Element(index, value), Element(image, value.conjugate(), has_image)]


@dataclass(frozen=True)
class ToHartley(Mirror):
    """Reads half a spectrum as the real signal Re X - Im X."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length, False)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        value = super().pull(read, index, env)
        return Complex(value.real - value.imag)


@dataclass(frozen=True)
class FromHartley(Scatter):
    """Writes the real samples that the DFT of ToHartley's signal stands for."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length, False)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        position = index[self.dim]
        upper = {**index, self.dim: (self.length - position).at_most(self.length - 1)}
        return [
            Element(index, Complex(value.real - value.imag)),
            Element(upper, Complex(value.real + value.imag), position > 0),
        ]


@dataclass(frozen=True)
class Fold(Digits, Scatter):
    """Merges two digits into the lower half of a spectrum. The low digit stops at base // 2."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.joined_signal(signal, self.length // 2 + 1)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        joined = self.joined(index)
        frequency, low = joined[self.dim], index[self.low]
        has_no_twin: Bool = (low > 0) & (low * 2 < self.base)
        return [
            Element(
                {**joined, self.dim: frequency.reflect(self.length)},
                _across(value, frequency, self.length),
                (frequency <= self.length // 2) | has_no_twin,
            )
        ]

    def strides_before(self, strides: Strides) -> Strides:
        return self.parted_strides(strides)


@dataclass(frozen=True)
class Unfold(Digits, Gather):
    """Splits the lower half of a spectrum into two digits, which undoes Fold."""

    length: int

    def after(self, signal: Signal) -> Signal:
        return self.parted_signal(signal, self.length // self.base, self.base // 2 + 1)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        return Mirror(self.dim, self.length).pull(read, self.joined(index), env)

    def strides_after(self, strides: Strides) -> Strides:
        return self.parted_strides(strides)


@dataclass(frozen=True)
class Unfolded(Nested):
    """Applies the Maps that were meant for between `fold` and its Unfold, without either."""

    fold: Fold

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        (element,) = self.fold.push(value, index, env)
        value = self.apply_maps(element.value, element.at, env.where(element.guard))
        return _across(value, self.fold.joined(index)[self.fold.dim], self.fold.length)


@dataclass(frozen=True)
class Unpacked(Nested):
    """Applies the Maps that were meant for between `unpack` and a Pack, without either."""

    unpack: Unpack

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        samples = self.unpack.push(value, index, env)
        return Complex(*(self.apply_maps(each.value, each.at, env).real for each in samples))


def packed(dim: Dim, length: int, half_dft: Chain) -> list[Operation]:
    """Return the real DFT of an even length, from the complex DFT of half of it."""
    return [Pack(dim), *half_dft, Untangle(dim, length // 2)]


def packed_inverse(dim: Dim, length: int, half_dft: Chain) -> list[Operation]:
    """Return the inverse of `packed`."""
    return [Tangle(dim, length // 2), *inverted(half_dft), Unpack(dim)]


def promoted(dim: Dim, length: int, dft: Chain) -> list[Operation]:
    """Return the real DFT as a complex one whose upper half is dropped."""
    return [*dft, Halve(dim, length)]


def promoted_inverse(dim: Dim, length: int, dft: Chain) -> list[Operation]:
    """Return the inverse of `promoted`."""
    return [Mirror(dim, length), *inverted(dft), RealPart()]


def halved(dim: Dim, length: int) -> list[Operation]:
    """Return the real DFT of an odd length by a RealDft."""
    return [RealDft(dim, length), Halve(dim, length)]


def halved_inverse(dim: Dim, length: int) -> list[Operation]:
    """Return the inverse of `halved`."""
    return [ToHartley(dim, length), RealDft(dim, length), FromHartley(dim, length)]


def folded(dim: Dim, lengths: tuple[int, int], real: Chain, dft: Chain) -> list[Operation]:
    """Return the real DFT by the four-step identity.

    `real` is the real transform along the first of `digit_names`, `dft` along the second.
    """
    (first, second), length = digit_names(dim), lengths[0] * lengths[1]
    return [
        Split(dim, first, second, lengths[1]),
        *real,
        LeadingTwiddle(second, first, length),
        *dft,
        Fold(dim, second, first, lengths[0], length),
    ]


def folded_inverse(dim: Dim, lengths: tuple[int, int], real: Chain, dft: Chain) -> list[Operation]:
    """Return the inverse of `folded`."""
    (first, second), length = digit_names(dim), lengths[0] * lengths[1]
    return [
        Unfold(dim, second, first, lengths[0], length),
        *inverted([*dft, Twiddle(second, first, length)]),
        *real,
        Merge(dim, first, second, lengths[1]),
    ]
