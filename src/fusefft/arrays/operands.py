"""Turns whatever a user passes as an array into an operand: a spec, and addresses."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fusefft.arrays import foreign_arrays, numpy_arrays
from fusefft.arrays.library import KEPT_SPECS, ArraySpec, Library, device_name
from fusefft.arrays.overlap import Placed, any_shared
from fusefft.arrays.wrappers import Pairs, Planar, Table, check_pairs_shape, check_planar_shapes
from fusefft.graph.dtypes import DType
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Address, Stream
from fusefft.runtime.fork import delaying_forks

_ADAPTERS = (
    ("torch", "Tensor", "torch_tensors"),
    ("cupy", "ndarray", "cupy_arrays"),
    ("pyopencl.array", "Array", "opencl_arrays"),
    ("jax", "Array", "jax_arrays"),
)
"""A library that has not been imported has made no array, so none is ever imported to check."""

DIRECT: dict[type, Library] = {np.ndarray: numpy_arrays.LIBRARY}
"""The array types met so far that their library can inspect as they are."""

UNWATCHED: set[type] = {np.ndarray, type(None)}
"""The types met so far of arguments that PyTorch has no need to hear of."""

_PART_TYPES = (
    *(Scalar.INT8, Scalar.INT16, Scalar.INT32, Scalar.UINT8, Scalar.UINT16),
    *(scalar for scalar in Scalar if scalar.is_float),
)


class Operand(NamedTuple):
    """An array in one call. `arrays` keeps it alive; it and `addresses` have one entry a plane."""

    spec: ArraySpec
    arrays: tuple[Any, ...]
    addresses: tuple[Address, ...]

    @property
    def placed(self) -> Placed:
        positions = map(self.spec.library.position, self.addresses)
        return list(zip(self.spec.planes, positions, strict=True))

    def meets(self, other: Operand) -> bool:
        """Tell whether the two share any memory."""
        return self.spec.device is other.spec.device and any_shared(self.placed, other.placed)

    @property
    def overlaps_itself(self) -> bool:
        return self.spec.overlaps_itself or any_shared(self.placed[:1], self.placed[1:])


def imported_libraries() -> dict[type, Library]:
    """Find the adapter of each array library that the process has imported, by its array type."""
    return {
        array_type: _adapter(adapter)
        for module, class_name, adapter in _ADAPTERS
        if (array_type := getattr(sys.modules.get(module), class_name, None))
    }


@lru_cache
def _adapter(name: str) -> Library:
    with delaying_forks():
        library: Library = import_module(f"{__package__}.{name}").LIBRARY
    return library


def library_of(array: Any, is_written: bool = False) -> Library:
    if isinstance(array, np.ndarray):
        needs_copy = is_written and numpy_arrays.LIBRARY.inspect(array)[0] is None
        return numpy_arrays.COPIED if needs_copy else numpy_arrays.LIBRARY
    if type(array) in DIRECT:
        return DIRECT[type(array)]
    if type(array) in (list, tuple) and not is_written:
        return numpy_arrays.LIBRARY
    for array_type, library in imported_libraries().items():
        if isinstance(array, array_type):
            if library.is_direct and type(array) in (array_type, *library.plain_subclasses):
                DIRECT[type(array)] = library
            if not library.has_autograd:
                UNWATCHED.add(type(array))
            return library
    if hasattr(array, "__dlpack__"):
        on_host = array.__dlpack_device__()[0] in foreign_arrays.HOST_TYPES
        if is_written or not (on_host and hasattr(array, "__array__")):
            return foreign_arrays.LIBRARY
    elif hasattr(array, "__cuda_array_interface__"):
        return foreign_arrays.LIBRARY
    if isinstance(array, Pairs | Planar | Table):
        raise TypeError(f"an array is needed here, not a {type(array).__name__}")
    if is_written:
        raise TypeError(f"an array that can be written to is needed, not {type(array).__name__}")
    return numpy_arrays.LIBRARY


def operand_of(value: Any, stream: Stream = None, is_written: bool = False) -> Operand:
    """Describe an array, Pairs or Planar. A host array that kernels cannot address is copied."""
    if isinstance(value, Pairs):
        spec, arrays, addresses = _plain(value.array, stream, is_written)
        return Operand(_paired(spec), arrays, addresses)
    if isinstance(value, Planar):
        real, imag = _plain(value.real, stream, is_written), _plain(value.imag, stream, is_written)
        if numpy_arrays.COPIED in (real.spec.library, imag.spec.library):  # both, or neither
            real, imag = (_adopted(numpy_arrays.COPIED, part, stream) for part in parts_of(value))
        spec = _planar(real.spec, imag.spec)
        return Operand(spec, real.arrays + imag.arrays, real.addresses + imag.addresses)
    return _plain(value, stream, is_written)


def parts_of(value: Any) -> tuple[Any, ...]:
    """List the user's own arrays in an array, Pairs, Planar or Table."""
    if isinstance(value, Pairs | Table):
        return parts_of(value.array)
    return (value.real, value.imag) if isinstance(value, Planar) else (value,)


def has_jax_tracer(values: Iterable[Any]) -> bool:
    """Tell whether JAX is tracing any of these, or any of their parts."""
    tracer = sys.modules["jax"].core.Tracer if "jax" in sys.modules else ()
    return any(isinstance(part, tracer) for value in values for part in parts_of(value))


def _plain(value: Any, stream: Stream, is_written: bool) -> Operand:
    return _adopted(library_of(value, is_written), value, stream)


def _adopted(library: Library, value: Any, stream: Stream) -> Operand:
    array = library.adopt(value, stream)
    spec, address = library.inspect(array)
    return Operand(spec, (array,), (address,))


def check_parts(dtype: DType, wrapper: str) -> None:
    if dtype.is_complex or dtype.scalar not in _PART_TYPES:
        found = "complex numbers" if dtype.is_complex else dtype.scalar
        raise TypeError(f"{wrapper} takes {', '.join(_PART_TYPES)}, not {found}")


@lru_cache(KEPT_SPECS)
def as_table(spec: ArraySpec) -> ArraySpec:
    return replace(spec, is_table=True)


@lru_cache(KEPT_SPECS)
def _paired(spec: ArraySpec) -> ArraySpec:
    layout = spec.layout
    check_parts(spec.dtype, "Pairs")
    check_pairs_shape(layout.shape)
    *strides, imag_offset = layout.strides
    layout = replace(layout, shape=spec.shape[:-1], strides=tuple(strides), imag_offset=imag_offset)
    return replace(spec, layout=layout, is_wrapped=True)


@lru_cache(KEPT_SPECS)
def _planar(real: ArraySpec, imag: ArraySpec) -> ArraySpec:
    check_parts(real.dtype, "Planar")
    check_planar_shapes(real.shape, imag.shape)
    if real.dtype != imag.dtype or real.library is not imag.library:
        raise TypeError("Planar needs two arrays of one library and one dtype")
    if real.device is not imag.device:
        raise ValueError(
            "Planar needs two arrays on one device, "
            f"not on {device_name(real.device)} and {device_name(imag.device)}"
        )
    layout = replace(
        real.layout,
        imag_strides=imag.layout.strides,
        alignment=min(real.layout.alignment, imag.layout.alignment),
        conjugated=real.layout.negated != imag.layout.negated,
    )
    return replace(real, layout=layout, is_wrapped=True)
