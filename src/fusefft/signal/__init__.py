"""Spectra, spectrograms, convolutions and resampling, with the interface of `scipy.signal`.

Each function also takes `device`, which says where to compute if its arrays are on the host. All
are array code under `fuse`, and fuse with a fused function that calls them.
"""

from fusefft.signal.chirp_z import czt, zoom_fft
from fusefft.signal.convolution import correlate, fftconvolve, oaconvolve
from fusefft.signal.resampling import hilbert, resample
from fusefft.signal.short_time import istft, spectrogram, stft
from fusefft.signal.spectra import coherence, csd, periodogram, welch

__all__ = [
    "coherence",
    "correlate",
    "csd",
    "czt",
    "fftconvolve",
    "hilbert",
    "istft",
    "oaconvolve",
    "periodogram",
    "resample",
    "spectrogram",
    "stft",
    "welch",
    "zoom_fft",
]
