"""The host's memory, as NumPy sees it, and its cores."""

from __future__ import annotations

import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np

HostArray = np.ndarray[Any, Any]

_ALIGNMENT = 256


class HostMemory:
    def __init__(self, nbytes: int) -> None:
        whole = np.empty(nbytes + _ALIGNMENT, np.uint8)
        start = whole.ctypes.data
        skipped = -start % _ALIGNMENT
        self.bytes = whole[skipped : skipped + nbytes]
        self.address: int = start + skipped


def array_at(
    address: int, shape: Iterable[int], strides: Iterable[int], dtype: Any, owner: object = None
) -> HostArray:
    """View memory without reading it. Strides are in bytes, and none mean C order."""
    interface = {"version": 3, "data": (address, False), "typestr": np.dtype(dtype).str}
    interface |= {"shape": tuple(shape), "strides": tuple(strides) or None}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def allowed_cores() -> set[int]:
    """Find the cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
