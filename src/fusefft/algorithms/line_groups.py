"""Keeps a few neighbouring lines of a long batch together, to add them up or to share their loads.

A tile must hold all of the dimension that a Mix runs along. So the batch is split at the start of
the chain, and only the digit that counts a group's lines is mixed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fusefft.algorithms.elementwise import Combine, Invoke, Terms, has_side_stores
from fusefft.algorithms.fourstep import Digits, Merge, Split, digit_names
from fusefft.ir.callback import AXIS_OF, coordinate
from fusefft.ir.evaluate import evaluate
from fusefft.ir.integer import Int, as_int, group_start, int_variable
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
    signals,
)

_HALO_TILE_BYTES, MOST_LINES = 66 << 10, 64
"""A tile whose first lines are its neighbour's too. It must be large, to repeat little."""


@dataclass(frozen=True)
class Groups(Digits):
    """Relates `length` lines to groups of `base`. The last group steps back, to end with them.

    Attributes:
        sizes: Where the counts of lines are only nominal, the true `length` and Group's `lines`.
    """

    length: int
    sizes: tuple[Int, Int] | None = field(default=None, kw_only=True)

    def joined(self, index: Index) -> Index:
        start = group_start(index[self.high], self.base, self.length)
        if self.sizes:
            start = (index[self.high] * self.base).at_most(self.sizes[0] - self.base)
        return {**super().joined(index), self.dim: start + index[self.low]}


@dataclass(frozen=True)
class Group(Groups, Split):
    """Gives each group its lines, which for a stencil include some of its neighbours'.

    Attributes:
        reach: The offsets from a group's own lines to the first and the last that it takes.
        lines: How many there are to take. Past either end, the nearest stands in.
    """

    reach: tuple[int, int]
    lines: int

    @property
    def true_count(self) -> Int:
        return (as_int(self.sizes[0] if self.sizes else self.length) + self.base - 1) // self.base

    def after(self, signal: Signal) -> Signal:
        width = self.base + self.reach[1] - self.reach[0]
        return self.parted_signal(signal, -(-self.length // self.base), width)

    def joined(self, index: Index) -> Index:
        whole = super().joined(index)
        line, lines = whole[self.dim] + self.reach[0], self.sizes[1] if self.sizes else self.lines
        if self.reach != (0, 0) or self.lines < self.length:
            line = line.at_least(0).at_most(lines - 1)
        return {**whole, self.dim: line}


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


def with_line_groups(
    signal: Signal, chain: list[Operation], size: int, true_lines: Mapping[Dim, Int]
) -> list[Operation]:
    """Group the lines for the first Combine that takes neighbouring lines of a long batch.

    Args:
        size: The bytes of a scalar.
        true_lines: The extents of the dimensions that are open.
    """
    moved: set[str] = set()
    for number, operation in enumerate(chain):
        along = operation.along if isinstance(operation, Combine) else ()
        if batch := [terms for terms in along if terms.dim not in moved and terms.extent > 1]:
            assert isinstance(operation, Combine)
            terms = max(batch, key=lambda each: signal.shape[each.dim])
            before = chain[:number]
            count = math.prod(n for dim, n in signal.shape.items() if dim not in moved)
            sizes = (
                math.prod(s.shape.values()) * (1 + s.is_complex) for s in signals(signal, before)
            )
            room = 0 if has_side_stores(chain) else _HALO_TILE_BYTES // (max(sizes) // count * size)
            arguments = operation, terms, signal.shape[terms.dim], true_lines.get(terms.dim)
            found = _summed(*arguments) or _stencil(*arguments, room)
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


def places_in_groups(terms: Terms, lines: int) -> tuple[Int, ...]:
    """If each element combines a group of its own, return the terms' positions within that."""
    number, width = int_variable("group", 0, terms.extent - 1), len(set(terms.positions))
    within = tuple(at - group_start(number, width, lines) for at in terms.at(number))
    is_whole = set(within) == set(map(as_int, range(width)))
    return within if is_whole and terms.extent == -(-lines // width) else ()


def stencil_offsets(terms: Terms, lines: int) -> list[int]:
    """If each element combines the lines at fixed offsets from its own, return those."""
    here = np.arange(terms.extent)
    found = [np.broadcast_to(at, here.shape) for at in evaluate(terms.positions, lambda *_: here)]
    offsets = [int((at - here)[len(here) // 2]) for at in found]
    pairs = zip(found, offsets, strict=True)
    return offsets if all((at == np.clip(here + n, 0, lines - 1)).all() for at, n in pairs) else []


def _summed(combine: Combine, terms: Terms, lines: int, true_lines: Int | None) -> list[Any]:
    """Return the Group for `places_in_groups`, and what follows the rest of the chain."""
    if not (within := places_in_groups(terms, lines)):
        return []
    dim, (high, low), width = terms.dim, digit_names(terms.dim), len(set(within))
    axes = tuple(high if each == dim else each for each in combine.axes)
    combine = _with_terms(replace(combine, axes=axes), terms, Terms(low, 1, within))
    sizes = None if true_lines is None else (true_lines, true_lines)
    group = Group(dim, high, low, width, lines, (0, 0), lines, sizes=sizes)
    return [group, combine, Merge(dim, high, low, 1)]


def _stencil(
    combine: Combine, terms: Terms, lines: int, true_lines: Int | None, room: int
) -> list[Any]:
    """Do the same for `stencil_offsets`. A tile has `room` lines."""
    if not (offsets := stencil_offsets(terms, lines)):
        return []
    reach = min(offsets), max(offsets)
    width = min(room, MOST_LINES) - (halo := reach[1] - reach[0])
    if not 2 * halo <= width < terms.extent:
        return []
    dim, true = terms.dim, terms.true_extent
    sizes = None if true is None or true_lines is None else (true, true_lines)
    group = Group(dim, *digit_names(dim), width, terms.extent, reach, lines, sizes=sizes)
    within = tuple(coordinate(0) + offset - reach[0] for offset in offsets)
    combine = _within(replace(group, reach=(0, 0), lines=terms.extent), combine)
    return [group, _with_terms(combine, terms, Terms(group.low, width, within)), _ungroup(group)]


def _with_terms(combine: Combine, old: Terms, new: Terms) -> Combine:
    along = tuple(new if each.dim == old.dim else each for each in combine.along)
    return replace(combine, dim=along[-1].dim, along=along)


def _ungroup(group: Group) -> Operation:
    fields = group.dim, group.high, group.low, group.base
    is_ragged = group.sizes or group.length % group.base
    return Ungroup(*fields, group.length, sizes=group.sizes) if is_ragged else Merge(*fields)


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
