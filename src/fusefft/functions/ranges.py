"""The smallest and the largest number in an array."""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

from fusefft.arrays.autograd import is_compiling, outside_graph
from fusefft.arrays.operands import Operand, operand_of
from fusefft.arrays.overlap import Plane
from fusefft.arrays.streams import ordered
from fusefft.ir.names import SOURCE, imag_name
from fusefft.ir.scalar import Scalar
from fusefft.runtime.fork import delaying_forks
from fusefft.sharded.arrays import DistributedArray

_CHUNK = 2**16


def value_range(x: Any) -> tuple[float, float]:
    """The smallest and the largest real or imaginary part in any supported array.

    It is reduced on the array's own device, and the call waits for the answer. If there is a NaN,
    both numbers are NaN.

    Raises:
        ValueError: The array is empty.

    Examples:
        >>> fusefft.value_range(np.array([1 - 7j, 3 + 2j]))
        (-7.0, 3.0)
    """
    if is_compiling():
        return cast(tuple[float, float], outside_graph(value_range, x))
    if isinstance(x, DistributedArray):
        with delaying_forks():
            from fusefft.sharded.creation import range_of

        return range_of(x, value_range)
    operand = operand_of(x)
    layout, device = operand.spec.layout, operand.spec.device
    if 0 in layout.shape:
        raise ValueError("an empty array has no smallest and no largest value")
    if device is None:
        ends = _host_ends(operand)
    else:
        with delaying_forks():
            from fusefft.engine import extremes

        values = dict(zip((SOURCE, imag_name(SOURCE)), operand.addresses, strict=False))
        with ordered(device, [operand], None) as stream:
            ends = list(extremes.value_range(layout, values, device, stream))
    if any(map(math.isnan, ends)):
        return math.nan, math.nan
    return float(min(ends)), float(max(ends))


def _host_ends(operand: Operand) -> list[float]:
    """Find the extremes of each chunk of each part. Chunks bound the memory that widening takes."""
    layout = operand.spec.layout
    size = layout.scalar.size
    parts = [(operand.addresses[0], layout.strides, layout.negated)]
    if layout.is_complex:
        address = operand.addresses[-1] + (layout.imag_offset or 0) * size
        strides = layout.imag_strides or layout.strides
        parts.append((address, strides, layout.negated != layout.conjugated))
    ends = []
    for address, strides, is_negated in parts:
        sign = -1 if is_negated else 1
        bits = Plane.of(layout.shape, [step * size for step in strides], size).view(address)
        for chunk in np.nditer(bits, ["external_loop", "buffered"], buffersize=_CHUNK):
            numbers = layout.scalar.numbers(np.asarray(chunk))
            numbers = numbers.astype(np.float32) if layout.scalar is Scalar.FLOAT16 else numbers
            ends += [sign * float(numbers.min()), sign * float(numbers.max())]
    return ends
