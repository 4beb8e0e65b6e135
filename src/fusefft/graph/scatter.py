"""Adds each element of an array into the place that an index names: the transpose of a read.

No two threads write to one place. Each place instead gathers its terms and adds them in a fixed
order, with nodes that fuse like any others. A View's index is undone one step at a time: an axis
that it ignores is summed, two axes that it adds up are overlapped, a padded axis is folded, and a
divided one is split. What none of those can undo goes through a table, as a gather does.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from fusefft.graph import operations
from fusefft.graph.dtypes import BY_NAME
from fusefft.graph.evaluate import at_positions, evaluate
from fusefft.graph.geometry import Shape, resized
from fusefft.graph.indexing import invert, positions, reshape, substitute, view
from fusefft.graph.nodes import Constant, Input, Node, Number, Overlay, in_order, make_node
from fusefft.graph.operations import INDEX_TYPE, add, arange, elementwise, is_zero, literal
from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import Int, as_int
from fusefft.ir.node import Expr, rewrite, walk

_MOST_RUNS = 8
"""The linear pieces of an axis that is folded piece by piece."""

_ROW_TERMS = 4
"""How many times the average count of terms a row of a table may hold."""

_MOST_COMPARISONS = 10**10
"""Those of indices with places that pass without a warning."""

_BOOL = BY_NAME["bool"]

_Step = tuple[Node, Sequence[Int]]
"""Another array and index, whose scatter is the same."""


def scattered(x: Node, index: Sequence[Int], shape: Shape) -> Node:
    """Sum each element of `x` into an array of `shape`, at an index in terms of its positions."""
    while not is_zero(x):
        used = set(walk(index))
        unused = [a for a, at in enumerate(positions(x.shape)) if at.op == "var" and at not in used]
        if unused:
            x = operations.reduce("add", x, unused, keepdims=True)
        if all(len(at.terms) < 2 and all(v.op == "var" for v, _ in at.terms) for at in index):
            return _placed(x, index, shape)
        if not (step := _overlapped(x, index) or _folded(x, index) or _split(x, index)):
            return scattered_by(x, [_integers(at, x.shape) for at in index], shape, wraps=False)
        x, index = step
    return literal(0, x.dtype, shape)


def picked(x: Node, shape: Shape, index: Sequence[Int]) -> Node:
    """Make a View, of just that piece of an Overlay which it reads, if it reads only one."""
    while isinstance(x.operation, Overlay):
        inside, inverse = invert(x.operation.index, x.args[1].shape, x.shape)
        inside, *inverse = substitute([inside, *inverse], x.shape, index)
        if inside is not TRUE and inside is not FALSE:
            break
        x, index = (x.args[1], inverse) if inside is TRUE else (x.args[0], index)
    return view(x, shape, index)


def _placed(x: Node, index: Sequence[Int], shape: Shape) -> Node:
    """Scatter by an index like an Overlay's. Elements that it puts out of range are dropped."""
    inside, inverse = invert(index, x.shape, shape)
    pairs = zip(index, shape, strict=True)
    if inside is not TRUE and all(at.low >= 0 and at.high < n for at, n in pairs):
        return operations.overlay(literal(0, x.dtype, shape), x, index)
    return _read_where(inside, x, shape, inverse)


def _read_where(condition: Bool, x: Node, shape: Shape, index: Sequence[Int]) -> Node:
    """Read `x` at an index where that is in range and the condition holds, and else give zero."""
    for at, n in zip(index, x.shape, strict=True):
        condition &= (at >= 0) & (at < n)
    x = picked(x, shape, [at.clamp(n) for at, n in zip(index, x.shape, strict=True)])
    return x if condition is TRUE else _or_zero(operations.truths(condition, shape), x)


def _integers(value: Int, shape: Shape) -> Node:
    """Make the array of an expression's values at the positions of `shape`."""
    counted = view(arange((value.high - value.low + 1,), 0), shape, [value - value.low])
    return add(counted, literal(value.low, INDEX_TYPE, shape))


