"""Convolution and correlation. `fusefft.fftconvolve` cuts a long signal into blocks by itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusefft.functions import filters
from fusefft.functions.array_code import ArrayCode, as_array, joined, public, shape_of
from fusefft.graph.geometry import Request, integers

_FEW_TAPS, _TINY = 32, 1 << 14
"""The terms of each sum, and of all, up to which plain sums cost little, and round less."""

_EXACT_SUMS = 2**46
"""Up to here, a sum of integers' products is still nearest to itself after transforms in double."""


@public
def fftconvolve(
    in1: Any,
    in2: Any,
    mode: str = "full",
    axes: int | Sequence[int] | None = None,
    *,
    device: Any = None,
) -> Any:
    """The linear convolution of two arrays, as `scipy.signal.fftconvolve`.

    Examples:
        >>> fusefft.signal.fftconvolve([1.0, 2.0, 3.0], [1.0, 1.0], "valid")
        array([3., 5.])
    """
    return _convolution(as_array(in1), as_array(in2), mode, integers(axes, "axes"), device=device)


@public
def oaconvolve(
    in1: Any,
    in2: Any,
    mode: str = "full",
    axes: int | Sequence[int] | None = None,
    *,
    device: Any = None,
) -> Any:
    """The same as `fftconvolve`, which works in blocks wherever that costs less.

    Examples:
        >>> fusefft.signal.oaconvolve(np.ones(10**5), np.ones(4))[:5].round(9)
        array([1., 2., 3., 4., 4.])
    """
    return _convolution(as_array(in1), as_array(in2), mode, integers(axes, "axes"), device=device)


@public
def correlate(
    in1: Any, in2: Any, mode: str = "full", method: str = "auto", *, device: Any = None
) -> Any:
    """The cross-correlation of two arrays, as `scipy.signal.correlate`.

    The method "auto" takes transforms, except for tiny arrays and for integers that could round.

    Examples:
        >>> fusefft.signal.correlate([1, 2, 3], [0, 1, 2])
        array([2, 5, 8, 3, 0])
    """
    in1, in2 = as_array(in1), as_array(in2)
    if mode not in ("full", "same", "valid"):
        raise ValueError("Acceptable mode flags are 'valid', 'same', or 'full'.")
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    if method == "auto" and all(type(x) is np.ndarray and x.dtype.kind in "iu" for x in (in1, in2)):
        # Here the values can be looked at, where the fused code has only their types to go by.
        peaks = (max(int(x.max(initial=0)), -int(x.min(initial=0))) for x in (in1, in2))
        method = "fft" if _is_exact(math.prod(peaks), in1, in2) else "direct"
    return _correlation(in1, in2, mode, method, device=device)


@ArrayCode
def _convolution(in1: Any, in2: Any, mode: Any, axes: Any) -> Any:
    in1, in2 = joined(in1), joined(in2)
    moved, shape = _axes_and_shape(in1, in2, mode, axes)
    if not moved and 0 not in shape:  # a plain product, which SciPy leaves in the operands' type
        product = in1 * in2
        starts = [(full - n) // 2 for full, n in zip(product.shape, shape, strict=True)]
        return product[tuple(slice(at, at + n) for at, n in zip(starts, shape, strict=True))]
    return filters.fftconvolve(in1, in2, mode, axes)


@ArrayCode
def _correlation(in1: Any, in2: Any, mode: Any, method: str) -> Any:
    in1, in2 = joined(in1), joined(in2)
    dtype = np.result_type(in1, in2)
    if method == "auto" and min(in1.size, in2.size) <= _FEW_TAPS and in1.size * in2.size <= _TINY:
        method = "direct"
    elif method == "auto" and dtype.kind in "iu":
        is_exact = _is_exact(2 ** (8 * (in1.itemsize + in2.itemsize)), in1, in2)
        method = "fft" if is_exact else "direct"
    in1, taps = in1.astype(dtype), np.flip(in2.astype(dtype)).conj()
    if method == "direct" and in1.size and taps.size:
        return _direct_convolution(in1, taps, mode).astype(dtype)
    result = filters.fftconvolve(in1, taps, mode)
    return (result if dtype.kind not in "biu" else np.rint(result).astype(np.int64)).astype(dtype)


def _direct_convolution(x: Any, taps: Any, mode: str) -> Any:
    _, shape = _axes_and_shape(x, taps, mode, None)
    if not shape:
        return x * taps
    x, taps = (x, taps) if x.size >= taps.size else (taps, x)
    windows = sliding_window_view(np.pad(x, [(m - 1, m - 1) for m in taps.shape]), taps.shape)
    starts = [(full - n) // 2 for full, n in zip(windows.shape, shape, strict=False)]
    windows = windows[tuple(slice(at, at + n) for at, n in zip(starts, shape, strict=True))]
    return (windows * np.flip(taps)).sum(tuple(range(-x.ndim, 0)))


def _axes_and_shape(in1: Any, in2: Any, mode: Any, axes: Any) -> Any:
    from fusefft.graph.convolution import convolved_shape  # importing fusefft need not wait for it

    return convolved_shape(Request("", None, axes, mode=mode), (in1.shape, in2.shape))


def _is_exact(largest_product: int, in1: Any, in2: Any) -> bool:
    return largest_product * math.sqrt(math.prod(shape_of(in1) + shape_of(in2))) <= _EXACT_SUMS
