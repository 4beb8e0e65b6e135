"""Defines the callbacks and Maps that many algorithms share. An inverse DFT is Swap, Dft, Swap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusefft.ir.callback import AXIS_OF, Callback
from fusefft.ir.integer import Int, group_start
from fusefft.ir.names import SCALE
from fusefft.ir.node import rewrite
from fusefft.ir.pair import Complex
from fusefft.ir.real import Real, real_variable
from fusefft.model.operations import (
    Dim,
    Element,
    Environment,
    Index,
    Map,
    Mix,
    Operation,
    Shape,
    Signal,
    flattened,
)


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
    """Multiplies by a constant `factor`, or without one by the scale that each run passes."""

    factor: float | None = None

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return value * (real_variable(SCALE) if self.factor is None else self.factor)


@dataclass(frozen=True)
class Invoke(Map):
    """Applies a user's callback. `axes` has the dimension for each axis of the user's array."""

    role: str
    callback: Callback
    axes: tuple[Dim, ...]

    @property
    def slots(self) -> set[int]:
        return self.callback.slots

    def after(self, signal: Signal) -> Signal:
        return Signal(signal.shape, self.callback.imag is not None)

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return env.invoke(self.callback, [value], [index[dim] for dim in self.axes])

    def describe(self) -> str:
        return f"{self.role} callback"


class Terms(NamedTuple):
    """Says which positions along `dim` an element is made from, in terms of its own coordinate.

    `extent` is that of the result. Where it is only nominal, `true_extent` is the size that counts.
    """

    dim: Dim
    extent: int
    positions: tuple[Int, ...]
    true_extent: Int | None = None

    def at(self, coordinate: Int) -> list[Int]:
        return rewrite(self.positions, lambda node, _: coordinate if node in AXIS_OF else None)


@dataclass(frozen=True)
class Combine(Mix):
    """Applies a callback to several elements, as a sum of channels or an overlap-add does."""

    along: tuple[Terms, ...]
    callback: Callback
    axes: tuple[Dim, ...]

    @property
    def dims(self) -> tuple[Dim, ...]:
        return tuple(terms.dim for terms in self.along)

    @property
    def slots(self) -> set[int]:
        return self.callback.slots

    def domain(self, shape: Shape) -> Shape:
        return {**shape, **{terms.dim: terms.extent for terms in self.along}}

    def after(self, signal: Signal) -> Signal:
        return Signal(self.domain(signal.shape), self.callback.imag is not None)

    def inputs(self, index: Index) -> list[Index]:
        places = zip(*(terms.at(index[terms.dim]) for terms in self.along), strict=True)
        return [{**index, **dict(zip(self.dims, place, strict=True))} for place in places]

    def outputs(self, values: Sequence[Complex], index: Index, env: Environment) -> list[Element]:
        value = env.invoke(self.callback, values, [index[dim] for dim in self.axes])
        return [Element(index, value)]

    def describe(self) -> str:
        return f"combine {len(self.along[0].positions)}"


@dataclass(frozen=True)
class Unroll(Mix):
    """Changes nothing, but gives `width` neighbours to one thread.

    Attributes:
        share: Of the reads of the callback beside it, those that are left.
        within: The same along a second dimension.
    """

    extent: int
    width: int
    share: float
    within: Unroll | None = None

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.dim, *(self.within.dims if self.within else ())

    def domain(self, shape: Shape) -> Shape:
        shape = self.within.domain(shape) if self.within else shape
        return {**shape, self.dim: -(-self.extent // self.width)}

    def inputs(self, index: Index) -> list[Index]:
        start = group_start(index[self.dim], self.width, self.extent)
        rows = self.within.inputs(index) if self.within else [index]
        return [{**row, self.dim: start + n} for row in rows for n in range(self.width)]

    def outputs(self, values: Sequence[Complex], index: Index, env: Environment) -> list[Element]:
        return list(map(Element, self.inputs(index), values))

    def describe(self) -> str:
        return f"unroll {self.width}" + (f" x {self.within.width}" if self.within else "")


def has_sum_loops(operations: Sequence[Operation]) -> bool:
    """Tell whether a callback adds up in a loop. Such a one has a pass of its own."""
    return any(op.callback.has_loop for op in operations if isinstance(op, Invoke))


def has_side_stores(operations: Sequence[Operation]) -> bool:
    """Tell whether a callback has some. Then no element may be computed in two places."""
    callbacks = (op.callback for op in flattened(operations) if isinstance(op, Invoke | Combine))
    return any(callback.side_stores for callback in callbacks)


def line_sums_of(operations: Sequence[Operation]) -> list[Real]:
    """List the sums along a line that the callbacks need. Only a chain's first ever does."""
    return [each for op in operations if isinstance(op, Invoke) for each in op.callback.line_sums]


def inverted(transform: Sequence[Operation]) -> list[Operation]:
    """Return `transform` with the opposite sign in the exponent."""
    return [Swap(), *transform, Swap()]
