"""Allocates memory on any device, and views it as the arrays that its users would have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fusefft.checks.installed import is_installed
from fusefft.graph.dtypes import BY_NAME
from fusefft.runtime.device import Device
from fusefft.sharded.device_array import DeviceArray


def array_library(device: Device) -> Any:
    """Return NumPy or CuPy, whichever computes on the device, or None if neither does."""
    if device.limits.is_cpu:
        return np
    if device.dialect == "opencl" or not is_installed("cupy"):
        return None
    import cupy

    return cupy


def device_ordinal(device: Any) -> int:
    """Return the number by which CuPy and PyTorch know a CUDA or HIP device."""
    return int(device.ordinal)


class DeviceBuffer:
    """Owns one allocation, whose contents are undefined until they are written."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device: Any = device
        self.nbytes = nbytes
        self._memory: Any = device.allocate(nbytes)
        self.address = self._memory.address

    def write(self, array: NDArray[Any], offset: int = 0) -> None:
        self.device.upload(self.address + offset, array)

    def read(self, array: NDArray[Any], offset: int = 0) -> None:
        self.device.download(array, self.address + offset)

    def copy_from(self, other: DeviceBuffer, nbytes: int, offset: int = 0) -> None:
        """Queue a copy of the first bytes of `other` to `offset`."""
        if self.device.limits.is_cpu:
            self._memory.bytes[offset : offset + nbytes] = other._memory.bytes[:nbytes]
        else:
            self.device.copy(self.address + offset, other.address, nbytes)

    def view(
        self, shape: Sequence[int], dtype: DTypeLike, strides: Sequence[int], offset: int = 0
    ) -> Any:
        """Return an array over the buffer. Strides and offset are in bytes."""
        shape, dtype, strides = tuple(shape), np.dtype(dtype), tuple(strides)
        library = array_library(self.device)
        if library is np:
            return np.ndarray(shape, dtype, self._memory.bytes, offset, strides)
        if self.device.dialect == "opencl":
            from pyopencl.array import Array

            queue, data = self.device.queue, self.address.buffer
            return Array(queue, shape, dtype, data=data, offset=offset, strides=strides)
        if library is None or dtype.name == "bfloat16":
            return DeviceArray(
                shape, BY_NAME[dtype.name], self.device, self._memory, strides, offset
            )
        memory = library.cuda.UnownedMemory(self.address, self.nbytes, self, self.device.ordinal)
        with library.cuda.Device(self.device.ordinal):
            pointer = library.cuda.MemoryPointer(memory, offset)
            return library.ndarray(shape, dtype, pointer, strides)


def scratch(device: Device, nbytes: int) -> Any:
    """Return an array to pass as a plan's `workspace`."""
    return DeviceBuffer(device, nbytes).view([nbytes], np.uint8, [1]) if nbytes else None


def to_device(array: NDArray[Any], device: Device) -> Any:
    """Copy a C-contiguous array to the device."""
    buffer = DeviceBuffer(device, array.nbytes)
    buffer.write(array)
    return buffer.view(array.shape, array.dtype, array.strides)
