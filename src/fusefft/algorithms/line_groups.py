"""Keeps a few neighbouring lines of a long batch together, to add them up or to share their loads.

A tile must hold all of the dimension that a Mix runs along. So the batch is split at the start of
the chain, and only the digit that counts a group's lines is mixed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusefft.algorithms.elementwise import Combine, Invoke, Terms
from fusefft.algorithms.fourstep import Digits, Merge, Split, digit_names
from fusefft.ir.callback import AXIS_OF, coordinate
from fusefft.ir.evaluate import evaluate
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

_HALO_TILE_BYTES, _MOST_LINES = 66 << 10, 64
"""A tile whose first lines are its neighbour's too. It must be large, to repeat little."""


@dataclass(frozen=True)
class Groups(Digits):
    """Relates `length` lines to groups of `base`. The last group steps back, to end with them."""

    length: int

    def joined(self, index: Index) -> Index:
        line = group_start(index[self.high], self.base, self.length) + index[self.low]
        return {**super().joined(index), self.dim: line}


@dataclass(frozen=True)
class Group(Groups, Split):
    """Gives each group its lines, which for a stencil include some of its neighbours'.

    Attributes:
        reach: The offsets from a group's own lines to the first and the last that it takes.
        lines: How many there are to take. Past either end, the nearest stands in.
    """

    reach: tuple[int, int]
    lines: int

    def after(self, signal: Signal) -> Signal:
        width = self.base + self.reach[1] - self.reach[0]
        return self.parted_signal(signal, -(-self.length // self.base), width)

    def joined(self, index: Index) -> Index:
        whole = super().joined(index)
        return {**whole, self.dim: (whole[self.dim] + self.reach[0]).clamp(self.lines)}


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
    group = Group(dim, *digit_names(dim), width, length, (0, 0), length)
    return [group, *(_within(group, each) for each in chain), _ungroup(group)]


def with_line_groups(signal: Signal, chain: list[Operation], size: int) -> list[Operation]:
    """Group the lines for the first Combine that takes neighbouring lines of a long batch.

    Args:
        size: The bytes of a scalar.
    """
    moved: set[str] = set()
    for number, operation in enumerate(chain):
        along = operation.along if isinstance(operation, Combine) else ()
        if batch := [terms for terms in along if terms.dim not in moved and terms.extent > 1]:
            assert isinstance(operation, Combine)
            lines, before = signal.shape[batch[0].dim], chain[:number]
            line = math.prod(n for dim, n in signal.shape.items() if dim in moved)
            room = _HALO_TILE_BYTES // (line * size * (1 + signal.is_complex))
            found = _summed(operation, batch[0], lines) or _stencil(
                operation, batch[0], lines, room
            )
            if not found or len(operation.axes) == len(AXIS_OF):
                break
            group, *ending = found
            return [
                group,
                *(_within(group, each) for each in before),
                *ending,
                *chain[number + 1 :],
            ]
        moved.update(operation.dims)
    return chain


def _summed(combine: Combine, terms: Terms, lines: int) -> list[Any]:
    """If each element combines a group of its own, return the Group and what follows the rest."""
    dim, (high, low), width = terms.dim, digit_names(terms.dim), len(set(terms.positions))
    number = int_variable("group", 0, terms.extent - 1)
    within = tuple(at - group_start(number, width, lines) for at in terms.at(number))
    if set(within) != set(map(as_int, range(width))) or terms.extent != -(-lines // width):
        return []
    axes = tuple(high if each == dim else each for each in combine.axes)
    combine = _with_terms(replace(combine, axes=axes), terms, Terms(low, 1, within))
    return [Group(dim, high, low, width, lines, (0, 0), lines), combine, Merge(dim, high, low, 1)]


def _stencil(combine: Combine, terms: Terms, lines: int, room: int) -> list[Any]:
    """Do the same if each element combines the lines at fixed offsets. A tile has `room` lines."""
    here = np.arange(terms.extent)
    found = [np.broadcast_to(at, here.shape) for at in evaluate(terms.positions, lambda *_: here)]
    offsets = [int((at - here)[len(here) // 2]) for at in found]
    reach = min(offsets), max(offsets)
    width = min(room, _MOST_LINES) - (halo := reach[1] - reach[0])
    pairs = zip(found, offsets, strict=True)
    if not all((at == np.clip(here + offset, 0, lines - 1)).all() for at, offset in pairs):
        return []
    if not 2 * halo <= width < terms.extent:
        return []
    group = Group(terms.dim, *digit_names(terms.dim), width, terms.extent, reach, lines)
    within = tuple(coordinate(0) + offset - reach[0] for offset in offsets)
    combine = _within(replace(group, reach=(0, 0), lines=terms.extent), combine)
    return [group, _with_terms(combine, terms, Terms(group.low, width, within)), _ungroup(group)]


def _with_terms(combine: Combine, old: Terms, new: Terms) -> Combine:
    along = tuple(new if each.dim == old.dim else each for each in combine.along)
    return replace(combine, dim=along[-1].dim, along=along)


def _ungroup(group: Group) -> Operation:
    fields = group.dim, group.high, group.low, group.base
    return Ungroup(*fields, group.length) if group.length % group.base else Merge(*fields)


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
