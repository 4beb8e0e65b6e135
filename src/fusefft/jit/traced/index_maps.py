"""Indexing, and NumPy's functions that move elements without computing anything."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusefft.graph import operations
from fusefft.graph.geometry import resized
from fusefft.graph.indexing import positions, reshape, reshaping, view
from fusefft.graph.nodes import Node
from fusefft.ir.integer import Int
from fusefft.jit.traced import views
from fusefft.jit.traced.array import (
    FUNCTIONS,
    TracedArray,
    contains_traced,
    fitted,
    implements,
    new_array,
    node_as,
    traced,
)
from fusefft.jit.traced.trace import refuse, to_host

_MAKING_VIEWS = (
    *("transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis", "diagonal"),
    *("squeeze", "expand_dims", "broadcast_to", "flip", "fliplr", "flipud", "rot90"),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack"),
)

_PADDING: dict[str, Callable[[Int, int], Int]] = {
    "edge": Int.clamp,
    "wrap": Int.__mod__,
    "reflect": lambda at, n: _mirrored(at, 2 * n - 2, 0),
    "symmetric": lambda at, n: _mirrored(at, 2 * n, 1),
}
"""By mode, the element of a line of n that stands at a position beyond its ends."""


def _mirrored(at: Int, period: int, repeats: int) -> Int:
    """Mirror a position at both ends. Once needs no remainder, so the period can be a size."""
    is_once = max(-at.low, at.high) < period and -at.low <= period // 2
    folded = at.at_least(-repeats - at).at_least(0) if is_once else at % max(period, 1)
    return folded.reflect(period - repeats)


def _viewed_by(function: Any, x: Any, *args: Any, **keywords: Any) -> Any:
    """Apply one of NumPy's functions that return views."""
    x = traced(x)
    found = views.probe(lambda array: function(array, *args, **keywords), x.shape)
    if found and isinstance(found[0], views.Strided):
        gives_scalar = function is np.flip or (x.is_scalar and function is not operator.getitem)
        is_scalar = gives_scalar and not found[0].shape
        return new_array(x.node, x, is_scalar=True) if is_scalar else x.strided(*found)
    return type(found)(x.strided(*each) for each in found)


def _each_viewed_by(function: Any, *arrays: Any) -> Any:
    results = tuple(_viewed_by(function, x) for x in arrays)
    return results[0] if len(results) == 1 else results


def _mapped(x: Node, axis: int, length: int, source: Callable[[Int], Int]) -> Node:
    """Make `length` elements along an axis, each from the position that `source` gives."""
    shape = resized(x.shape, [axis], [length])
    index = positions(shape)
    if 0 not in shape:
        index[axis] = source(index[axis])
    return view(x, shape, index)


def _is_basic(item: Any) -> bool:
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    return is_integer or item is None or item is ... or isinstance(item, slice)


def _as_index(item: Any) -> Any:
    """Leave a basic index as it is, and make any other a traced array or one of NumPy's."""
    if _is_basic(item):
        return item
    array = traced(item) if contains_traced(item) else to_host(item)
    if isinstance(item, list | tuple) and not array.size:
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    return array


def _key_of(key: Any) -> list[Any]:
    return [_as_index(item) for item in (key if isinstance(key, tuple) else [key])]


def _is_mask(item: Any) -> bool:
    return not _is_basic(item) and item.dtype.kind == "b"


def _sliced(x: TracedArray, items: Sequence[Any]) -> TracedArray:
    has_ellipsis = any(item is ... for item in items)  # without one, NumPy may give a scalar
    result: TracedArray = _viewed_by(operator.getitem, x, (*items, *[...] * (not has_ellipsis)))
    return result


def _opened(x: TracedArray, items: Sequence[Any]) -> tuple[TracedArray, dict[int, Any]]:
    """Apply the slices of an advanced index, and give the other entries by their first axis."""
    widths = [item.ndim if _is_mask(item) else 1 for item in items]
    is_advanced = [not (item is None or item is ... or isinstance(item, slice)) for item in items]
    basic: list[Any] = []
    for item, width, is_array in zip(items, widths, is_advanced, strict=True):
        basic += [slice(None)] * width if is_array else [item]
    x = _sliced(x, basic)
    spare = x.ndim - sum(widths)
    axis, advanced = 0, {}
    for item, width, is_array in zip(items, widths, is_advanced, strict=True):
        if _is_mask(item) and not width:
            refuse("indexing by a single truth value", "use np.where")
        if _is_mask(item) and item.shape != x.shape[axis : axis + width]:
            raise IndexError(f"boolean index of shape {item.shape} did not match the indexed array")
        if is_array:
            advanced[axis] = item
        axis += width + (spare if item is ... else 0)
    return x, advanced


