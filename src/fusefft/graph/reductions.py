"""Writes a reduction as a tree of passes. Each combines some terms pairwise, in a fixed order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from fusefft.graph import elements
from fusefft.graph.dtypes import DType
from fusefft.graph.elements import size_of, value_at
from fusefft.graph.geometry import Shape, resized
from fusefft.graph.indexing import positions
from fusefft.graph.nodes import Node
from fusefft.ir.trace_values import Value, where

MOST_TERMS, LARGEST_SUM = 32, 1024
"""The terms that one pass combines, and the operations that they may come to."""

MOST_PRODUCTS, _SMALL_TERM = 256, 12
"""The same for the terms of a matrix product, and the operations in one of those."""

_TILE_BYTES = 32 << 10
"""A tile that leaves room for several blocks on a core of any GPU."""


class PartialResults(Protocol):
    """Gives the levels of the tree their arrays."""

    def stored_value(self, value: Value, shape: Shape, dtype: DType) -> Value:
        """Make a pass that stores a value, and return a read of what it stored."""

    def largest_read(self, value: Value) -> int:
        """Count the elements of the largest array that a value reads."""


def lines_at_once(x: Node, transform: Node | None) -> int | None:
    """Count the lines of `x` that fit one tile while `transform` computes them, if several do."""
    if transform is None:
        return None
    line = math.prod(transform.shape[axis] for axis in transform.operation.geometry.axes)
    line *= max(1, math.prod(transform.shape) // math.prod(x.shape))
    lines = round(_TILE_BYTES / (line * 2 * transform.operation.precision.size))
    return lines if lines > 1 else None


def reduced(
    partials: PartialResults,
    name: str,
    value: Value,
    shape: Shape,
    axes: Shape,
    dtype: DType,
    first_terms: int | None = None,
) -> Value:
    """Reduce a value along axes. Of a long one, the first pass takes at most `first_terms`."""
    is_first = True
    for axis in axes:
        while (length := shape[axis]) > 1:
            limit = first_terms if is_first and length > MOST_TERMS else None
            count = min(length, limit or MOST_TERMS, MOST_TERMS)
            if not is_first and size_of(value) * count > LARGEST_SUM:
                value = partials.stored_value(value, shape, dtype)
            size = max(size_of(value), 1)
            count = max(2, min(count, LARGEST_SUM // size))
            # A matrix product's partial sums would outgrow its operands.
            if size <= _SMALL_TERM and math.prod(shape) > count * partials.largest_read(value):
                count = min(length, MOST_PRODUCTS)
            groups = -(-length // count)
            smaller = resized(shape, [axis], [groups])
            index, terms = positions(smaller), []
            for at in [index[axis] + start for start in range(0, length, groups)]:
                index[axis] = at.clamp(length)
                terms.append(value_at(value, shape, index))
                if name in ("add", "multiply"):  # the others may meet an element twice
                    neutral = elements.constant(int(name == "multiply"), dtype)
                    terms[-1] = where(at < length, terms[-1], neutral)
            value, shape, is_first = _pairwise(name, terms, dtype), smaller, False
            value = partials.stored_value(value, shape, dtype) if limit else value
    return value


def _pairwise(name: str, terms: Sequence[Value], dtype: DType) -> Value:
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return elements.apply(name, [_pairwise(name, h, dtype) for h in halves], [dtype] * 2, dtype)
