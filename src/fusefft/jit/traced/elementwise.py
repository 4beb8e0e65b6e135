"""NumPy's ufuncs, its other functions of single elements, and those that make arrays."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from fusefft.graph import elements, operations
from fusefft.graph.dtypes import dtype_of
from fusefft.graph.indexing import base_of
from fusefft.graph.nodes import Constant, Literal, Node
from fusefft.ir.traced import Traced
from fusefft.jit.traced import views
from fusefft.jit.traced.array import (
    FUNCTIONS,
    TracedArray,
    contains_traced,
    fitted,
    implements,
    new_array,
    node_as,
    store,
    traced,
    weak_or_traced,
)
from fusefft.jit.traced.host_scalars import example_of, is_on_host, on_host
from fusefft.jit.traced.trace import refuse, to_host

_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}
_COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


@implements(np.ufunc)
def _ufunc(ufunc: np.ufunc, method: str, items: Sequence[Any], keywords: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if any(isinstance(item, Traced) for item in items):
        refuse("a callback that captures a traced value", "pass the value in params=")
    if method == "reduce" and ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](*items, **{"axis": 0, **keywords})
    if method == "outer":
        first, second = map(traced, items)
        return ufunc(first[(..., *[None] * second.ndim)], second, **keywords)
    if method != "__call__":
        refuse(f"numpy.{name}.{method}")
    if ufunc is np.divmod and not keywords:
        return np.floor_divide(*items), np.remainder(*items)
    if ufunc.nout == 1 and not keywords and all(map(is_on_host, items)):
        return on_host(ufunc, *items)
    modules = np, sys.modules.get("scipy.special")
    if ufunc.nout > 1 or ufunc.signature or all(getattr(m, name, 0) is not ufunc for m in modules):
        refuse(f"the ufunc {name}")
    (out,), mask = keywords.pop("out", (None,)), keywords.pop("where", True)
    dtype = keywords.pop("dtype", None)
    if keywords or (out is None and mask is not True):
        refuse(f"numpy.{name} with {min(keywords, default='where')}=", "leave that argument out")
    result = _apply(ufunc, list(map(weak_or_traced, items)), dtype)
    if mask is not True:
        result = _where(mask, result, out)
    return result if out is None else store(result, out)


def _apply(ufunc: np.ufunc, items: Sequence[Any], dtype: Any) -> TracedArray:
    """Apply a ufunc in the types that NumPy would choose."""
    name, examples = ufunc.__name__, list(map(example_of, items))
    given = [np.dtype(x) if isinstance(x, np.dtype) else _weak_type(x) for x in examples]
    if ufunc in _COMPARISONS and all(np.dtype(t).char in "?bBhHiIlq" for t in given):
        given = [np.dtype(np.int64)] * 2  # a Python integer need not fit the other's type
    signature = (*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype))
    *loop, result = ufunc.resolve_dtypes((*given, None), signature=signature)
    stored, nodes = dtype_of(result), []
    for item, own, wanted in zip(items, given, loop, strict=True):
        if name in ("multiply", "divide") and np.dtype(own).kind != "c":
            wanted = np.empty(0, wanted).real.dtype  # a real factor acts on each part alone
        if stored.scalar.is_narrow and dtype_of(wanted).scalar.is_narrow:
            wanted = np.dtype(np.float32)
        nodes.append(node_as(item, wanted))
    computed, types = operations.computed_as(stored), tuple(node.dtype for node in nodes)
    if not elements.is_supported(name, types, computed):
        if "uint64" in loop:
            refuse(f"numpy.{name} of uint64", "convert with .astype(np.int64) first")
        refuse(f"numpy.{name} of {loop[0]}")
    if name == "power" and result.kind == "i" and _may_be_negative(items[1]):
        refuse("an integer to a power that may be negative", "convert it to a float first")
    node = operations.narrow(operations.elementwise(name, nodes, computed), stored)
    return new_array(node, *items, is_scalar=True)


def _weak_type(number: Any) -> Any:
    return np.dtype(bool) if type(number) is bool else type(number)


def _may_be_negative(item: Any) -> bool:
    node: Node = traced(item).node
    match base_of(node).operation:
        case Constant(value) | Literal(value):
            return bool(np.any(value < 0))
    return node.dtype.scalar.is_signed_integer


@implements(np.where)
def _where(condition: Any, *choices: Any) -> TracedArray:
    if len(choices) != 2:
        refuse("numpy.where of one argument, whose shape depends on data", "give it all three")
    items = list(map(weak_or_traced, choices))
    dtype, condition = np.result_type(*map(example_of, items)), traced(condition)
    nodes = [node_as(condition, np.dtype(bool)), *(node_as(item, dtype) for item in items)]
    return new_array(operations.elementwise("where", nodes, dtype_of(dtype)), condition, *items)


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    choices = [weak_or_traced(choice) for choice in (*choicelist, default)]
    dtype = np.result_type(*map(example_of, choices))
    *choices, result = [new_array(node_as(choice, dtype), choice) for choice in choices]
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = _where(condition, choice, result)
    return result


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a, low, high = traced(a), min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # a Python integer beyond the type's range is no bound
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    bounds = [example_of(weak_or_traced(bound)) for bound in (low, high) if bound is not None]
    a = a.astype(np.result_type(a.dtype, *bounds))
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@implements(np.round, np.around)
def _round(a: TracedArray, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy("K")
    if decimals == 0:
        return np.rint(a)
    unit = 10.0 ** abs(decimals)
    result = np.rint(a * unit) / unit if decimals > 0 else np.rint(a / unit) * unit
    return result.astype(a.dtype)


@implements(np.angle)
def _angle(z: TracedArray, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc)
def _sinc(x: TracedArray) -> Any:
    angle = np.multiply(np.pi, x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


@implements(np.nan_to_num)
def _nan_to_num(
    x: TracedArray, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = x.copy("K")[...] if copy or x.is_scalar else x
    for part in {"c": (result.real, result.imag), "f": (result,)}.get(x.dtype.kind, ()):
        largest = np.finfo(part.dtype).max
        above, below = largest if posinf is None else posinf, -largest if neginf is None else neginf
        cases = [np.isnan(part), part == np.inf, part == -np.inf]
        values = [_full((), value, part.dtype) for value in (nan, above, below)]
        part.assign(_select(cases, values, part))
    return result if x.shape else result[()]


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = traced(x)
    return reduce(lambda value, term: value * x + term, traced(p), np.zeros_like(x))


@implements(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", device: Any = None
) -> Any:
    shape = np.broadcast_to(0, shape).shape
    dtype = traced(fill_value).dtype if dtype is None else np.dtype(dtype)
    return new_array(fitted(node_as(fill_value, dtype), shape)).copy(order)


@implements(np.full_like)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> TracedArray:
    full = _full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    result = new_array(full.node, a)
    result.memory.widened_at = None
    return result


def _filled(
    value: int, shape: Any, dtype: Any = float, order: Any = "C", device: Any = None
) -> Any:
    return _full(shape, value, np.dtype(dtype), order)


def _filled_like(
    value: int, a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Any:
    return _full_like(a, value, dtype, shape=shape)


@implements(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, *, copy: bool | None = None, device: Any = None) -> Any:
    if not contains_traced(a):
        result = traced(np.asarray(to_host(a), dtype))
        # NumPy would write to the captured array itself, which a fused function cannot.
        result.is_writeable = bool(copy) or not hasattr(a, "shape")
        return result
    a = traced(a)
    return a.astype(a.dtype if dtype is None else dtype, copy=bool(copy))[...]


@implements(np.array)
def _array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    return _asarray(object, dtype, copy=copy)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    a = np.atleast_1d(_asarray(a, dtype))
    is_dense = views.is_contiguous(a.shape, a.element_strides)
    return a if is_dense else a.copy() if is_dense is False else a.view_or_copy(a.copy())


def _made_now(function: Any, *args: Any, **keywords: Any) -> Any:
    if contains_traced([*args, *keywords.values()]):
        refuse(f"numpy.{function.__name__} of a traced value", "scale one made from plain numbers")
    return traced(function(*args, **keywords))


FUNCTIONS.update({f: partial(_made_now, f) for f in (np.arange, np.eye, np.identity, np.tri)})
FUNCTIONS.update(
    {
        np.zeros: partial(_filled, 0),
        np.empty: partial(_filled, 0),
        np.ones: partial(_filled, 1),
        np.zeros_like: partial(_filled_like, 0),
        np.empty_like: partial(_filled_like, 0),
        np.ones_like: partial(_filled_like, 1),
        np.real: lambda val: val.real,
        np.imag: lambda val: val.imag,
        np.copy: lambda a, order="K": a.copy(order)[...],
        np.astype: lambda x, dtype, copy=True, device=None: x.astype(dtype, copy=copy),
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: np.size(np.broadcast_to(0, a.shape), axis),
        np.iscomplexobj: lambda x: x.dtype.kind == "c",
        np.isrealobj: lambda x: x.dtype.kind != "c",
        np.result_type: lambda *items: np.result_type(
            *(example_of(x) if isinstance(x, TracedArray) else x for x in items)
        ),
    }
)
