"""Describes one transform to check or to time, in the terms of rocFFT's and cuFFT's plans."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import fusefft
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import CONVOLUTIONS, FILTERS, TransformKind

MOST_LENGTHS = 62
"""NumPy's 64 axes, less those of the batch and of half-precision pairs."""

MOST_VALUES = 2**40
MOST_DEVICES = 1024

STORED_TYPES = {
    np.dtype(each).name: np.dtype(each)
    for each in (np.float16, ml_dtypes.bfloat16, np.int8, np.uint8, np.int16, np.uint16, np.int32)
}
"""The types that an array may have in the place of its precision's own."""


class Precision(StrEnum):
    """Names the type in which a transform's arrays are stored."""

    HALF = "half"
    SINGLE = "single"
    DOUBLE = "double"

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of a stored real number."""
        return np.dtype(self.value)

    @property
    def computed(self) -> np.dtype[Any]:
        """Of a real number in arithmetic."""
        return np.promote_types(self.dtype, np.float32)


_SCALES = {
    Precision.HALF: (2.0**-24, 2.0**12),
    Precision.SINGLE: (2.0**-80, 2.0**80),
    Precision.DOUBLE: (2.0**-400, 2.0**400),
}
"""Within these magnitudes, some input keeps the result and its error in the type's range."""


