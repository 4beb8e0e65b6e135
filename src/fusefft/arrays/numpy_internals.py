"""Reads an array's address out of NumPy's C structure, which is many times quicker than asking.

`ADDRESSES[id(array) // WORD]` is the address where `HAS_ADDRESSES`. That is checked once.
"""

from __future__ import annotations

import ctypes
import sys

import numpy as np

# In NumPy's C interface the data pointer follows the object's header.
ADDRESSES = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
WORD = ctypes.sizeof(ctypes.c_size_t)

_probe = np.empty(3)[1:]
HAS_ADDRESSES = (
    sys.implementation.name == "cpython" and ADDRESSES[id(_probe) // WORD] == _probe.ctypes.data
)
