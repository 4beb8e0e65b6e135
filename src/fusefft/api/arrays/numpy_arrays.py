"""NumPy's arrays, and whatever NumPy can make an array of."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable
from typing import Any

import numpy as np

from fusefft.api.arrays.host_scratch import borrow
from fusefft.api.arrays.library import Allocator, Form, Library, layout_from
from fusefft.graph.dtypes import BY_NAME, DType, dtype_of, is_long_double, numpy_dtype
from fusefft.runtime.device import Device, Stream

# In NumPy's C interface the data pointer follows the object's header. Reading it from there, as
# `_POINTERS[id(array) // _WORD]`, is many times quicker than `array.ctypes.data`.
_POINTERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
_WORD = ctypes.sizeof(ctypes.c_size_t)


def is_addressable(array: np.ndarray[Any, Any]) -> bool:
    """Whether a kernel can use the array where it lies."""
    dtype = array.dtype
    if not dtype.isnative or dtype.name not in BY_NAME:
        return False
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    return not any(offset % size for offset in (array.ctypes.data, *array.strides))


def addressable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Objects, text and times become doubles, as in SciPy."""
    is_number = dtype.name in BY_NAME or is_long_double(dtype)
    return dtype.newbyteorder("=") if is_number else np.dtype(np.float64)


class NumPyArrays(Library):
    def __init__(self) -> None:
        self._plain = {np.dtype(code) for code in "?bBhHiIqQefdFD"}

    def adopt(self, array: Any, stream: Stream) -> Any:
        array = np.asarray(array)
        if (array.dtype in self._plain and array.flags.aligned) or is_addressable(array):
            return array
        return array.astype(addressable_dtype(array.dtype))

    def look(self, array: Any) -> tuple[Hashable, int]:
        address = _POINTERS[id(array) // _WORD]
        return (array.shape, array.strides, array.dtype, address & 15), address

    def describe(self, key: Any) -> Form:
        shape, strides, dtype, address = key
        return Form(layout_from(shape, strides, dtype_of(dtype), address), None, self)

    def allocator(self, shape: tuple[int, ...], element: DType, place: Device | None) -> Allocator:
        dtype, empty = numpy_dtype(element), np.empty

        def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
            array = empty(shape, dtype)
            return array, _POINTERS[id(array) // _WORD]

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        owner = borrow(nbytes)
        return owner, owner.address

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        """Along one axis, joining the halves takes a fraction of `np.roll`'s time to set up."""
        if len(axes) != 1 or type(value) is not np.ndarray:
            return super().roll(value, shifts, axes)
        before, cut = (slice(None),) * axes[0], -shifts[0]
        halves = value[*before, cut:], value[*before, :cut]
        return np.concatenate(halves, axes[0], np.empty_like(value))

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)


LIBRARY = NumPyArrays()
