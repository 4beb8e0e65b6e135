"""Arrays of any other library, borrowed through DLPack or `__cuda_array_interface__`.

There is no way to allocate their like, so on a GPU they need `out=`. An array that names no stream
of its own cannot be told to wait for ours: the call then waits itself, unless the user named one.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fusefft.arrays import dlpack, numpy_arrays
from fusefft.arrays.gpus import LEGACY_STREAM, gpu
from fusefft.arrays.library import KEPT_SPECS, Allocator, ArraySpec, Library, layout_from
from fusefft.errors import DeviceError
from fusefft.graph.dtypes import DType, dtype_of
from fusefft.model.layout import Layout
from fusefft.runtime.device import Device, Stream

HOST_TYPES = (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST)


class Borrowed(NamedTuple):
    """The stand-in for a foreign array, which it keeps alive."""

    owner: Any
    export: dlpack.Export
    device: Device | None
    stream: int | None
    must_wait: bool


def borrow_dlpack(array: Any, stream: Stream) -> Borrowed:
    device_type, ordinal = array.__dlpack_device__()
    if device_type in HOST_TYPES:
        return Borrowed(array, dlpack.export(array, None), None, None, False)
    if device_type not in (dlpack.CUDA, dlpack.CUDA_MANAGED, dlpack.ROCM):
        raise DeviceError(f"the array lies on a DLPack device of type {int(device_type)}")
    is_hip = device_type == dlpack.ROCM
    device = gpu(ordinal, is_hip)
    export = dlpack.export(array, stream or (0 if is_hip else LEGACY_STREAM))
    return Borrowed(array, export, device, stream or 0, must_wait=stream is None)


def borrow_cuda_array(array: Any, stream: Stream) -> Borrowed:
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise TypeError("a __cuda_array_interface__ must have no mask, and native byte order")
    (address, is_read_only), strides = interface["data"], interface.get("strides")
    shape, strides = tuple(interface["shape"]), None if strides is None else tuple(strides)
    export = dlpack.Export(None, address or 0, shape, strides, dtype_of(dtype), not is_read_only)
    own = interface.get("stream")
    must_wait = own is None and stream is None
    handle = stream or 0 if own is None else 0 if own == LEGACY_STREAM else own
    return Borrowed(array, export, _holder(export.address), handle, must_wait)


def _holder(address: int) -> Device:
    """Find the GPU whose memory this is. An empty array has no address, and gets the first."""
    first = gpu(0)
    if not address:
        return first
    from cuda.bindings import driver

    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = driver.cuPointerGetAttribute(attribute, address)
    if status:
        raise ValueError(f"the __cuda_array_interface__ does not point at GPU memory: {status!r}")
    return gpu(int(ordinal))


@lru_cache(KEPT_SPECS)
def _describe(
    library: Library,
    shape: tuple[int, ...],
    strides: Sequence[int] | None,
    dtype: DType,
    address: int,
    device: Device | None,
) -> ArraySpec:
    if strides is None:
        strides = [step * dtype.scalar.size for step in Layout.contiguous(shape, *dtype).strides]
    return ArraySpec(layout_from(shape, strides, dtype, address), device, library)


class ForeignArrays(Library):
    is_direct = False

    def adopt(self, array: Any, stream: Stream) -> Any:
        borrow = borrow_dlpack if hasattr(array, "__dlpack__") else borrow_cuda_array
        return borrow(array, stream)

    def inspect(self, array: Borrowed) -> tuple[ArraySpec, int]:
        _, address, shape, strides, dtype, _ = array.export
        return _describe(self, shape, strides, dtype, address & 15, array.device), address

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        if device is not None:
            raise TypeError("an array of an unknown library on a GPU needs out= for its result")
        return numpy_arrays.LIBRARY.allocator(shape, dtype, device)

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        memory = like.device.allocate(nbytes, stream)
        return memory, memory.address

    def before_write(self, array: Borrowed) -> bool:
        return array.export.is_writable

    def stream(self, array: Borrowed) -> Stream:
        return array.stream

    def release(self, array: Borrowed, device: Device, stream: Stream) -> None:
        if array.must_wait:
            device.synchronize(stream)

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        if not hasattr(value, "__array_namespace__"):
            raise TypeError(f"a {type(value).__name__} cannot be shifted; use center=True")
        return value.__array_namespace__().roll(value, shifts, axis=axes)


LIBRARY = ForeignArrays()
