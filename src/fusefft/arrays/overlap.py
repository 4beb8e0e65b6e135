"""Finds the bytes that a layout covers, and whether two layouts or two elements share any.

The answers are exact: interleaved slices of one array do not overlap. NumPy solves the integer
equations, on arrays over addresses that are never read.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusefft.model.layout import Layout
from fusefft.model.problem import Aliasing
from fusefft.runtime.host import array_at

_MOST_WORK = 100_000
"""Past this many candidates the solver gives up, and the arrays are taken to overlap."""


class Plane(NamedTuple):
    """The scalars that belong to one address. Axes of length 1 are left out.

    Attributes:
        strides: In bytes.
        low, high: The first byte, and the one after the last, relative to the address.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    low: int
    high: int

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Plane:
        axes = [(n, step) for n, step in zip(shape, strides, strict=True) if n != 1]
        reaches = [(n - 1) * step for n, step in axes]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + itemsize
        if 0 in shape:
            low = high = 0
        return cls(tuple(n for n, _ in axes), tuple(step for _, step in axes), itemsize, low, high)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def view(self, address: int) -> np.ndarray[Any, Any]:
        """Make an array of unsigned integers over that memory."""
        return array_at(address, self.shape, self.strides, f"u{self.itemsize}")


def planes_of(layout: Layout) -> tuple[Plane, ...]:
    """List the planes: two for planar data, and otherwise one."""
    size, shape = layout.scalar.size, layout.shape
    all_strides = [layout.strides]
    if layout.imag_strides is not None:
        all_strides.append(layout.imag_strides)
    elif layout.imag_offset is not None:
        shape, all_strides = (*shape, 2), [(*layout.strides, layout.imag_offset)]
    return tuple(Plane.of(shape, [size * s for s in strides], size) for strides in all_strides)


def touching_distances(first: Plane, second: Plane) -> range:
    """Find the distances from the first's address to the second's at which their spans meet."""
    if first.low == first.high or second.low == second.high:
        return range(0)
    return range(first.low - second.high + 1, first.high - second.low)


def share_bytes(first: Plane, second: Plane, distance: int) -> bool:
    if distance not in touching_distances(first, second):
        return False
    origin = 4096 + max(-first.low, -second.low - distance)
    try:
        return bool(
            np.shares_memory(first.view(origin), second.view(origin + distance), _MOST_WORK)  # type: ignore[arg-type]
        )
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(plane: Plane) -> bool:
    """Tell whether two of the plane's elements share memory.

    They do just if, along some axis, slice 0 meets the later slices. The axes before that one can
    be held at 0, since a collision depends on differences alone.
    """
    if plane.low == plane.high:
        return False
    axes = sorted(zip(map(abs, plane.strides), plane.shape, strict=True), reverse=True)
    for number, (step, extent) in enumerate(axes):
        steps, shape = [s for s, _ in axes[number + 1 :]], [n for _, n in axes[number + 1 :]]
        first = Plane.of(shape, steps, plane.itemsize)
        later = Plane.of([extent - 1, *shape], [step, *steps], plane.itemsize)
        if share_bytes(first, later, step):
            return True
    return False


Placed = Sequence[tuple[Plane, int]]
"""An array's planes, each with its position in one flat space of addresses."""


def any_shared(first: Placed, second: Placed) -> bool:
    return any(share_bytes(a, b, b_at - a_at) for a, a_at in first for b, b_at in second)


def aliasing_of(source: Placed, target: Placed) -> Aliasing:
    if [at for _, at in source] == [at for _, at in target]:
        crosses = any_shared(source[:1], target[1:]) or any_shared(source[1:], target[:1])
        return Aliasing.OTHER if crosses else Aliasing.SAME_START
    return Aliasing.OTHER if any_shared(source, target) else Aliasing.NONE
