"""Writes a reduction as a tree of passes. Each combines some terms, in a fixed order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from fusefft.graph import elements
from fusefft.graph.chains import may_group_lines
from fusefft.graph.dtypes import DType
from fusefft.graph.elements import from_parts, size_of, value_at
from fusefft.graph.geometry import Shape, resized
from fusefft.graph.indexing import positions
from fusefft.graph.nodes import Node
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int, as_int, group_start
from fusefft.ir.node import walk
from fusefft.ir.pair import Complex, select
from fusefft.ir.sums import has_total, total, turn_counter
from fusefft.ir.trace_values import Value, parts_of, where
from fusefft.model.limits import Limits

MOST_TERMS, LARGEST_SUM = 32, 1024
"""The terms that one pass combines pairwise, and the operations that they may come to."""

MOST_PRODUCTS, _SMALL_TERM = 256, 40
"""The terms of a matrix product that one loop adds up, and the operations in one of those."""

_FEWEST_PRODUCTS, _PRODUCTS_IN_A_TURN = 17, 4

_ENOUGH_SUMS = 1 << 21
"""To keep a large GPU busy, when each thread computes dozens."""

_TILE_BYTES = 32 << 10
"""A tile that leaves room for several blocks on a core of any GPU."""


_FEWEST_LINES = 4
"""With fewer, the partial sums are worth a tile of twice that size."""


class PartialResults(Protocol):
    """Gives the levels of the tree their arrays."""

    limits: Limits

    def stored_value(self, value: Value, shape: Shape, dtype: DType) -> Value:
        """Make a pass that stores a value, and return a read of what it stored."""

    def largest_read(self, value: Value) -> int:
        """Count the elements of the largest array that a value reads."""

    def last_of(self, length: int) -> Int:
        """Return a read of `length` - 1 from memory, which no kernel then has to know."""


def reduced(
    partials: PartialResults,
    name: str,
    value: Value,
    shape: Shape,
    axes: Shape,
    dtype: DType,
    transform: Node | None = None,
) -> Value:
    """Reduce a value along axes.

    Args:
        name: A Reduce's. For "argmax" and "argmin" a value is a complex number, made of an element
            and its position, and the result is the one that wins.
        transform: One that is computed for this alone. Its pass can then take the first level.
    """
    if split := _reshaped(value, shape, axes):
        axis, inner = split
        finer = (*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :])
        index = positions(finer)
        index[axis : axis + 2] = [index[axis] * inner + index[axis + 1]]
        both = tuple(sorted({axis, *(each + (each >= axis) for each in axes)}))
        value = reduced(
            partials, name, value_at(value, shape, index), finer, both, dtype, transform
        )
        index = positions(resized(shape, axes, [1] * len(axes)))
        index.insert(axis, as_int(0))
        return value_at(value, resized(finer, both, [1] * len(both)), index)
    is_first, is_sum = True, name == "add" and dtype.scalar.is_float
    for axis in reversed(axes) if transform else axes:
        lines = _lines_at_once(shape, axis, transform) if is_first else None
        if lines and is_sum and shape[axis] > MOST_TERMS:
            value, shape = _sum_of_many_lines(partials, value, shape, axis, dtype, lines)
            is_first = False
        while (length := shape[axis]) > 1:
            is_large = not is_first and size_of(value) * min(length, MOST_TERMS) > LARGEST_SUM
            if is_large or has_total(parts_of(value)):
                value = partials.stored_value(value, shape, dtype)
            if name == "add" and _is_product(partials, value, shape, axis, dtype):
                value, shape = _in_a_loop(value, shape, axis, dtype, _products_at_once(shape, axis))
            elif is_sum and length > MOST_TERMS and not transform and partials.limits.is_cpu:
                value, shape = _spread_loop(value, shape, axis, dtype)
            else:
                value, shape = _level(name, value, shape, axis, dtype, lines)
                if lines and shape[axis] > 1:
                    value = partials.stored_value(value, shape, dtype)
            is_first, lines = False, None
    return value


def _sum_of_many_lines(
    partials: PartialResults, value: Value, shape: Shape, axis: int, dtype: DType, lines: int
) -> tuple[Value, Shape]:
    """Add up a transform's lines by kernels that serve any count of them."""
    if has_total(parts_of(value)):
        value = partials.stored_value(value, shape, dtype)
    elif may_group_lines(math.prod(shape) * dtype.size, partials.limits):
        reads = {x.args for x in walk(parts_of(value)) if x.op == "parameter"}
        own = sum(positions(shape)[axis] in walk(index) for index in reads)
        lines = max(2, min(lines, MOST_TERMS) // max(own, 1))
        value, shape = _level("add", value, shape, axis, dtype, lines)
        value = partials.stored_value(value, shape, dtype)
    while True:
        last = partials.last_of(shape[axis])
        value, shape = _in_a_loop(value, shape, axis, dtype, MOST_TERMS, last)
        if shape[axis] == 1:
            return value, shape
        value = partials.stored_value(value, shape, dtype)


def _reshaped(value: Value, shape: Shape, axes: Shape) -> tuple[int, int] | None:
    """Find an axis that merges two of an array that is read, and the length of the inner one."""
    here, nodes = positions(shape), walk(parts_of(value))
    quotients = [node for node in nodes if node.op == "div" and isinstance(node, Int)]
    found = ((a, q.data) for a in axes for q in quotients if q.args[0] is here[a])
    return next(((a, n) for a, n in found if shape[a] % n == 0 and len(shape) < 32), None)


def _is_product(
    partials: PartialResults, value: Value, shape: Shape, axis: int, dtype: DType
) -> bool:
    """Tell whether the terms far outnumber the elements that they are made from."""
    is_long = dtype.scalar.is_float and shape[axis] >= _FEWEST_PRODUCTS
    is_small = is_long and size_of(value) <= _SMALL_TERM
    return is_small and math.prod(shape) >= 4 * partials.largest_read(value)


def _lines_at_once(shape: Shape, axis: int, transform: Node | None) -> int | None:
    """Count the neighbouring lines to combine, if the axis is a batch of the transform."""
    axes = transform.operation.geometry.axes if transform else ()
    if transform is None or axis + len(transform.shape) - len(shape) in axes:
        return None
    line = math.prod(transform.shape[axis] for axis in axes)
    line *= max(1, math.prod(transform.shape) // math.prod(shape))
    share = _TILE_BYTES / (line * 2 * transform.operation.precision.size)
    lines = max(round(share), min(round(2 * share), _FEWEST_LINES))
    return lines if lines > 1 and shape[axis] > MOST_TERMS else MOST_TERMS


def _level(
    name: str, value: Value, shape: Shape, axis: int, dtype: DType, neighbours: int | None
) -> tuple[Value, Shape]:
    """Combine a few terms pairwise: so many neighbours, or else terms that are evenly spaced."""
    length = shape[axis]
    count = min(length, neighbours or MOST_TERMS, MOST_TERMS)
    count = max(2, min(count, LARGEST_SUM // max(size_of(value), 1)))
    groups = -(-length // count)
    smaller = resized(shape, [axis], [groups])
    group = positions(smaller)[axis]
    if neighbours:
        places = [group_start(group, count, length) + n for n in range(count)]
        counts = [at >= group * count for at in places] if length % count else None
    else:
        places = [group + start for start in range(0, length, groups)]
        counts = [at < length for at in places]
    terms = [_at(value, shape, smaller, axis, at.clamp(length)) for at in places]
    if counts and name in ("add", "multiply"):  # the others may meet an element twice
        neutral = elements.constant(int(name == "multiply"), dtype)
        terms = [where(*each, neutral) for each in zip(counts, terms, strict=True)]
    return _pairwise(name, terms, dtype), smaller


def _products_at_once(shape: Shape, axis: int) -> int:
    """Choose a long run of terms, as a matrix product's partial sums must be few."""
    length = shape[axis]
    most = min(length, MOST_PRODUCTS, max(math.prod(shape) // _ENOUGH_SUMS, 3 * MOST_TERMS))
    return next((n for n in range(most, most // 4, -1) if length % n == 0), most)


def _in_a_loop(
    value: Value, shape: Shape, axis: int, dtype: DType, count: int, last: Int | None = None
) -> tuple[Value, Shape]:
    """Add up `count` neighbours in a loop. `last` may stand for the axis's last position."""
    last = as_int(shape[axis] - 1) if last is None else last
    smaller = resized(shape, [axis], [-(-shape[axis] // count)])
    first, zero = positions(smaller)[axis] * count, elements.constant(0, dtype)

    def term(offset: Int | int) -> Value:
        at = first + offset
        return where(at <= last, _at(value, shape, smaller, axis, at.at_most(last)), zero)

    return _looped(term, count, count, dtype), smaller


def _spread_loop(value: Value, shape: Shape, axis: int, dtype: DType) -> tuple[Value, Shape]:
    """Add up evenly spaced terms in a loop, which on a CPU is as fast, and far sooner compiled."""
    length, groups = shape[axis], -(-shape[axis] // MOST_TERMS)
    smaller, zero = resized(shape, [axis], [groups]), elements.constant(0, dtype)

    def term(number: Int | int) -> Value:
        at = positions(smaller)[axis] + number * groups
        return where(at < length, _at(value, shape, smaller, axis, at.clamp(length)), zero)

    return _looped(term, length // groups, -(-length // groups), dtype), smaller


def _looped(term: Callable[[Int | int], Value], most: int, count: int, dtype: DType) -> Value:
    """Add up `count` terms, of which the loop takes at `most` so many."""
    width = min(_PRODUCTS_IN_A_TURN, count)
    counter = turn_counter(most // width)
    terms = [parts_of(term(counter * width + n)) for n in range(width)]
    looped = from_parts([total(counter, part) for part in zip(*terms, strict=True)])
    return _pairwise("add", [looped, *map(term, range(most - most % width, count))], dtype)


def _at(value: Value, shape: Shape, smaller: Shape, axis: int, at: Int) -> Value:
    index = positions(smaller)
    index[axis] = at
    return value_at(value, shape, index)


def _pairwise(name: str, terms: Sequence[Value], dtype: DType) -> Value:
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    pair: list[Any] = [_pairwise(name, half, dtype) for half in halves]
    if name in ("argmax", "argmin"):
        return select(_beats(name, *pair), *pair)
    return elements.apply(name, pair, [dtype] * 2, dtype)


def _beats(name: str, a: Complex, b: Complex) -> Bool:
    """Tell whether `a` wins. NaN beats every number, and of two alike the earlier wins."""
    low, high = (b.real, a.real) if name == "argmax" else (a.real, b.real)
    is_nan, other_is_nan = ~a.real.equals(a.real), ~b.real.equals(b.real)
    is_earlier = a.imag < b.imag
    return (low < high) | (is_earlier & (is_nan | low.equals(high))) | (is_nan & ~other_is_nan)
