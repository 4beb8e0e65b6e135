"""A slow, plain FFT in NumPy, which shares nothing with the kernels or with another FFT library.

All functions work along the last axis, in double precision, and normalise nothing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_COSINE_SHIFTS = {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1)}
_SINE_SHIFTS = {1: (2, 2), 2: (1, 2), 3: (2, 1), 4: (1, 1)}


def dft(x: Array, inverse: bool = False) -> Array:
    """Transform lines of any length. With `inverse` the exponent's sign is positive."""
    if inverse:
        return dft(x.conj()).conj()
    length = x.shape[-1]
    if length & (length - 1):
        return _bluestein(x)
    spectra = x[..., None, :].astype(np.complex128)  # each column is the DFT of a subsequence
    while (bins := spectra.shape[-2]) < length:
        even, odd = np.split(spectra, 2, axis=-1)
        odd = odd * _roots(np.arange(bins), 2 * bins)[:, None]
        spectra = np.concatenate([even + odd, even - odd], axis=-2)
    return spectra[..., 0]


def trigonometric(x: Array, is_sine: bool, trig_type: int, orthogonalize: bool) -> Array:
    """Compute SciPy's DCT or DST: the sum over j of 2 x[j] cos or sin(pi (j + a) (k + b) / m)."""
    if np.iscomplexobj(x):
        real, imag = (trigonometric(p, is_sine, trig_type, orthogonalize) for p in (x.real, x.imag))
        return from_parts(real, imag)
    length = x.shape[-1]
    m = length if trig_type != 1 else length + 1 if is_sine else length - 1
    twice_a, twice_b = (_SINE_SHIFTS if is_sine else _COSINE_SHIFTS)[trig_type]
    twice_j = 2 * np.arange(length)
    # A point on one of the mirrors, at 0 and at m, has no image and so counts only once.
    on_mirror = math.sqrt(2) if orthogonalize else 1.0
    x = x * np.where((twice_j + twice_a) % (2 * m), 2.0, on_mirror)
    sums = dft(window(x * _roots(twice_j * twice_b, 8 * m), 0, 2 * m))[..., :length]
    sums = sums * _roots(twice_a * (twice_j + twice_b), 8 * m)
    weights = np.where((twice_j + twice_b) % (2 * m), 1.0, 1 / on_mirror)
    return np.asarray((-sums.imag if is_sine else sums.real) * weights)


def window(x: Array, start: int, length: int) -> Array:
    """Take `length` elements from `start` on, of lines that are zero beyond both ends."""
    result = np.zeros((*x.shape[:-1], length), x.dtype)
    low, high = max(start, 0), min(start + length, x.shape[-1])
    result[..., low - start : high - start] = x[..., low:high]
    return result


def from_parts(real: Any, imag: Any) -> Array:
    """Make complex numbers. `real + 1j * imag` would turn an infinity into NaN."""
    result = np.empty(np.broadcast_shapes(np.shape(real), np.shape(imag)), np.complex128)
    result.real, result.imag = real, imag
    return result


def _bluestein(x: Array) -> Array:
    """Transform by a convolution with a chirp, at a length that is a power of two."""
    length = x.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    kernel = window(chirp.conj(), 0, padded)
    kernel[:-length:-1] = kernel[1:length]
    product = dft(window(x * chirp, 0, padded)) * (dft(kernel) / padded)
    return np.asarray(dft(product, inverse=True)[..., :length] * chirp)


def _roots(exponents: Array, order: int) -> Array:
    """Compute exp(-2 pi i exponents / order), from angles that are reduced exactly."""
    quarters, rest = np.divmod(4 * exponents + order // 2, order)
    turns = np.array([1, -1j, -1, 1j])[quarters % 4]
    return np.asarray(turns * np.exp(-0.5j * np.pi * ((rest - order // 2) / order)))
