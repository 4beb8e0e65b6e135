"""NumPy's reductions, and its contractions, which are products that are summed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusefft.graph import operations
from fusefft.graph.dtypes import dtype_of, numpy_dtype
from fusefft.graph.indexing import positions
from fusefft.ir.integer import as_int
from fusefft.jit.traced.array import FUNCTIONS, TracedArray, implements, new_array, node_as, traced
from fusefft.jit.traced.trace import refuse
from fusefft.jit.traced.views import Strided


def _axes(x: TracedArray, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def _type_of(function: Any, x: TracedArray, **keywords: Any) -> np.dtype[Any]:
    """Ask NumPy for the type of a reduction."""
    dtype: np.dtype[Any] = function(np.ones(1, x.dtype), **keywords).dtype
    return dtype


def _reduce(name: str, x: TracedArray, axis: Any, dtype: np.dtype[Any], keepdims: bool) -> Any:
    axes, stored = _axes(x, axis), dtype_of(dtype)
    if name not in ("add", "multiply") and dtype.kind == "c":
        refuse(f"the {name} of complex numbers", "take abs() or .real first")
    computed = operations.computed_as(stored)
    node = operations.reduce(name, node_as(x, numpy_dtype(computed)), axes, keepdims)
    node = node if name.startswith("arg") else operations.narrow(node, stored)
    return new_array(node, x, is_scalar=True)


def _total(
    function: Any, name: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    return _reduce(name, a, axis, _type_of(function, a, dtype=dtype), keepdims)


def _extreme(name: str, a: TracedArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    if any(a.shape[each] == 0 for each in _axes(a, axis)):
        raise ValueError(f"zero-size array to reduction operation {name} which has no identity")
    return _reduce(name, a, axis, a.dtype, keepdims)


def _place(name: str, a: TracedArray, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if axis is not None:
        return _extreme(name, a, normalize_axis_index(axis, a.ndim), keepdims=keepdims)
    place = _extreme(name, a.ravel(), 0)
    return place.reshape((1,) * a.ndim) if keepdims else place


def _truth(name: str, a: TracedArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduce(name, a, axis, np.dtype(bool), keepdims)


def _narrowed(x: TracedArray, dtype: np.dtype[Any]) -> TracedArray:
    if dtype_of(dtype).scalar.is_narrow:
        return new_array(operations.narrow(x.node, dtype_of(dtype)), x, is_scalar=True)
    return x.astype(dtype, copy=False)


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return numpy_dtype(operations.computed_as(dtype_of(dtype)))


@implements(np.mean)
def _mean(a: TracedArray, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    stored = _type_of(np.mean, a, dtype=dtype)
    count = math.prod(a.shape[each] for each in _axes(a, axis))
    return _narrowed(_reduce("add", a, axis, _working_type(stored), keepdims) / count, stored)


def _spread(
    is_root: bool,
    a: TracedArray,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Any:
    stored = _type_of(np.var, a, dtype=dtype)
    if stored.kind in "biu":
        refuse(f"a variance in {stored}", "convert the result")
    count = math.prod(a.shape[each] for each in _axes(a, axis))
    a = a.astype(np.promote_types(_working_type(stored), _working_type(a.dtype)), copy=False)
    squares = _squared(a - _mean(a, axis, keepdims=True)).sum(axis, keepdims=keepdims)
    variance = squares / float(max(count - ddof - correction, 0))
    working = variance.astype(_working_type(stored), copy=False)
    return _narrowed(_root(working) if is_root else working, stored)


def _root(x: Any) -> Any:
    """Take a square root whose gradient at zero is zero, as that of PyTorch's norms is."""
    return np.sqrt(np.where(x == 0, 1, x)) * (x != 0)


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = x.astype(float) if x.dtype.kind in "biu" else x
    if ord == 2:
        return _root(_squared(x).sum(axis, keepdims=keepdims))
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, x.real.dtype, keepdims=keepdims)
    return (abs(x) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = _axes(x, axis)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")) or len(axes) == 1:
        order = 2 if len(axes) != 1 or ord is None else ord
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=order)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        refuse(f"numpy.linalg.norm of a matrix with ord={ord!r}")
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = _vector_norm(x, axis=summed, keepdims=True, ord=1)
    result = (np.max if ord > 0 else np.min)(sums, compared, keepdims=True)
    return result if keepdims else result.squeeze(axes)[()]


