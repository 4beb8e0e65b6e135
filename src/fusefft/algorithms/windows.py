"""Pads, crops and rotates lines by changes of index, which store no zero and copy nothing."""

from __future__ import annotations

from dataclasses import dataclass

from fusefft.ir.integer import Int, as_int
from fusefft.ir.pair import COMPLEX_ZERO, Complex, select
from fusefft.model.operations import (
    Dim,
    Element,
    Environment,
    Gather,
    Index,
    Reader,
    Scatter,
    Signal,
    Strides,
)


@dataclass(frozen=True)
class Resize(Gather):
    """Reads `length` elements from `start` on, of a line of `extent` with zeros beyond its ends."""

    extent: int
    length: int
    start: int = 0

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        position = index[self.dim] + self.start
        inside = (position >= 0) & (position < self.extent)
        return select(inside, read({**index, self.dim: position.clamp(self.extent)}), COMPLEX_ZERO)

    def describe(self) -> str:
        return f"{'pad' if self.length > self.extent else 'crop'} to {self.length}"


@dataclass(frozen=True)
class Crop(Scatter):
    """Keeps `length` elements from `start` on."""

    length: int
    start: int = 0

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        position = index[self.dim] - self.start
        inside = (position >= 0) & (position < self.length)
        return [Element({**index, self.dim: position.clamp(self.length)}, value, inside)]

    def describe(self) -> str:
        return f"crop to {self.length}"


@dataclass(frozen=True)
class Flatten(Scatter):
    """Lays lines of `extent` end to end along `outer`, and keeps `length` from `start` on.

    Where `length` is only nominal, `true_length` is the size that counts.
    """

    outer: Dim
    extent: int
    length: int
    start: int
    true_length: Int | None = None

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.dim, self.outer

    def after(self, signal: Signal) -> Signal:
        return Signal({**signal.shape, self.outer: 1, self.dim: self.length}, signal.is_complex)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        position = index[self.outer] * self.extent + index[self.dim] - self.start
        length = as_int(self.length) if self.true_length is None else self.true_length
        at = {**index, self.outer: as_int(0), self.dim: position.at_least(0).at_most(length - 1)}
        return [Element(at, value, (position >= 0) & (position < length))]

    def strides_before(self, strides: Strides) -> Strides:
        return {**strides, self.outer: strides[self.dim] * self.extent}


@dataclass(frozen=True)
class Uncenter(Gather):
    """Moves a line's middle element to its start, as `ifftshift` does."""

    length: int

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        return read({**index, self.dim: (index[self.dim] + self.length // 2) % self.length})


@dataclass(frozen=True)
class Roll(Scatter):
    """Moves each element `shift` places on, round the line. By half of it, that is `fftshift`."""

    length: int
    shift: int

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        position = (index[self.dim] + self.shift) % self.length
        return [Element({**index, self.dim: position}, value)]
