"""Lists the types in which numbers are stored."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import numpy as np


class Scalar(StrEnum):
    """How one real number is stored. The values are NumPy's names."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @property
    def size(self) -> int:
        """The bytes that one number takes."""
        return _SIZES[self]

    @property
    def is_float(self) -> bool:
        return self.is_narrow or self in (Scalar.FLOAT32, Scalar.FLOAT64)

    @property
    def is_signed_integer(self) -> bool:
        return self in (Scalar.INT8, Scalar.INT16, Scalar.INT32, Scalar.INT64)

    @property
    def is_narrow(self) -> bool:
        return self in (Scalar.FLOAT16, Scalar.BFLOAT16)

    @property
    def holder(self) -> np.dtype[Any]:
        """NumPy's type for such numbers. It has no bfloat16, so those are held as their bits."""
        return np.dtype(np.uint16 if self is Scalar.BFLOAT16 else self.value)

    def numbers(self, bits: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Read an array of elements of this size as such numbers. A bfloat16 becomes a float32."""
        if self is Scalar.BFLOAT16:
            return (bits.astype(np.uint32) << 16).view(np.float32)
        return bits.view(self.value)


_SIZES = {s: s.holder.itemsize for s in Scalar}
