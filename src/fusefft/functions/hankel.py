"""The fast Hankel transform of logarithmically spaced samples, by Hamilton's FFTLog.

In the logarithms of radius and wavenumber it is a convolution, whose response at the frequency 2 y
is a ratio of two values of the gamma function.
"""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from typing import Any

import numpy as np

from fusefft.functions.array_code import ArrayCode, as_array, inexact, is_complex, public
from fusefft.functions.scipy_backend import WITHOUT_WORKERS

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 12
"""The coefficients of Stirling's series, and the real part from which they give every digit."""


@public
def fht(
    a: Any, dln: float, mu: float, offset: float = 0.0, bias: float = 0.0, *, device: Any = None
) -> Any:
    """The discrete Hankel transform along the last axis, as `scipy.fft.fht`.

    Args:
        a: Real samples, evenly spaced in the logarithm of the radius, and taken as periodic in it.
        dln: That spacing.
        mu: The order of the Bessel function.
        offset: The logarithm of the product of the central radius and wavenumber; see `fhtoffset`.
        bias: The exponent of a power law that is divided out before the transform.
        device: Where to compute, if `a` is on the host.

    Examples:
        >>> fusefft.fht(np.ones(4), 0.5, mu=0).round(9)
        array([1., 1., 1., 1.])
    """
    return _hankel(a, float(dln), float(mu), float(offset), float(bias), False, device)


@public
def ifht(
    A: Any, dln: float, mu: float, offset: float = 0.0, bias: float = 0.0, *, device: Any = None
) -> Any:
    """The inverse of `fht`, with the same arguments.

    Examples:
        >>> fusefft.ifht(fusefft.fht([1.0, 2.0, 4.0], 0.5, mu=1), 0.5, mu=1).round(9)
        array([1., 2., 4.])
    """
    return _hankel(A, float(dln), float(mu), float(offset), float(bias), True, device)


def fhtoffset(dln: float, mu: float, initial: float = 0.0, bias: float = 0.0) -> float:
    """The `offset` nearest to `initial` at which `fht` rings least.

    Examples:
        >>> round(float(fusefft.fhtoffset(0.1, mu=2)), 6)
        0.045458
    """
    half_turns = _log_response(np.pi / (2 * np.asarray(dln)), mu, initial, bias).imag / np.pi
    offset: float = initial + (half_turns - np.round(half_turns)) * dln
    return offset


WITHOUT_WORKERS.update(fht=fht, ifht=ifht)


def _hankel(
    x: Any, dln: float, mu: float, offset: float, bias: float, is_inverse: bool, device: Any
) -> Any:
    if is_complex(x := as_array(x)):
        raise TypeError("x must be a real sequence")
    if (length := int(x.shape[-1])) < 1:
        raise ValueError(f"invalid number of data points ({length}) specified")
    response, is_singular = _response(length, dln, mu, offset, bias, is_inverse)
    if is_singular:
        which = "inverse transform" if is_inverse else "transform"
        warnings.warn(f"singular {which}; consider changing the bias", stacklevel=4)
    shifts = (offset, 0.0) if is_inverse else (0.0, offset)
    powers = (bias if is_inverse else -bias, dln, *shifts) if bias else ()
    return _filtered(x, response, powers, device=device)


@ArrayCode
def _filtered(x: Any, response: Any, powers: tuple[float, ...]) -> Any:
    x, length = inexact(x), x.shape[-1]
    if powers:
        exponent, dln, before, after = powers
        logarithms = (np.arange(length) - (length - 1) / 2) * dln
        x = x * np.exp(exponent * (logarithms + before))
    spectrum = np.fft.rfft(x)
    y = np.fft.irfft(spectrum * response.astype(spectrum.dtype), length)[..., ::-1]
    return y * np.exp(exponent * (logarithms + after)) if powers else y


@lru_cache(32)
def _response(
    length: int, dln: float, mu: float, offset: float, bias: float, is_inverse: bool
) -> tuple[Any, bool]:
    """Compute the factor for each bin, and tell whether an infinite one at zero was left out."""
    y = np.pi * np.arange(length // 2 + 1) / (length * dln)
    y[0] = 1e-300  # just off any pole, where the two values still have the right ratio
    response = np.exp(_log_response(y, mu, offset, bias))
    above, below = (z <= 0 and z.is_integer() for z in ((mu + 1 + bias) / 2, (mu + 1 - bias) / 2))
    response[0] = -response[0].real if above and below else response[0].real
    if length % 2 == 0:
        response[-1] = response[-1].real
    if above != below:  # it is zero or infinite, and that bin is dropped either way
        response[0] = np.inf if is_inverse else 0
    return 1 / response.conj() if is_inverse else response, above != below and below == is_inverse


def _log_response(y: Any, mu: float, offset: float, bias: float) -> Any:
    above, below = (mu + 1 + bias) / 2 + 1j * y, (mu + 1 - bias) / 2 - 1j * y
    return _log_gamma(above) - _log_gamma(below) + math.log(2) * (bias + 2j * y) - 2j * y * offset


def _log_gamma(z: Any) -> Any:
    """Compute a logarithm of the gamma function, by its recurrence and Stirling's series."""
    steps = max(0, math.ceil(_STIRLING_FROM - np.min(z.real)))
    far = z + steps
    series = np.polyval(_STIRLING[::-1], far**-2) / far
    at_far = (far - 0.5) * np.log(far) - far + math.log(2 * np.pi) / 2 + series
    return at_far - sum(np.log(z + step) for step in range(steps))
