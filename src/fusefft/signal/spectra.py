"""Estimates of power and cross spectra, by averaging over segments."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusefft.functions.array_code import ArrayCode, as_array, as_float, is_complex, public, shape_of
from fusefft.signal.libraries import frequencies, last_axis_moved, namespace, nothing_like
from fusefft.signal.segments import (
    Segments,
    cut,
    folded,
    hop_and_nfft,
    normalised,
    power_of,
    spectra_of,
    trend_of,
    window_and_length,
)
from fusefft.signal.windows import is_named, values_of


@public
def periodogram(
    x: Any,
    fs: float = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    *,
    device: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the power spectrum of a whole signal, as `scipy.signal.periodogram`.

    Examples:
        >>> f, power = fusefft.signal.periodogram([2.0, 0.0, -2.0, 0.0], scaling="spectrum")
        >>> f, power.round(9)
        (array([0.  , 0.25, 0.5 ]), array([0., 2., 0.]))
    """
    x, window = as_array(x), "boxcar" if window is None else window
    length = shape_of(x)[axis] if nfft is None else min(int(nfft), shape_of(x)[axis])
    if not is_named(window) and math.prod(np.shape(window)) != length:
        raise ValueError(
            "the size of the window must be the same size of the input on the specified axis"
        )
    options = length, 0, nfft, detrend, return_onesided, scaling, axis, "mean", device
    return _estimate(_cross_spectra, [x], fs, window, *options, most_samples=length)


