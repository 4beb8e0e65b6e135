"""Computes the right answer one precision up, and how far from it a result may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusefft.checks.kinds import CONVOLUTIONS, COSINES, FILTERS, TransformKind
from fusefft.checks.transform import Precision, TransformSpec

NARROW_GATES = {"float16": 3e-4, "bfloat16": 2.4e-3}
FEWEST_VALUES = 4096
"""The gate bounds a mean, which fewer values than this would scatter too widely."""

SAMPLED_BINS = 64
_STEP = 2048
_SLAB = 1 << 21


def wide_type(precision: Precision) -> np.dtype[Any]:
    """Return the real type in which the reference is computed."""
    return np.dtype(np.longdouble if precision is Precision.DOUBLE else np.float64)


def _is_smooth(length: int) -> bool:
    for prime in (2, 3, 5, 7, 11, 13):
        while length % prime == 0:
            length //= prime
    return length == 1


def gate(transform: TransformSpec) -> float:
    """Return the largest relative L2 error that passes."""
    if (stored := transform.dtype(True).name) in NARROW_GATES:
        return NARROW_GATES[stored]
    unit = float(np.finfo(transform.precision.dtype).eps) / 2
    lengths = transform.transformed
    if transform.kind in (TransformKind.DCT1, TransformKind.DST1):
        factored = [max(1, length + step) for length in lengths for step in (-1, 1)]
    else:  # a convolution is padded to a smooth length
        factored = [] if transform.kind in CONVOLUTIONS else list(lengths)
    factor = 1.25 if all(map(_is_smooth, factored)) else 3
    stages = max(4, math.log2(math.prod(lengths)))
    # The errors of several transforms add in squares: a filter's two, a convolution's three, and
    # as many again from the reference on a machine whose long double is only double.
    transforms = 2 if transform.kind in FILTERS else 3 if transform.kind in CONVOLUTIONS else 1
    transforms *= 2 if np.finfo(wide_type(transform.precision)).eps / 2 == unit else 1
    return factor * unit * math.sqrt(stages * transforms)


def joined(parts: Sequence[NDArray[Any]], real_type: np.dtype[Any]) -> NDArray[Any]:
    """Make real numbers of one part, and complex ones of two."""
    if len(parts) == 1:
        return parts[0].astype(real_type)
    values = np.empty(parts[0].shape, np.promote_types(real_type, np.complex64))
    values.real, values.imag = (part.astype(real_type, copy=False) for part in parts)
    return values


_SHIFTS = {
    TransformKind.DCT1: (0, 0),
    TransformKind.DCT2: (1, 0),
    TransformKind.DCT3: (0, 1),
    TransformKind.DCT4: (1, 1),
    TransformKind.DST1: (2, 2),
    TransformKind.DST2: (1, 2),
    TransformKind.DST3: (2, 1),
    TransformKind.DST4: (1, 1),
}
"""Twice the a and the b of `trigonometric`."""


def trigonometric(kind: TransformKind, values: NDArray[Any], axis: int, fft: Any) -> NDArray[Any]:
    """Return a DCT or DST along one axis.

    y[k] is the sum of 2 x[j] cos or sin(pi (j + a) (k + b) / m), which an FFT of 2 m gives.

    A point on a mirror, where j + a is 0 or m, counts once and not twice.
    """
    values, (twice_a, twice_b) = np.moveaxis(values, axis, -1), _SHIFTS[kind]
    length, real_type = values.shape[-1], values.dtype
    m = length + {TransformKind.DCT1: -1, TransformKind.DST1: 1}.get(kind, 0)
    positions = np.arange(length)
    counted = values * np.where((2 * positions + twice_a) % (2 * m), 2, 1)
    sums = fft.fft(counted * _roots(2 * positions * twice_b, 8 * m, real_type), 2 * m)[..., :length]
    sums *= _roots(twice_a * (2 * positions + twice_b), 8 * m, real_type)
    return np.asarray(np.moveaxis(sums.real if kind in COSINES else -sums.imag, -1, axis))


def _convolved(values: NDArray[Any], taps: NDArray[Any], fft: Any) -> NDArray[Any]:
    """Return the middle of the linear convolution along all axes but the batch's."""
    pairs = list(zip(values.shape[1:], taps.shape[1:], strict=True))
    full, axes = [n + m - 1 for n, m in pairs], range(1, values.ndim)
    product = fft.fftn(values, full, axes) * fft.fftn(taps.astype(values.dtype), full, axes)
    middle = [slice((m - 1) // 2, (m - 1) // 2 + n) for n, m in pairs]
    result = np.asarray(fft.ifftn(product, axes=axes)[(slice(None), *middle)])
    return result if np.iscomplexobj(values) else result.real


def _roots(exponents: NDArray[Any], order: int, real_type: np.dtype[Any]) -> NDArray[Any]:
    angles = (exponents % order).astype(real_type) / order * (-8 * np.arctan(real_type.type(1)))
    return joined([np.cos(angles), np.sin(angles)], real_type)


def _loaded(transform: TransformSpec, values: NDArray[Any]) -> Any:
    load = transform.call()[1].get("load")
    return load(values, transform.parameters()["weights"]) if load else values


def _stored(transform: TransformSpec, values: NDArray[Any], index: Sequence[Any]) -> Any:
    store = transform.call()[1].get("store")
    return store(values * transform.scale, index) if store else values * transform.scale


def expected(
    transform: TransformSpec, parts: Sequence[NDArray[Any]], first_row: int, fft: Any = np.fft
) -> NDArray[Any]:
    """Return the output for consecutive rows of the batch. `fft` is like `numpy.fft`."""
    values = _loaded(transform, joined(parts, wide_type(transform.precision)))
    axes = transform.axes
    match transform.kind:
        case TransformKind.FORWARD | TransformKind.FIRST_AXIS:
            values = fft.fftn(values, axes=axes)
        case TransformKind.INVERSE:
            values = fft.ifftn(values, axes=axes, norm="forward")
        case TransformKind.REAL_FORWARD:
            values = fft.rfftn(values, axes=axes)
        case TransformKind.REAL_INVERSE:
            values = fft.irfftn(values, transform.lengths, axes=axes, norm="forward")
        case TransformKind.CENTRED:
            values = np.fft.fftshift(fft.fftn(np.fft.ifftshift(values, axes), axes=axes), axes)
        case TransformKind.HFFT:
            values = fft.irfftn(values.conj(), transform.lengths, axes=axes, norm="forward")
        case TransformKind.IHFFT:
            values = fft.rfftn(values, axes=axes).conj()
        case TransformKind.FILTER:
            spectrum = fft.fftn(values, axes=axes) * transform.parameters()["response"]
            values = fft.ifftn(spectrum, axes=axes)
        case TransformKind.REAL_FILTER:
            spectrum = fft.rfftn(values, axes=axes) * transform.parameters()["response"]
            values = fft.irfftn(spectrum, transform.lengths, axes=axes)
        case TransformKind.CONVOLUTION | TransformKind.REAL_CONVOLUTION:
            values = _convolved(values, transform.call()[1]["in2"], fft)
        case _:
            for axis in axes:
                values = trigonometric(transform.kind, values, axis, fft)
    rows, *index = np.indices(values.shape, sparse=True)
    return np.asarray(_stored(transform, values, [rows + first_row, *index]))


def expected_at(
    transform: TransformSpec, parts: Sequence[NDArray[Any]], row: int, bins: Sequence[NDArray[Any]]
) -> NDArray[Any]:
    """Return some outputs of one row, as the sums that define them, for rocFFT's four kinds.

    Args:
        bins: An array of positions for each axis.
    """
    wide, sign = wide_type(transform.precision), -1 if transform.is_inverse else 1
    values = _loaded(transform, joined(parts, transform.precision.computed))[0]
    length, extent = transform.lengths[-1], values.shape[-1]
    if transform.kind is TransformKind.REAL_INVERSE:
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
        positions = start + step * np.arange(partial.shape[1])
        sums += (partial * _roots(np.outer(positions, sign * bins[-1]), length, wide)).sum(axis=1)
    for length, chosen in zip(transform.lengths[-2::-1], bins[-2::-1], strict=True):
        roots = _roots(np.outer(np.arange(length), sign * chosen), length, wide)
        sums = (sums.reshape(-1, length, len(chosen)) * roots).sum(axis=1)
    result = sums[0] if transform.is_complex(True) else sums[0].real
    return np.asarray(_stored(transform, result, [row, *bins]))


def ratio(error: float, size: float) -> float:
    """Return error / size, which is infinite for a NaN or for any error in all zeros."""
    if error == 0:
        return 0.0
    return math.inf if size == 0 or math.isnan(error / size) else error / size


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
            self.largest_error = float(np.maximum(self.largest_error, error.max()))  # keeps a NaN
            self.largest_reference = max(self.largest_reference, float(np.abs(wanted).max()))

    @property
    def relative_l2(self) -> float:
        """Infinite where a result is not a number."""
        return math.sqrt(ratio(self.squared_error, self.squared_reference))

    def linf_epsilon(self, length: int) -> float | None:
        """Return rocFFT's measure of the error, which is undefined for a length of 1."""
        if length == 1:
            return None
        return ratio(self.largest_error, self.largest_reference) / math.log(length)


def compare_row(
    transform: TransformSpec,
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