@implements(operator.getitem)
def _getitem(x: TracedArray, key: Any) -> TracedArray:
    items = _key_of(key)
    if all(map(_is_basic, items)):
        result = _sliced(x, items)
        is_scalar = not result.shape and not any(item is ... for item in items)
        return new_array(result.node, x, is_scalar=True) if is_scalar else result
    x, advanced = _opened(x, items)
    arrays: dict[int, Any] = {}
    for axis, item in advanced.items():
        if _is_mask(item) and contains_traced(item):
            refuse("indexing by a mask, whose result's shape depends on data", "use np.where")
        arrays.update(enumerate(map(traced, np.nonzero(item) if _is_mask(item) else [item]), axis))
    block = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    # The indices' own axes stay in their place if they stand together, and otherwise come first.
    places = [n for n, item in enumerate(items) if any(item is a for a in advanced.values())]
    first = min(arrays) if places[-1] - places[0] < len(places) else 0
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    extents = [x.shape[axis] for axis in others]
    shape = (*extents[:first], *block, *extents[first:])
    trailing = (1,) * (len(others) - first)
    indices = {axis: reshape(a.node, a.shape + trailing) for axis, a in arrays.items()}
    for n, axis in enumerate(others):
        indices[axis] = operations.arange(shape, n if n < first else n + len(block))
    node = operations.gather(x.node, [indices[axis] for axis in range(x.ndim)])
    result = new_array(node, x, is_scalar=True)
    result.element_strides = result.element_strides if result.ndim <= 1 else None
    return result if block or result.is_scalar else x.view_or_copy(result)


@implements(operator.setitem)
def _setitem(x: TracedArray, key: Any, item: Any) -> None:
    items = _key_of(key)
    if x.is_scalar:
        raise TypeError("a scalar does not support item assignment")
    if all(map(_is_basic, items)):
        return _sliced(x, items).assign(item)
    new = node_as(item, x.dtype)
    region, advanced = _opened(x, items)
    (axis, mask), *others = advanced.items()
    if not others and _is_mask(mask) and math.prod(new.shape) == 1:
        mask = traced(mask)[(..., *[None] * (region.ndim - axis - mask.ndim))]
        return region.assign(np.where(mask, new_array(reshape(new, ())), region))
    if contains_traced(items):
        refuse("assigning through traced indices", "choose between old and new with np.where")
    # The indices are known, so a table can say which new element each place gets.
    table = np.full(x.shape, -1)
    chosen = table[tuple(items)]
    table[tuple(items)] = np.arange(chosen.size).reshape(chosen.shape)
    if chosen.size:
        values = new_array(fitted(new, chosen.shape)).ravel()
        x.assign(np.where(table >= 0, values[table], x))
    return None


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    indices, length = traced(indices).astype(np.int64), a.shape[axis]
    if mode != "raise":
        indices = {"wrap": indices % length, "clip": np.clip(indices, 0, length - 1)}[mode]
    return a.copy()[(*[slice(None)] * axis, indices)].copy()


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> TracedArray:
    arr, indices = traced(arr), traced(indices)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if arr.ndim != indices.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    shape = resized(arr.shape, [axis], [1])
    nodes = [indices.node if k == axis else operations.arange(shape, k) for k in range(arr.ndim)]
    return new_array(operations.gather(arr.node, nodes), arr, indices)


def _check_order(order: str) -> None:
    if order != "C":
        refuse(f"order={order!r}", "transpose the array")


