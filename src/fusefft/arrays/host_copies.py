"""Copies any array to the host.

There it is first its bits: unsigned integers, with a last axis for the one or two parts of an
element. That serves every type, including those that NumPy lacks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusefft.arrays.operands import Operand
from fusefft.arrays.overlap import Plane, planes_of
from fusefft.arrays.streams import ordered
from fusefft.graph.dtypes import DType
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.runtime.device import Stream

Bits = np.ndarray[Any, Any]


def to_host(operand: Operand, stream: Stream = None) -> np.ndarray[Any, Any]:
    """Copy the values to a new C-contiguous array of their `host_dtype`."""
    spec = operand.spec
    bits = new_bits(spec.shape, spec.dtype)
    if bits.size:
        read_bits(bits, operand, spec.layout, (0, 0), stream)
    return values_of(bits, spec.dtype)


def new_bits(shape: Sequence[int], dtype: DType) -> Bits:
    return np.empty((*shape, 2 if dtype.is_complex else 1), f"u{dtype.scalar.size}")


def host_dtype(dtype: DType) -> np.dtype[Any]:
    """Return the type itself, or else the narrowest of NumPy's that holds it exactly."""
    if dtype.is_complex:
        is_wide = dtype.scalar in (Scalar.FLOAT64, Scalar.INT32)
        return np.dtype(np.complex128 if is_wide else np.complex64)
    return np.dtype(np.float32 if dtype.scalar is Scalar.BFLOAT16 else dtype.scalar.value)


def values_of(bits: Bits, dtype: DType) -> np.ndarray[Any, Any]:
    wide = host_dtype(dtype)
    parts = dtype.scalar.numbers(bits).astype(np.empty(0, wide).real.dtype, copy=False)
    return parts.view(wide).reshape(bits.shape[:-1])


def read_bits(
    bits: Bits, operand: Operand, layout: Layout, offsets: Sequence[int], stream: Stream = None
) -> None:
    """Copy a part of the operand, which starts at these offsets. This waits for its stream."""
    addresses = [base + offset for base, offset in zip(operand.addresses, offsets, strict=False)]
    device, size, spans = operand.spec.device, layout.scalar.size, []
    if device is not None:
        with ordered(device, [operand], stream) as queue:
            for number, plane in enumerate(planes_of(layout)):
                spans.append(np.empty(plane.high - plane.low, np.uint8))
                device.download(spans[-1], addresses[number] + plane.low, queue)
                addresses[number] = spans[-1].ctypes.data - plane.low
    if layout.imag_strides is None:
        planes = [(bits, (*layout.strides, layout.imag_offset or 0))]
    else:
        planes = [(bits[..., 0], layout.strides), (bits[..., 1], layout.imag_strides)]
    for (part, strides), address in zip(planes, addresses, strict=True):
        plane = Plane.of(part.shape, [size * step for step in strides], size)
        part[...] = plane.view(address).reshape(part.shape)
    sign = bits.dtype.type(1 << (8 * size - 1))
    if layout.negated:
        bits ^= sign
    if layout.conjugated:
        bits[..., 1] ^= sign
