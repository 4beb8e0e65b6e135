"""JAX's arrays, read and written where they lie through DLPack.

A result is a new array from JAX's allocator, filled before anything else can see it. JAX knows
nothing of our stream, so every call waits for its work. Traced arrays go to `frameworks.jax`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax

from fusefft.arrays.foreign_arrays import Borrowed, ForeignArrays, borrow_dlpack
from fusefft.arrays.library import KEPT_SPECS, Allocator, ArraySpec
from fusefft.graph.dtypes import DType, dtype_of, numpy_dtype
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device, Stream


def _empty(shape: tuple[int, ...], dtype: Any, jax_device: Any) -> tuple[Any, int]:
    try:
        with jax.ensure_compile_time_eval():
            array = jax.numpy.empty(shape, dtype, device=jax_device).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):  # JAX has no exception of its own for it
            raise MemoryError(str(error)) from error
        raise
    return array, array.unsafe_buffer_pointer() if array.size else 0


@dataclass(frozen=True)
class _Arena:
    """The memory that JAX has taken on a GPU. It never gives any back."""

    jax_device: Any

    def idle_bytes(self) -> int:
        usage = self.jax_device.memory_stats() or {}
        return max(0, int(usage.get("pool_bytes", 0)) - int(usage.get("bytes_in_use", 0)))

    def release(self) -> None:
        pass

    def allocate(self, nbytes: int) -> tuple[object, int]:
        return _empty((-(-nbytes // 4096), 4096), "uint8", self.jax_device)


_ARENAS: dict[Device, _Arena] = {}
"""Those of the GPUs on which an array was met. Asking JAX for its devices would start it."""


def note_arena(device: Device, jax_device: Any) -> None:
    if device not in _ARENAS:
        _ARENAS[device] = _Arena(jax_device)


@lru_cache(KEPT_SPECS)
def _with_widest_type(spec: ArraySpec, widest: Any) -> ArraySpec:
    """Make another spec for each setting of jax_enable_x64, since results depend on that."""
    return replace(spec)


class JaxArrays(ForeignArrays):
    def adopt(self, array: Any, stream: Stream) -> Any:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "an array that JAX is tracing has no values yet, so it cannot be captured by a "
                "fused function, nor given to a plan or to value_range; pass it as an argument of "
                "a transform or of a fused function"
            )
        if len(array.devices()) > 1:
            raise ValueError("a JAX array must lie on one device, and this one is sharded")
        borrowed = borrow_dlpack(array.block_until_ready(), stream)
        if borrowed.device is not None:
            note_arena(borrowed.device, array.device)
        return borrowed._replace(must_wait=borrowed.device is not None)

    def can_transform(self, array: Any) -> bool:
        if any(map(jax.export.is_symbolic_dim, array.shape)):
            return False
        is_traced = isinstance(array, jax.core.Tracer)
        place, *others = jax.devices()[:1] if is_traced else array.devices()
        return not others and (place.platform == "cpu" or "cuda" in place.client.platform_version)

    def inspect(self, array: Borrowed) -> tuple[ArraySpec, int]:
        spec, address = super().inspect(array)
        return _with_widest_type(spec, jax.dtypes.canonicalize_dtype(float)), address

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        numpy_type = numpy_dtype(dtype)

        def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
            if jax.dtypes.canonicalize_dtype(numpy_type) != numpy_type:
                raise TypeError(f"JAX has no {dtype} unless jax_enable_x64 is set")
            return _empty(shape, numpy_type, like.owner.device)

        return allocate

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        return _Arena(like.owner.device).allocate(nbytes)

    def usual_scalar(self, precision: Scalar, spec: ArraySpec) -> Scalar:
        return dtype_of(jax.dtypes.canonicalize_dtype(precision.value)).scalar

    def pool(self, device: Device) -> _Arena | None:
        return _ARENAS.get(device)

    def before_write(self, array: Borrowed) -> bool:
        return False

    def copy(self, array: Borrowed) -> Any:
        return array.owner  # it can never change

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        return jax.numpy.roll(value, shifts, axes) if axes else value


LIBRARY = JaxArrays()
