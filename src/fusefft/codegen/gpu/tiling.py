"""Works out which lines a tile has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import Int, as_int, digits, int_variable
from fusefft.model.operations import Dim, Index, Shape
from fusefft.model.passes import Port
from fusefft.model.schedule import LineGroup

LINES = "lines"
"""The kernel argument that counts the last group's lines, so that one kernel serves any batch."""

_RING_SLOT = "ring"
"""The entry of an index that says where a ring keeps its line."""

_MOST_32_BIT = 2**31 - 1
_MOST_LINES = 2**44


def local_dim(group: int) -> Dim:
    """Return the dimension that numbers a group's lines within the tile."""
    return f"local{group}"


@dataclass(frozen=True)
class Tiling:
    """Cuts lines into numbered tiles.

    Attributes:
        is_open: The outermost extent is left to the argument LINES.
    """

    lines: Shape
    groups: Sequence[LineGroup]
    is_open: bool = False

    @property
    def counts(self) -> list[int]:
        return [math.prod(self.lines[dim] for dim in group.dims) for group in self.groups]

    @property
    def tiles_along(self) -> list[int]:
        return [-(-n // group.width) for n, group in zip(self.counts, self.groups, strict=True)]

    @property
    def tiles(self) -> int:
        return math.prod(self.tiles_along)

    @property
    def most_tiles(self) -> int:
        """A bound for the kernel to assume: one that keeps line numbers to 32 bits if it can."""
        if not self.is_open:
            return self.tiles
        narrow = _MOST_32_BIT // (2 * self.groups[-1].width)
        return narrow if self.tiles <= narrow else _MOST_LINES

    @property
    def arguments(self) -> dict[str, int]:
        return {LINES: self.counts[-1]} if self.is_open else {}

    @property
    def local_shape(self) -> Shape:
        return {local_dim(number): group.width for number, group in enumerate(self.groups)}

    def has(self, tile: Int) -> Bool:
        """Return whether there is a tile with this number."""
        if not self.is_open:
            return tile < self.tiles
        return digits(tile, self.tiles_along)[-1] * self.groups[-1].width < self._open_lines

    @property
    def _open_lines(self) -> Int:
        return int_variable(LINES, 1, self.most_tiles * self.groups[-1].width)

    def line_at(self, tile: Int, local: Index) -> tuple[dict[Dim, Int], Bool]:
        """Return the index of a tile's line, and whether there is one.

        Past the end it is the last.
        """
        index, exists = dict.fromkeys(self.lines, as_int(0)), TRUE
        along = digits(tile, self.tiles_along)
        for number, (group, count) in enumerate(zip(self.groups, self.counts, strict=True)):
            first, line = along[number] * group.width, local[local_dim(number)]
            is_open = self.is_open and number == len(self.groups) - 1
            total = self._open_lines if is_open else as_int(count)
            if count % group.width:
                last = (total - 1 - first).at_least(0)
                exists, line = exists & (line <= last), line.at_most(last)
            extents = [self.lines[dim] for dim in group.dims]
            index.update(zip(group.dims, digits(first + line, extents), strict=False))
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
