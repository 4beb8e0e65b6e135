"""Turns whatever a user passes as an array into an operand: a form, and addresses."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fusefft.api.arrays import foreign_arrays, numpy_arrays
from fusefft.api.arrays.library import Form, Library, place_name
from fusefft.api.overlap import Placed, any_shared
from fusefft.api.views import Pairs, Planar, Table, check_pairs_shape, check_planar_shapes
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.runtime.device import Address, Stream

_ADAPTERS = (
    ("torch", "Tensor", "torch_tensors"),
    ("cupy", "ndarray", "cupy_arrays"),
    ("pyopencl.array", "Array", "opencl_arrays"),
    ("jax", "Array", "jax_arrays"),
)
"""A library that has not been imported has made no array, so none is ever imported to check."""

DIRECT: dict[type, Library] = {np.ndarray: numpy_arrays.LIBRARY}
"""The array types met so far whose calls can take the shortcut."""

_PART_TYPES = (Scalar.INT8, Scalar.INT16, *(scalar for scalar in Scalar if scalar.is_float))


class Operand(NamedTuple):
    """`arrays` keeps the memory alive. It and `addresses` have an entry for each plane."""

    form: Form
    arrays: tuple[Any, ...]
    addresses: tuple[Address, ...]

    @property
    def placed(self) -> Placed:
        positions = map(self.form.library.position, self.addresses)
        return list(zip(self.form.planes, positions, strict=True))

    def meets(self, other: Operand) -> bool:
        """Whether the two share any memory."""
        return self.form.place is other.form.place and any_shared(self.placed, other.placed)


def library_of(array: Any, is_written: bool = False) -> Library:
    library = DIRECT.get(type(array))
    if library is not None:
        return library
    for module, class_name, adapter in _ADAPTERS:
        array_type: Any = getattr(sys.modules.get(module), class_name, ())
        if isinstance(array, array_type):
            found: Library = import_module(f"{__package__}.{adapter}").LIBRARY
            if found.is_direct and type(array) in (array_type, *found.plain_subclasses):
                DIRECT[type(array)] = found
            return found
    if isinstance(array, np.ndarray):
        return numpy_arrays.LIBRARY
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
    """A host array that kernels cannot address is replaced by a copy, even if `is_written`."""
    if isinstance(value, Pairs):
        pairs = _plain(value.array, stream, is_written)
        return pairs._replace(form=_paired(pairs.form))
    if isinstance(value, Planar):
        real, imag = (_plain(part, stream, is_written) for part in (value.real, value.imag))
        form = _planar(real.form, imag.form)
        return Operand(form, real.arrays + imag.arrays, real.addresses + imag.addresses)
    return _plain(value, stream, is_written)


def parts_of(value: Any) -> tuple[Any, ...]:
    """The user's own arrays in an operand."""
    if isinstance(value, Pairs):
        return (value.array,)
    return (value.real, value.imag) if isinstance(value, Planar) else (value,)


def _plain(value: Any, stream: Stream, is_written: bool) -> Operand:
    library = library_of(value, is_written)
    array = library.adopt(value, stream)
    key, address = library.look(array)
    return Operand(form_of(library, key), (array,), (address,))


@lru_cache(maxsize=1024)
def form_of(library: Library, key: Any) -> Form:
    return library.describe(key)


def _check_parts(layout: Layout, view: str) -> None:
    if layout.is_complex or layout.scalar not in _PART_TYPES:
        found = "complex numbers" if layout.is_complex else layout.scalar
        raise TypeError(f"{view} takes {', '.join(_PART_TYPES)}, not {found}")


@lru_cache(maxsize=256)
def _paired(form: Form) -> Form:
    layout = form.layout
    _check_parts(layout, "Pairs")
    check_pairs_shape(layout.shape)
    *strides, imag_offset = layout.strides
    layout = replace(
        layout, shape=layout.shape[:-1], strides=tuple(strides), imag_offset=imag_offset
    )
    return replace(form, layout=layout, is_view=True)


@lru_cache(maxsize=256)
def _planar(real: Form, imag: Form) -> Form:
    _check_parts(real.layout, "Planar")
    check_planar_shapes(real.layout.shape, imag.layout.shape)
    if real.element != imag.element or real.library is not imag.library:
        raise TypeError("Planar needs two arrays of one library and one dtype")
    if real.place is not imag.place:
        raise ValueError(
            "Planar needs two arrays on one device, "
            f"not on {place_name(real.place)} and {place_name(imag.place)}"
        )
    layout = replace(
        real.layout,
        imag_strides=imag.layout.strides,
        alignment=min(real.layout.alignment, imag.layout.alignment),
        conjugated=real.layout.negated != imag.layout.negated,
    )
    return replace(real, layout=layout, is_view=True)
