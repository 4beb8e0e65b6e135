"""The three wrappers that say how an array is meant: `Pairs`, `Planar` and `Table`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Pairs:
    """The complex array ``array[..., 0] + 1j * array[..., 1]``, without a copy.

    It serves as input, as `out` or as a parameter, for complex data that has no dtype of its own:
    pairs of any floating-point type, or of int8, int16, int32, uint8 or uint16. `axis`, `axes` and
    `index` refer to the complex array. Integers are for input only.

    Attributes:
        array: Any supported array whose last axis has length 2.

    Examples:
        >>> samples = np.array([[1, 2], [3, 4]], np.int16)
        >>> fusefft.fft(fusefft.Pairs(samples))
        array([ 4.+6.j, -2.-2.j], dtype=complex64)
    """

    array: Any

    def __post_init__(self) -> None:
        shape = getattr(self.array, "shape", None)
        if shape is not None:
            check_pairs_shape(tuple(shape))


def check_pairs_shape(shape: tuple[int, ...]) -> None:
    if shape[-1:] != (2,):
        raise ValueError(f"Pairs needs a last axis of length 2, not the shape {shape}")


@dataclass(frozen=True, eq=False)
class Planar:
    """The complex array ``real + 1j * imag``, without a copy.

    It serves as input, as `out` or as a parameter. The two arrays have one shape, dtype and device,
    and any strides.

    Attributes:
        real: The real parts.
        imag: The imaginary parts.

    Examples:
        >>> real, imag = np.array([1.0, 3.0]), np.array([2.0, 4.0])
        >>> planes = fusefft.Planar(real, imag)
        >>> _ = fusefft.fft(planes, out=planes)
        >>> real, imag
        (array([ 4., -2.]), array([ 6., -2.]))
    """

    real: Any
    imag: Any

    def __post_init__(self) -> None:
        if hasattr(self.real, "shape") and hasattr(self.imag, "shape"):
            check_planar_shapes(tuple(self.real.shape), tuple(self.imag.shape))


def check_planar_shapes(real: tuple[int, ...], imag: tuple[int, ...]) -> None:
    if real != imag:
        raise ValueError(f"Planar needs two arrays of one shape, not {real} and {imag}")


@dataclass(frozen=True, eq=False)
class Table:
    """A parameter that reaches a callback whole, to be indexed with computed integers.

    It takes one integer for each axis. A position out of range gives zero, and that includes a
    negative one. A table of a NumPy array can be indexed in the same way outside a callback, so
    that the callback can be tested on plain arrays.

    Attributes:
        array: Any supported array.

    Examples:
        >>> gains = fusefft.Table(np.array([1.0, 10.0]))
        >>> gains[np.array([-1, 0, 1, 2])]
        array([ 0.,  1., 10.,  0.])
        >>> fusefft.dct(np.ones(4), store=lambda v, index, gains: gains[index[0] - 1],
        ...             params={"gains": gains})
        array([ 0.,  1., 10.,  0.])
    """

    array: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's."""
        return tuple(np.shape(self.array))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        array = np.asarray(self.array)
        positions = np.broadcast_arrays(*(key if isinstance(key, tuple) else (key,)))
        if len(positions) != array.ndim:
            raise IndexError(f"this table takes {array.ndim} indices, not {len(positions)}")
        axes = zip(positions, array.shape, strict=True)
        inside = np.all([(at >= 0) & (at < extent) for at, extent in axes], 0)
        values = np.zeros(inside.shape, array.dtype)
        values[inside] = array[tuple(p[inside] for p in positions)]
        return values[()]

    __iter__ = None  # indexing never fails, so the implied iteration would never end
