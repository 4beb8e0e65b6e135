"""Evaluates a graph with NumPy, in double precision. It is what the kernels are checked against.

Floats of every width are held as float64 or complex128, and integers in their own types. A value
is rounded only where the graph asks for a 16-bit float, or a callback narrows it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fusefft.graph import fourier
from fusefft.graph.dtypes import DType, precision_of
from fusefft.graph.fourier import Array, from_parts, window
from fusefft.graph.geometry import Geometry, Shape
from fusefft.graph.indexing import positions
from fusefft.graph.nodes import (
    Arange,
    Constant,
    Elementwise,
    Input,
    Literal,
    Node,
    Number,
    Overlay,
    Reduce,
    SideArray,
    SideResult,
    Take,
    Transform,
    View,
    in_order,
    make_node,
    rebuilt,
)
from fusefft.ir import evaluate as expressions
from fusefft.ir.callback import AXIS_OF, COMBINED, ELEMENT, Callback
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Real
from fusefft.ir.scalar import Scalar
from fusefft.ir.sums import written_out
from fusefft.model.problem import Kind, Overflow

Perturb = Callable[[Array, Scalar, Any], Array]
"""``perturb(values, precision, size)`` imitates an operation's rounding errors, which are relative
to `size`. That is None where exact values are merely converted to the precision."""

FORMATS = {
    Scalar.FLOAT16: (11, -14, 16),
    Scalar.BFLOAT16: (8, -126, 128),
    Scalar.FLOAT32: (24, -126, 128),
    Scalar.FLOAT64: (53, -1022, 1024),
}
"""A float's significant bits, and the powers of two at which its normal numbers start and end."""

_LARGEST_PRODUCT = 1 << 22

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "complex": from_parts,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}
"""What NumPy lacks. It has all the other names, those of C's functions too."""

_EXACT = {
    *("const", "var", "parameter", "convert", "cast", "round", "neg", "select"),
    *("fabs", "floor", "ceil", "trunc", "rint", "fmin", "fmax", "copysign"),
    *("narrow", "where", "real", "imag", "complex", "negative", "conjugate", "maximum", "minimum"),
}
"""The operations, of expressions and of nodes, that add no error but that of a conversion."""


def evaluate(
    outputs: Sequence[Node], arguments: Mapping[int, Any], perturb: Perturb | None = None
) -> list[Array]:
    """Compute the outputs from the arrays and numbers that are passed at each position."""
    compute = partial(_node, arguments, perturb or (lambda values, precision, size: values))
    outputs = with_contractions(outputs)
    with np.errstate(all="ignore"):
        return _in_turn(in_order(outputs), outputs, compute)


class _Contraction(NamedTuple):
    """Sums the product of its two arguments along some axes, and never holds that product."""

    axes: Shape


def with_contractions(outputs: Sequence[Node]) -> list[Node]:
    """Give the graph as it is evaluated, in which a large matrix product is one node."""

    def rule(node: Node, args: Sequence[Node]) -> Node | None:
        is_sum = isinstance(node.operation, Reduce) and node.operation.name == "add"
        if not (
            is_sum and args[0].operation == Elementwise("multiply") and node.dtype.scalar.is_float
        ):
            return None
        contraction = make_node(
            _Contraction(node.operation.axes), args[0].args, node.shape, node.dtype
        )
        return contraction if math.prod(args[0].shape) > _LARGEST_PRODUCT else None

    return rebuilt(outputs, rule)


def rounded(values: Array, scalar: Scalar) -> Array:
    """Round to the nearest numbers of a floating-point type, but stay in double precision."""
    if np.iscomplexobj(values):
        return from_parts(rounded(values.real, scalar), rounded(values.imag, scalar))
    if not scalar.is_narrow:  # NumPy's own conversion is many times quicker
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(scalar.value).astype(np.float64)
    bits, lowest, highest = FORMATS[scalar]
    last_place = np.maximum(np.frexp(values)[1], lowest + 1) - bits
    result = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place)
    return np.asarray(result * np.where(np.frexp(result)[1] > highest, np.inf, 1))


