"""Has a GPU thread compute several elements of a pass at once, where they share their reads.

The components of a cross product do, and so do the neighbours in a row of a matrix product.
"""

from __future__ import annotations

from fusefft.ir.callback import Callback
from fusefft.ir.integer import int_variable

_WIDEST = 8
_WORTHWHILE = 0.7
"""The share of an element's reads that may be left."""


def best_unrolling(callback: Callback, shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Return the axis and the number of neighbours that spare most reads, if any spare enough."""
    if len(callback.reads) < 4:
        return None
    options = []
    for axis in callback.axes:
        width = max(n for n in range(1, _WIDEST + 1) if shape[axis] % n == 0)
        group = int_variable("group", 0, shape[axis] // width - 1)
        reads = set()
        for number in range(width):
            reads.update(callback.at(axis, group * width + number).reads)
        # Along the last axis a thread's own reads are one wide access too.
        share = len(reads) / width / len(callback.reads)
        options.append((share / 2 if axis == len(shape) - 1 else share, share, axis, width))
    return next((option[2:] for option in sorted(options) if option[1] < _WORTHWHILE), None)
