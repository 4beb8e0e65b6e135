"""NumPy's arrays, and whatever NumPy can make an array of."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fusefft.arrays.host_scratch import borrow
from fusefft.arrays.library import KEPT_SPECS, Allocator, ArraySpec, Library, layout_from
from fusefft.arrays.numpy_internals import ADDRESSES, HAS_ADDRESSES, WORD
from fusefft.graph.dtypes import BY_NAME, DType, dtype_of, is_long_double, numpy_dtype
from fusefft.runtime.device import Device, Stream

Array = np.ndarray[Any, Any]


@lru_cache(64)
def _is_number(dtype: Any) -> bool:
    return dtype.name in BY_NAME or is_long_double(dtype)


@lru_cache(KEPT_SPECS)
def _describe(
    library: Library, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, address: int
) -> ArraySpec | None:
    """Return None if a kernel cannot use such an array where it lies."""
    size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    if not (dtype.isnative and _is_number(dtype)) or any(
        offset % size for offset in (address, *strides)
    ):
        return None
    return ArraySpec(layout_from(shape, strides, dtype_of(dtype), address), None, library)


class NumPyArrays(Library):
    def adopt(self, array: Any, stream: Stream) -> Any:
        array = np.asarray(array)
        if self.inspect(array)[0] is not None:
            return array
        # Objects, text and times become doubles, as in SciPy.
        return array.astype(
            array.dtype.newbyteorder("=") if _is_number(array.dtype) else np.float64
        )

    def inspect(self, array: Any) -> tuple[ArraySpec | None, int]:
        address = ADDRESSES[id(array) // WORD] if HAS_ADDRESSES else array.ctypes.data
        return _describe(self, array.shape, array.strides, array.dtype, address & 15), address

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        numpy_type, empty = numpy_dtype(dtype), np.empty

        def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
            array = empty(shape, numpy_type)
            return array, ADDRESSES[id(array) // WORD] if HAS_ADDRESSES else array.ctypes.data

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        owner = borrow(nbytes)
        return owner, owner.address

    def before_write(self, array: Any) -> bool:
        is_writable: bool = array.flags.writeable
        return is_writable

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        """Join the two halves, if there is one axis. That is quicker to set up than `np.roll`."""
        if len(axes) != 1 or type(value) is not np.ndarray:
            return super().roll(value, shifts, axes)
        before, cut = (slice(None),) * axes[0], -shifts[0]
        halves = value[*before, cut:], value[*before, :cut]
        return np.concatenate(halves, axes[0], np.empty_like(value))


class _Copied(NamedTuple):
    original: Array
    copy: Array


class CopiedArrays(NumPyArrays):
    """Arrays that are written by way of a copy, being misaligned or in the other byte order."""

    is_direct = False

    def adopt(self, array: Any, stream: Stream) -> _Copied:
        if array.dtype.name not in BY_NAME:
            raise TypeError(
                f"a result is stored in a floating-point type up to 64 bits, not as {array.dtype}"
            )
        return _Copied(array, LIBRARY.adopt(array, stream))

    def inspect(self, array: _Copied) -> tuple[ArraySpec | None, int]:
        return super().inspect(array.copy)

    def before_write(self, array: _Copied) -> bool:
        return super().before_write(array.original)

    def after_write(self, array: _Copied) -> None:
        array.original[...] = array.copy


LIBRARY, COPIED = NumPyArrays(), CopiedArrays()
