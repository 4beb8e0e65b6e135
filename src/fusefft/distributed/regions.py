"""Says where a box's elements lie, in memory that gets its address only when a call runs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from operator import mul, sub
from typing import NamedTuple

from fusefft.distributed.boxes import Box, Distribution, Shape
from fusefft.distributed.views import BoxView
from fusefft.model.layout import Layout


class Region(NamedTuple):
    """Places a box in a buffer.

    Attributes:
        buffer: The name of a user's array, of a table or of a scratch buffer.
        offsets: For each plane, the bytes from the buffer's address to the element at `box.lower`.
    """

    box: Box
    layout: Layout
    device: int
    buffer: Hashable
    offsets: Shape

    @classmethod
    def of(cls, box: Box, layout: Layout, device: int, buffer: Hashable) -> Region:
        """Return the region of a whole array."""
        return cls(box, layout, device, buffer, (0, 0) if layout.is_planar else (0,))

    def within(self, box: Box) -> Region:
        return self if box == self.box else self.through(BoxView.plain(box))

    def through(self, view: BoxView) -> Region:
        """Return the elements that a view shows, in the view's own order."""
        old, size = self.layout, self.layout.scalar.size
        planes = [old.strides] if old.imag_strides is None else [old.strides, old.imag_strides]
        corner = tuple(map(sub, view.origin, self.box.lower))
        shifts = [size * sum(map(mul, corner, strides)) for strides in planes]
        planes = [tuple(strides[axis] * step for axis, step in view.steps) for strides in planes]
        layout = Layout(
            view.box.shape,
            planes[0],
            old.scalar,
            math.gcd(old.alignment, *shifts),
            old.imag_offset,
            planes[1] if old.is_planar else None,
            old.conjugated != view.conjugated,
            old.negated != view.negated,
        )
        offsets = tuple(map(sum, zip(self.offsets, shifts, strict=True)))
        return Region(view.box, layout, self.device, self.buffer, offsets)


def packed(shape: Shape, order: Sequence[int], like: Layout) -> Layout:
    """Return a layout without gaps, with axes in `order`, slowest first, and `like`'s elements."""
    strides, step = [0] * len(shape), 2 if like.is_complex else 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return Layout(shape, tuple(strides), like.scalar, imag_offset=1 if like.is_complex else None)


def dense_regions(
    role: str, distribution: Distribution, like: Layout, rank: int
) -> dict[int, Region]:
    """Return a rank's boxes, each in a C-contiguous array of its own with `like`'s elements."""
    return {
        number: Region.of(
            box,
            Layout.contiguous(box.shape, like.scalar, like.is_complex),
            distribution.owners[number].device,
            (role, number),
        )
        for number in distribution.on_rank(rank)
        if (box := distribution.boxes[number]).size
    }


def same_elements(first: Layout, second: Layout) -> bool:
    """Return whether an element's bytes mean the same in both, and lie next to each other."""
    ours, theirs = (
        (layout.scalar, layout.imag_offset, layout.conjugated, layout.negated)
        for layout in (first, second)
    )
    is_planar = first.is_planar or second.is_planar
    return ours == theirs and first.imag_offset in (None, 1) and not is_planar


def same_bytes(first: Layout, second: Layout) -> bool:
    """Return whether two layouts of one shape store the same values in the same way."""
    axes = zip(first.shape, first.strides, second.strides, strict=True)
    has_same_steps = all(n == 1 or ours == theirs for n, ours, theirs in axes)
    return has_same_steps and same_elements(first, second)


def is_contiguous(layout: Layout) -> bool:
    """Return whether it fills the bytes from its first element on, and no others."""
    order = sorted(range(len(layout.shape)), key=lambda axis: -layout.strides[axis])
    return same_bytes(layout, packed(layout.shape, order, layout))
