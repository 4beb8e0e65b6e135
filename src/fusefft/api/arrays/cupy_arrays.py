"""CuPy's arrays: on its current stream, from its memory pool."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy

from fusefft.api.arrays.gpus import gpu
from fusefft.api.arrays.library import Allocator, Form, Library, layout_from
from fusefft.graph.dtypes import DType, dtype_of, numpy_dtype
from fusefft.runtime.device import Device, Stream

_current_device = cupy.cuda.runtime.getDevice
_current_stream = cupy.cuda.get_current_stream


class CuPyArrays(Library):
    is_always_writable = True

    def look(self, array: Any) -> tuple[Hashable, int]:
        data = array.data
        address = data.ptr
        return (array.shape, array.strides, array.dtype, address & 15, data.device_id), address

    def describe(self, key: Any) -> Form:
        shape, strides, dtype, address, ordinal = key
        layout = layout_from(shape, strides, dtype_of(dtype), address)
        return Form(layout, gpu(ordinal, cupy.cuda.runtime.is_hip), self)

    def allocator(self, shape: tuple[int, ...], element: DType, place: Device | None) -> Allocator:
        dtype, new_array = numpy_dtype(element), cupy.ndarray

        def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
            if like.data.device_id == _current_device():
                array = new_array(shape, dtype)
            else:
                with like.device:
                    array = new_array(shape, dtype)
            return array, array.data.ptr

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        with like.device:
            memory = cupy.cuda.alloc(nbytes)
        return memory, memory.ptr

    def idle_bytes(self, like: Any) -> int:
        with like.device:
            return int(cupy.get_default_memory_pool().free_bytes())

    def stream(self, array: Any) -> Stream:
        return _current_stream(array.data.device_id).ptr

    @contextmanager
    def using(self, array: Any, stream: Stream) -> Iterator[None]:
        with array.device, _wrapped(stream):
            yield

    def copy(self, array: Any) -> Any:
        with array.device:
            return array.copy()


def _wrapped(handle: int) -> Any:
    if not handle:
        return cupy.cuda.Stream.null
    if hasattr(cupy.cuda.Stream, "from_external"):  # CuPy 14 deprecates ExternalStream for this
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cupy.cuda.ExternalStream(handle)


LIBRARY = CuPyArrays()
