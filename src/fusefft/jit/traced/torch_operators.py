"""PyTorch's operators on traced arrays, by their names in ATen.

A rule gives the values alone. PyTorch itself checks the arguments and says what the result's type
is, and an operator that it composes of others needs no rule. Where a function has a kink, the rule
is written so that its derivative there is PyTorch's.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fusefft.graph import operations
from fusefft.graph.geometry import resized
from fusefft.jit.traced import transforms, views
from fusefft.jit.traced.array import FUNCTIONS, TracedArray, new_array, traced
from fusefft.jit.traced.trace import refuse

Rules = dict[str, Callable[..., Any]]


def _along(x: TracedArray, dim: int, entry: Any) -> tuple[Any, ...]:
    """Make the key that applies one entry of an index along an axis."""
    return *[slice(None)] * (dim % x.ndim), entry, ...


def _reshaped(x: TracedArray, shape: Sequence[int]) -> TracedArray:
    return x.viewed(views.Reshaped(np.broadcast_to(0, x.shape).reshape(shape).shape), None)


def _squeezed(x: TracedArray, dim: Any = None) -> TracedArray:
    dims = range(x.ndim) if dim is None or not x.ndim else np.atleast_1d(dim) % x.ndim
    return _reshaped(x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in dims])


def _expanded(x: TracedArray, size: Sequence[int], implicit: bool = False) -> Any:
    shape = np.broadcast_shapes(x.shape, tuple(map(abs, size)))
    return x if shape == x.shape else np.broadcast_to(x, shape)


def _unfolded(x: Any, dim: int, size: int, step: int) -> Any:
    return np.lib.stride_tricks.sliding_window_view(x, size, dim)[_along(x, dim, np.s_[::step])]


def _mapped(name: str, x: TracedArray) -> TracedArray:
    return x.viewed(views.Mapped(name), x.element_strides)


VIEWS: Rules = {
    "alias": lambda x: x,
    "detach": partial(_mapped, "detach"),
    "_conj": partial(_mapped, "conjugate"),
    "real": lambda x: x.real,
    "imag": lambda x: x.imag,
    "view_as_real": lambda x: x[..., None].view(x.real.dtype),
    "view_as_complex": lambda x: x.view(np.result_type(x.dtype, np.complex64))[..., 0],
    "view": _reshaped,
    "_unsafe_view": _reshaped,
    "squeeze": _squeezed,
    "unsqueeze": np.expand_dims,
    "expand": _expanded,
    "permute": np.transpose,
    "transpose": lambda x, first, second: np.swapaxes(x, first, second) if x.ndim else x,
    "t": np.transpose,
    "diagonal": np.diagonal,
    "select": lambda x, dim, index: x[_along(x, dim, index)],
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[
        _along(x, dim, slice(start, end, step))
    ],
    "split": lambda x, size, dim=0: np.split(x, range(size, x.shape[dim], size), dim),
    "split_with_sizes": lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes[:-1], dtype=int), dim),
    "unbind": lambda x, dim=0: [x[_along(x, dim, at)] for at in range(x.shape[dim])],
    "unfold": _unfolded,
}
"""The operators whose results share their first operand's memory."""


def _padded(x: Any, pad: Sequence[int], mode: Any = "constant", value: Any = None) -> Any:
    """Pad as PyTorch does: the last axis comes first, and a negative width crops."""
    widths = np.reshape([*pad, *[0] * (2 * x.ndim - len(pad))], (-1, 2))[::-1]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    kept = tuple(slice(before, -after or None) for before, after in (-widths).clip(0).tolist())
    if mode == "wrap":  # this mode alone crops first
        x, kept = x[kept], ()
    return FUNCTIONS[np.pad](x, widths.clip(0), mode, constant_values=value or 0)[kept]


