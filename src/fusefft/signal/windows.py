"""Makes the windows that `scipy.signal` knows by name. The rarer ones need SciPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

_COSINE_SUMS = {
    "boxcar": [1.0],
    "hann": [0.5, 0.5],
    "hamming": [0.54, 0.46],
    "blackman": [0.42, 0.5, 0.08],
    "blackmanharris": [0.35875, 0.48829, 0.14128, 0.01168],
}


@dataclass(frozen=True)
class NamedWindow:
    """A window's name and its parameters. It is computed only when a function is traced."""

    name: Any
    length: int

    @classmethod
    def of(cls, name: Any, length: int) -> NamedWindow:
        if isinstance(name, tuple):  # a list of coefficients could not be hashed
            name = tuple(tuple(each) if np.ndim(each) else each for each in name)
        return cls(name, length)

    def __call__(self) -> Any:
        first, *parameters = self.name if isinstance(self.name, tuple) else [self.name]
        name = str(first).removesuffix("_periodic").removesuffix("_symmetric")
        period = self.length - str(first).endswith("_symmetric")
        angle = np.linspace(-np.pi, np.pi, period + 1)[: self.length] * (self.length > 1)
        match list[Any]([name, *parameters]):
            case [name] if name in _COSINE_SUMS:
                return sum(a * np.cos(k * angle) for k, a in enumerate(_COSINE_SUMS[name]))
            case ["tukey", taper] if 0 < taper <= 1:
                return 0.5 - 0.5 * np.cos(np.minimum((np.pi - abs(angle)) / taper, np.pi))
            case ["kaiser", beta]:
                return np.i0(beta * np.sqrt(1 - (angle / np.pi) ** 2)) / np.i0(beta)
        try:
            from scipy.signal import get_window
        except ImportError:
            raise ValueError(
                f"without SciPy the window {self.name!r} is unknown; install it, pass an array, or "
                f"use {', '.join(_COSINE_SUMS)}, ('tukey', alpha) or ('kaiser', beta)"
            ) from None
        return get_window(self.name, self.length)


def is_named(window: Any) -> bool:
    return isinstance(window, str | tuple)


def values_of(window: Any, like: Any) -> Any:
    """In array code, give a name's or an array's window in the precision of `like`."""
    values = window() if isinstance(window, NamedWindow) else window
    if values.dtype.kind == "c":
        raise TypeError("the window must be real")
    return values.astype(like.real.dtype)