def _in_turn(order: Iterable[Any], roots: Sequence[Any], compute: Callable[..., Any]) -> list[Any]:
    """Compute nodes or expressions in order, and forget each value after its last use."""
    order = list(order)
    last_user = {arg: node for node in order for arg in node.args} | dict.fromkeys(roots)
    values: dict[Any, Any] = {}
    for node in order:
        values[node] = compute(node, [values.get(arg) for arg in node.args])
        for arg in node.args:
            if last_user[arg] is node:
                values.pop(arg, None)
    return [values[root] for root in roots]


def _held_as(dtype: DType) -> Any:
    if dtype.is_complex:
        return np.complex128
    return np.float64 if dtype.scalar.is_float else dtype.scalar.value


def _function(name: str) -> Callable[..., Any]:
    return _FUNCTIONS.get(name) or getattr(np, name)


def _node(arguments: Mapping[int, Any], perturb: Perturb, node: Node, args: list[Any]) -> Array:
    held = _held_as(node.dtype)
    if node.is_empty:
        return np.empty(node.shape, held)
    size = None
    match node.operation:
        case Input(position) | Number(position):
            return np.asarray(arguments[position]).astype(held)
        case Constant(value) | Literal(value):
            return np.asarray(value).astype(held)
        case Arange():
            return np.arange(node.shape[0])
        case SideArray():
            return np.full(node.shape, np.nan, held)
        case SideResult():
            result = args[1]
        case View(index):
            return np.broadcast_to(args[0][tuple(at_positions(index, node.shape))], node.shape)
        case Overlay(index):
            *at, part = np.broadcast_arrays(*at_positions(index, args[1].shape), args[1])
            result = args[0].copy()
            result[*at, ...] = part
        case Take():
            return _gather(args[0], args[1:])
        case Elementwise("cast" | "narrow" | "detach"):
            result = args[0]
        case Elementwise(name):
            result = _function(name)(*args)
            size = None if name in _EXACT or not node.dtype.scalar.is_float else np.abs(result)
        case Reduce("argmax" | "argmin" as name, (axis,)):
            result = _function(name)(args[0], axis, keepdims=True)
        case Reduce(name, axes):
            result = _reduce(getattr(np, name), args[0], axes)
            if name == "add":
                size = np.abs(args[0]).sum(axes, keepdims=True)
            elif name == "multiply":
                size = np.abs(result) * (args[0].size // result.size)
        case _Contraction(axes):
            result, size = (
                _contracted(args[0], args[1], axes, part) for part in (np.asarray, np.abs)
            )
        case _:
            result = _transform(node, args, perturb)
    result = np.broadcast_to(np.asarray(result).astype(held, copy=False), node.shape)
    if not node.dtype.scalar.is_float or is_rescaled(node):
        return result
    result = perturb(result, precision_of(node.dtype), size)
    return rounded(result, node.dtype.scalar) if node.dtype.scalar.is_narrow else result


def is_rescaled(node: Node) -> bool:
    return isinstance(node.operation, Transform) and node.operation.overflow is Overflow.RESCALE


def at_positions(roots: Sequence[Expr], shape: Shape) -> list[Any]:
    """Compute expressions at all positions of a shape, as arrays that broadcast to it."""
    grids: dict[Expr, Any] = dict(
        zip(positions(shape), np.indices(shape, sparse=True), strict=True)
    )
    return expressions.evaluate(roots, lambda variable, _: grids[variable])


def _gather(x: Array, index: Sequence[Array]) -> Array:
    inside = [(-n <= at) & (at < n) for at, n in zip(index, x.shape, strict=True)]
    found = x[tuple(np.where(ok, at, 0) for ok, at in zip(inside, index, strict=True))]
    missing = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(x.dtype.kind, False)
    return np.where(np.all(np.broadcast_arrays(*inside), axis=0), found, missing)


def _reduce(ufunc: np.ufunc, x: Array, axes: Shape) -> Array:
    """Reduce along one contiguous axis, which is the only case that NumPy adds pairwise."""
    lines = np.moveaxis(x, axes, range(-len(axes), 0))
    lines = np.ascontiguousarray(lines).reshape(*lines.shape[: x.ndim - len(axes)], -1)
    return np.expand_dims(ufunc.reduce(lines, -1, x.dtype), axes)


def _contracted(a: Array, b: Array, axes: Shape, part: Callable[[Array], Array]) -> Array:
    """Sum the products of a part of each. Each is taken without its broadcast axes."""
    first = [n for n in range(a.ndim) if a.strides[n] or not b.strides[n]]
    second = [n for n in range(b.ndim) if b.strides[n] or not a.strides[n]]
    operands: list[Any] = []
    for x, own in ((a, first), (b, second)):
        operands += part(x[tuple(slice(None) if n in own else 0 for n in range(x.ndim))]), own
    kept = [n for n in range(a.ndim) if n not in axes]
    return np.expand_dims(np.einsum(*operands, kept, optimize=True), axes)


def _transform(node: Node, args: list[Array], perturb: Perturb) -> Array:
    last: Transform = node.operation
    x, parameters = args[0], dict(zip(last.slots, args[1:], strict=False))
    for transform in (*last.earlier, last):
        scale = args[-1] if transform.has_scale else None
        is_exact = transform is last and not node.dtype.scalar.is_float
        x = _one_transform(transform, x, parameters, scale, perturb, is_exact)
    return x.reshape(node.shape)


def _one_transform(
    transform: Transform,
    x: Array,
    parameters: Mapping[int, Array],
    scale: Array | None,
    perturb: Perturb,
    is_exact: bool,
) -> Array:
    geometry, precision = transform.geometry, transform.precision

    def invoke(callback: Callback | None, x: Array, is_exact: bool = False) -> Array:
        if callback is None:
            return x
        return _callback(callback, x, parameters, precision, perturb, is_exact)

    def with_errors(lines: Array) -> Array:
        # A tone's errors fall on a few bins, so it takes the peak, and not the rms, to bound them.
        return perturb(lines, precision, np.abs(lines).max(geometry.axes, keepdims=True))

    for outer, inner, start, _ in transform.flattenings:
        joined = np.concatenate(np.split(x, x.shape[outer], outer), inner)
        x = joined.take(range(start, start + geometry.shape[inner]), inner)
    x = invoke(transform.load, x.astype(np.result_type(x, np.float64)))
    if geometry.kind in (Kind.FILTER, Kind.REAL_FILTER):
        is_real = geometry.kind is Kind.REAL_FILTER
        forward = geometry._replace(kind=Kind.REAL if is_real else Kind.COMPLEX)
        backward = geometry._replace(kind=Kind.HERMITIAN if is_real else Kind.COMPLEX, inverse=True)
        spectrum = invoke(transform.spectral, with_errors(_along_axes(x, forward)))
        x = with_errors(_along_axes(spectrum, backward))
    elif geometry.axes:
        x = with_errors(_along_axes(x, geometry))
    for axis, start in zip(geometry.axes, geometry.starts, strict=False):
        x = x.take(range(start, start + geometry.shape[axis]), axis, mode="wrap")
    if geometry.axes and not geometry.is_complex:
        x = x.real
    if scale is not None or geometry.factor != 1:
        x = x * (geometry.factor * (1 if scale is None else scale))
        x = perturb(x, precision, np.abs(x))
    if transform.combination:
        grids = np.indices(geometry.shape, sparse=True)
        indices = [list(grids) for _ in transform.combination[0].positions]
        for axis, sources, _ in transform.combination:
            found = expressions.evaluate(sources, lambda node, _: grids[AXIS_OF[node]])
            for index, at in zip(indices, found, strict=True):
                index[axis] = np.broadcast_to(at, grids[axis].shape)
        combined = np.stack([x[tuple(index)] for index in indices])
        x, parameters = combined[0], {**parameters, COMBINED: combined}
    return invoke(transform.store, x, is_exact)


def _along_axes(x: Array, geometry: Geometry) -> Array:
    """Pad or crop, and transform. Of a Hermitian transform the result's real part is meant."""
    for axis, length in zip(geometry.axes, geometry.lengths, strict=True):
        lines = np.moveaxis(x, axis, -1)
        start = lines.shape[-1] // 2 - length // 2 if geometry.center else 0
        lines, is_last = window(lines, start, length), axis == geometry.axes[-1]
        if geometry.kind in (Kind.COSINE, Kind.SINE):
            options = geometry.kind is Kind.SINE, geometry.trig_type, geometry.orthogonalize
            lines = fourier.trigonometric(lines, *options)
        elif geometry.center:
            lines = fourier.dft(np.roll(lines, -(length // 2), -1), geometry.inverse)
            lines = np.roll(lines, length // 2, -1)
        else:
            if is_last and geometry.kind is Kind.HERMITIAN:
                lines[..., 1 : (length + 1) // 2] *= 2  # each stands for its mirror image too
                lines[..., length // 2 + 1 :] = 0
            lines = fourier.dft(lines, geometry.inverse)
            if is_last and geometry.kind is Kind.REAL:
                lines = lines[..., : length // 2 + 1]
        x = np.moveaxis(lines, -1, axis)
    return x


def _callback(
    callback: Callback,
    x: Array,
    parameters: Mapping[int, Array],
    precision: Scalar,
    perturb: Perturb,
    is_exact: bool,
) -> Array:
    """Apply a callback to every element. If `is_exact`, give the integer that it converts."""
    grids = np.indices(x.shape, sparse=True)
    callback = callback.rewritten(written_out) if callback.has_loop else callback
    reals = {ELEMENT.real.data: x.real, ELEMENT.imag.data: x.imag}
    for slot, value in parameters.items():
        reals |= {parameter_name(slot): value.real, parameter_name(slot, imag=True): value.imag}
    integers = {parameter_name(slot + 1): value for slot, value in parameters.items()}

    def leaf(node: Expr, args: list[Any]) -> Any:
        if node in AXIS_OF:
            return grids[AXIS_OF[node]]
        match node.op:
            case "var":
                return reals[node.data] if isinstance(node, Real) else integers[node.data[0]]
            case "line_sum":
                return np.broadcast_to(args[1], x.shape).sum(AXIS_OF[node.args[0]], keepdims=True)
            case "parameter":
                return reals[parameter_name(*node.data)][tuple(args)]
        return _function(node.data)(*args)

    def compute(node: Expr, args: list[Any]) -> Any:
        value = np.asarray(expressions.evaluate_node(node, args, leaf))
        if not isinstance(node, Real):
            return value.astype(np.int64) if node.op in ("var", "parameter") else value
        value = value.astype(np.float64, copy=False)
        size = None if (node.data if node.op == "call" else node.op) in _EXACT else np.abs(value)
        return perturb(value, node.precision or precision, size)

    for place, side in callback.side_stores:
        stored = _callback(side, x, parameters, precision, perturb, False)
        *at, stored = np.broadcast_arrays(*expressions.evaluate(place.args, leaf), stored)
        array: Any = parameters[place.data[0]]
        array[*at, ...] = stored
    roots: list[Expr] = [*callback.parts]
    while is_exact and roots[0].op in ("cast", "convert"):
        roots = [roots[0].args[0]]
    parts = _in_turn(walk(roots), roots, compute)
    return np.broadcast_to(from_parts(*parts) if len(parts) > 1 else parts[0], x.shape)
