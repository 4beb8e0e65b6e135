"""Defines the operations from which every transform is chained together.

A signal has named dimensions. Two kinds of operation need several elements at hand at once, and
anchor a pass:

- `Dft`: forward, complex and unscaled, along one dimension.
- `Mix`: a small group of elements in, a small group out.

The others cost no trip through memory, as they ride on an anchor's loads or stores:

- `Map`: a new value from a value and its index. It rides on either.
- `Gather`: says where each new element comes from. It rides on the next anchor's loads.
- `Scatter`: says where each old element goes. It rides on the last anchor's stores.

Between two anchors no Gather comes before a Scatter. Every index that an operation hands on is
inside the shape, even under a false guard, so loads are never conditional; only stores are.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.callback import Callback
from fusefft.ir.integer import Int
from fusefft.ir.memory import ConstantTable
from fusefft.ir.pair import Complex

Dim = str
Shape = Mapping[Dim, int]
Strides = Mapping[Dim, int]
Index = Mapping[Dim, Int]
Reader = Callable[[Index], Complex]


class Element(NamedTuple):
    """Holds a value on its way to a store, which happens only where `guard` holds."""

    at: Index
    value: Complex
    guard: Bool = TRUE


class Signal(NamedTuple):
    """Describes the data between two operations."""

    shape: Shape
    is_complex: bool


class Environment(Protocol):
    """Gives an operation what it needs from the kernel that it is compiled into."""

    def root(self, order: int, first: Int, second: Int | None = None) -> Complex:
        """Return exp(-2 pi i * first * second / order), for factors that are not negative."""

    def lookup(self, table: ConstantTable, position: Int) -> Complex: ...

    def position(self, table: ConstantTable, position: Int, extent: int) -> Int:
        """Return an entry of a table of positions below `extent`."""

    def save_value(self, slot: int, index: Index, value: Complex, guard: Bool) -> None:
        """Keep a value of the line at `index` for a later step of this pass. On a GPU only."""

    def saved_value(self, slot: int, index: Index) -> Complex: ...

    def invoke(
        self, callback: Callback, values: Sequence[Complex], index: Sequence[Int]
    ) -> Complex:
        """Apply a callback to its element, or to the several elements that it combines."""

    def where(self, guard: Bool) -> Environment:
        """Return one whose callbacks make their side stores only where `guard` holds."""


@dataclass(frozen=True)
class Operation:
    """Is one link of a chain, which turns a signal into another."""

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The dimensions along which it moves data, under their names before and after."""
        return ()

    @property
    def slots(self) -> Set[int]:
        """Those of the array parameters that it reads."""
        return frozenset()

    @property
    def leads(self) -> bool:
        """Whether it, and all that follows, rides on the next anchor and not on the last."""
        return isinstance(self, Gather | Mix | Dft)

    def after(self, signal: Signal) -> Signal:
        return signal

    def describe(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", " ", type(self).__name__).lower()


@dataclass(frozen=True)
class Map(Operation):
    """Computes a new value from a value and its index."""

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        raise NotImplementedError


@dataclass(frozen=True)
class Nested(Map):
    """Is the base of the Maps that apply other `maps` where the data is out of order."""

    maps: tuple[Map, ...]

    def apply_maps(self, value: Complex, index: Index, env: Environment) -> Complex:
        for each in self.maps:
            value = each.apply(value, index, env)
        return value

    def describe(self) -> str:
        return ", ".join(each.describe() for each in self.maps)


@dataclass(frozen=True)
class AlongOne(Operation):
    """Is the base of the operations that move data along `dim` alone."""

    dim: Dim

    @property
    def dims(self) -> tuple[Dim, ...]:
        return (self.dim,)

    def resized(self, signal: Signal, extent: int, is_complex: bool | None = None) -> Signal:
        is_complex = signal.is_complex if is_complex is None else is_complex
        return Signal({**signal.shape, self.dim: extent}, is_complex)


@dataclass(frozen=True)
class Gather(AlongOne):
    """Says where each new element comes from."""

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        """Return the new element at `index`, from the old ones that `read` gives."""
        raise NotImplementedError

    def strides_after(self, strides: Strides) -> Strides:
        """Estimate how far apart in memory the new neighbours are, given that of the old."""
        return strides


@dataclass(frozen=True)
class Scatter(AlongOne):
    """Says where each old element goes."""

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        """Return the new elements that the old one at `index` gives.

        Together they cover the shape.
        """
        raise NotImplementedError

    def strides_before(self, strides: Strides) -> Strides:
        """Estimate how far apart in memory the old neighbours go, given that of the new."""
        return strides


@dataclass(frozen=True)
class Mix(AlongOne):
    """Computes a small group of elements from another small group."""

    @property
    def groups(self) -> int:
        raise NotImplementedError

    def sources(self, group: Int) -> list[Int]:
        """Return the positions along `dim` that a group reads."""
        raise NotImplementedError

    def follows(self, earlier: Mix) -> bool:
        """Return whether each group reads just what its twin in `earlier` writes, in order."""
        return False

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        """Return the positions that the group at `index` writes, with their values.

        Of two alike, the later counts.
        """
        raise NotImplementedError

    def domain(self, shape: Shape) -> Shape:
        """Return the shape with one point for each group."""
        return {**shape, self.dim: self.groups}

    def inputs(self, index: Index) -> list[Index]:
        """Return the elements that the group at `index` reads."""
        return [{**index, self.dim: position} for position in self.sources(index[self.dim])]

    def outputs(self, values: Sequence[Complex], index: Index, env: Environment) -> list[Element]:
        """Return the elements that the group at `index` writes."""
        combined = self.combine(values, index, env)
        return [Element({**index, self.dim: position}, value) for position, value in combined]


@dataclass(frozen=True)
class Dft(AlongOne):
    """Computes the forward, complex, unscaled DFT along `dim`.

    Its length has only prime factors that a butterfly can take. It may be 1.
    """

    length: int

    def after(self, signal: Signal) -> Signal:
        return Signal(signal.shape, signal.is_complex or self.length > 1)

    def describe(self) -> str:
        return f"dft {self.length}"


@dataclass(frozen=True)
class RealDft(Dft):
    """Computes the lower half of the spectrum of a real signal of odd length, for half the work.

    On a CPU only: a GPU waits for memory, not for arithmetic.
    """

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.length // 2 + 1, True)

    def describe(self) -> str:
        return f"real dft {self.length}"


def is_anchor(operation: Operation) -> bool:
    """Return whether an operation needs several elements at hand at once."""
    return isinstance(operation, Dft | Mix)


def flattened(operations: Sequence[Operation]) -> Iterator[Operation]:
    """Yield the operations, with the Maps inside a Nested one in its place."""
    for operation in operations:
        yield from flattened(operation.maps) if isinstance(operation, Nested) else [operation]


def signals(signal: Signal, operations: Sequence[Operation]) -> list[Signal]:
    """Return the signal before each operation, and after the last."""
    result = [signal]
    for operation in operations:
        result.append(operation.after(result[-1]))
    return result


def strides_after(operations: Sequence[Operation], source: Strides) -> Strides:
    """Estimate how far apart neighbours lie in a source, after Gathers and Maps."""
    for operation in operations:
        if isinstance(operation, Gather):
            source = operation.strides_after(source)
    return {dim: abs(step) for dim, step in source.items()}


def strides_before(operations: Sequence[Operation], target: Strides) -> Strides:
    """Estimate how far apart neighbours lie in a target, before Scatters and Maps."""
    for operation in reversed(operations):
        if isinstance(operation, Scatter):
            target = operation.strides_before(target)
    return {dim: abs(step) for dim, step in target.items()}
