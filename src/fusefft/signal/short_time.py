"""The short-time Fourier transform, its inverse, and spectrograms."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from fusefft.functions.array_code import (
    ArrayCode,
    as_array,
    as_float,
    inexact,
    is_complex,
    is_traced,
    public,
    shape_of,
)
from fusefft.signal.libraries import frequencies, last_axis_moved, namespace, nothing_like, ramp
from fusefft.signal.segments import (
    BOUNDARIES,
    Segments,
    cut,
    folded,
    hop_and_nfft,
    normalised,
    padded,
    power_of,
    resized,
    spectra_of,
    trend_of,
    window_and_length,
)
from fusefft.signal.windows import NamedWindow, is_named, values_of

_MODES = ["psd", "complex", "magnitude", "angle", "phase"]

_LEAST_WEIGHT = 1e-10
"""Where the windows' squares add up to no more, a sample cannot be recovered."""


@public
def stft(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
    *,
    device: Any = None,
) -> tuple[Any, Any, Any]:
    """The frequencies, the times and the spectrum of each segment, as `scipy.signal.stft`.

    Examples:
        >>> f, t, z = fusefft.signal.stft(np.ones((3, 1000), np.float32), nperseg=100)
        >>> z.shape, z.dtype
        ((3, 51, 21), dtype('complex64'))
    """
    if boundary is not None and boundary not in BOUNDARIES:
        options = [*BOUNDARIES, None]
        raise ValueError(f"Unknown boundary option '{boundary}', must be one of: {options}")
    cutting = window, nperseg, noverlap, nfft, detrend, return_onesided, axis, boundary, padded
    return _short_time(x, fs, _scaling(scaling), "complex", device, *cutting, overlap_share=2)


@public
def spectrogram(
    x: Any,
    fs: float = 1.0,
    window: Any = ("tukey_periodic", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
    *,
    device: Any = None,
) -> tuple[Any, Any, Any]:
    """The frequencies, the times and the power in each segment, as `scipy.signal.spectrogram`.

    Examples:
        >>> f, t, power = fusefft.signal.spectrogram(np.sin(np.arange(800) * np.pi / 4), fs=8000)
        >>> f[power.argmax(0)]
        array([1000., 1000., 1000.])
    """
    if mode not in _MODES:
        raise ValueError(f"unknown value for mode {mode}, must be one of {_MODES}")
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"Unknown scaling: {scaling!r}")
    cutting = window, nperseg, noverlap, nfft, detrend, return_onesided, axis, None, False
    return _short_time(x, fs, scaling, mode, device, *cutting, overlap_share=8)


