"""The few steps that an array's own library takes, outside the fused code."""

from __future__ import annotations

from sys import modules
from typing import Any

import numpy as np

from fusefft.functions.array_code import ArrayCode, is_traced

_NAMESPACES = (
    ("torch", "Tensor", "torch"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax.numpy"),
)


def namespace(x: Any) -> Any:
    """Find the module that has NumPy's functions for an array, or return None."""
    if isinstance(x, np.ndarray) or is_traced(x):
        return np if isinstance(x, np.ndarray) else None
    for package, name, module in _NAMESPACES:
        if isinstance(x, getattr(modules.get(package), name, ())):
            return modules[module]
    return None


def ramp(like: Any, count: int, step: Any, start: Any = 0.0) -> Any:
    """Make evenly spaced floats in the library of `like`, or else in NumPy."""
    xp = namespace(like) or np
    if not (isinstance(step, float) and step):
        return np.arange(count) * step + start
    bounds = start, start + (count - 0.5) * step if count else start, step
    if xp is np:
        return np.arange(*bounds)
    if hasattr(xp, "Tensor"):
        return xp.arange(*bounds, dtype=xp.float64, device=like.device)
    if hasattr(xp, "cuda"):  # CuPy makes an array on its current device
        with like.device:
            return xp.arange(*bounds)
    return xp.arange(*bounds)


def nothing_like(like: Any, shape: tuple[int, ...]) -> Any:
    """Make the result for an empty signal."""
    return ramp(like, 0, 1.0).reshape(shape)


def frequencies(like: Any, nfft: int, fs: Any, is_onesided: bool) -> Any:
    if is_onesided:
        return ramp(like, nfft // 2 + 1, fs / nfft)
    return (ramp(like, nfft, 1.0, float(nfft // 2)) % nfft - nfft // 2) * (fs / nfft)


def last_axis_moved(x: Any, axis: int) -> Any:
    """Move the last axis, as a view where the library has views. SciPy's results are such too."""
    if hasattr(x, "movedim"):  # PyTorch cannot batch its other name
        return x.movedim(-1, axis)
    xp = namespace(x)
    return xp.moveaxis(x, -1, axis) if xp else _moved(x, axis, device=None)


@ArrayCode
def _moved(x: Any, axis: int) -> Any:
    return np.moveaxis(x, -1, axis)
