"""Keeps a few neighbouring lines of a long batch together, to add them up or to share their loads.

A tile must hold all of the dimension that a Mix runs along. So the batch is split at the start of
the chain, and only the digit that counts a group's lines is mixed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fusefft.algorithms.elementwise import Combine, Invoke
from fusefft.algorithms.fourstep import Digits, Merge, Split, digit_names
from fusefft.ir.callback import AXIS_OF, coordinate
from fusefft.ir.integer import as_int, group_start, int_variable
from fusefft.ir.pair import Complex
from fusefft.model.operations import (
    Dim,
    Element,
    Environment,
    Index,
    Nested,
    Operation,
    Scatter,
    Signal,
    Strides,
)


@dataclass(frozen=True)
class Groups(Digits):
    """Relates `length` lines to groups of `base`. The last group steps back, to end with them."""

    length: int

    def joined(self, index: Index) -> Index:
        line = group_start(index[self.high], self.base, self.length) + index[self.low]
        return {**super().joined(index), self.dim: line}


@dataclass(frozen=True)
class Group(Groups, Split):
    def after(self, signal: Signal) -> Signal:
        return self.parted_signal(signal, -(-self.length // self.base), self.base)


@dataclass(frozen=True)
class Ungroup(Groups, Scatter):
    def after(self, signal: Signal) -> Signal:
        return self.joined_signal(signal, self.length)

    def push(self, value: Complex, index: Index, env: Environment) -> list[Element]:
        at = self.joined(index)
        is_own = at[self.dim] >= index[self.high] * self.base
        return [Element(at, value, is_own)]

    def strides_before(self, strides: Strides) -> Strides:
        return self.parted_strides(strides)


def grouped(chain: Sequence[Operation], dim: Dim, width: int, length: int) -> list[Operation]:
    """Run a chain that moves nothing along `dim` on groups of `width` lines."""
    fields = dim, *digit_names(dim), width, length
    merge = Ungroup(*fields) if length % width else Merge(*fields[:-1])
    return [Group(*fields), *(_within(Group(*fields), each) for each in chain), merge]


def with_short_sums(signal: Signal, chain: Sequence[Operation]) -> list[Operation]:
    """Group the lines for the first Combine that takes neighbouring lines of the batch."""
    moved: set[str] = set()
    for number, operation in enumerate(chain):
        if isinstance(operation, Combine) and operation.dim not in moved and operation.groups > 1:
            dim, width, length = (
                operation.dim,
                len(operation.positions),
                signal.shape[operation.dim],
            )
            group = int_variable("group", 0, operation.groups - 1)
            terms = [each - group_start(group, width, length) for each in operation.sources(group)]
            is_whole = operation.groups == -(-length // width)
            if set(terms) != set(map(as_int, range(width))) or not is_whole:
                break
            if len(operation.axes) == len(AXIS_OF):
                break
            high, low = digit_names(dim)
            axes = tuple(high if each == dim else each for each in operation.axes)
            combine = replace(operation, dim=low, extent=1, positions=tuple(terms), axes=axes)
            before = grouped(chain[:number], dim, width, length)[:-1]
            return [*before, combine, Merge(dim, high, low, 1), *chain[number + 1 :]]
        moved.update(operation.dims)
    return list(chain)


def _within(split: Group, operation: Any) -> Any:
    """Have a callback work its coordinate out from the two digits."""
    if isinstance(operation, Nested):
        return replace(operation, maps=tuple(_within(split, each) for each in operation.maps))
    if not isinstance(operation, Invoke | Combine):
        return operation
    axes = [*operation.axes, split.high]
    axis = axes.index(split.dim)
    digits = {split.high: coordinate(len(axes) - 1), split.low: coordinate(axis)}
    callback, axes[axis] = operation.callback.at(axis, split.joined(digits)[split.dim]), split.low
    return replace(operation, callback=callback, axes=tuple(axes))
