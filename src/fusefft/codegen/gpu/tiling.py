"""Works out which lines a tile has."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import Int, as_int, digits, int_variable
from fusefft.model.operations import Dim, Index, Shape
from fusefft.model.passes import Port
from fusefft.model.schedule import LineGroup
from fusefft.model.sizes import LARGEST_SIZE

_RING_SLOT = "ring"
"""The entry of an index that says where a ring keeps its line."""


def local_dim(group: int) -> Dim:
    """Return the dimension that numbers a group's lines within the tile."""
    return f"local{group}"


@dataclass(frozen=True)
class Tiling:
    """Cuts lines into numbered tiles.

    Attributes:
        open_extents: The true extents of those of `lines` that are nominal, as `tiles` then is.
    """

    lines: Shape
    groups: Sequence[LineGroup]
    open_extents: Mapping[Dim, Int] = field(default_factory=dict)

    @property
    def tiles(self) -> int:
        return math.prod(
            -(-math.prod(self.lines[dim] for dim in group.dims) // group.width)
            for group in self.groups
        )

    @property
    def most_tiles(self) -> int:
        """A bound for the kernel to assume. With open extents, it keeps line numbers to 32 bits."""
        widest = max(group.width for group in self.groups)
        return LARGEST_SIZE // widest if self.open_extents else self.tiles

    @cached_property
    def _counts(self) -> dict[str, Int]:
        """Each group's lines and tiles, in terms of sizes."""
        counts = {}
        for number, group in enumerate(self.groups):
            counts[f"lines{number}"] = lines = as_int(math.prod(self._extents(group)))
            counts[f"tiles{number}"] = (lines + (group.width - 1)) // group.width
        return counts

    @property
    def true_tiles(self) -> Int:
        return as_int(math.prod(self._counts[f"tiles{n}"] for n in range(len(self.groups))))

    @property
    def arguments(self) -> dict[str, Int]:
        """The counts that the host works out for the kernel."""
        return {name: count for name, count in self._counts.items() if count.op != "const"}

    @property
    def local_shape(self) -> Shape:
        return {local_dim(number): group.width for number, group in enumerate(self.groups)}

    def _extents(self, group: LineGroup) -> list[Any]:
        return [self.open_extents.get(dim, self.lines[dim]) for dim in group.dims]

    def _count(self, name: str) -> Int:
        count = self._counts[name]
        return count if count.op == "const" else int_variable(name, 1, LARGEST_SIZE)

    def _along(self, tile: Int) -> list[Int]:
        return digits(tile, [self._count(f"tiles{n}") for n in range(len(self.groups))])

    def has(self, tile: Int) -> Bool:
        """Return whether there is a tile with this number."""
        if not self.open_extents:
            return tile < self.tiles
        return self._along(tile)[-1] < self._count(f"tiles{len(self.groups) - 1}")

    def line_at(self, tile: Int, local: Index) -> tuple[dict[Dim, Int], Bool]:
        """Return the index of a tile's line, and whether there is one.

        Past the end it is the last.
        """
        index, exists = dict.fromkeys(self.lines, as_int(0)), TRUE
        for number, (group, along) in enumerate(zip(self.groups, self._along(tile), strict=True)):
            first, line = along * group.width, local[local_dim(number)]
            known = (self.lines[dim] for dim in group.dims if dim not in self.open_extents)
            if math.prod(known) % group.width:
                last = (self._count(f"lines{number}") - 1 - first).at_least(0)
                exists, line = exists & (line <= last), line.at_most(last)
            index.update(zip(group.dims, digits(first + line, self._extents(group)), strict=False))
        return index, exists


@dataclass(frozen=True)
class Item:
    """Names the lines that a block's pass works on in a queue: tile `number` of `tiling`."""

    tiling: Tiling
    number: Int
    slots: int


@dataclass(frozen=True)
class Tile:
    """Names the tile of the running block.

    Attributes:
        load_cache, store_cache: The hints for its accesses to memory.
    """

    tiling: Tiling
    number: Int
    item: Item | None = None
    load_cache: str = ""
    store_cache: str = ""

    def line_at(self, local: Index) -> tuple[dict[Dim, Int], Bool]:
        index, exists = self.tiling.line_at(self.number, local)
        if self.item is None:
            return index, exists
        group = self.item.tiling.groups[0]
        line = index[group.dims[0]].at_most(group.width - 1)
        outer, in_item = self.item.tiling.line_at(self.item.number, {local_dim(0): line})
        slot = self.item.number % self.item.slots * group.width + line
        return {**index, **outer, _RING_SLOT: slot}, exists & in_item

    def within(self, port: Port, index: Index) -> Index:
        """Return where `port` keeps the element, which for a ring is in the item's slot."""
        if self.item is None or not port.is_ring:
            return index
        first, *others = self.item.tiling.groups[0].dims
        return {**index, **dict.fromkeys(others, as_int(0)), first: index[_RING_SLOT]}
