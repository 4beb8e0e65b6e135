"""Changes to a whole signal's spectrum: another sampling rate, and the analytic signal."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fusefft.functions.array_code import ArrayCode, as_array, inexact, is_complex, public, shape_of
from fusefft.signal.libraries import ramp
from fusefft.signal.segments import resized
from fusefft.signal.windows import NamedWindow


@public
def hilbert(x: Any, N: int | None = None, axis: int = -1, *, device: Any = None) -> Any:
    """The analytic signal, whose spectrum has no negative frequencies, as `scipy.signal.hilbert`.

    Examples:
        >>> abs(fusefft.signal.hilbert([2.0, 0.0, -2.0, 0.0]))
        array([2., 2., 2., 2.])
    """
    if is_complex(x := as_array(x)):
        raise ValueError("x must be real.")
    if (length := shape_of(x)[axis] if N is None else operator.index(N)) <= 0:
        raise ValueError("N must be positive.")
    return _analytic(x, length, operator.index(axis), device=device)


@ArrayCode
def _analytic(x: Any, length: int, axis: int) -> Any:
    x = np.moveaxis(resized(np.moveaxis(inexact(x), axis, -1), length), -1, axis)
    # The real inverse drops what this leaves at the frequencies zero and one half.
    return x + 1j * np.fft.irfft(-1j * np.fft.rfft(x, axis=axis), length, axis)


@public
def resample(
    x: Any,
    num: int,
    t: Any = None,
    axis: int = 0,
    window: Any = None,
    domain: str = "time",
    *,
    device: Any = None,
) -> Any:
    """A periodic signal at `num` samples, by way of its spectrum, as `scipy.signal.resample`.

    Examples:
        >>> fusefft.signal.resample([1.0, 3.0], 4)
        array([1., 2., 3., 2.])
    """
    if domain not in ("time", "freq"):
        raise ValueError(f"Parameter {domain=} not in ('time', 'freq')!")
    x, num, axis = as_array(x), operator.index(num), operator.index(axis)
    count = shape_of(x)[axis]
    if min(num, count) < 1:
        raise ValueError(f"invalid number of data points ({min(num, count)}) specified")
    if callable(window):
        window = as_array(window(np.fft.fftfreq(count)))
    elif window is not None and not hasattr(window, "shape"):
        window = NamedWindow.of(window, count)
    elif window is not None and tuple(window.shape) != (count,):
        raise ValueError(
            f"{window.shape=} != ({count},), i.e., window length is not equal to number of "
            "frequency bins!"
        )
    is_real = domain == "time" and not is_complex(x)
    function = _resampled_real if is_real else _resampled
    y = function(x, window, num, axis, *([] if is_real else [domain]), device=device)
    return y if t is None else (y, t[0] + (t[1] - t[0]) * ramp(t, num, count / num))


@ArrayCode
def _resampled_real(x: Any, window: Any, num: int, axis: int) -> Any:
    count, shorter = x.shape[axis], min(x.shape[axis], num)
    z = np.fft.rfft(inexact(x), axis=axis)
    bins = np.moveaxis(z, axis, -1)
    if window is not None:
        weights = _weights(window)
        weights = (weights + np.roll(weights[::-1], 1))[: count // 2 + 1] / 2
        bins *= weights.astype(z.dtype if weights.dtype.kind == "c" else z.real.dtype)
    if shorter % 2 == 0 and num != count:
        # At the shorter length this bin stands for both signs of its frequency.
        bins[..., shorter // 2] *= 2 if num < count else 0.5
    return np.fft.irfft(z * (num / count), num, axis)


@ArrayCode
def _resampled(x: Any, window: Any, num: int, axis: int, domain: str) -> Any:
    z = np.moveaxis(inexact(x), axis, -1)
    z = np.fft.fft(z) if domain == "time" else z
    z = z if window is None else z * _weights(window)
    count, shorter = z.shape[-1], min(z.shape[-1], num)
    positive, negative = (shorter + 1) // 2, (shorter - 1) // 2
    bins = np.zeros_like(z, shape=(*z.shape[:-1], num))
    bins[..., :positive] = z[..., :positive]
    bins[..., num - negative :] = z[..., count - negative :]
    if shorter % 2 == 0 and num < count:
        bins[..., positive] = z[..., positive] + z[..., -positive]
    elif shorter % 2 == 0:
        bins[..., positive] = bins[..., -positive] = z[..., positive] / (1 if num == count else 2)
    return np.fft.ifft(np.moveaxis(bins, -1, axis) * (num / count), axis=axis)


def _weights(window: Any) -> Any:
    return np.fft.fftshift(window()) if isinstance(window, NamedWindow) else window
