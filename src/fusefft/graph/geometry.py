"""Works out what `n`, `s`, `axes`, `norm` and the like mean for an array of a given shape.

Everything here is a pure function of shapes. The exception types and the key phrases of the
messages are SciPy's, because programs match on them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from numbers import Number
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from fusefft.model.problem import Kind

Shape = tuple[int, ...]

MOST_AXES = 64
LONGEST = 2**40
"""The longest transform along one axis."""


class Request(NamedTuple):
    """A function's name and those of its own arguments that shape the transform.

    Attributes:
        lengths, axes: A 1-D function's `n` and `axis`, or an n-D one's `s` and `axes` as tuples.
            The 2-D functions go under the names of the n-D ones.
    """

    function: str
    lengths: Any
    axes: Any
    norm: str | None = None
    trig_type: int = 0
    orthogonalize: bool | None = None
    real: bool | None = None
    mode: str = ""


class Geometry(NamedTuple):
    """A transform with its arguments normalised. Fields that a Problem has mean the same there.

    Attributes:
        shape, is_complex: Those of the result, before any `store`.
        factor: The normalisation.
    """

    kind: Kind
    axes: Shape
    lengths: Shape
    shape: Shape
    is_complex: bool
    factor: float = 1.0
    inverse: bool = False
    trig_type: int = 0
    orthogonalize: bool = False
    center: bool = False
    starts: Shape = ()


FAMILIES = {
    "fft": (Kind.COMPLEX, False),
    "ifft": (Kind.COMPLEX, True),
    "rfft": (Kind.REAL, False),
    "ihfft": (Kind.REAL, True),
    "hfft": (Kind.HERMITIAN, False),
    "irfft": (Kind.HERMITIAN, True),
    "dct": (Kind.COSINE, False),
    "idct": (Kind.COSINE, True),
    "dst": (Kind.SINE, False),
    "idst": (Kind.SINE, True),
}
"""The kind of each 1-D function, and whether it counts as an inverse. An "n" makes it n-D."""


def integer(value: Any) -> int:
    """Convert as `operator.index` does, but leave a length that PyTorch keeps symbolic."""
    kind = type(value)
    return value if kind is int or kind.__name__ == "SymInt" else operator.index(value)


def integers(value: Any, name: str) -> Shape | None:
    """Convert an n-D function's `s` or `axes` to a tuple."""
    if value is None:
        return None
    if type(value) is tuple:
        for item in value:
            if type(item) is not int:
                break
        else:
            return value
    try:
        if type(value) is not list and isinstance(value, Number):
            value = (value,)
        return tuple([integer(item) for item in value])
    except TypeError as error:
        raise ValueError(f"{name} must be a scalar or iterable of integers") from error


def geometry_of(request: Request, shape: Shape, is_complex: bool, center: bool = False) -> Geometry:
    """Normalise a transform or filter of an input that is complex, or not, after `load`."""
    if len(shape) > MOST_AXES:
        raise ValueError(f"an array may have at most {MOST_AXES} axes, not {len(shape)}")
    if request.function == "fftfilter":
        return _filter(request, shape, is_complex)
    family = request.function.removesuffix("n")
    kind, inverse = FAMILIES[family]
    if request.norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(
            f'Invalid norm value {request.norm!r}, should be "backward", "ortho" or "forward"'
        )
    if kind is Kind.REAL and is_complex:
        raise TypeError("x must be a real sequence, and stay one after any load callback")
    if center and kind is not Kind.COMPLEX:
        raise ValueError("center=True is for the complex transforms only")
    if family == request.function:
        axes, lengths = _one_axis(shape, request.lengths, request.axes, kind)
    else:
        axes, lengths = many_axes(shape, request.lengths, request.axes)
        if kind in (Kind.REAL, Kind.HERMITIAN):
            _need_an_axis(axes)
        if kind is Kind.HERMITIAN and request.lengths is None:
            lengths = (*lengths[:-1], max(1, 2 * (lengths[-1] - 1)))
    if kind in (Kind.COSINE, Kind.SINE):
        plain = Geometry(kind, axes, lengths, resized(shape, axes, lengths), is_complex)
        return _with_type(plain, request, inverse) if axes else plain._replace(kind=Kind.COMPLEX)
    return Geometry(
        kind,
        axes,
        lengths,
        resized(shape, axes, half_spectrum(lengths) if kind is Kind.REAL else lengths),
        is_complex=kind is not Kind.HERMITIAN if axes else is_complex,
        factor=normalisation(request.norm, inverse, math.prod(lengths)),
        inverse=inverse and bool(axes),
        center=center and bool(axes),
    )


def check_length(lengths: Sequence[int]) -> None:
    if (longest := max(lengths, default=0)) > LONGEST:
        raise ValueError(f"a transform may be at most 2**40 long, not {longest}")


def check_out_shape(found: Shape, wanted: Shape) -> None:
    if found != wanted:
        raise ValueError(f"out has the shape {found}, but the result has {wanted}")