def _overlap_added(frames: Any, sizes: Sequence[int], dim: int, size: int, step: int) -> Any:
    """Add up the frames that `unfold` makes, each at its own place."""
    dim, hops = dim % len(sizes), -(-size // step)
    frames = _padded(np.moveaxis(frames, dim, -2), [0, hops * step - size])
    pieces = np.split(frames, hops, -1)
    total: Any = sum(_padded(x, [0, 0, n, hops - 1 - n]) for n, x in enumerate(pieces))
    total = total.reshape(*total.shape[:-2], -1)
    total = np.moveaxis(_padded(total, [0, sizes[dim] - total.shape[-1]]), -1, dim)
    return np.broadcast_to(total, sizes)  # `istft` has one envelope for a whole batch


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _put(x: TracedArray, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if accumulate:
        refuse("index_put with accumulate=True")
    x = x.copy()
    x[_key(indices)] = values
    return x


def _gathered(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    if not x.ndim:
        return np.broadcast_to(x, index.shape)
    box = resized(index.shape, [dim % x.ndim], [x.shape[dim]])
    return np.take_along_axis(x[tuple(map(slice, box))], index, dim)


def _axes(x: TracedArray, dim: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim) if dim in (None, []) or not x.ndim else np.atleast_1d(dim).tolist())


def _reduced(function: Any, x: Any, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    return function(x, _axes(x, dim), keepdims=keepdim)


def _place(function: Any, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return function(x, dim if x.ndim else None, keepdims=keepdim)


def _extreme_and_place(function: Any, x: Any, dim: int, keepdim: bool = False) -> Any:
    """Pick the element at the place, so that of equal ones it alone gets a gradient."""
    if not x.ndim:
        return x, function(x)
    place, here = function(x, dim, keepdims=True), operations.arange(x.shape, dim % x.ndim)
    value = np.where(new_array(here) == place, x, np.zeros_like(x)).sum(dim, keepdims=keepdim)
    return value, place.reshape(value.shape)


_FFTS: dict[str, tuple[Any, ...]] = {
    "": (None, -1, None),
    "2": (None, (-2, -1), None),
    "n": (None, None, None),
}
"""By the end of a transform's name, the defaults of its lengths, its axes and its norm."""


def _transformed(family: str, ending: str, x: TracedArray, *given: Any) -> Any:
    lengths, axes, norm = given + _FFTS[ending][len(given) :]
    if ending:
        family, lengths, axes = f"{family}n", lengths and tuple(lengths), axes and tuple(axes)
    return transforms.transform((family, lengths, axes, norm), [x], None, {})


TRANSFORMS: Rules = {
    f"fft_{family}{ending}": partial(_transformed, family, ending)
    for family in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for ending in _FFTS
}

UNPROMOTED: Rules = {
    "clone": lambda x, memory_format=None: x,
    "pad": _padded,
    "constant_pad_nd": lambda x, pad, value=0: _padded(x, pad, value=value),
    "flip": lambda x, dims: np.flip(x, dims) if x.ndim else x,
    "roll": lambda x, shifts, dims=None: np.roll(x, shifts, dims or None),
    "repeat": np.tile,
    "where.self": np.where,
    "masked_fill": lambda x, mask, value: np.where(mask, np.full_like(x, value), x),
    "index": lambda x, indices: traced(x)[_key(indices)],
    "index_put": _put,
    "index_select": lambda x, dim, index: np.take(traced(x), np.atleast_1d(index), dim),
    "gather": _gathered,
    "argmax": partial(_place, np.argmax),
    "argmin": partial(_place, np.argmin),
    "max.dim": partial(_extreme_and_place, np.argmax),
    "min.dim": partial(_extreme_and_place, np.argmin),
    "any": partial(_reduced, np.any),
    "all": partial(_reduced, np.all),
}
"""The operators that take their operands in the types that those have."""


def _divided(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return np.trunc(x / y) if np.result_type(x, y).kind == "f" else (x - np.fmod(x, y)) // y
    return x // y if rounding_mode else x / y


def _clamped(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.where((x < low) | (low != low), low, x)
    return x if high is None else np.where((x > high) | (high != high), high, x)


def _root(x: Any) -> Any:
    """Take the square root of a sum of squares, with no derivative where that is zero."""
    return np.where(x == 0, 0, np.sqrt(np.where(x == 0, 1, x)))


def _norm(x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    if order != 2:
        return np.linalg.vector_norm(x, axis=_axes(x, dim), keepdims=keepdim, ord=order)
    return _root(_reduced(np.sum, (x * x.conj()).real, dim, keepdim))


def _variance(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return np.var(x, _axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)


def _special(name: str, x: TracedArray) -> TracedArray:
    """Apply one of the functions that SciPy has and NumPy lacks."""
    if x.dtype.kind == "c":
        refuse(f"{name} of complex numbers")
    return new_array(operations.elementwise(name, [x.node], x.node.dtype), x)


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    bounded = _clamped(x * beta, None, threshold)
    return np.where(x * beta > threshold, x, np.log1p(np.exp(bounded)) / beta)


def _elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * np.where(x > 0, x, alpha * np.expm1(_clamped(x, None, 0) * input_scale))


def _einsum(equation: str, operands: Sequence[Any], path: Any = None) -> Any:
    return np.einsum(equation, *map(traced, operands))


def _times(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


COMPARISONS: Rules = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
"""Their operands are first converted to a common type."""

_AS_IN_NUMPY = """
    abs ceil copysign cos cosh deg2rad exp exp2 expm1 floor floor_divide fmax fmin fmod hypot
    isfinite isinf isnan log log10 log1p log2 logaddexp logical_and logical_not logical_or
    logical_xor matmul maximum minimum rad2deg reciprocal remainder round signbit sin sinh sqrt tan
    tanh trunc acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
"""

PROMOTED: Rules = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **TRANSFORMS,
    **{name: partial(_reduced, getattr(np, name)) for name in ("sum", "prod", "mean")},
    **dict.fromkeys(["amax", "max.default"], partial(_reduced, np.max)),
    **dict.fromkeys(["amin", "min.default"], partial(_reduced, np.min)),
    **dict.fromkeys(["mm", "bmm", "mv", "dot"], np.matmul),
    **dict.fromkeys(["conj_physical", "_conj_physical"], np.conjugate),
    "add": lambda x, y, alpha=1: x + _times(y, alpha),
    "sub": lambda x, y, alpha=1: x - _times(y, alpha),
    "rsub": lambda x, y, alpha=1: y - _times(x, alpha),
    "mul": np.multiply,
    "div": _divided,
    "neg": np.negative,
    "pow": lambda x, y: x**y,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": lambda x: np.where(x != x, 0, np.sign(x)),
    "sgn": np.sign,
    "sinc": lambda x: np.where(x == 0, 1, np.sinc(np.where(x == 0, 1, x))),
    "angle": lambda x: np.angle(np.where(x == 0, 1, x)),
    "complex": lambda x, y: new_array(operations.from_parts(traced(x).node, traced(y).node)),
    "polar": lambda radius, angle: radius * np.exp(1j * angle),
    "erf": partial(_special, "erf"),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)) if x.dtype.kind == "c" else _special("expit", x),
    "relu": lambda x: np.where(x <= 0, 0, x),
    "hardtanh": lambda x, low=-1, high=1: np.where(x <= low, low, np.where(x >= high, high, x)),
    "softplus": _softplus,
    "elu": _elu,
    "clamp": _clamped,
    "clamp_min": _clamped,
    "clamp_max": lambda x, high: _clamped(x, None, high),
    "nan_to_num": lambda x, nan=None, *infinite: np.nan_to_num(x, True, nan or 0, *infinite),
    "cat": lambda xs, dim=0: np.concatenate([x for x in xs if x.shape != (0,)] or xs, dim),
    "stack": np.stack,
    "unfold_backward": _overlap_added,
    "var.correction": _variance,
    "std.correction": lambda *given, **named: _root(_variance(*given, **named)),
    "var_mean.correction": lambda x, dim=None, correction=None, keepdim=False: (
        _variance(x, dim, correction, keepdim),
        _reduced(np.mean, x, dim, keepdim),
    ),
    "linalg_vector_norm": _norm,
    "linalg_cross": lambda x, y, dim=-1: np.cross(x, y, axis=dim),
    "vdot": np.vdot,
    "einsum": _einsum,
    "linear": lambda x, weight, bias=None: x @ weight.T + (0 if bias is None else bias),
}
"""The operators whose operands are first converted to the precision of the result."""

FILLS: Rules = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], lambda *_: 0),
    **dict.fromkeys(["empty", "empty_like", "new_empty", "empty_strided"], lambda *_: 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_: 1),
    **dict.fromkeys(["full", "full_like", "new_full", "fill"], lambda *given: given[-1]),
    "copy": lambda x, source, non_blocking=False: source,
    "_to_copy": lambda x: x,
}
"""The operators that assign a value to a new array. Their keywords only describe that array."""

DECOMPOSED = {
    *("gelu", "silu", "leaky_relu", "glu", "_softmax", "_log_softmax", "native_layer_norm"),
    *("lerp", "addcmul", "addcdiv", "addmm", "frac", "tril", "triu"),
    *("mse_loss", "smooth_l1_loss", "huber_loss", "norm", "logsumexp", "baddbmm"),
    *("softshrink", "hardshrink", "threshold", "celu", "mish", "_prelu_kernel", "rot90", "addmv"),
    *("hardswish", "hardsigmoid", "log_sigmoid_forward", "logit", "native_group_norm", "nansum"),
}
"""Those for which PyTorch's own decomposition has the right derivative too."""
