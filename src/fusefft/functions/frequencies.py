"""The frequencies of a transform's bins, and the shifts that put zero in the middle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusefft.arrays.autograd import is_compiling, outside_graph
from fusefft.arrays.operands import library_of
from fusefft.arrays.wrappers import Pairs, Planar, Table
from fusefft.functions.complex_transforms import fftn
from fusefft.graph.geometry import half_turns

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
    """Shift either way. `held_back` counts the last axes that are not the array's own."""
    if isinstance(x, Pairs):
        return Pairs(_shifted(x.array, axes, direction, held_back=1))
    if isinstance(x, Planar):
        return Planar(_shifted(x.real, axes, direction), _shifted(x.imag, axes, direction))
    if is_compiling():
        from fusefft.frameworks.torch import calls

        if calls.is_tensor(x):
            return calls.shift(x, axes, direction, held_back)
        return outside_graph(_shifted, x, axes, direction, held_back)
    shifts, axes = half_turns(np.shape(x), axes, direction, held_back)
    rolled = library_of(x).roll(x, shifts, axes)
    return _roll_by_lookup(x, shifts, axes) if rolled is NotImplemented else rolled


def _roll_by_lookup(x: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
    """Roll an array whose library cannot, by a transform along no axis that looks elements up."""
    pairs = list(zip(shifts, axes, strict=True))
    moves = [sum(shift for shift, axis in pairs if axis == own) for own in range(x.ndim)]

    def moved(_: Any, index: Any, whole: Any) -> Any:
        axes = zip(index, moves, whole.shape, strict=True)
        return whole[tuple((at - move) % extent for at, move, extent in axes)]

    return fftn(x, axes=(), load=moved, params={"whole": Table(x)}, out_dtype=x.dtype)
