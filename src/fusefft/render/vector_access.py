"""Merges accesses to neighbouring scalars, where the alignment is proven.

This one rule makes a complex number one access, and two packed reals, and a thread's neighbouring
half-precision elements; and it leaves a view at an odd offset with narrow ones.
"""

from __future__ import annotations

from collections.abc import Container

from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import WIDEST_ACCESS

VECTOR_TYPES = {
    Scalar.FLOAT32: "float",
    Scalar.FLOAT64: "double",
    Scalar.INT8: "char",
    Scalar.UINT8: "uchar",
    Scalar.INT16: "short",
    Scalar.UINT16: "ushort",
    Scalar.INT32: "int",
}


def widest_run(buffer: Buffer, position: Int, offsets: Container[int]) -> range:
    """Find the offsets of the widest access that covers `position` and only `offsets`."""
    scalar, offset = buffer.scalar, position.offset
    longest = 8 if scalar.is_narrow else 4 if scalar in VECTOR_TYPES else 1
    count = min(longest, min(buffer.alignment, WIDEST_ACCESS) // scalar.size)
    while count > 1:
        run = range(offset - offset % count, offset - offset % count + count)
        if position.base.is_multiple_of(count) and all(each in offsets for each in run):
            return run
        count //= 2
    return range(offset, offset + 1)
