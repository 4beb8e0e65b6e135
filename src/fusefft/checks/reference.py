"""The right answer, one precision up, and how far from it a result may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusefft.checks.transform import Kind, Precision, Transform

HALF_GATE = 3e-4
FEWEST_VALUES = 4096
"""The gate bounds a mean, which fewer values than this would scatter too widely."""

SAMPLED_BINS = 64
_STEP = 2048
_SLAB = 1 << 21


def wide_type(precision: Precision) -> np.dtype[Any]:
    return np.dtype(np.longdouble if precision is Precision.DOUBLE else np.float64)


def _is_smooth(length: int) -> bool:
    for prime in (2, 3, 5, 7, 11, 13):
        while length % prime == 0:
            length //= prime
    return length == 1


def gate(transform: Transform) -> float:
    """The largest relative L2 error that passes."""
    if transform.precision is Precision.HALF:
        return HALF_GATE
    unit = float(np.finfo(transform.precision.dtype).eps) / 2
    factor = 1.25 if all(map(_is_smooth, transform.transformed)) else 3
    stages = max(4, math.log2(math.prod(transform.transformed)))
    # The errors of two transforms add in squares: a filter's own two, or ours and that of a
    # reference on a machine whose long double is only double.
    transforms = 2 if transform.kind is Kind.FILTER else 1
    transforms *= 2 if np.finfo(wide_type(transform.precision)).eps / 2 == unit else 1
    return factor * unit * math.sqrt(stages * transforms)


def joined(parts: Sequence[NDArray[Any]], real_type: np.dtype[Any]) -> NDArray[Any]:
    """Real numbers from one part, and complex ones from two."""
    if len(parts) == 1:
        return parts[0].astype(real_type)
    values = np.empty(parts[0].shape, np.promote_types(real_type, np.complex64))
    values.real, values.imag = parts
    return values


def _cosine_transform(values: NDArray[Any], axis: int) -> NDArray[Any]:
    values = np.moveaxis(values, axis, -1)
    length = values.shape[-1]
    spectrum = np.fft.rfft(values, 2 * length)[..., :length]
    turned = spectrum * _roots(np.arange(length), 4 * length, values.dtype)
    return np.asarray(np.moveaxis(2 * turned.real, -1, axis))


def _roots(exponents: NDArray[Any], order: int, real_type: np.dtype[Any]) -> NDArray[Any]:
    angles = (exponents % order).astype(real_type) / order * (-8 * np.arctan(real_type.type(1)))
    return joined([np.cos(angles), np.sin(angles)], real_type)


def _loaded(transform: Transform, values: NDArray[Any]) -> Any:
    load = transform.call()[1].get("load")
    return load(values, transform.parameters()["weights"]) if load else values


def _stored(transform: Transform, values: NDArray[Any], index: Sequence[Any]) -> Any:
    store = transform.call()[1].get("store")
    return store(values * transform.scale, index) if store else values * transform.scale


def expected(
    transform: Transform, parts: Sequence[NDArray[Any]], first_row: int, fft: Any = np.fft
) -> NDArray[Any]:
    """The output for some consecutive rows of the batch. `fft` is a module like `numpy.fft`."""
    values = _loaded(transform, joined(parts, wide_type(transform.precision)))
    axes = transform.axes
    match transform.kind:
        case Kind.FORWARD | Kind.FIRST_AXIS:
            values = fft.fftn(values, axes=axes)
        case Kind.INVERSE:
            values = fft.ifftn(values, axes=axes, norm="forward")
        case Kind.REAL_FORWARD:
            values = fft.rfftn(values, axes=axes)
        case Kind.REAL_INVERSE:
            values = fft.irfftn(values, transform.lengths, axes=axes, norm="forward")
        case Kind.FILTER:
            spectrum = fft.fftn(values, axes=axes) * transform.parameters()["response"]
            values = fft.ifftn(spectrum, axes=axes)
        case Kind.DCT:
            for axis in axes:
                values = _cosine_transform(values, axis)
    rows, *index = np.indices(values.shape, sparse=True)
    return np.asarray(_stored(transform, values, [rows + first_row, *index]))


def expected_at(
    transform: Transform, parts: Sequence[NDArray[Any]], row: int, bins: Sequence[NDArray[Any]]
) -> NDArray[Any]:
    """Some outputs of one row, as the sums that define them. `bins` has an array an axis."""
    wide, sign = wide_type(transform.precision), -1 if transform.is_inverse else 1
    values = _loaded(transform, joined(parts, np.promote_types(parts[0].dtype, np.float32)))[0]
    length, extent = transform.lengths[-1], values.shape[-1]
    if transform.kind is Kind.REAL_INVERSE:
        values[..., 1 : (length + 1) // 2] *= 2  # each stands for its mirror image too
    lines, step = values.reshape(-1, extent), min(_STEP, extent)
    # Position a * step + b has the root of a * step times that of b: two matrix products.
    inner = _roots(np.outer(np.arange(step), sign * bins[-1]), length, wide)
    sums: Any = np.zeros((len(lines), len(bins[-1])), inner.dtype)
    width = step * max(1, _SLAB // (step * len(lines)))
    for start in range(0, extent, width):
        slab = lines[:, start : start + width]
        slab = np.pad(slab, [(0, 0), (0, -slab.shape[1] % step)]).astype(inner.dtype)
        partial = (slab.reshape(-1, step) @ inner).reshape(len(lines), -1, len(bins[-1]))
        places = start + step * np.arange(partial.shape[1])
        sums += (partial * _roots(np.outer(places, sign * bins[-1]), length, wide)).sum(axis=1)
    for length, chosen in zip(transform.lengths[-2::-1], bins[-2::-1], strict=True):
        roots = _roots(np.outer(np.arange(length), sign * chosen), length, wide)
        sums = (sums.reshape(-1, length, len(chosen)) * roots).sum(axis=1)
    result = sums[0] if transform.is_complex(True) else sums[0].real
    return np.asarray(_stored(transform, result, [row, *bins]))


@dataclass
class Deviation:
    """Gathers the differences between results and their references."""

    values: int = 0
    squared_error: float = 0.0
    squared_reference: float = 0.0
    largest_error: float = 0.0
    largest_reference: float = 0.0

    def add(self, parts: Sequence[NDArray[Any]], reference: NDArray[Any]) -> None:
        self.values += reference.size
        for part, wanted in zip(parts, (reference.real, reference.imag), strict=False):
            with np.errstate(all="ignore"):
                error = np.abs(part - wanted)
                self.squared_error += float(np.square(error).sum())
            self.squared_reference += float(np.square(wanted).sum())
            self.largest_error = max(self.largest_error, float(error.max()))
            self.largest_reference = max(self.largest_reference, float(np.abs(wanted).max()))

    @property
    def relative_l2(self) -> float:
        """Infinite where a result is not a number."""
        ratio = self.squared_error / self.squared_reference
        return math.inf if math.isnan(ratio) else math.sqrt(ratio)

    def linf_epsilon(self, length: int) -> float | None:
        """rocFFT's figure, which is undefined for a length of 1."""
        if length == 1:
            return None
        return self.largest_error / self.largest_reference / math.log(length)


def compare_row(
    transform: Transform,
    inputs: Sequence[NDArray[Any]],
    outputs: Sequence[NDArray[Any]],
    row: int,
    deviation: Deviation,
) -> None:
    """Add a sample of the bins of one row that is too long for a whole reference."""
    generator = np.random.default_rng(row)
    bins = [generator.integers(extent, size=SAMPLED_BINS) for extent in transform.shape(True)[1:]]
    wanted = expected_at(transform, inputs, row, bins)
    deviation.add([part[0][tuple(bins)] for part in outputs], wanted)
