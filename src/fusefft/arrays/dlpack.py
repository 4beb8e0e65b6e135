"""Reads the description of an array out of a DLPack capsule."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from fusefft.graph.dtypes import DType, dtype_named

CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 10, 11, 13

_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BFLOAT, _BOOL = 4, 6
_READ_ONLY, _COPIED = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    """An array as its producer described it. `strides` are in bytes, or None for C order."""

    capsule: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: DType
    is_writable: bool


def relabel(capsule: Any, device: tuple[int, int], as_bfloat: bool) -> None:
    """Changes where a capsule says that its memory lies, and its 16-bit integers to bfloat16."""
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        pointer += _Versioned.tensor.offset
    tensor = _Tensor.from_address(pointer)
    tensor.device_type, tensor.device_id = device
    if as_bfloat:
        tensor.code = _BFLOAT


def export(array: Any, stream: int | None) -> Export:
    """Describe the array. Its capsule is left unconsumed, so it keeps the memory alive."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(pointer)
        if versioned.major != 1:
            raise TypeError(f"DLPack {versioned.major}.{versioned.minor} is not supported")
        tensor, flags = versioned.tensor, versioned.flags
    elif name == b"dltensor":
        tensor, flags = _Tensor.from_address(pointer), 0
    else:
        raise TypeError(f"__dlpack__ returned a capsule named {name!r}")
    if tensor.lanes != 1 or tensor.code not in (*_TYPE_NAMES, _BOOL):
        raise TypeError(f"DLPack's type {tensor.code} with {tensor.lanes} lanes is not supported")
    is_bool = tensor.code == _BOOL
    dtype = dtype_named("bool" if is_bool else f"{_TYPE_NAMES[tensor.code]}{tensor.bits}")
    axes = range(tensor.ndim)
    return Export(
        capsule,
        tensor.data + tensor.byte_offset,
        tuple(tensor.shape[axis] for axis in axes),
        tuple(tensor.strides[axis] * dtype.size for axis in axes) if tensor.strides else None,
        dtype,
        not flags & (_READ_ONLY | _COPIED),
    )
