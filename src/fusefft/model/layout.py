"""Describes where an array's elements lie in memory, relative to its first one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul

from fusefft.ir.scalar import Scalar

WIDEST_ACCESS = 16
"""Bytes. Better alignment than this buys nothing, so layouts do not record it."""


@dataclass(frozen=True)
class Layout:
    """Describes any strided view, with its gaps, reversals, broadcasts and overlaps.

    Attributes:
        strides: Signed, and counted in scalars: neighbouring complex numbers are 2 apart.
        alignment: The bytes, at most WIDEST_ACCESS, to which element (0, ..., 0) is aligned. For
            planar data it holds for both planes.
        imag_offset: For interleaved data, scalars from a real part to its imaginary part.
        imag_strides: For planar data, the strides of the second plane, which has its own address.
        conjugated, negated: The value is the conjugate, or the negative, of what is stored.
        is_updated: It is a parameter that is the target too. Only the last callback reads it, and
            each element only where that is stored.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    scalar: Scalar
    alignment: int = WIDEST_ACCESS
    imag_offset: int | None = None
    imag_strides: tuple[int, ...] | None = None
    conjugated: bool = False
    negated: bool = False
    is_updated: bool = False

    @classmethod
    def contiguous(cls, shape: Sequence[int], scalar: Scalar, is_complex: bool) -> Layout:
        """Return a layout in C order that is aligned, and interleaved if complex."""
        strides = [*accumulate(shape[::-1], mul, initial=2 if is_complex else 1)]
        return cls(
            tuple(shape), tuple(strides[-2::-1]), scalar, imag_offset=1 if is_complex else None
        )

    @property
    def is_planar(self) -> bool:
        return self.imag_strides is not None

    @property
    def is_complex(self) -> bool:
        return self.imag_offset is not None or self.is_planar

    @property
    def element_bytes(self) -> int:
        return self.scalar.size * (2 if self.is_complex else 1)

    @property
    def distinct_bytes(self) -> int:
        """The same as `nbytes`, unless elements overlap."""
        return min(self.nbytes, len(self.reach) * len(self.planes))

    @property
    def nbytes(self) -> int:
        """The bytes of all elements, without gaps."""
        return math.prod(self.shape) * self.element_bytes

    def with_extent(self, extent: int) -> Layout:
        """Change the extent of the first axis. This is several times as quick as `replace`."""
        layout = object.__new__(Layout)
        vars(layout).update(vars(self), shape=(extent, *self.shape[1:]))
        return layout

    def with_unit_axis(self, axis: int) -> Layout:
        def inserted(values: tuple[int, ...], value: int) -> tuple[int, ...]:
            return (*values[:axis], value, *values[axis:])

        imag_strides = None if self.imag_strides is None else inserted(self.imag_strides, 0)
        shape, strides = inserted(self.shape, 1), inserted(self.strides, 0)
        return replace(self, shape=shape, strides=strides, imag_strides=imag_strides)

    @property
    def planes(self) -> list[Layout]:
        """What lies at each of its addresses: itself, or two real arrays."""
        if self.imag_strides is None:
            return [self]
        both = self.strides, self.imag_strides
        return [replace(self, strides=strides, imag_strides=None) for strides in both]

    @property
    def reach(self) -> range:
        """The bytes that the first plane covers, gaps included, from element (0, ..., 0)."""
        spans = [step * (extent - 1) for step, extent in zip(self.strides, self.shape, strict=True)]
        spans.append(self.imag_offset or 0)
        low, high = sum(s for s in spans if s < 0), sum(s for s in spans if s > 0)
        return range(low * self.scalar.size, (high + 1) * self.scalar.size)


def alignment_of(address: int) -> int:
    """Return the bytes, at most WIDEST_ACCESS, to which an address is aligned."""
    return math.gcd(address, WIDEST_ACCESS)


def whole_regions(nbytes: int) -> int:
    """Round up to where the next array may start in a block of memory that several share."""
    return nbytes + -nbytes % 256
