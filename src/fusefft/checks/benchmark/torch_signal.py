"""What the signal suite calls, as PyTorch's users would write it, with constants made ahead."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import torch
from torch import fft
from torch.utils.dlpack import from_dlpack

from fusefft import next_fast_len
from fusefft.signal.windows import NamedWindow

tensor = from_dlpack


@cache
def _window(name: Any, length: int, power: int, device: Any) -> Any:
    """Make a window whose values, to this power, add up to 1."""
    window = torch.tensor(NamedWindow(name, length)(), dtype=torch.float32, device=device)
    return window / window.norm(power)


def stft(x: Any, nperseg: int, noverlap: int | None = None, nfft: int | None = None) -> Any:
    hop, window = nperseg - (noverlap or nperseg // 2), _window("hann", nperseg, 1, x.device)
    if nfft is None:
        return torch.stft(x, nperseg, hop, None, window, pad_mode="constant", return_complex=True)
    frames = torch.nn.functional.pad(x, [nperseg // 2] * 2).unfold(-1, nperseg, hop)
    return fft.rfft(frames * window, nfft).mT  # torch.stft would centre the window in the padding


def istft(z: Any) -> Any:
    length = 2 * z.shape[-2] - 2
    return torch.istft(z, length, length // 2, window=_window("hann", length, 1, z.device))


def _spectra(x: Any, name: Any, length: int, overlap: int) -> Any:
    frames = x.unfold(-1, length, length - overlap)
    frames = (frames - frames.mean(-1, keepdim=True)).mul_(_window(name, length, 2, x.device))
    return fft.fft(frames) if x.is_complex() else fft.rfft(frames)


def _folded(power: Any) -> Any:
    power[..., 1:-1] *= 2
    return power


def spectrogram(x: Any, nperseg: int = 256, return_onesided: bool = True) -> Any:
    power = _spectra(x, ("tukey", 0.25), nperseg, nperseg // 8).abs().square_()
    return (_folded(power) if return_onesided else power).mT


def periodogram(x: Any) -> Any:
    return _folded(_spectra(x, "boxcar", x.shape[-1], 0).abs().square_()[..., 0, :])


def welch(x: Any, nperseg: int) -> Any:
    return _folded(_spectra(x, "hann", nperseg, nperseg // 2).abs().square_().mean(-2))


def csd(*signals: Any, nperseg: int) -> Any:
    x, y = (_spectra(each, "hann", nperseg, nperseg // 2) for each in signals)
    return _folded((x.conj() * y).mean(-2))


def coherence(*signals: Any) -> Any:
    x, y = (_spectra(each, "hann", 256, 128) for each in signals)
    powers = x.abs().square_().mean(-2) * y.abs().square_().mean(-2)
    return (x.conj() * y).mean(-2).abs() ** 2 / powers


def fftconvolve(x: Any, taps: Any, mode: str = "full", axes: int | None = None) -> Any:
    dims = list(range(x.ndim)) if axes is None else [axes]
    lengths = [next_fast_len(x.shape[d] + taps.shape[d] - 1, True) for d in dims]
    spectrum = fft.rfftn(x, lengths, dims).mul_(fft.rfftn(taps, lengths, dims))
    y = fft.irfftn(spectrum, lengths, dims)
    for d in dims:
        cut = {"full": 0, "same": 1, "valid": 2}[mode] * (taps.shape[d] - 1)
        y = y.narrow(d, cut // 2, x.shape[d] + taps.shape[d] - 1 - cut)
    return y


oaconvolve = fftconvolve


def correlate(x: Any, taps: Any, mode: str, method: str) -> Any:
    return fftconvolve(x, taps.flip(0), mode)


def hilbert(x: Any) -> Any:
    return fft.ifft(_folded(fft.rfft(x)), x.shape[-1])


def resample(x: Any, num: int, axis: int) -> Any:
    z = fft.rfft(x, norm="forward")[..., : num // 2 + 1]
    z[..., -1] *= 2
    return fft.irfft(z, num, norm="forward")


@cache
def _chirps(n: int, m: int, low: float, step: float, device: Any) -> Any:
    k = torch.arange(1 - n, max(n, m), dtype=torch.float64, device=device)
    chirp = torch.exp(-1j * math.pi * step * k**2)
    before = (chirp * torch.exp(-2j * math.pi * low * k))[n - 1 : 2 * n - 1]
    return before, fft.fft(1 / chirp[: n + m - 1], next_fast_len(n + m - 1)), chirp[n - 1 :][:m]


def zoom_fft(x: Any, fn: list[float], m: int) -> Any:
    n = x.shape[-1]
    before, response, after = _chirps(n, m, fn[0] / 2, (fn[1] - fn[0]) / 2 / m, x.device)
    return (
        fft.ifft(fft.fft(x * before, len(response)).mul_(response))[..., n - 1 :][..., :m] * after
    )


def czt(x: Any) -> Any:
    return zoom_fft(x, [0, 2], x.shape[-1])