@public
def istft(
    Zxx: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
    *,
    device: Any = None,
) -> tuple[Any, Any]:
    """The times and the signal that has these short-time spectra, as `scipy.signal.istft`.

    Examples:
        >>> z = fusefft.signal.stft(np.arange(1.0, 7.0), nperseg=4)[2]
        >>> fusefft.signal.istft(z)[1]
        array([1., 2., 3., 4., 5., 6.])
    """
    z, fs = as_array(Zxx), as_float(fs)
    if len(shape := shape_of(z)) < 2:
        raise ValueError("Input stft must be at least 2d!")
    axes = tuple(normalize_axis_index(int(axis), len(shape)) for axis in (time_axis, freq_axis))
    if axes[0] == axes[1]:
        raise ValueError("Must specify differing time and frequency axes!")
    count, usual = shape[axes[0]], 2 * shape[axes[1]] - 2 if input_onesided else shape[axes[1]]
    if (length := usual if nperseg is None else int(nperseg)) < 1:
        raise ValueError("nperseg must be a positive integer")
    if nfft is None:
        nfft = usual + (bool(input_onesided) and length == usual + 1)
    hop, nfft = hop_and_nfft(length, noverlap, nfft)
    window = NamedWindow.of(window, length) if is_named(window) else as_array(window)
    if not isinstance(window, NamedWindow) and tuple(window.shape) != (length,):
        demand = f"have length of {length}" if len(window.shape) == 1 else "be 1-D"
        raise ValueError(f"window must {demand}")
    trim = length // 2 if boundary else 0
    if isinstance(window, NamedWindow | np.ndarray):
        few = min(count, 3 * -(-length // hop))
        check: Any = _is_invertible if isinstance(window, np.ndarray) else _is_named_invertible
        if not check(window, few, hop, trim):
            cause = "" if boundary else " Possibly due to missing boundary"
            warnings.warn(
                f"NOLA condition failed, STFT may not be invertible.{cause}", stacklevel=3
            )
    options = _scaling(scaling), hop, nfft, bool(input_onesided), trim, axes, is_traced(z)
    x = _overlap_added(z, window, fs, *options, device=device)
    return ramp(x, x.shape[0], 1 / fs), x


@ArrayCode
def _spectra(x: Any, window: Any, fs: float, scaling: str, mode: str, segments: Segments) -> Any:
    pieces = segments(x)
    window, factor = normalised(values_of(window, pieces), scaling, fs)
    z = spectra_of(pieces, window, segments)
    if mode == "psd":
        return folded(power_of(z) * factor, segments)
    if mode in ("angle", "phase"):
        return np.angle(z) if mode == "angle" else _unwrapped(np.angle(z))
    return (abs(z) if mode == "magnitude" else z) * abs(factor) ** 0.5


def _unwrapped(angles: Any) -> Any:
    """Unwrap along the last axis. The running count of turns doubles its reach at each step."""
    jumps = np.diff(angles, prepend=angles[..., :1])
    turns = np.where(abs(jumps) > np.pi, np.sign(jumps), 0)
    for step in range((angles.shape[-1] - 1).bit_length()):
        turns = turns + padded(turns, 2**step, 0)[..., : angles.shape[-1]]
    return angles - 2 * np.pi * turns


@ArrayCode
def _overlap_added(
    z: Any,
    window: Any,
    fs: float,
    scaling: str,
    hop: int,
    nfft: int,
    is_onesided: bool,
    trim: int,
    axes: tuple[int, int],
    is_fused: bool,
) -> Any:
    z = np.moveaxis(inexact(z), axes, (-2, -1))
    window, count = values_of(window, z), z.shape[-2]
    gain = np.sqrt((window * window).sum()) if scaling == "density" else window.sum()
    depth = -(-len(window) // hop)
    # A fused caller's spectra stay on chip only if the padding comes last. Where it comes first,
    # the kernels need not know an argument's strides, which may grow with the signal's length.
    early, late = (0, depth - 1) if is_fused else (depth - 1, 0)
    z = padded(z, early, early, axis=-2)
    pieces = (np.fft.irfft(z, nfft) if is_onesided else np.fft.ifft(z, nfft))[..., : len(window)]
    pieces = padded(pieces * (window * gain), late, late, axis=-2)
    sums = _overlap_add(pieces, hop) * (fs**0.5 if scaling == "density" else 1.0)

    # Away from the ends, every hop has the same weights.
    weights = _weights(window, min(count, depth), hop)
    factors = np.asarray(1 / np.where(weights > _LEAST_WEIGHT, weights, 1), like=z)
    if count > depth:
        middle = np.broadcast_to(factors[depth - 1], (count - depth, hop))
        factors = np.concatenate([factors[:depth], middle, factors[depth:]])
    x = (sums * factors).reshape(*z.shape[:-2], -1)
    x = x[..., trim : (count - 1) * hop + len(window) - trim]
    return np.moveaxis(x, -1, axes[0] - (axes[1] < axes[0]))


def _overlap_add(pieces: Any, hop: int) -> Any:
    """Add up pieces that start `hop` apart. Give the rows of that length that lack no part."""
    depth = -(-pieces.shape[-1] // hop)
    parts = resized(pieces, depth * hop).reshape(*pieces.shape[:-1], depth, hop)
    # Row r is the sum over k of part k of piece r - k.
    latest_first = sliding_window_view(parts, depth, axis=-3)[..., ::-1]
    return latest_first.diagonal(axis1=-3, axis2=-1).sum(-1)


def _weights(window: Any, count: int, hop: int) -> Any:
    squares, more = np.broadcast_to(window * window, (count, len(window))), (len(window) - 1) // hop
    return _overlap_add(padded(squares, more, more, axis=0), hop)


def _is_invertible(window: Any, count: int, hop: int, trim: int) -> bool:
    weights = _weights(window, count, hop).ravel()[trim : (count - 1) * hop + len(window) - trim]
    return bool((weights > _LEAST_WEIGHT).all())


@lru_cache
def _is_named_invertible(window: NamedWindow, count: int, hop: int, trim: int) -> bool:
    return _is_invertible(window(), count, hop, trim)


def _scaling(scaling: str) -> str:
    if scaling not in ("spectrum", "psd"):
        raise ValueError(f"Parameter {scaling=} not in ['spectrum', 'psd']!")
    return "density" if scaling == "psd" else scaling


def _short_time(
    x: Any,
    fs: Any,
    scaling: str,
    mode: str,
    device: Any,
    window: Any,
    nperseg: Any,
    noverlap: Any,
    nfft: Any,
    detrend: Any,
    return_onesided: bool,
    axis: int,
    boundary: str | None,
    is_padded: bool,
    overlap_share: int,
) -> tuple[Any, Any, Any]:
    """Check SciPy's arguments, and transform. The default overlap is 1 / `overlap_share`."""
    x, fs, axis = as_array(x), as_float(fs), int(axis)
    if 0 in (shape := shape_of(x)):
        return (nothing_like(x, shape),) * 3
    extent = shape[normalize_axis_index(axis, len(shape))]
    window, length = window_and_length(window, nperseg, extent, stacklevel=4)
    hop, nfft = hop_and_nfft(
        length, length // overlap_share if noverlap is None else noverlap, nfft
    )
    is_onesided = bool(return_onesided) and not is_complex(x)
    if return_onesided and not is_onesided:
        warnings.warn("Input data is complex, switching to return_onesided=False", stacklevel=4)
    extent += length // 2 * 2 if boundary else 0
    extent += (length - extent) % hop % length if is_padded else 0
    segments = Segments(length, hop, nfft, is_onesided, trend_of(detrend), extent, axis, boundary)
    if callable(detrend):
        pieces = detrend(last_axis_moved(cut(x, segments, device=device), axis))
        x, segments = (
            (namespace(pieces) or np).moveaxis(pieces, axis, -1),
            replace(segments, axis=None),
        )
    z = last_axis_moved(
        _spectra(x, window, fs, scaling, mode, segments, device=device), axis - (axis < 0)
    )
    times = ramp(z, segments.number, hop / fs, 0.0 if boundary else length / 2 / fs)
    return frequencies(z, nfft, fs, is_onesided), times, z
