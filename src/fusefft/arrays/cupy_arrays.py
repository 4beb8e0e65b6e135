"""CuPy's arrays: on its current stream, from its memory pool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import cupy

from fusefft.arrays.gpus import gpu
from fusefft.arrays.library import KEPT_SPECS, Allocator, ArraySpec, Library, layout_from
from fusefft.arrays.streams import is_capturing
from fusefft.graph.dtypes import DType, dtype_of, numpy_dtype
from fusefft.runtime.device import Device, Stream

_current_device = cupy.cuda.runtime.getDevice
_current_stream = cupy.cuda.get_current_stream


@lru_cache(KEPT_SPECS)
def _describe(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, address: int, ordinal: int
) -> ArraySpec:
    layout = layout_from(shape, strides, dtype_of(dtype), address)
    return ArraySpec(layout, gpu(ordinal, cupy.cuda.runtime.is_hip), LIBRARY)


@dataclass(frozen=True)
class _DefaultPool:
    device: Any

    def idle_bytes(self) -> int:
        with self.device:
            return int(cupy.get_default_memory_pool().free_bytes())

    def release(self) -> None:
        with self.device:
            cupy.get_default_memory_pool().free_all_blocks()

    def allocate(self, nbytes: int) -> tuple[object, int]:
        with self.device:
            memory = cupy.get_default_memory_pool().malloc(nbytes)
        return memory, memory.ptr


class CuPyArrays(Library):
    def inspect(self, array: Any) -> tuple[ArraySpec, int]:
        data = array.data
        address = data.ptr
        spec = _describe(array.shape, array.strides, array.dtype, address & 15, data.device_id)
        return spec, address

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        numpy_type, new_array = numpy_dtype(dtype), cupy.ndarray

        def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
            if like.data.device_id == _current_device():
                array = new_array(shape, numpy_type)
            else:
                with like.device:
                    array = new_array(shape, numpy_type)
            return array, array.data.ptr

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        if stream and (device := self.inspect(like)[0].device) and is_capturing(device, stream):
            # CuPy's pool would lend the memory again while the graph still uses it.
            owned = device.allocate(nbytes, stream)
            return owned, owned.address
        if like.data.device_id == _current_device():  # entering a device takes 2 microseconds
            memory = cupy.cuda.alloc(nbytes)
        else:
            with like.device:
                memory = cupy.cuda.alloc(nbytes)
        return memory, memory.ptr

    def pool(self, device: Device) -> _DefaultPool | None:
        is_ours = device.dialect == ("hip" if cupy.cuda.runtime.is_hip else "cuda")
        return _DefaultPool(cupy.cuda.Device(vars(device)["ordinal"])) if is_ours else None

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
