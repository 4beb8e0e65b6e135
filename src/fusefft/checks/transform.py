"""One transform to check or to time, in the terms of rocFFT's and cuFFT's plans."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusefft


class Kind(StrEnum):
    """The inverses are unscaled. Flags and tokens describe the first four."""

    FORWARD = "c2c"
    INVERSE = "c2c-inverse"
    REAL_FORWARD = "r2c"
    REAL_INVERSE = "c2r"
    FILTER = "filter"
    DCT = "dct2"
    FIRST_AXIS = "c2c-first-axis"


TRANSFORM_TYPES = (Kind.FORWARD, Kind.INVERSE, Kind.REAL_FORWARD, Kind.REAL_INVERSE)
"""In the order of their numbers after `-t`."""


class Precision(StrEnum):
    HALF = "half"
    SINGLE = "single"
    DOUBLE = "double"

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of a stored real number."""
        return np.dtype(self.value)


@dataclass(frozen=True)
class Box:
    """A part of an array on one device. Its vectors start with the batch."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    strides: tuple[int, ...]
    device: int


@dataclass(frozen=True)
class Side:
    """The layout of the input or the output, in its own elements. What is left out is packed."""

    strides: tuple[int, ...] = ()
    distance: int | None = None
    offsets: tuple[int, int] = (0, 0)
    planar: bool = False
    boxes: tuple[Box, ...] = ()


def _weighted(value: Any, weights: Any) -> Any:
    return value * weights


def _alternating(value: Any, index: Any) -> Any:
    return value * np.where((index[0] + index[-1]) % 3 == 1, -0.5, 1.0)


def _filtered(value: Any, response: Any) -> Any:
    return value * response


@dataclass(frozen=True)
class Transform:
    """Arrays have the batch as their first axis, then `lengths`.

    Attributes:
        callbacks: Whether test callbacks run on load and store. They multiply by powers of two,
            and so add no error of their own.
        devices: If above 1, sides without boxes are cut into so many slabs.
    """

    kind: Kind
    lengths: tuple[int, ...]
    precision: Precision = Precision.SINGLE
    batch: int = 1
    in_place: bool = False
    source: Side = Side()
    target: Side = Side()
    scale: float = 1.0
    callbacks: bool = False
    devices: int = 1

    def __post_init__(self) -> None:
        if not self.lengths or min(*self.lengths, self.batch, self.devices) < 1:
            raise ValueError("lengths, the batch and the number of devices must be at least 1")
        if not math.isfinite(self.scale) or self.scale == 0:
            raise ValueError(f"the scale factor must be finite and not zero, not {self.scale}")
        if self.in_place and self.source.planar != self.target.planar:
            raise ValueError("in place, both sides must be planar or neither")
        for output, side in enumerate((self.source, self.target)):
            name, rank = ("input", "output")[output], len(self.lengths)
            if side.planar and not self.is_complex(bool(output)):
                raise ValueError(f"the {name} is real, so it cannot be planar")
            if len(side.strides) not in (0, rank):
                raise ValueError(f"the {name} has {len(side.strides)} strides for {rank} lengths")
            if min(*side.strides, *side.offsets, side.distance or 0) < 0:
                raise ValueError(f"the {name} has a negative stride, distance or offset")
            for box in side.boxes:
                if {len(box.lower), len(box.upper), len(box.strides)} != {rank + 1}:
                    raise ValueError(f"each vector of a brick must have {rank + 1} entries")

    def is_complex(self, output: bool) -> bool:
        return self.kind not in (Kind.DCT, Kind.REAL_INVERSE if output else Kind.REAL_FORWARD)

    @property
    def is_real(self) -> bool:
        """Whether one side is real and the other half a spectrum."""
        return self.kind in (Kind.REAL_FORWARD, Kind.REAL_INVERSE)

    @property
    def is_inverse(self) -> bool:
        return self.kind in (Kind.INVERSE, Kind.REAL_INVERSE)

    @property
    def is_distributed(self) -> bool:
        return self.devices > 1 or bool(self.source.boxes or self.target.boxes)

    def shape(self, output: bool) -> tuple[int, ...]:
        *outer, last = self.lengths
        return (
            self.batch,
            *outer,
            last // 2 + 1 if self.is_real and self.is_complex(output) else last,
        )

    @property
    def transformed(self) -> tuple[int, ...]:
        """The lengths along `axes`."""
        return self.lengths[:1] if self.kind is Kind.FIRST_AXIS else self.lengths

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.transformed) + 1))

    def nbytes(self, output: bool) -> int:
        parts = 2 if self.is_complex(output) else 1
        return math.prod(self.shape(output)) * parts * self.precision.dtype.itemsize

    @property
    def operations(self) -> float:
        """By convention 5 N log2 N a complex transform, and half of that a real one."""
        share = (
            2 if self.kind is Kind.FILTER else 0.5 if self.is_real or self.kind is Kind.DCT else 1
        )
        values = self.batch * math.prod(self.lengths)
        return share * 5 * values * math.log2(math.prod(self.transformed))

    @property
    def packed(self) -> Transform:
        """The same sums, out of place and with no gaps."""
        return Transform(self.kind, self.lengths, self.precision, self.batch)

    def call(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The public function and its keywords, but for arrays."""
        options: dict[str, Any] = {"axes": self.axes}
        if self.is_inverse:
            options["norm"] = "forward"
        if self.kind is Kind.REAL_INVERSE:
            options["s"] = self.lengths
        if self.kind is Kind.FILTER:
            options["spectral"] = _filtered
        if self.scale != 1:
            options["scale"] = self.scale
        if self.callbacks:
            options |= {"load": _weighted, "store": _alternating}
        return getattr(fusefft, _FUNCTIONS[self.kind]), options

    def parameters(self) -> dict[str, NDArray[Any]]:
        """The host arrays that the callbacks take."""
        computed = np.promote_types(self.precision.dtype, np.float32)
        arrays: dict[str, NDArray[Any]] = {}
        if self.callbacks:
            arrays["weights"] = np.resize(
                np.array([1, -0.5, 0.5, -1, 1], computed), self.shape(False)[-1]
            )
        if self.kind is Kind.FILTER:
            parts = np.random.default_rng(0).random((*self.lengths, 2), computed) - 0.5
            arrays["response"] = np.ascontiguousarray(parts.view(computed.char.upper())[..., 0])
        return arrays


_FUNCTIONS = {
    Kind.FORWARD: "fftn",
    Kind.INVERSE: "ifftn",
    Kind.REAL_FORWARD: "rfftn",
    Kind.REAL_INVERSE: "irfftn",
    Kind.FILTER: "fftfilter",
    Kind.DCT: "dctn",
    Kind.FIRST_AXIS: "fftn",
}
