"""Element types: what precision an input computes in, and what a result may be stored as."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from fusefft.ir.scalar import Scalar


class Element(NamedTuple):
    """A dtype, apart from any array library."""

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
    **{scalar.value: Element(scalar, False) for scalar in Scalar},
    **{name: Element(scalar, True) for scalar, name in _COMPLEX_NAMES.items()},
    "bcomplex32": Element(Scalar.BFLOAT16, True),
}
"""NumPy, CuPy, PyTorch and JAX agree on these names."""

COMPLEX32 = BY_NAME["complex32"]


def is_long_double(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" and dtype.itemsize > (8 if dtype.kind == "f" else 16)


def element_named(name: str) -> Element:
    if name not in BY_NAME:
        raise TypeError(f"the dtype {name} is not supported")
    return BY_NAME[name]


def element_of(dtype: np.dtype[Any]) -> Element:
    if is_long_double(dtype):
        raise TypeError("long double is not supported; convert to float64 or complex128")
    return element_named(dtype.name)


def numpy_dtype(element: Element) -> np.dtype[Any]:
    if element.scalar is Scalar.BFLOAT16:
        try:
            import ml_dtypes
        except ImportError as error:
            raise TypeError("NumPy has no bfloat16 of its own; install ml_dtypes") from error
        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(str(element))


def precision_of(element: Element) -> Scalar:
    """SciPy's promotion, where real integers become doubles; narrow pairs are single."""
    if element.scalar.is_float or element.is_complex:
        return Scalar.FLOAT64 if element.scalar.size == 8 else Scalar.FLOAT32
    return Scalar.FLOAT64


def parse_dtype(dtype: Any) -> Element:
    """What `out_dtype=` names: a dtype of any supported library, or its name."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dtype, torch.dtype):
        return element_named(str(dtype).removeprefix("torch."))
    if isinstance(dtype, str) and dtype in BY_NAME:
        return BY_NAME[dtype]
    return element_of(np.dtype(dtype))


def stored_in_out(held: Element, asked: Element | None) -> Element:
    """The type of `out`, which an `out_dtype` beside it must not contradict."""
    if asked not in (None, held):
        raise ValueError(f"out_dtype is {asked}, but out holds {held}")
    return held


def check_storable(stored: Element, is_complex: bool) -> None:
    """That a result, complex or not, loses nothing but precision in the type `stored`."""
    if not stored.scalar.is_float:
        raise TypeError(f"a result is stored in a floating-point type, not as {stored}")
    if is_complex and not stored.is_complex:
        raise TypeError(
            f"the result is complex and cannot be stored as {stored}; "
            'use a complex dtype, "complex32", or Pairs or Planar as out'
        )
