"""Recognises the ways in which a pass may read a transform's result and still join its chain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fusefft.graph.callbacks import reader_of
from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import broadcast, positions, substitute
from fusefft.graph.nodes import UNREAD, Node, make_node
from fusefft.ir.callback import AXIS_OF, Callback, coordinate, parameter_real
from fusefft.ir.integer import Int, as_int
from fusefft.ir.node import Expr, walk
from fusefft.model.problem import Flattening

MOST_COMBINED = 32
"""The elements that a chain combines into one."""


_COMPONENTS = 4
"""So few may be combined into as many, as a vector's are by a projection."""


class Match(NamedTuple):
    """Holds the axes along which an element reads several others, and its shift along the rest.

    A decimated axis counts as `combined` too. The result lacks the axes `dropped`.
    """

    combined: Shape = ()
    shifts: tuple[tuple[int, int], ...] = ()
    dropped: Shape = ()


def match(
    indices: Sequence[tuple[Int, ...]], shape: Shape, source: Shape, on_chip: Sequence[int]
) -> Match | None:
    """Describe the reads of `source` that an element of `shape` makes, if a chain can do them.

    Only the axes `on_chip` may be decimated.
    """
    columns = [set(column) for column in zip(*indices, strict=True)]
    decimated = [a for a in on_chip if len(shape) == len(source) and shape[a] < source[a]]
    combined = tuple(a for a, column in enumerate(columns) if len(column) > 1 or a in decimated)
    if not indices or len(combined) > 2 or len(indices) > MOST_COMBINED:
        return None
    here, extents = positions(shape), list(shape)
    units = (a for a, n in enumerate(source) if n == 1 and shape[a : a + 1] != (1,))
    dropped = (combined or (*units,))[:1] if len(combined) < 2 and len(shape) < len(source) else ()
    for axis in dropped:
        here.insert(axis, as_int(0))
        extents.insert(axis, 1)
    if len(extents) != len(source):
        return None
    before, after = (math.prod(each[axis] for axis in combined) for each in (source, extents))
    if combined and after >= before + (before <= _COMPONENTS):
        return None
    shifts = []
    for axis, (column, at, extent) in enumerate(zip(columns, here, extents, strict=True)):
        if not {node for node in walk(column) if node.op in ("var", "parameter")} <= {at}:
            return None
        if axis in combined:
            continue
        index = column.pop()
        firsts = range(extent if extent <= _COMPONENTS else 1)
        shift, *later = (
            substitute([index], shape, [as_int(n)] * len(shape))[0].offset for n in firsts
        )
        # A stack spells its few positions out.
        is_spelt = later and later == [(n + shift) % extent for n in firsts[1:]]
        if extent != source[axis] or not (is_spelt or index is (at + shift) % extent):
            return None
        shifts += [(axis, shift)] if shift else []
    return Match(combined, tuple(shifts), dropped)


def flattenings(
    index: Sequence[Int], shape: Shape, source: Shape, places: Sequence[int]
) -> tuple[Flattening, ...]:
    """Find the pairs of axes of `source` that a read runs through as one, if it does no more."""
    users = [[a for a, entry in enumerate(index) if at in walk([entry])] for at in positions(shape)]
    outers = {axes[1]: axes[0] for axes in users if len(axes) == 2}
    kept = [axis for axis in range(len(source)) if axis not in outers.values()]
    if len(kept) != len(shape):
        return ()
    first = [entry.offset for entry in substitute(index, shape, [as_int(0)] * len(shape))]
    found = []
    for axis, at, extent in zip(kept, positions(shape), shape, strict=True):
        if (outer := outers.get(axis)) is None:
            if index[axis] is not at or extent != source[axis]:
                return ()
            continue
        start = first[outer] * source[axis] + first[axis]
        if (index[outer], index[axis]) != divmod(at + start, source[axis]):
            return ()
        found.append(Flattening(places[outer], places[axis], start))
    return tuple(found)


def in_rows(node: Node, indices: Sequence[tuple[Int, ...]]) -> tuple[Node, Callback] | None:
    """Divide a pass whose reads go row by row along one of its axes, as an overlap-add's do.

    Return the same pass with an axis for the rows, and the callback that lays those end to end.
    """
    here, shape = positions(node.shape), node.shape
    quotients = {x for x in walk(at for index in indices for at in index) if x.op == "div"}
    if len(quotients) != 1 or (quotient := quotients.pop()).args[0].base not in here:
        return None
    (dividend,), width = quotient.args, quotient.data
    axis, start = here.index(dividend.base), dividend.offset
    row, column, flat = coordinate(axis), coordinate(axis + 1), coordinate(axis) + start
    merged: Int = (row * width + column - start).clamp(shape[axis])

    def rule(x: Expr, _: Any) -> Expr | None:
        if x.op in ("div", "mod") and x.data == width and x.args[0] is flat:
            return row if x.op == "div" else column
        if x is coordinate(axis):
            return merged
        return coordinate(AXIS_OF[x] + 1) if AXIS_OF.get(x, 0) > axis else None

    callback = reader_of(node.operation).rewritten(rule)
    finer = (*shape[:axis], dividend.high // width + 1, width, *shape[axis + 1 :])
    geometry = node.operation.geometry._replace(shape=finer)
    rows = replace(node.operation, geometry=geometry, store=callback)
    index = [coordinate(each) for each in range(len(shape))]
    index[axis : axis + 1] = divmod(flat, width)
    imag = None if callback.imag is None else parameter_real(0, index, imag=True)
    joining = Callback(parameter_real(0, index), imag)
    return make_node(rows, [broadcast(UNREAD, finer), *node.args[1:]], finer, node.dtype), joining
