"""The types of elements: what precision an input computes in, and how a result may be stored."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fusefft.ir.scalar import Scalar


class DType(NamedTuple):
    """The type of an element, apart from any array library. It may be one that NumPy lacks."""

    scalar: Scalar
    is_complex: bool

    def __str__(self) -> str:
        if not self.is_complex:
            return self.scalar.value
        return _COMPLEX_NAMES.get(self.scalar, f"pairs of {self.scalar}")

    @property
    def size(self) -> int:
        return self.scalar.size * (2 if self.is_complex else 1)


_COMPLEX_NAMES = {
    Scalar.FLOAT16: "complex32",
    Scalar.FLOAT32: "complex64",
    Scalar.FLOAT64: "complex128",
}
BY_NAME = {
    **{scalar.value: DType(scalar, False) for scalar in Scalar},
    **{name: DType(scalar, True) for scalar, name in _COMPLEX_NAMES.items()},
    "bcomplex32": DType(Scalar.BFLOAT16, True),
}
"""NumPy, CuPy, PyTorch and JAX agree on these names."""

COMPLEX32 = BY_NAME["complex32"]


def is_long_double(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" and dtype.itemsize > (8 if dtype.kind == "f" else 16)


def dtype_named(name: str) -> DType:
    if name not in BY_NAME:
        raise TypeError(f"the dtype {name} is not supported")
    return BY_NAME[name]


@lru_cache(maxsize=64)  # NumPy works out a dtype's name in Python
def dtype_of(dtype: np.dtype[Any]) -> DType:
    if is_long_double(dtype):
        raise TypeError("long double is not supported; convert to float64 or complex128")
    return dtype_named(dtype.name)


@lru_cache(maxsize=64)
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype.scalar is Scalar.BFLOAT16:
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(str(dtype))


def precision_of(dtype: DType) -> Scalar:
    """Promote as SciPy does, where real integers become doubles, and pairs as NumPy would."""
    if dtype.scalar.is_float:
        return Scalar.FLOAT64 if dtype.scalar.size == 8 else Scalar.FLOAT32
    return Scalar.FLOAT32 if dtype.is_complex and dtype.scalar.size <= 2 else Scalar.FLOAT64


def parse_dtype(dtype: Any) -> DType:
    """Read a dtype of any supported library, or its name."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        return dtype_named(str(dtype).removeprefix("torch."))
    if isinstance(dtype, str) and dtype in BY_NAME:
        return BY_NAME[dtype]
    return dtype_of(np.dtype(dtype))


def stored_in_out(held: DType, asked: DType | None) -> DType:
    """Return the type of `out`, after checking that `out_dtype` does not contradict it."""
    if asked not in (None, held):
        raise ValueError(f"out_dtype is {asked}, but out holds {held}")
    return held


def check_storable(stored: DType, is_complex: bool) -> None:
    """Check that a result, complex or not, loses nothing but precision in the type `stored`."""
    if not stored.scalar.is_float:
        raise TypeError(f"a result is stored in a floating-point type, not as {stored}")
    if is_complex and not stored.is_complex:
        raise TypeError(
            f"the result is complex and cannot be stored as {stored}; "
            'use a complex dtype, "complex32", or Pairs or Planar as out'
        )
