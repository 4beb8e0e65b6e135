"""The z-transform along a spiral. As 2 j k = j^2 + k^2 - (k - j)^2, it is a convolution."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from fusefft.algorithms.lengths import convolution_length
from fusefft.functions.array_code import ArrayCode, as_array, as_float, joined, public, shape_of


@public
def czt(
    x: Any,
    m: int | None = None,
    w: complex | None = None,
    a: complex = 1 + 0j,
    *,
    axis: int = -1,
    device: Any = None,
) -> Any:
    """The z-transform at the `m` points ``a * w**-k``, as `scipy.signal.czt`.

    Examples:
        >>> fusefft.signal.czt([1.0, 1.0], m=3, w=2).real.round(9)
        array([2., 3., 5.])
    """
    x = as_array(x)
    m = _output_points(shape_of(x)[axis], m)
    log_w = np.complex128(-2j * np.pi / m) if w is None else _log(w)
    return _chirp_z(x, log_w, _log(a), m, w is None, int(axis), device=device)


@public
def zoom_fft(
    x: Any,
    fn: Any,
    m: int | None = None,
    *,
    fs: float = 2,
    endpoint: bool = False,
    axis: int = -1,
    device: Any = None,
) -> Any:
    """The spectrum at `m` frequencies within the band `fn`, as `scipy.signal.zoom_fft`.

    Examples:
        >>> tone = np.exp(2j * np.pi * 0.123 * np.arange(50))
        >>> int(abs(fusefft.signal.zoom_fft(tone, [0.12, 0.13], 10, fs=1)).argmax())
        3
    """
    x = as_array(x)
    m = _output_points(shape_of(x)[axis], m)
    band = list(fn) if isinstance(fn, list | tuple) or np.ndim(fn) else [fn]
    if len(band) not in (1, 2):
        raise ValueError("fn must be a scalar or 2-length sequence")
    low, high = (as_float(f) / as_float(fs) for f in [0, *band][-2:])
    log_w = -2j * np.pi * (high - low) / max(m - bool(endpoint), 1)
    return _chirp_z(x, log_w, 2j * np.pi * low, m, False, int(axis), device=device)


@ArrayCode
def _chirp_z(x: Any, log_w: complex, log_a: complex, m: int, is_root: bool, axis: int) -> Any:
    """`is_root` says that w^m is 1, so that the chirp's phases can be reduced exactly."""
    x = joined(x)
    n, others = x.shape[axis], [1] * (x.ndim - 1 - axis % x.ndim)

    def chirp(k: Any) -> Any:
        return np.exp(log_w * ((k * k % (2 * m) if is_root else k * k) / 2))

    j, k, lags = (np.arange(*ends).reshape(-1, *others) for ends in ((n,), (m,), (1 - n, m)))
    length, along = convolution_length(n + m - 1), -1 - len(others)
    response = np.fft.fft(1 / chirp(lags), length, along)
    z = np.fft.fft(x * (chirp(j) * np.exp(-log_a * j)), length, along) * response
    kept: Any = (..., slice(n - 1, n + m - 1), *[slice(None)] * len(others))
    return np.fft.ifft(z, axis=along)[kept] * chirp(k)


def _log(z: Any) -> Any:
    return np.log(z + np.complex128(0))


def _output_points(n: int, m: Any) -> int:
    for what, name, count in (("data", "n", n), ("output", "m", n if m is None else m)):
        if count < 1 or not isinstance(count, numbers.Integral):
            raise ValueError(
                f"Invalid number of CZT {what} points ({count}) specified. "
                f"{name} must be positive and integer type."
            )
    return int(count)
