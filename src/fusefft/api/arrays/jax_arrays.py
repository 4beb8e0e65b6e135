"""JAX's arrays, read and written in place through DLPack.

A result is a new array from JAX's allocator, filled before anything else can see it. JAX knows
nothing of our stream, so every call waits for its work.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import jax

from fusefft.api.arrays.foreign_arrays import Borrowed, ForeignArrays, borrow_dlpack
from fusefft.api.arrays.library import Allocator, Form
from fusefft.graph.dtypes import DType, dtype_of, numpy_dtype
from fusefft.runtime.device import Device, Stream


def _empty(shape: tuple[int, ...], dtype: Any, like: Borrowed, stream: Stream) -> tuple[Any, int]:
    try:
        with jax.ensure_compile_time_eval():
            array = jax.numpy.empty(shape, dtype, device=like.owner.device).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError(str(error)) from error
        raise
    return array, array.unsafe_buffer_pointer() if array.size else 0


class JaxArrays(ForeignArrays):
    def adopt(self, array: Any, stream: Stream) -> Any:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "fusefft takes concrete JAX arrays only, and this one is being traced by jit, grad "
                "or vmap; call it outside them, or through jax.pure_callback"
            )
        if len(array.devices()) > 1:
            raise ValueError("a JAX array must lie on one device, and this one is sharded")
        borrowed = borrow_dlpack(array.block_until_ready(), stream)
        return borrowed._replace(must_wait=borrowed.place is not None)

    def look(self, array: Borrowed) -> tuple[Hashable, int]:
        key, address = super().look(array)
        return (key, jax.dtypes.canonicalize_dtype(float)), address  # 64-bit types can be off

    def describe(self, key: Any) -> Form:
        return super().describe(key[0])

    def allocator(self, shape: tuple[int, ...], element: DType, place: Device | None) -> Allocator:
        dtype = numpy_dtype(element)

        def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
            if jax.dtypes.canonicalize_dtype(dtype) != dtype:
                raise TypeError(f"JAX has no {dtype} unless jax_enable_x64 is set")
            return _empty(shape, dtype, like, stream)

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        return _empty((-(-nbytes // 4096), 4096), "uint8", like, stream)

    def usual(self, element: DType, form: Form) -> DType:
        return dtype_of(jax.dtypes.canonicalize_dtype(numpy_dtype(element)))

    def idle_bytes(self, like: Any) -> int:
        usage = like.owner.device.memory_stats() or {}
        return max(0, int(usage.get("pool_bytes", 0)) - int(usage.get("bytes_in_use", 0)))

    def is_writable(self, array: Borrowed) -> bool:
        return False

    def copy(self, array: Borrowed) -> Any:
        return array.owner  # it can never change

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        return jax.numpy.roll(value, shifts, axes) if axes else value


LIBRARY = JaxArrays()
