"""Lists the types in which numbers are stored."""

from __future__ import annotations

from enum import StrEnum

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


_SIZES = {s: 2 if s is Scalar.BFLOAT16 else np.dtype(s.value).itemsize for s in Scalar}