@dataclass(frozen=True)
class BrickSpec:
    """Describes the part of an array that lies on one device. Its vectors start with the batch."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    strides: tuple[int, ...]
    device: int


@dataclass(frozen=True)
class LayoutSpec:
    """Describes the input's or output's layout, in its own elements. The default is packed."""

    strides: tuple[int, ...] = ()
    distance: int | None = None
    offsets: tuple[int, int] = (0, 0)
    planar: bool = False
    boxes: tuple[BrickSpec, ...] = ()
    stored_type: str | None = None


def _weighted(value: Any, weights: Any) -> Any:
    return value * weights


def _alternating(value: Any, index: Any) -> Any:
    return value * np.where((index[0] + index[-1]) % 3 == 1, -0.5, 1.0)


def _filtered(value: Any, response: Any) -> Any:
    return value * response


@dataclass(frozen=True)
class TransformSpec:
    """Describes one transform. Its arrays have the batch as their first axis, then `lengths`.

    Attributes:
        callbacks: Whether test callbacks run on load and store; a convolution has only the store.
            They multiply by powers of two, and so add no error of their own.
        devices: If above 1, sides without boxes are cut into so many slabs.
        is_rescaled: Whether it has ``scale="auto"``.
    """

    kind: TransformKind
    lengths: tuple[int, ...]
    precision: Precision = Precision.SINGLE
    batch: int = 1
    in_place: bool = False
    source: LayoutSpec = LayoutSpec()
    target: LayoutSpec = LayoutSpec()
    scale: float = 1.0
    callbacks: bool = False
    devices: int = 1
    is_rescaled: bool = False

    def __post_init__(self) -> None:
        self._check_sizes()
        lowest, highest = _SCALES[self.precision]
        if not lowest <= abs(self.scale) <= highest:
            raise WrongCallError(
                f"in {self.precision} precision the scale factor must be finite, with a magnitude "
                f"from {lowest:.2g} to {highest:.2g}, not {self.scale}"
            )
        if self.is_distributed and self.kind in CONVOLUTIONS:
            raise WrongCallError("a convolution runs on one device")
        if self.in_place and self.source.planar != self.target.planar:
            raise WrongCallError("in place, both sides must be planar or neither")
        if self.in_place and self.dtype(False) != self.dtype(True):
            raise WrongCallError("in place, both sides must have the same type")
        if self.dtype(True).kind in "iu":
            raise WrongCallError("the output cannot hold integers")
        if self.is_rescaled and self.scale != 1:
            raise WrongCallError("an automatic scale does not go with a scale factor")
        self._check_side(self.source, output=False)
        self._check_side(self.target, output=True)

    def _check_sizes(self) -> None:
        if not self.lengths or min(*self.lengths, self.batch, self.devices) < 1:
            raise WrongCallError("lengths, the batch and the number of devices must be at least 1")
        if self.kind is TransformKind.DCT1 and 1 in self.lengths:
            raise WrongCallError("a DCT of type 1 needs at least 2 points along each axis")
        for figure, most, what in (
            (len(self.lengths), MOST_LENGTHS, "lengths"),
            (math.prod(self.lengths), MOST_VALUES, "values"),
            (self.devices, MOST_DEVICES, "devices"),
        ):
            if figure > most:
                raise WrongCallError(f"a transform may have at most {most} {what}")

    def _check_side(self, side: LayoutSpec, output: bool) -> None:
        name, rank = "output" if output else "input", len(self.lengths)
        if side.planar and not self.is_complex(output):
            raise WrongCallError(f"the {name} is real, so it cannot be planar")
        if len(side.strides) not in (0, rank):
            raise WrongCallError(f"the {name} has {len(side.strides)} strides for {rank} lengths")
        if min(*side.strides, *side.offsets, side.distance or 0) < 0:
            raise WrongCallError(f"the {name} has a negative stride, distance or offset")
        for box in side.boxes:
            if {len(box.lower), len(box.upper), len(box.strides)} != {rank + 1}:
                raise WrongCallError(f"each vector of a brick must have {rank + 1} entries")
            if any(lower > upper for lower, upper in zip(box.lower, box.upper, strict=True)):
                raise WrongCallError(f"a brick's lower corner {box.lower} is past its upper one")

    def is_complex(self, output: bool) -> bool:
        return self.kind.form.sides[output] != "R"

    def dtype(self, output: bool) -> np.dtype[Any]:
        """Return the type of a stored real number."""
        name = (self.target if output else self.source).stored_type
        return STORED_TYPES[name] if name else self.precision.dtype

    @property
    def has_other_types(self) -> bool:
        """Whether it needs a type or a scale that rocFFT lacks."""
        return bool(self.source.stored_type or self.target.stored_type or self.is_rescaled)

    @property
    def is_halved(self) -> bool:
        """Whether one side is real and the other half a spectrum."""
        return self.kind.is_halved

    @property
    def is_inverse(self) -> bool:
        return self.kind in (TransformKind.INVERSE, TransformKind.REAL_INVERSE)

    @property
    def is_distributed(self) -> bool:
        return self.devices > 1 or bool(self.source.boxes or self.target.boxes)

    def shape(self, output: bool) -> tuple[int, ...]:
        *outer, last = self.lengths
        last = last // 2 + 1 if self.is_halved and self.is_complex(output) else last
        return self.batch, *outer, last

    @property
    def transformed(self) -> tuple[int, ...]:
        """The lengths along `axes`."""
        return self.lengths[:1] if self.kind is TransformKind.FIRST_AXIS else self.lengths

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.transformed) + 1))

    def nbytes(self, output: bool) -> int:
        parts = 2 if self.is_complex(output) else 1
        return math.prod(self.shape(output)) * parts * self.dtype(output).itemsize

    @property
    def operations(self) -> float:
        """By convention 5 N log2 N a complex transform, and half of that a real one."""
        share = (2 if self.kind in FILTERS else 1) * (1 if self.kind.form.sides == "CC" else 0.5)
        values = self.batch * math.prod(self.lengths)
        return share * 5 * values * math.log2(math.prod(self.transformed))

    @property
    def packed(self) -> TransformSpec:
        """The same sums, out of place and with no gaps."""
        return TransformSpec(self.kind, self.lengths, self.precision, self.batch)

    @property
    def amplitude(self) -> float:
        """The power of two by which to multiply the noise, so that float16 holds the result."""
        if self.is_rescaled:
            return 2.0**15
        if self.dtype(True) != np.float16:
            return 1.0
        keeps_size = self.kind in FILTERS + CONVOLUTIONS
        gain = abs(self.scale) * (1 if keeps_size else math.sqrt(math.prod(self.transformed)))
        if self.kind.form.sides == "RR" and not keeps_size:
            gain *= math.sqrt(2) ** (len(self.lengths) - 1)
        bits = math.ceil(math.log2(gain))
        return 2.0 ** min(max(0, -6 - bits), 12 - bits, 16)

    def call(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """Return the public function and its keywords, but for the input, `out` and `params`."""
        form = self.kind.form
        options: dict[str, Any] = {"axes": self.axes, **form.keywords}
        if form.sides == "HR":
            options["s"] = self.lengths
        if self.kind in FILTERS:
            options["spectral"] = _filtered
        if self.scale != 1 or self.is_rescaled:
            options["scale"] = "auto" if self.is_rescaled else self.scale
        if self.source.stored_type:
            options["precision"] = "double" if self.precision is Precision.DOUBLE else "single"
        if self.callbacks:
            options["store"] = _alternating
        if self.kind in CONVOLUTIONS:
            # Half as long as the input along each axis, and of about unit energy.
            taps = self._noise([1, *(length // 2 + 1 for length in self.lengths)])
            options["in2"] = taps * math.sqrt(12 / taps.size)
        elif self.callbacks:
            options["load"] = _weighted
        return getattr(fusefft, form.function), options

    def parameters(self) -> dict[str, NDArray[Any]]:
        """Return the host arrays that the callbacks take."""
        arrays: dict[str, NDArray[Any]] = {}
        if self.callbacks and self.kind not in CONVOLUTIONS:
            weights = np.array([1, -0.5, 0.5, -1, 1], self.precision.computed)
            arrays["weights"] = np.resize(weights, self.shape(False)[-1])
        if self.kind in FILTERS:
            *outer, last = self.lengths
            bins = last if self.kind is TransformKind.FILTER else last // 2 + 1
            arrays["response"] = self._noise([*outer, bins])
        return arrays

    def _noise(self, shape: list[int]) -> NDArray[Any]:
        """Return a filter's response or a convolution's taps, the same in every process."""
        computed = self.precision.computed
        parts = np.random.default_rng(0).random((*shape, 2), computed) - 0.5
        if self.kind is not TransformKind.REAL_CONVOLUTION:
            parts = parts.view(computed.char.upper())
        return np.ascontiguousarray(parts[..., 0])
