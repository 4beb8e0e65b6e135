"""The frequencies of a transform's bins, and the shifts that put zero in the middle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fusefft.api.arrays.operands import library_of
from fusefft.api.handover import is_compiling
from fusefft.api.views import Pairs, Planar

Axes = int | Sequence[int] | None


def fftfreq(n: int, d: float = 1.0, *, xp: Any = None, device: Any = None) -> Any:
    """The frequency of each bin of `fft`, in cycles per unit of the sample spacing `d`.

    Args:
        n: The transform's length.
        d: The distance between two samples.
        xp: The array library of the result, such as `cupy` or `torch`. By default NumPy.
        device: That library's own name of a device.

    Examples:
        >>> fusefft.fftfreq(4, d=0.5)
        array([ 0. ,  0.5, -1. , -0.5])
    """
    return _frequencies("fftfreq", n, d, xp, device)


def rfftfreq(n: int, d: float = 1.0, *, xp: Any = None, device: Any = None) -> Any:
    """The frequency of each bin of `rfft`. The arguments are those of `fftfreq`.

    Examples:
        >>> fusefft.rfftfreq(4, d=0.5)
        array([0. , 0.5, 1. ])
    """
    return _frequencies("rfftfreq", n, d, xp, device)


def _frequencies(name: str, n: int, d: float, xp: Any, device: Any) -> Any:
    function = getattr(getattr(xp, "fft", np.fft), name)
    return function(n, d=d) if device is None else function(n, d=d, device=device)


def fftshift(x: Any, axes: Axes = None) -> Any:
    """A copy with frequency zero moved to element ``n // 2`` along `axes`, by default all.

    Around a complex transform, ``center=True`` does the same without the copy.

    Examples:
        >>> fusefft.fftshift([0, 1, 2, -2, -1])
        array([-2, -1,  0,  1,  2])
    """
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Axes = None) -> Any:
    """The inverse of `fftshift`, from which it differs at odd lengths.

    Examples:
        >>> fusefft.ifftshift([-2, -1, 0, 1, 2])
        array([ 0,  1,  2, -2, -1])
    """
    return _shifted(x, axes, -1)


def _shifted(x: Any, axes: Any, direction: int, held_back: int = 0) -> Any:
    """`held_back` counts the last axes that are not the array's own."""
    if isinstance(x, Pairs):
        return Pairs(_shifted(x.array, axes, direction, held_back=1))
    if isinstance(x, Planar):
        return Planar(_shifted(x.real, axes, direction), _shifted(x.imag, axes, direction))
    if is_compiling():
        from fusefft.api.autograd.calls import shift

        return shift(x, axes, direction, held_back)
    return rolled(x, axes, direction, held_back)


def rolled(x: Any, axes: Any, direction: int, held_back: int) -> Any:
    library = library_of(x)
    shape = np.shape(x)
    rank = len(shape) - held_back
    if axes is None:
        axes = tuple(range(rank))
    else:
        axes = normalize_axis_tuple(axes, rank, allow_duplicate=True)
    return library.roll(x, tuple([direction * (shape[axis] // 2) for axis in axes]), axes)
