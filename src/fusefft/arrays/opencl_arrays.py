"""pyopencl's arrays: on their own queue, after their events, from their own allocator."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import pyopencl as cl
import pyopencl.array

from fusefft.arrays.library import KEPT_SPECS, Allocator, ArraySpec, Library, layout_from
from fusefft.arrays.overlap import Plane
from fusefft.graph.dtypes import DType, dtype_of, numpy_dtype
from fusefft.runtime.device import Device, Stream
from fusefft.runtime.opencl import BufferAddress, device_for_queue


@lru_cache(maxsize=8)
def _spare_queue(context: Any) -> Any:
    return cl.CommandQueue(context, context.devices[0])


def _address(array: Any) -> BufferAddress:
    return BufferAddress(array.base_data, int(array.offset))


def _check_buffer(array: Any) -> None:
    """Refuse an array that reaches outside its buffer, which pyopencl itself allows."""
    if not isinstance(array.base_data, cl.MemoryObjectHolder):
        raise TypeError("a pyopencl array must lie in a buffer, not in shared virtual memory")
    plane = Plane.of(array.shape, array.strides, array.dtype.itemsize)
    low, high = array.offset + plane.low, array.offset + plane.high
    size = array.base_data.get_info(cl.mem_info.SIZE)
    if low < 0 or high > size:
        raise ValueError(f"the pyopencl array spans bytes {low} to {high} of a buffer of {size}")


@lru_cache(KEPT_SPECS)
def _describe(shape: Any, strides: Any, dtype: Any, offset: Any, device: Device) -> ArraySpec:
    if not dtype.isnative:
        raise TypeError("a pyopencl array must have the machine's own byte order")
    shape, strides = [int(n) for n in shape], [int(step) for step in strides]
    return ArraySpec(layout_from(shape, strides, dtype_of(dtype), int(offset)), device, LIBRARY)


class OpenCLArrays(Library):
    is_direct = False

    def adopt(self, array: Any, stream: Stream) -> Any:
        """Give an array without a queue one. The stand-in shares its list of events."""
        if array.size:
            _check_buffer(array)
        if array.queue is not None:
            return array
        is_usable = isinstance(stream, cl.CommandQueue) and stream.context == array.context
        return array.with_queue(stream if is_usable else _spare_queue(array.context))

    def inspect(self, array: Any) -> tuple[ArraySpec, BufferAddress]:
        device = device_for_queue(array.queue)
        spec = _describe(array.shape, array.strides, array.dtype, array.offset & 15, device)
        return spec, _address(array)

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        numpy_type = numpy_dtype(dtype)

        def allocate(like: Any, stream: Stream) -> tuple[Any, BufferAddress]:
            try:
                array = pyopencl.array.Array(stream, shape, numpy_type, allocator=like.allocator)
            except cl.MemoryError as error:
                raise MemoryError(str(error)) from error
            return array, _address(array)

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, BufferAddress]:
        # A pool hands a buffer out again at once, which is safe only on the queue that it serves.
        if like.allocator is None or stream != like.queue:
            memory = device_for_queue(stream).allocate(nbytes, stream)
            return memory, memory.address
        try:
            buffer = like.allocator(nbytes)
        except cl.MemoryError as error:
            raise MemoryError(str(error)) from error
        return buffer, BufferAddress(buffer)

    def position(self, address: BufferAddress) -> int:
        buffer, offset = address.buffer, address.byte_offset
        if buffer is None:
            return 0
        parent = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        if parent is not None:
            buffer, offset = parent, offset + buffer.get_info(cl.mem_info.OFFSET)
        return int(buffer.int_ptr << 64) + offset

    def before_write(self, array: Any) -> bool:
        buffer = array.base_data
        return buffer is None or not buffer.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY

    def stream(self, array: Any) -> Stream:
        return array.queue

    def acquire(self, array: Any, stream: Stream) -> None:
        if array.events:
            cl.enqueue_barrier(stream, wait_for=array.events)

    def release(self, array: Any, device: Device, stream: Stream) -> None:
        array.add_event(cl.enqueue_marker(stream))
        stream.flush()  # another queue that waits for the event could otherwise wait for ever

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        return NotImplemented


def checked_queue(stream: Any, device: Device) -> Any:
    if not isinstance(stream, cl.CommandQueue):
        raise TypeError(f"stream must be a pyopencl queue on {device}, not {type(stream).__name__}")
    if device_for_queue(stream) is not device:
        raise ValueError(f"stream belongs to another device or context than the plan's {device}")
    return stream


LIBRARY = OpenCLArrays()
