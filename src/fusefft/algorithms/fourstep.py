"""Computes a long DFT from two short ones. With j = j1 n2 + j2 and k = k1 + n1 k2,

    X[k] = sum over j2 of w(n2)^(j2 k2) * w(n)^(j2 k1) * (sum over j1 of w(n1)^(j1 k1) x[j]).

Splitting and merging only rename the index, so no step transposes: a pass loads its tiles in one
order and stores them in another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.algorithms.elementwise import ComplexMap
from fusefft.ir.pair import Complex
from fusefft.model.operations import (
    AlongOne,
    Dim,
    Element,
    Environment,
    Gather,
    Index,
    Nested,
    Operation,
    Reader,
    Scatter,
    Signal,
    Strides,
    signals,
)


@dataclass(frozen=True)
class Digits(AlongOne):
    """Relates `dim` to two others: dim = high * base + low."""

    high: Dim
    low: Dim
    base: int

    @property
    def is_parting(self) -> bool:
        """Whether `dim` comes before it, and the digits after."""
        return isinstance(self, Gather)

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.dim, self.high, self.low

    def joined(self, index: Index) -> Index:
        rest = {
            dim: position for dim, position in index.items() if dim not in (self.high, self.low)
        }
        return {**rest, self.dim: index[self.high] * self.base + index[self.low]}

    def parted(self, index: Index) -> Index:
        rest = dict(index)
        rest[self.high], rest[self.low] = divmod(rest.pop(self.dim), self.base)
        return rest

    def joined_signal(self, signal: Signal, extent: int) -> Signal:
        rest = {dim: n for dim, n in signal.shape.items() if dim not in (self.high, self.low)}
        return Signal({**rest, self.dim: extent}, signal.is_complex)

    def parted_signal(self, signal: Signal, high: int, low: int) -> Signal:
        rest = {dim: n for dim, n in signal.shape.items() if dim != self.dim}
        return Signal({**rest, self.high: high, self.low: low}, signal.is_complex)

    def parted_strides(self, strides: Strides) -> Strides:
        rest = dict(strides)
        step = rest.pop(self.dim)
        return {**rest, self.high: step * self.base, self.low: step}


@dataclass(frozen=True)
class Split(Digits, Gather):
    """Turns `dim` into its two digits, without moving data."""

    def after(self, signal: Signal) -> Signal:
        return self.parted_signal(signal, signal.shape[self.dim] // self.base, self.base)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        return read(self.joined(index))

    def undone(self) -> Merge:
        return Merge(self.dim, self.high, self.low, self.base)

    def strides_after(self, strides: Strides) -> Strides:
        return self.parted_strides(strides)


@dataclass(frozen=True)
class Merge(Digits, Scatter):
    """Turns two digits into `dim`, without moving data."""

    def after(self, signal: Signal) -> Signal:
        return self.joined_signal(signal, signal.shape[self.high] * self.base)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        return [Element(self.joined(index), value)]

    def undone(self) -> Split:
        return Split(self.dim, self.high, self.low, self.base)

    def strides_before(self, strides: Strides) -> Strides:
        return self.parted_strides(strides)


@dataclass(frozen=True)
class LeadingMerge(Digits, Gather):
    """Is a Merge that rides on the next anchor, so that the tile between is laid out by digits."""

    is_parting = False

    def after(self, signal: Signal) -> Signal:
        return self.joined_signal(signal, signal.shape[self.high] * self.base)

    def pull(self, read: Reader, index: Index, env: Environment) -> Complex:
        return read(self.parted(index))


@dataclass(frozen=True)
class TrailingSplit(Digits, Scatter):
    """Is a Split that rides on the last anchor, for the same reason."""

    is_parting = True

    def after(self, signal: Signal) -> Signal:
        return self.parted_signal(signal, signal.shape[self.dim] // self.base, self.base)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        return [Element(self.parted(index), value)]


@dataclass(frozen=True)
class Twiddle(ComplexMap):
    """Multiplies by w(order)^(first * second). A butterfly's values differ in `first`."""

    first: Dim
    second: Dim
    order: int

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return value * env.root(self.order, index[self.first], index[self.second])


@dataclass(frozen=True)
class LeadingTwiddle(Twiddle):
    """Is a Twiddle whose `first` is what the next Dft runs along, so that it rides on that one."""

    leads = True

    def describe(self) -> str:
        return "twiddle"


@dataclass(frozen=True)
class Unmerged(Nested):
    """Applies, before `merge`, the Maps that were meant for after it."""

    merge: Merge

    def after(self, signal: Signal) -> Signal:
        return signals(signal, self.maps)[-1]

    def apply(self, value: Complex, index: Index, env: Environment) -> Complex:
        return self.apply_maps(value, self.merge.joined(index), env)


def natural_order(strides: Strides, operations: Sequence[Operation]) -> Strides:
    """Return strides in the order that the result of `operations` has if nothing is transposed."""
    for operation in operations:
        if isinstance(operation, Digits) and operation.is_parting:
            strides = operation.parted_strides(strides)
        elif isinstance(operation, Digits):
            step = min(abs(strides[operation.high]), abs(strides[operation.low]))
            strides = {**strides, operation.dim: step}
    return strides


def digit_names(dim: Dim) -> tuple[Dim, Dim]:
    """Return the names of the two digits into which `dim` is split."""
    return f"{dim}a", f"{dim}b"


def four_step(
    dim: Dim,
    digits: tuple[Dim, Dim],
    lengths: tuple[int, int],
    transforms: tuple[Sequence[Operation], Sequence[Operation]],
) -> list[Operation]:
    """Return the DFT along `dim`, from those along its first and second digit."""
    first, second = digits
    return [
        Split(dim, first, second, lengths[1]),
        *transforms[0],
        Twiddle(first, second, lengths[0] * lengths[1]),
        *transforms[1],
        Merge(dim, second, first, lengths[0]),
    ]


def split_throughout(chain: Sequence[Operation], dim: Dim) -> list[Operation]:
    """Move the Split of `dim` to the start of a chain and its Merge to the end.

    Between them the other axes' operations see two digits, either of which a tile may cut. So the
    first part of a four-step can share a pass with the axes before it, and the second with those
    after it. The chain's Maps must not need `dim`. If more moves along `dim`, nothing changes.
    """
    own = [operation for operation in chain if dim in operation.dims]
    if [type(operation) for operation in own] != [Split, Merge]:
        return list(chain)
    return [own[0], *(operation for operation in chain if dim not in operation.dims), own[1]]
