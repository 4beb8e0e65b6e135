"""Cuts a pass's lines into tiles, where lanes lie across lines.

A tile is a few groups, each of as many lines as there are lanes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusefft.codegen.cpu.kernel import GridAxis, coordinate
from fusefft.codegen.cpu.lines import by_closeness, distance, extent_of
from fusefft.codegen.cpu.prefetch import sides_of
from fusefft.codegen.cpu.radices import FAR_BYTES, NEAR_BYTES
from fusefft.ir.integer import Int, as_int
from fusefft.model.operations import Dim, Strides
from fusefft.model.passes import Pass

_ROW_BYTES = 512  # of a tile of columns: each row costs a page's translation and two part lines
_LARGE_BYTES = 128 << 10
_FEWEST_TILES = 16  # for threads to share
_PADDED_BYTES = 4096  # groups this long could all fall into the same sets of the cache


def group_bytes(pass_: Pass, lanes: int) -> int:
    """Return the scratch that one vector of lines takes."""
    return pass_.span.line_elements * 2 * lanes * pass_.precision.size


def repays_own_routines(pass_: Pass) -> bool:
    """Return whether a pass is large enough to compile routines that few others share."""
    return group_bytes(pass_, pass_.span.line_count) >= _LARGE_BYTES


def line_axis(pass_: Pass, dim: Dim) -> GridAxis:
    """Return the axis of a grid that has one tile for each position along a dimension of lines."""
    strides: list[Int | int] = []
    for port, side in zip((pass_.source, pass_.target), sides_of(pass_), strict=True):
        size = dict(port.open_strides).get(dim)
        strides.append(side.strides[dim] if size is None else size * port.layout.scalar.size)
    return GridAxis(extent_of(pass_, dim, pass_.span.lines[dim]), *strides)


class LineTiling:
    """Chooses the dimension that holds the lanes, and how many lines a tile has.

    Attributes:
        dim, extent: Along which the lanes lie.
        is_ragged: Whether the last vector may step back.
        groups, lines, nbytes: Of a whole tile.
        padding: The complex vectors left empty after each group.
        first_group, group_count: Of the tile that is running.
    """

    def __init__(self, pass_: Pass, lanes: int) -> None:
        self._pass, self._lanes, lines = pass_, lanes, pass_.span.lines
        dims = by_closeness(pass_, [dim for dim in lines if lines[dim] > 1])
        fewest = {
            dim: extent_of(pass_, dim, lines[dim]).low for dim in dims if dim not in pass_.item
        }
        self.dim = max(fewest, key=lambda dim: min(fewest[dim], lanes), default="")
        nominal = lines.get(self.dim, 1)
        self.extent = extent_of(pass_, self.dim, nominal)
        self.is_ragged = not self.extent.is_multiple_of(lanes)
        self._dims = dims or [self.dim]

        sides = pass_.load_strides, pass_.store_strides
        pitches = [distance(side, self.dim) for side in sides if self.are_columns(side)]
        self.has_columns = bool(pitches)
        self.padding = int(self.has_columns and group_bytes(pass_, lanes) >= _PADDED_BYTES)

        vectors, wanted = (self.extent + (lanes - 1)) // lanes, self._wanted_groups(pitches)
        self.groups = -(-vectors.high // -(-vectors.high // wanted))
        self.groups = max(self.groups, min(vectors.high, 1 + self.is_ragged))
        self._count = (vectors + (self.groups - 1)) // self.groups
        self.lines = min(self.groups * lanes, self.extent.high)
        padding_bytes = self.padding * 2 * lanes * pass_.precision.size
        self.nbytes = self.groups * (group_bytes(pass_, lanes) + padding_bytes)

        self._missing_groups = self._count * self.groups - vectors
        tile = coordinate(self._dims.index(self.dim), self._count)
        end = (tile + 1) * self.groups - self._missing_groups
        self.first_group = Int.make("max", (end - self.groups, as_int(0)))
        self.group_count = end - self.first_group

    def _wanted_groups(self, pitches: Sequence[float]) -> int:
        """Choose a tile's groups. `pitches` are the bytes between lanes, on sides with columns."""
        nbytes = group_bytes(self._pass, self._lanes)
        wanted = NEAR_BYTES // nbytes
        if pitches:
            wide = int(_ROW_BYTES // (min(pitches) * self._lanes))
            shared = max(4, self._pass.span.line_count // self._lanes // _FEWEST_TILES)
            wanted = max(wanted, 2, min(wide, shared, FAR_BYTES // nbytes))
        # A last vector that steps back must share a tile with the one it overlaps, as the pass
        # may be in place. So it is the first tile that is short.
        return max(wanted, 1 + self.is_ragged)

    def are_columns(self, strides: Strides) -> bool:
        """Return whether lanes are closer in memory than a line's own elements."""
        own = [distance(strides, dim) for dim in strides if dim not in self._pass.span.lines]
        return distance(strides, self.dim) < min(own, default=math.inf)

    def has_pairs(self) -> bool:
        """Return whether the lanes are neighbouring complex numbers, on each side with columns."""
        pass_, pair = self._pass, 2 * self._pass.precision.size
        sides = (pass_.source, pass_.load_strides), (pass_.target, pass_.store_strides)
        return self.has_columns and all(
            port.layout.imag_offset and strides[self.dim] == pair
            for port, strides in sides
            if self.are_columns(strides)
        )

    def coordinates(self) -> dict[Dim, Int]:
        """Return the running tile's index along the dimensions that do not hold the lanes."""
        lines, numbered = self._pass.span.lines, enumerate(self._dims)
        extents = {dim: extent_of(self._pass, dim, lines[dim]) for dim in lines}
        return {dim: coordinate(axis, extents[dim]) for axis, dim in numbered if dim != self.dim}

    def grid(self) -> list[GridAxis]:
        return [
            GridAxis(self._count, *self._bytes_across(self.groups))
            if dim == self.dim
            else line_axis(self._pass, dim)
            for dim in self._dims
        ]

    def shift(self) -> list[int]:
        """Return the bytes from a tile's address in the grid to its data, in source and target.

        They serve only to prefetch, so where the extent is open they may be taken as none.
        """
        return self._bytes_across(0 if self._missing_groups.terms else -self._missing_groups.offset)

    def _bytes_across(self, groups: int) -> list[int]:
        sides = sides_of(self._pass)
        return [side.strides.get(self.dim, 0) * self._lanes * groups for side in sides]
