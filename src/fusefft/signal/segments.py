"""Cuts a signal into overlapping segments and transforms them, for all the short-time spectra."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusefft.functions.array_code import ArrayCode, as_array, joined
from fusefft.signal.windows import NamedWindow, is_named

BOUNDARIES = {"even": "reflect", "odd": "reflect", "constant": "edge", "zeros": "constant"}
"""The mode of `np.pad` for each way to extend a signal."""


@dataclass(frozen=True)
class Segments:
    """Says how a signal is cut up, and how the pieces are transformed.

    Attributes:
        extent: The samples that are cut up. The signal is extended by half a segment at each end if
            there is a `boundary`, and then filled up with zeros.
        axis: The signal's, or None if it has been cut up already.
    """

    length: int
    hop: int
    nfft: int
    is_onesided: bool
    detrend: str | None
    extent: int
    axis: int | None
    boundary: str | None = None

    @property
    def number(self) -> int:
        return (self.extent - self.length) // self.hop + 1

    def __call__(self, x: Any) -> Any:
        """Cut a signal up along two last axes, in single precision if that holds its samples."""
        x = joined(x)
        x = x.astype(np.promote_types(x.dtype, np.float32))
        if self.axis is None:
            return x
        x = np.moveaxis(x, self.axis, -1)
        if self.boundary:
            half = self.length // 2
            extended = padded(x, half, half, BOUNDARIES[self.boundary])
            x = 2 * padded(x, half, half, "edge") - extended if self.boundary == "odd" else extended
        x = resized(x, self.extent)
        return sliding_window_view(x, self.length, axis=-1)[..., :: self.hop, :]


def window_and_length(window: Any, nperseg: Any, samples: int, stacklevel: int) -> tuple[Any, int]:
    """Check `window` against `nperseg`. A named one is shortened to fit the signal."""
    if nperseg is not None and (nperseg := int(nperseg)) < 1:
        raise ValueError(f"Parameter {nperseg=} is wrong: nperseg must be a positive integer")
    if is_named(window):
        if (nperseg := nperseg or 256) > samples:
            message = f"nperseg = {nperseg} is greater than input length  = {samples}"
            warnings.warn(f"{message}, using nperseg = {samples}", stacklevel=stacklevel + 1)
        return NamedWindow.of(window, min(nperseg, samples)), min(nperseg, samples)
    window = as_array(window)
    if len(window.shape) != 1:
        raise ValueError("window must be 1-D")
    if window.shape[0] > samples:
        raise ValueError("window is longer than input signal")
    if nperseg not in (None, window.shape[0]):
        raise ValueError("value specified for nperseg is different from length of window")
    return window, int(window.shape[0])


def hop_and_nfft(length: int, noverlap: Any, nfft: Any) -> tuple[int, int]:
    if nfft is not None and nfft < length:
        raise ValueError("nfft must be greater than or equal to nperseg.")
    hop = length - (length // 2 if noverlap is None else int(noverlap))
    if hop < 1:
        raise ValueError("noverlap must be less than nperseg.")
    return hop, length if nfft is None else int(nfft)


def trend_of(detrend: Any) -> str | None:
    """Name the trend that the fused code removes. A function of the user's is applied before."""
    if not detrend or callable(detrend):
        return None
    if detrend not in ("linear", "l", "constant", "c"):
        raise ValueError("Trend type must be 'linear' or 'constant'.")
    return "linear" if detrend in ("linear", "l") else "constant"


@ArrayCode
def cut(x: Any, segments: Segments) -> Any:
    """Copy the segments out, for a function of the user's that detrends them."""
    return segments(x)


def spectra_of(pieces: Any, window: Any, segments: Segments) -> Any:
    """Detrend, window and transform the segments."""
    if segments.detrend:
        pieces = pieces - pieces.mean(-1, keepdims=True)
    if segments.detrend == "linear" and segments.length > 1:
        line = np.linspace(-1, 1, segments.length)
        line = (line / np.linalg.norm(line)).astype(window.dtype)
        pieces = pieces - (pieces * line).sum(-1, keepdims=True) * line
    transform: Callable[..., Any] = np.fft.rfft if segments.is_onesided else np.fft.fft
    return transform(pieces * window, segments.nfft)


def normalised(window: Any, scaling: str, fs: Any) -> Any:
    """Scale a window so that a bin's power is a density, or else a tone's squared amplitude."""
    if scaling == "density":
        return window / np.sqrt((window * window).sum()), 1 / fs
    return window / abs(window.sum()), 1.0


def folded(power: Any, segments: Segments, count: int = 1) -> Any:
    """Average a sum of so many spectra, and count the frequencies that one side leaves out."""
    has_twin = (2 * np.arange(power.shape[-1]) % segments.nfft != 0) & segments.is_onesided
    return power * ((1 + has_twin) / count).astype(power.real.dtype)


def power_of(z: Any) -> Any:
    return z.real**2 + z.imag**2


def padded(x: Any, before: int, after: int, mode: Any = "constant", axis: int = -1) -> Any:
    widths = [(0, 0)] * x.ndim
    widths[axis] = before, after
    return np.pad(x, widths, mode)


def resized(x: Any, length: int) -> Any:
    """Crop the last axis, or fill it up with zeros."""
    return padded(x, 0, max(length - x.shape[-1], 0))[..., :length]