def _contract(
    operands: Sequence[TracedArray],
    labels: Sequence[Sequence[Hashable]],
    kept: Sequence[Hashable],
    dtype: Any = None,
) -> Any:
    """Multiply from left to right, and sum over each label as soon as nothing else needs it."""
    extents: dict[Hashable, int] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, n in zip(own, x.shape, strict=True):
            (extents[label],) = np.broadcast_shapes(n, extents.get(label, 1))
    order = [*kept, *(label for label in extents if label not in kept)]
    dtype = np.result_type(*operands) if dtype is None else np.dtype(dtype)
    result: Any = None
    for number, (x, own) in enumerate(zip(operands, labels, strict=True)):
        shape = tuple(extents[label] if label in own else 1 for label in order)
        here = dict(zip(order, positions(shape), strict=True))
        index = [
            here[label] if n != 1 else as_int(0) for label, n in zip(own, x.shape, strict=True)
        ]
        x = x.strided(Strided(shape, tuple(index)))
        if len(operands) == 1 and len(order) == len(kept):
            return x.astype(dtype, copy=False) if kept else x[()]  # NumPy gives a view here
        x = x.astype(dtype, copy=False)
        result = x if result is None else result * x
        needed = {*kept, *(label for later in labels[number + 1 :] for label in later)}
        if done := [axis for axis, label in enumerate(order) if label not in needed]:
            result = _reduce("add", result, done, dtype, keepdims=True)
    result = result.reshape(result.shape[: len(kept)])
    return new_array(result.node, result, is_scalar=True).copy("A" if len(kept) > 1 else "C")


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        refuse("numpy.einsum with lists for subscripts", "write them as a string")
    arrays = list(map(traced, operands))
    np.einsum(subscripts, *(np.ones((1,) * x.ndim) for x in arrays))  # NumPy checks the string
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def parsed(text: str, rank: int) -> list[Hashable]:
        before, _, after = text.partition("...")
        return [*before, *range(len(before) + len(after) - rank, 0), *after]

    labels = [parsed(text, x.ndim) for text, x in zip(inputs.split(","), arrays, strict=True)]
    counts = Counter(label for own in labels for label in own)
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in counts.items() if type(k) is str and n == 1))
    rank = len(output.replace("...", "")) + sum(type(label) is int for label in counts)
    return _contract(arrays, labels, parsed(output, rank), dtype)


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = traced(a), traced(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    ours, theirs = _axes(a, pair[0]), _axes(b, pair[1])
    _check_summed([a.shape[axis] for axis in ours], [b.shape[axis] for axis in theirs])
    shared = dict(zip(theirs, ours, strict=True))
    labels = [range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]]
    return _contract([a, b], labels, [n for own in labels for n in own if n not in ours])


def _check_summed(first: Any, second: Any) -> None:
    if first != second:
        raise ValueError(f"the axes that are summed over do not match: {first} and {second}")


@implements(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Any:
    a, b = traced(x1), traced(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand does not have enough dimensions")
    _check_summed(a.shape[-1], b.shape[-min(b.ndim, 2)])
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(f"...{row}j,...j{column}->...{row}{column}", a, b, dtype=dtype)


@implements(np.dot)
def _dot(a: Any, b: Any, *, summed: int = -2) -> Any:
    a, b = traced(a), traced(b)
    return _tensordot(a, b, (-1, max(summed, -b.ndim)) if a.ndim and b.ndim else 0)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = np.moveaxis(traced(x1), axis, -1), np.moveaxis(traced(x2), axis, -1)
    _check_summed(a.shape[-1], b.shape[-1])
    return _einsum("...j,...j->...", a.conj(), b)


FUNCTIONS.update(
    {
        np.sum: partial(_total, np.sum, "add"),
        np.prod: partial(_total, np.prod, "multiply"),
        np.max: partial(_extreme, "maximum"),
        np.amax: partial(_extreme, "maximum"),
        np.min: partial(_extreme, "minimum"),
        np.amin: partial(_extreme, "minimum"),
        np.argmax: partial(_place, "argmax"),
        np.argmin: partial(_place, "argmin"),
        np.any: partial(_truth, "maximum"),
        np.all: partial(_truth, "minimum"),
        np.var: partial(_spread, False),
        np.std: partial(_spread, True),
        np.inner: lambda a, b: _dot(a, b, summed=-1),
        np.outer: lambda a, b: _tensordot(traced(a).ravel(), traced(b).ravel(), 0),
        np.vdot: lambda a, b: _vecdot(traced(a).ravel(), traced(b).ravel()),
    }
)