def resized(shape: Shape, axes: Sequence[int], extents: Sequence[int]) -> Shape:
    changed = dict(zip(axes, extents, strict=True))
    return tuple(changed.get(axis, extent) for axis, extent in enumerate(shape))


def half_spectrum(lengths: Shape) -> Shape:
    return (*lengths[:-1], lengths[-1] // 2 + 1)


def spectrum_shape(geometry: Geometry) -> Shape:
    """Return the shape that a filter's `spectral` sees."""
    is_half = geometry.kind is Kind.REAL_FILTER
    extents = half_spectrum(geometry.lengths) if is_half else geometry.lengths
    return resized(geometry.shape, geometry.axes, extents)


def normalisation(norm: str | None, inverse: bool, points: int) -> float:
    if norm == "ortho":
        return math.isqrt(2**256 // points) / 2**128  # rounded once, where 1 / sqrt rounds twice
    return 1 / points if inverse != (norm == "forward") else 1.0


def many_axes(shape: Shape, lengths: Shape | None, axes: Shape | None) -> tuple[Shape, Shape]:
    """Return the axes, none of them negative, and the length along each."""
    rank = len(shape)
    if axes is None:
        count = rank if lengths is None else len(lengths)
        if count > rank:
            raise ValueError("shape requires more axes than are present")
        axes = tuple(range(rank - count, rank))
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"axes exceeds dimensionality of input: {axes} of {rank} axes")
    axes = tuple(axis % rank for axis in axes)
    if len(set(axes)) < len(axes):
        raise ValueError("all axes must be unique")
    if lengths is None or not axes:
        lengths = (-1,) * len(axes)
    if len(lengths) != len(axes):
        raise ValueError("when given, axes and shape arguments have to be of the same length")
    chosen = [shape[axis] if n == -1 else n for axis, n in zip(axes, lengths, strict=True)]
    if any(length < 1 for length in chosen):
        raise ValueError(f"invalid number of data points ({chosen}) specified")
    return axes, tuple(chosen)


def half_turns(shape: Shape, axes: Any, direction: int, held_back: int = 0) -> tuple[Shape, Shape]:
    """Find the shifts and axes by which `fftshift` rolls. The last `held_back` are left out."""
    rank = len(shape) - held_back
    axes = range(rank) if axes is None else normalize_axis_tuple(axes, rank, allow_duplicate=True)
    return tuple([direction * (shape[axis] // 2) for axis in axes]), tuple(axes)


def _one_axis(shape: Shape, length: int | None, axis: int, kind: Kind) -> tuple[Shape, Shape]:
    if not -len(shape) <= axis < len(shape):
        raise IndexError(f"axis {axis} is out of range for an array of {len(shape)} axes")
    word = "invalid"
    if length is None:
        length = shape[axis]
        if kind is Kind.HERMITIAN:
            length, word = 2 * (length - 1), "Invalid"  # SciPy has the capital in this one case
    if length < 1:
        raise ValueError(f"{word} number of data points ({length}) specified")
    return (axis % len(shape),), (length,)


def _need_an_axis(axes: Shape) -> None:
    if not axes:
        raise ValueError("at least 1 axis must be transformed")


def _with_type(plain: Geometry, request: Request, inverse: bool) -> Geometry:
    """Add its type, its factor and its weights to a DCT or DST."""
    kind, trig_type = plain.kind, request.trig_type
    if trig_type not in (1, 2, 3, 4):
        raise ValueError(f"invalid {kind.upper()} type {trig_type}; it must be 1, 2, 3 or 4")
    if inverse and trig_type in (2, 3):
        trig_type = 5 - trig_type
    ends = 0 if trig_type != 1 else -1 if kind is Kind.COSINE else 1
    period = math.prod(2 * (length + ends) for length in plain.lengths)
    if period == 0 and 0 not in plain.shape:
        raise RuntimeError("zero-length FFT requested: a DCT of type 1 needs at least 2 points")
    orthogonalize = request.orthogonalize
    if orthogonalize is None:
        orthogonalize = request.norm == "ortho"
    has_weights = trig_type in (2, 3) or ends < 0
    return plain._replace(
        factor=normalisation(request.norm, inverse, period or 1),
        trig_type=trig_type,
        orthogonalize=bool(orthogonalize) and has_weights,
    )


def _filter(request: Request, shape: Shape, is_complex: bool) -> Geometry:
    if request.real and is_complex:
        raise TypeError("x must be a real sequence for real=True, also after any load callback")
    is_real = not is_complex if request.real is None else request.real
    axes, lengths = many_axes(shape, request.lengths, request.axes)
    _need_an_axis(axes)
    kept = [min(shape[axis], length) for axis, length in zip(axes, lengths, strict=True)]
    return Geometry(
        Kind.REAL_FILTER if is_real else Kind.FILTER,
        axes,
        lengths,
        resized(shape, axes, kept),
        is_complex=not is_real,
        factor=1 / math.prod(lengths),
        starts=(0,) * len(axes),
    )
