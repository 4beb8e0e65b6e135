"""Builds distributions that cut each axis on its own, such as slabs and pencils."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from fusefft.algorithms.factors import divisors, prime_factors
from fusefft.distributed.boxes import Box, Distribution, Shape, Site, even_edges, replaced


@dataclass(frozen=True)
class Grid:
    """Cuts each axis into parts, and gives each site one cell of the result.

    Attributes:
        edges: For each axis, where its parts begin and end.
        cells: For each owner, which part of each axis it has.
    """

    edges: tuple[Shape, ...]
    cells: tuple[Shape, ...]
    owners: tuple[Site, ...]

    @classmethod
    def even(cls, shape: Shape, counts: Shape, owners: tuple[Site, ...]) -> Grid:
        """Return an even grid, in which the first owners have a cell each, in C order."""
        cells = tuple(product(*map(range, counts)))
        return cls(tuple(map(even_edges, shape, counts)), cells, owners[: len(cells)])

    @classmethod
    def of(cls, distribution: Distribution) -> Grid | None:
        """Return the grid that the boxes form, or None unless it is one with no site idle."""
        boxes = [distribution.boxes[number] for number in distribution.filled]
        owners = tuple(distribution.owners[number] for number in distribution.filled)
        starts = [sorted(set(column)) for column in zip(*(b.lower for b in boxes), strict=True)]
        is_full = math.prod(map(len, starts)) == len(boxes)
        if not is_full or sorted(owners) != sorted(distribution.sites):
            return None
        parts = [{start: part for part, start in enumerate(column)} for column in starts]
        cells = tuple(tuple(map(dict.__getitem__, parts, box.lower)) for box in boxes)
        edges = zip(starts, distribution.shape, strict=True)
        return cls(tuple((*column, extent) for column, extent in edges), cells, owners)

    @property
    def counts(self) -> Shape:
        return tuple(len(edges) - 1 for edges in self.edges)

    def freed(self, axis: int, counts: Shape, shape: Shape) -> Grid:
        """Return the grid with `axis` whole. Only sites that shared its lines exchange data."""
        finer = tuple(new // old or 1 for new, old in zip(counts, self.counts, strict=True))
        cells, digits = [], list(product(*map(range, finer)))
        for cell in self.cells:
            parts = zip(replaced(cell, axis, 0), finer, digits[cell[axis]], strict=True)
            cells.append(tuple(part * factor + digit for part, factor, digit in parts))
        edges = tuple(
            old if (len(old) - 1, old[-1]) == (count, extent) else even_edges(extent, count)
            for old, count, extent in zip(self.edges, counts, shape, strict=True)
        )
        return Grid(edges, tuple(cells), self.owners)

    def distribution(self, sites: tuple[Site, ...]) -> Distribution:
        ends = [edges[1:] for edges in self.edges]
        pick = tuple.__getitem__
        boxes = tuple(
            Box(tuple(map(pick, self.edges, cell)), tuple(map(pick, ends, cell)))
            for cell in self.cells
        )
        shape, idle = tuple(edges[-1] for edges in ends), sites[len(boxes) :]
        boxes += (Box(shape, shape),) * len(idle)
        return Distribution(shape, boxes, self.owners + idle, sites)


def slabs(shape: Shape, axis: int, sites: tuple[Site, ...]) -> Distribution:
    """Cut an array evenly along one axis, into a box for each site."""
    counts = replaced((1,) * len(shape), axis, len(sites))
    return Grid.even(shape, counts, sites).distribution(sites)


def check_layout(layout: object) -> None:
    if layout not in ("slab", "pencil"):
        raise ValueError(f'layout must be "slab" or "pencil", not {layout!r}')


def named_layout(layout: str, shape: Shape, sites: tuple[Site, ...]) -> Distribution:
    """Return slabs, or pencils in the squarest grid among those with the fewest empty boxes."""
    if layout == "slab" or len(shape) == 1:
        return slabs(shape, 0, sites)
    pairs = [(count, len(sites) // count) for count in reversed(divisors(len(sites)))]
    counts = min(pairs, key=lambda pair: (-math.prod(map(min, pair, shape)), max(pair)))
    return Grid.even(shape, (*counts, *[1] * (len(shape) - 2)), sites).distribution(sites)


def largest_box(shape: Shape, counts: Shape) -> int:
    """Return the elements of the largest box of an even grid."""
    return math.prod(-(-extent // count) for extent, count in zip(shape, counts, strict=True))


def spread(counts: Shape, factor: int, axes: Sequence[int], shape: Shape) -> Shape:
    """Return counts for `factor` times as many boxes, cutting `axes` to keep them small."""
    for prime in reversed(prime_factors(factor)):
        options = [replaced(counts, axis, counts[axis] * prime) for axis in axes]
        counts = min(options, key=lambda option: (largest_box(shape, option), max(option)))
    return counts
