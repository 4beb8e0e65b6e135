"""Defines the Maps that many algorithms share. An inverse DFT is Swap, Dft, Swap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.ir.callback import Callback
from fusefft.ir.names import SCALE
from fusefft.ir.pair import Complex
from fusefft.ir.real import real_variable
from fusefft.model.operations import Dim, Environment, Index, Map, Operation, Signal


@dataclass(frozen=True)
class ComplexMap(Map):
    """Is the base of the Maps whose result is complex whatever they are given."""

    def after(self, signal: Signal) -> Signal:
        return Signal(signal.shape, True)


@dataclass(frozen=True)
class Swap(ComplexMap):
    """Exchanges the real and imaginary parts, which costs no instruction."""

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return Complex(value.imag, value.real)


@dataclass(frozen=True)
class Conjugate(Map):
    """Negates the imaginary part."""

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return value.conjugate()


@dataclass(frozen=True)
class RealPart(Map):
    """Drops the imaginary part."""

    def after(self, signal: Signal) -> Signal:
        return Signal(signal.shape, False)

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return Complex(value.real)


@dataclass(frozen=True)
class Scale(Map):
    """Multiplies by the scale that each run passes."""

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return value * real_variable(SCALE)


@dataclass(frozen=True)
class Invoke(Map):
    """Applies a user's callback. `axes` has the dimension for each axis of the user's array."""

    role: str
    callback: Callback
    axes: tuple[Dim, ...]

    def after(self, signal: Signal) -> Signal:
        return Signal(signal.shape, self.callback.imag is not None)

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return env.invoke(self.callback, value, [index[dim] for dim in self.axes])

    def describe(self) -> str:
        return f"{self.role} callback"


def inverted(transform: Sequence[Operation]) -> list[Operation]:
    """Return `transform` with the opposite sign in the exponent."""
    return [Swap(), *transform, Swap()]
