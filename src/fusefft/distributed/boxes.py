"""Defines boxes of indices, and distributions: boxes that tile an array, each with an owner."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import le, lt, sub
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Box(NamedTuple):
    """Covers the indices from `lower` up to, but not including, `upper`."""

    lower: Shape
    upper: Shape

    @classmethod
    def whole(cls, shape: Shape) -> Box:
        return cls((0,) * len(shape), shape)

    @property
    def shape(self) -> Shape:
        return tuple(map(sub, self.upper, self.lower))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def slices(self, within: Box | None = None) -> tuple[slice, ...]:
        """Return its slices of the whole array, or of an array that holds `within`."""
        origin = within.lower if within else (0,) * len(self.lower)
        return tuple(map(slice, map(sub, self.lower, origin), map(sub, self.upper, origin)))

    def meet(self, other: Box) -> Box | None:
        """Return the indices that both have, if there are any."""
        lower = tuple(map(max, self.lower, other.lower))
        upper = tuple(map(min, self.upper, other.upper))
        return Box(lower, upper) if all(map(lt, lower, upper)) else None

    def contains(self, other: Box) -> bool:
        return all(map(le, self.lower, other.lower)) and all(map(le, other.upper, self.upper))

    def along(self, axis: int, lower: int, upper: int) -> Box:
        """Return the same box with another range along one axis."""
        return Box(replaced(self.lower, axis, lower), replaced(self.upper, axis, upper))


class Site(NamedTuple):
    """Names one device of one rank, by the number under which that rank knows it."""

    rank: int
    device: int


def replaced(values: Shape, axis: int, *new: int) -> Shape:
    """Return `values` with the entry at `axis` replaced by `new`."""
    return (*values[:axis], *new, *values[axis + 1 :])


def even_edges(extent: int, count: int) -> Shape:
    """Return where `count` parts begin and end, the longer ones first."""
    short, longer = divmod(extent, count)
    return tuple(part * short + min(part, longer) for part in range(count + 1))


@dataclass(frozen=True, eq=False)
class Distribution:
    """Lists every rank's boxes, so that each rank can work out its own part alone.

    Attributes:
        owners: One for each box. Boxes may be empty.
        sites: One for each box that a new distribution of this array gets.
        from_slabs: Whether it is what an exchange made of slabs, so that one may undo it.
    """

    shape: Shape
    boxes: tuple[Box, ...]
    owners: tuple[Site, ...]
    sites: tuple[Site, ...]
    from_slabs: bool = False

    @cached_property
    def digest(self) -> str:
        """Alike in every process."""
        numbers = [*self.corners, np.array(self.owners + self.sites, np.int64)]
        heading = repr((self.shape, len(self.boxes), self.from_slabs)).encode()
        return hashlib.sha256(heading + b"".join(map(np.ndarray.tobytes, numbers))).hexdigest()[:16]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Distribution) and self.digest == other.digest

    @cached_property
    def corners(self) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
        """The lower and the upper ones, with a row for each box."""
        both = np.array(self.boxes, np.int64).reshape(len(self.boxes), 2, len(self.shape))
        return both[:, 0], both[:, 1]

    @cached_property
    def filled(self) -> list[int]:
        """The numbers of the boxes that are not empty."""
        return self.meeting(Box.whole(self.shape))

    @cached_property
    def whole_axes(self) -> frozenset[int]:
        lower, upper = (corner[self.filled] for corner in self.corners)
        return frozenset(np.flatnonzero((upper - lower == self.shape).all(axis=0)).tolist())

    def meeting(self, box: Box) -> list[int]:
        """Return the numbers of the boxes that share an index with `box`."""
        lower, upper = self.corners
        meets = np.maximum(lower, box.lower) < np.minimum(upper, box.upper)
        numbers: list[int] = np.flatnonzero(meets.all(axis=1)).tolist()
        return numbers

    def on_rank(self, rank: int) -> list[int]:
        return [number for number, owner in enumerate(self.owners) if owner.rank == rank]

    def matches(self, other: Distribution) -> bool:
        """Return whether the same boxes have the same owners, in whatever order."""
        ours, theirs = ({(d.boxes[n], d.owners[n]) for n in d.filled} for d in (self, other))
        return ours == theirs

    def resized(self, shape: Shape) -> Distribution:
        """Return it for other extents. Even cuts stay even, and others keep their proportions."""

        def new_edges(edges: Shape, old: int, new: int) -> Shape:
            if edges == even_edges(old, len(edges) - 1):
                return even_edges(new, len(edges) - 1)
            return tuple(edge * new // old for edge in edges)

        return self._with_edges(shape, new_edges)

    def clipped(self, shape: Shape) -> Distribution:
        """Return it without the indices beyond `shape`."""
        return self._with_edges(shape, lambda edges, _, new: tuple(min(e, new) for e in edges))

    def _with_edges(
        self, shape: Shape, new_edges: Callable[[Shape, int, int], Shape]
    ) -> Distribution:
        if shape == self.shape:
            return self
        corners = np.stack(self.corners, axis=1)
        for axis, (old, new) in enumerate(zip(self.shape, shape, strict=True)):
            if old != new:
                edges, which = np.unique(corners[..., axis], return_inverse=True)
                moved = np.array(new_edges(tuple(edges.tolist()), old, new))
                corners[..., axis] = moved[which].reshape(-1, 2)
        boxes = tuple(Box(tuple(lower), tuple(upper)) for lower, upper in corners.tolist())
        return replace(self, shape=shape, boxes=boxes)


def check_tiling(distribution: Distribution, name: Callable[[int], str]) -> None:
    """Raise ValueError unless each index is in just one box. `name` names a box for the user."""
    shape, boxes = distribution.shape, distribution.boxes
    for number, box in enumerate(boxes):
        if not Box.whole(shape).contains(box):
            raise ValueError(
                f"{name(number)} reaches from {box.lower} to {box.upper}, "
                f"which is outside the array of shape {shape}"
            )
    if pair := _overlapping(distribution):
        shared = boxes[pair[0]].meet(boxes[pair[1]])
        assert shared is not None
        raise ValueError(
            f"{name(pair[0])} and {name(pair[1])} overlap, from {shared.lower} to {shared.upper}"
        )
    if missing := math.prod(shape) - sum(box.size for box in boxes):
        raise ValueError(
            f"the bricks leave a gap: {missing} of the array's {math.prod(shape)} elements are "
            f"in none of them, such as the one at {_uncovered(boxes, shape)}"
        )


def _overlapping(distribution: Distribution) -> Sequence[int]:
    """Find two boxes that overlap, by a sweep along the axis with the most distinct starts."""
    numbers = np.array(distribution.filled, np.int64)
    lower, upper = (corner[numbers] for corner in distribution.corners)
    axis = max(range(lower.shape[1]), key=lambda axis: len(np.unique(lower[:, axis])))
    order = np.argsort(lower[:, axis], kind="stable")
    numbers, lower, upper = numbers[order], lower[order], upper[order]
    for at, end in enumerate(np.searchsorted(lower[:, axis], upper[:, axis])):
        meets = ((lower[at + 1 : end] < upper[at]) & (lower[at] < upper[at + 1 : end])).all(axis=1)
        if meets.any():
            return sorted([int(numbers[at]), int(numbers[at + 1 + meets.argmax()])])
    return ()


def _uncovered(boxes: Sequence[Box], shape: Shape) -> Shape:
    """Find an index in a gap between disjoint boxes, by bisection."""
    suspect = Box.whole(shape)
    for axis in range(len(shape)):
        while suspect.shape[axis] > 1:
            lower, upper = suspect.lower[axis], suspect.upper[axis]
            half = suspect.along(axis, lower, (lower + upper) // 2)
            is_full = sum(part.size for part in filter(None, map(half.meet, boxes))) == half.size
            suspect = suspect.along(axis, (lower + upper) // 2, upper) if is_full else half
    return suspect.lower