def _overlapped(x: Node, index: Sequence[Int]) -> _Step | None:
    """Merge two axes that the index only uses as `hop * frame + offset`, by an overlap-add."""
    here = positions(x.shape)
    for total in walk(index):
        terms = [term for term in total.terms if term[0] in here] if isinstance(total, Int) else []
        for (offset, unit), (frame, step) in combinations(sorted(terms, key=_step_size), 2):
            (hop, rest), a, b = divmod(step, unit), here.index(frame), here.index(offset)
            frames, width = x.shape[a], x.shape[b]
            length = abs(hop) * (frames - 1) + width
            shape = resized(x.shape, [a, b], [1, length])
            old = positions(shape)
            old[a], old[b] = frame, old[b] - hop * frame + min(hop, 0) * (frames - 1)
            if rest or frame in set(walk(merged := substitute(index, x.shape, old))):
                continue
            # The frames that reach a place take the axis `a`, and are then summed.
            hop, count = abs(hop), min(frames, -(-width // abs(hop)))
            at = positions(spread := resized(shape, [a], [count]))
            if count < frames:
                at[a], at[b] = at[b] // hop - at[a], at[b] % hop + hop * at[a]
            else:
                at[b] -= hop * at[a]
            at[a] = at[a] if step * unit > 0 else frames - 1 - at[a]
            x = _read_where(TRUE, x, spread, at)
            return (operations.reduce("add", x, [a], keepdims=True) if count > 1 else x), merged
    return None


def _step_size(term: tuple[Int, int]) -> int:
    return abs(term[1])


def _folded(x: Node, index: Sequence[Int]) -> _Step | None:
    """Undo a function of one axis that has a few linear pieces, as a pad or a roll has."""
    here, nodes = list[Expr](positions(x.shape)), list(walk(index))
    dividends = {node.args[0] for node in nodes if node.op in ("div", "mod")}
    for node in reversed(nodes):
        variables = [each for each in walk([node]) if each.op == "var"]
        if not isinstance(node, Int) or node.op == "var" or len(variables) != 1:
            continue
        if node.op == "sum" and not (node in dividends and _step_size(node.terms[0]) > 1):
            continue
        if variables[0] in set(walk(_replaced(index, node, as_int(0)))):
            continue
        axis = here.index(variables[0])
        values = at_positions([node], x.shape)[0].ravel()
        changes, bends = np.flatnonzero(np.diff(values, 2)) + 2, list[int]()
        if len(changes) <= 2 * _MOST_RUNS:
            for at in changes.tolist():  # a jump changes the step twice, but starts one run
                bends += [] if at - 1 in bends else [at]
            lowest = int(values.min())
            x = _along(x, axis, values - lowest, bends)
            return x, _replaced(index, node, positions(x.shape)[axis] + lowest)
    return None


def _replaced(roots: Sequence[Int], old: Expr, new: Int) -> list[Any]:
    return rewrite(roots, lambda node, _: new if node is old else None)


def _along(x: Node, axis: int, places: Any, bends: Sequence[int]) -> Node:
    """Scatter along one axis. The `places` change their step only at `bends`."""
    length, shape = len(places), resized(x.shape, [axis], [int(places.max()) + 1])
    if np.array_equal(places, (np.arange(length) + places[0]) % length):
        index = positions(shape)
        index[axis] = (index[axis] - int(places[0])) % length
        return view(x, shape, index)
    total = literal(0, x.dtype, shape)
    for start, end in pairwise([0, *bends, length]):
        source, target = (positions(resized(x.shape, [axis], [end - start])) for _ in range(2))
        step = int(places[min(start + 1, end - 1)] - places[start])
        source[axis], target[axis] = source[axis] + start, target[axis] * step + int(places[start])
        run = picked(x, resized(x.shape, [axis], [end - start]), source)
        total = add(total, scattered(run, target, shape))
    return total


def _split(x: Node, index: Sequence[Int]) -> _Step | None:
    """Split an axis that the index divides into the quotient and the remainder."""
    here = positions(x.shape)
    for node in walk(index):
        if node.op in ("div", "mod") and len(terms := node.args[0].terms) == 1:
            ((variable, sign),), dividend = terms, node.args[0]
            if variable in here and abs(sign) == 1:
                axis = here.index(variable)
                shape = (*resized(x.shape, [axis], [dividend.high // node.data + 1]), node.data)
                *old, remainder = positions(shape)
                old[axis] = (old[axis] * node.data + remainder - dividend.offset) * sign
                return _read_where(TRUE, x, shape, old), substitute(index, x.shape, old)
    return None


def scattered_by(x: Node, indices: Sequence[Node], shape: Shape, wraps: bool = True) -> Node:
    """Scatter by arrays of indices. With `wraps`, a negative one counts from the end.

    Indices that are known now become tables of each place's terms. Any others are compared with
    every place, so their work grows with the places times the indices.
    """
    kept: dict[int, int] = {}  # an axis of the result, and the axis of x that it merely repeats
    for axis, given in enumerate(indices):
        for own, extent in enumerate(x.shape):
            if extent == shape[axis] and given is arange(x.shape, own) and own not in kept.values():
                kept[axis] = own
    if not any(isinstance(each.operation, Input | Number) for each in in_order(indices)):
        return _through_tables(x, evaluate(indices, {}), shape, kept, wraps)
    joint = (*shape, *(n for own, n in enumerate(x.shape) if own not in kept.values()))
    if math.prod(joint) > _MOST_COMPARISONS:
        warnings.warn(
            f"the gradient of a lookup by run-time indices takes {math.prod(joint):.0e} steps; "
            "capture the indices as a constant, or look up outside the fused function",
            RuntimeWarning,
            stacklevel=2,
        )
    spread = _spread(len(x.shape), kept, positions(joint), len(shape))
    x = view(x, joint, spread)
    for axis in sorted(set(range(len(shape))) - set(kept)):
        found, place = view(indices[axis], joint, spread), arange(joint, axis)
        behind = add(place, literal(-shape[axis], INDEX_TYPE, joint))
        either = [elementwise("equal", [found, each], _BOOL) for each in (place, behind)]
        x = _or_zero(elementwise("logical_or", either, _BOOL), x)
    return operations.reduce("add", x, range(len(shape), len(joint)), keepdims=False)


def _spread(rank: int, kept: Mapping[int, int], here: Sequence[Int], first: int) -> list[Int]:
    """Index an array's kept axes as the result's, and its others by the positions from `first`."""
    by_axis, others = {own: here[axis] for axis, own in kept.items()}, iter(here[first:])
    return [by_axis[own] if own in by_axis else next(others) for own in range(rank)]


def _or_zero(condition: Node, x: Node) -> Node:
    return elementwise("where", [condition, x, literal(0, x.dtype)], x.dtype)


def _through_tables(
    x: Node, indices: Sequence[Any], shape: Shape, kept: dict[int, int], wraps: bool
) -> Node:
    for axis, own in list(kept.items()):
        others = [*indices[:axis], *indices[axis + 1 :]]
        if any(index.strides[own] and np.ptp(index, own).any() for index in others):
            del kept[axis]
    moved = [axis for axis in range(len(shape)) if axis not in kept]
    first = tuple(0 if own in kept.values() else slice(None) for own in range(len(x.shape)))
    extents = indices[0][first].shape
    places, is_inside = np.zeros(extents, np.int64), np.ones(extents, bool)
    for axis in moved:
        index, n = indices[axis][first], shape[axis]
        places, is_inside = places * n + index % n, is_inside & (index >= -n * wraps) & (index < n)
    lines = resized(shape, moved, [1] * len(moved))
    joint = (*lines, *extents)
    x = view(x, joint, _spread(len(x.shape), kept, positions(joint), len(lines)))
    x, count = reshape(x, (*lines, places.size)), math.prod(shape[axis] for axis in moved)
    for table in _tables(np.where(is_inside, places, -1).ravel(), count):
        terms = make_node(Constant(table), (), table.shape, INDEX_TYPE)
        x = operations.gather(x, [*(arange((*lines, 1, 1), a) for a in range(len(lines))), terms])
        x = _or_zero(elementwise("greater_equal", [terms, literal(0, INDEX_TYPE)], _BOOL), x)
        x = operations.reduce("add", x, [len(lines) + 1], keepdims=False)
    here, place = positions(shape), as_int(0)
    for axis in moved:
        place, here[axis] = place * shape[axis] + here[axis], as_int(0)
    return view(x, shape, [*here, place])


def _tables(places: Any, count: int) -> Iterator[Any]:
    """Yield the levels of a sum. A row lists terms of the level before, and then -1s.

    The last has a row for each place. Others come first only if a few places have most terms.
    """
    while True:
        terms = np.flatnonzero(places >= 0)
        terms = terms[np.argsort(places[terms], kind="stable")]
        places = places[terms]
        ranks = np.arange(len(terms)) - np.searchsorted(places, places)
        width, widest = ranks.max(initial=0) + 1, _ROW_TERMS * (1 + len(terms) // count)
        is_first = ranks % widest == 0
        rows = places if width <= widest else np.cumsum(is_first) - 1
        table = np.full((count, width) if width <= widest else (rows[-1] + 1, widest), -1, np.int64)
        table[rows, ranks % widest] = terms
        yield table
        if width <= widest:
            return
        places = places[is_first]