@implements(np.reshape)
def _reshape(a: TracedArray, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    _check_order(order)
    shape = np.broadcast_to(np.uint8(0), a.shape).reshape(shape).shape
    if a.is_scalar and not shape:
        return a
    is_view = not copy and views.reshapes_in_place(a.shape, a.element_strides, shape)
    if is_view:
        strides = views.strides_through(a.element_strides, shape, reshaping(a.shape, shape))
        return a.viewed(views.Reshaped(shape), strides)
    result = new_array(reshape(a.node, shape), a).copy("C" if is_view is False else "A")
    return result if is_view is False else a.view_or_copy(result)


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    _check_order(order)
    return np.ascontiguousarray(a, like=a).reshape(-1)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = list(map(traced, args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    lines = [traced(x).ravel() for x in xi]
    shapes = np.meshgrid(*(np.empty(x.shape) for x in lines), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [x.reshape(grid.shape) for x, grid in zip(lines, shapes, strict=True)]
    return tuple(x.copy() if copy else x for x in (grids if sparse else _broadcast_arrays(*grids)))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    if contains_traced(shift):
        refuse("numpy.roll by a traced amount", "index with (np.arange(n) - shift) % n")
    node = a.node
    for amount, each in np.broadcast(shift, normalize_axis_tuple(axis, a.ndim, None, True)):
        n = a.shape[each]
        node = _mapped(node, each, n, partial(_padded_position, "wrap", int(amount), n))
    return new_array(node, a)


def _shift(direction: int, x: TracedArray, axes: Any = None) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
    return _roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


def _padded_position(mode: str, before: int, length: int, at: Int) -> Int:
    return _PADDING[mode](at - before, length)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if mode != "constant" and mode not in _PADDING:
        refuse(f"numpy.pad with mode={mode!r}", f"use constant, {', '.join(_PADDING)}")
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, array.ndim): n for axis, n in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError("pad_width must hold integers that are not negative")
    if not contains_traced(constant_values):
        values = np.broadcast_to(constant_values, widths.shape)
    else:
        values = np.broadcast_to(traced(constant_values), widths.shape)
    node = array.node
    for axis, (before, after) in enumerate(widths.tolist()):
        n = node.shape[axis]
        if mode == "constant":
            first, last = (
                fitted(
                    node_as(values[axis, side], array.dtype), resized(node.shape, [axis], [width])
                )
                for side, width in enumerate((before, after))
            )
            node = operations.concatenate([first, node, last], axis)
        elif before or after:
            if not n:
                raise ValueError(f"can't extend empty axis {axis} using the mode {mode!r}")
            source = partial(_padded_position, mode, before, n)
            node = _mapped(node, axis, before + n + after, source)
    return new_array(node, array)


@implements(np.concatenate)
def _concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> TracedArray:
    arrays = [traced(x).ravel() if axis is None else traced(x) for x in arrays]
    axis = normalize_axis_index(axis or 0, arrays[0].ndim)
    if len({(x.ndim, resized(x.shape, [axis], [0])) for x in arrays}) > 1:
        shapes = [x.shape for x in arrays]
        raise ValueError(f"arrays of the shapes {shapes} cannot be joined along axis {axis}")
    dtype = np.result_type(*arrays) if dtype is None else np.dtype(dtype)
    return new_array(operations.concatenate([node_as(x, dtype) for x in arrays], axis), *arrays)


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> TracedArray:
    return _concatenate([np.expand_dims(traced(x), axis) for x in arrays], axis, dtype=dtype)


def _stack_along(axis: int, widen: Any, tup: Any, *, dtype: Any = None) -> TracedArray:
    arrays = [widen(traced(x)) for x in tup]
    return _concatenate(arrays, min(axis, arrays[0].ndim - 1), dtype=dtype)


@implements(np.tile)
def _tile(A: Any, reps: Any) -> TracedArray:
    x, counts = traced(A), np.atleast_1d(np.asarray(reps)).tolist()
    node = reshape(x.node, (1,) * (len(counts) - x.ndim) + x.shape)
    for axis, count in enumerate(counts, len(node.shape) - len(counts)):
        n = node.shape[axis]
        if operator.index(count) < 0:
            raise ValueError("negative dimensions are not allowed")
        node = _mapped(node, axis, n * count, partial(_padded_position, "wrap", 0, n))
    return new_array(node, x)


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if contains_traced(repeats):
        refuse("numpy.repeat with traced counts, whose result's shape depends on data")
    if np.ndim(repeats) or repeats < 0:
        return _take(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    count = int(repeats)
    return new_array(_mapped(a.node, axis, a.shape[axis] * count, lambda at: at // count), a).copy()


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = traced(a)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        pieces = [traced(x) for x in (prepend, a, append) if x is not None]
        edge = resized(a.shape, [axis], [1])
        a = _concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in pieces], axis)
    outer, difference = [slice(None)] * axis, np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(a[(*outer, slice(1, None))], a[(*outer, slice(-1))])
    return a


@implements(np.cross, np.linalg.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(traced(a), axisa, -1), np.moveaxis(traced(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        refuse("numpy.cross of other than three components", "write the products out")
    parts = [a[..., k - 2] * b[..., k - 1] - a[..., k - 1] * b[..., k - 2] for k in range(3)]
    return _viewed_by(np.moveaxis, _stack(parts, -1).copy(), -1, axisc)


_making_views = [getattr(np, name) for name in _MAKING_VIEWS if hasattr(np, name)]
_making_views += [np.lib.stride_tricks.sliding_window_view, np.linalg.matrix_transpose]
FUNCTIONS.update(
    {
        **{f: partial(_viewed_by, f) for f in _making_views},
        **{f: partial(_each_viewed_by, f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
        np.fft.fftshift: partial(_shift, 1),
        np.fft.ifftshift: partial(_shift, -1),
        np.vstack: partial(_stack_along, 0, np.atleast_2d),
        np.hstack: partial(_stack_along, 1, np.atleast_1d),
        np.dstack: partial(_stack_along, 2, np.atleast_3d),
        np.append: lambda arr, values, axis=None: _concatenate([arr, values], axis),
    }
)