@public
def welch(
    x: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
    *,
    device: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the power spectrum, averaged over segments, as `scipy.signal.welch`.

    Examples:
        >>> f, density = fusefft.signal.welch(np.sin(np.arange(8000) * np.pi / 4), fs=8000)
        >>> float(f[density.argmax()])
        1000.0
    """
    options = nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average, device
    return _estimate(_cross_spectra, [x], fs, window, *options)


@public
def csd(
    x: Any,
    y: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
    *,
    device: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the cross spectrum of two signals, as `scipy.signal.csd`.

    Examples:
        >>> phase = np.arange(8000) * np.pi / 4
        >>> f, cross = fusefft.signal.csd(np.cos(phase), np.cos(phase + 0.5))
        >>> float(np.angle(cross[32]).round(9))
        0.5
    """
    options = nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average, device
    return _estimate(_cross_spectra, [x] if y is x else [x, y], fs, window, *options)


@public
def coherence(
    x: Any,
    y: Any,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    axis: int = -1,
    *,
    device: Any = None,
) -> tuple[Any, Any]:
    """The frequencies and the squared coherence of two signals, as `scipy.signal.coherence`.

    Examples:
        >>> x = np.random.default_rng(0).standard_normal(4000)
        >>> np.allclose(fusefft.signal.coherence(x, 3 * x)[1], 1)
        True
    """
    x, y = as_array(x), as_array(y)
    options = nperseg, noverlap, nfft, detrend, True, "density", axis, "mean", device
    if shape_of(x)[axis] == shape_of(y)[axis]:
        return _estimate(_coherence, [x, y], fs, window, *options)
    # The shorter signal is filled up for the cross spectrum, but not for its own.
    found = [_estimate(_cross_spectra, each, fs, window, *options) for each in ([x, y], [x], [y])]
    return found[0][0], _squared_ratio(*(spectrum for _, spectrum in found), device=device)


@ArrayCode
def _cross_spectra(
    segments: Segments, window: Any, fs: float, scaling: str, axis: int | None, *signals: Any
) -> Any:
    """Average over the segments, and put the frequencies on `axis`. With None, keep each one."""
    spectra, factor = _spectra(signals, window, fs, scaling, segments)
    products = spectra[0].conj() * spectra[1] if len(spectra) > 1 else power_of(spectra[0])
    if axis is None:
        return folded(products * factor, segments)
    return np.moveaxis(folded(products.sum(-2) * factor, segments, segments.number), -1, axis)


@ArrayCode
def _coherence(
    segments: Segments, window: Any, fs: float, scaling: str, axis: int, *signals: Any
) -> Any:
    pieces = np.stack(np.broadcast_arrays(*map(segments, signals)), -2)
    z = spectra_of(pieces, normalised(values_of(window, pieces), scaling, fs)[0], segments)
    x, y = z[..., :1, :], z[..., 1:, :]
    # As the two rows of one array, the four real sums share a pass.
    sums = np.where([[True], [False]], x.conj() * y, power_of(x) + 1j * power_of(y)).sum(-3)
    cross, powers = sums[..., 0, :], sums[..., 1, :]
    return np.moveaxis(_squared_ratio(cross, powers.real, powers.imag, device=None), -1, axis)


@ArrayCode
def _squared_ratio(cross: Any, first: Any, second: Any) -> Any:
    return abs(cross) / first * (abs(cross) / second)


def _spectra(signals: Any, window: Any, fs: float, scaling: str, segments: Segments) -> Any:
    """Transform each signal's segments in one precision, and give the factor for their products."""
    pieces = [segments(x) for x in signals]
    widest = max(pieces, key=lambda x: x.real.itemsize)
    window, factor = normalised(values_of(window, widest), scaling, fs)
    return [spectra_of(x, window, segments) for x in pieces], factor


@ArrayCode
def _median_by_ranks(x: Any) -> Any:
    """Find the median along the last axis but one without sorting, by comparing every pair."""
    count, own, others = x.shape[-2], x[..., None, :], x[..., None, :, :]
    below, at_most = (others < own).sum(-2), (others <= own).sum(-2)
    middle = [(below <= rank) & (rank < at_most) for rank in ((count - 1) // 2, count // 2)]
    return sum(np.where(is_it | np.isnan(x), x, -np.inf).max(-2) for is_it in middle) / 2


def _median(x: Any) -> Any:
    if is_complex(x):
        return _median(x.real) + 1j * _median(x.imag)
    xp = namespace(x)
    return xp.quantile(x, 0.5, -2) if xp else _median_by_ranks(x, device=None)


def _estimate(
    estimator: ArrayCode,
    signals: list[Any],
    fs: Any,
    window: Any,
    nperseg: Any,
    noverlap: Any,
    nfft: Any,
    detrend: Any,
    return_onesided: bool,
    scaling: str,
    axis: int,
    average: str,
    device: Any,
    most_samples: int | None = None,
) -> tuple[Any, Any]:
    """Check SciPy's arguments, and run an estimator on one signal or two."""
    signals, fs, axis = list(map(as_array, signals)), as_float(fs), int(axis)
    shapes = [list(shape_of(x)) for x in signals]
    lengths = [shape.pop(normalize_axis_index(axis, len(shape))) for shape in shapes]
    try:
        outer = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes[0]
    except ValueError:
        raise ValueError("x and y cannot be broadcast together.") from None
    if 0 in (*outer, *lengths):
        nothing = last_axis_moved(nothing_like(signals[0], (*outer, min(lengths))), axis)
        return nothing, nothing
    if scaling not in ("density", "spectrum"):
        raise ValueError(f"Parameter {scaling=} not in ['density', 'spectrum']!")
    if average not in ("mean", "median"):
        raise ValueError(f"Parameter {average=} must be 'median' or 'mean'!")
    window, length = window_and_length(window, nperseg, max(lengths), stacklevel=4)
    hop, nfft = hop_and_nfft(length, noverlap, nfft)
    if isinstance(fs, float) and not fs > 0:
        raise ValueError(f"Sampling frequency {fs=} must be positive!")
    is_onesided = bool(return_onesided) and not any(map(is_complex, signals))
    extent = most_samples or max(lengths)
    segments = Segments(length, hop, nfft, is_onesided, trend_of(detrend), extent, axis)
    if callable(detrend):
        signals = [_each_detrended(cut(x, segments, device=device), detrend) for x in signals]
        segments = replace(segments, axis=None)
    if average == "mean":
        result = estimator(segments, window, fs, scaling, axis, *signals, device=device)
    else:
        each = estimator(segments, window, fs, scaling, None, *signals, device=device)
        # The median of a chi-squared variable of two degrees lies below its mean by this factor.
        bias = sum((-1) ** k / (k + 1) for k in range((segments.number - 1) // 2 * 2 + 1))
        result = last_axis_moved(_median(each) / bias, axis)
    return frequencies(result, nfft, fs, is_onesided), result


def _each_detrended(pieces: Any, detrend: Any) -> Any:
    detrended = [detrend(pieces[..., number, :]) for number in range(pieces.shape[-2])]
    return (namespace(pieces) or np).stack(detrended, -2)
