"""Cuts a graph into pieces, each of which computes a box of the outputs from boxes of the inputs.

A transform is computed whole along its own axes, and a reduction reads its axes whole. Where the
pieces' inputs overlap, as the frames of a long signal do, each piece reads all that it needs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from fusefft.graph import operations
from fusefft.graph.callbacks import rewritten
from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import positions, substitute, view
from fusefft.graph.nodes import (
    Elementwise,
    Graph,
    Input,
    Node,
    Overlay,
    Reduce,
    Take,
    Transform,
    View,
    make_node,
    with_elements,
)
from fusefft.ir.callback import AXIS_OF, coordinate
from fusefft.ir.integer import Int, int_variable
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.model.problem import Overflow

Box = tuple[range, ...]


class Piece(NamedTuple):
    """A graph on boxes of another's arrays: of its inputs by position, and of its outputs."""

    graph: Graph
    inputs: Mapping[int, Box]
    outputs: Sequence[Box]

    @property
    def nbytes(self) -> int:
        """Estimate the memory that it needs. A transform may need scratch beside its result."""
        nodes = with_elements(self.graph.outputs)
        computed = [x.layout.nbytes for x in nodes if isinstance(x.operation, Transform)]
        arrays = [x for x in nodes if isinstance(x.operation, Input)] + list(self.graph.outputs)
        return sum(x.layout.nbytes for x in arrays) + 2 * max(computed, default=0)


def pieces_of(graph: Graph, wanted_bytes: int) -> list[Piece]:
    """Halve the outputs' common axes, outermost first, until that is enough or gains little."""
    shapes = zip(*(x.shape for x in graph.outputs), strict=False)
    shape = tuple(each[0] for each in itertools.takewhile(lambda n: len(set(n)) == 1, shapes))
    # Pieces that start at multiples of what an index is divided by are alike, and share kernels.
    views = [x.operation for x in with_elements(graph.outputs) if isinstance(x.operation, View)]
    period = math.lcm(*(n.data for each in views for n in walk(each.index) if n.op == "div"))

    def nbytes(extents: Sequence[int]) -> int:
        second = (range(whole)[: 2 * n][-n:] for n, whole in zip(extents, shape, strict=True))
        return _piece(graph, tuple(second)).nbytes

    extents = list(shape)
    for axis in range(len(shape)):
        while extents[axis] > 1 and (before := nbytes(extents)) > wanted_bytes:
            smaller, half = extents.copy(), -(-extents[axis] // 2)
            smaller[axis] = half - half % period or half
            if nbytes(smaller) > 0.8 * before:
                break
            extents = smaller
    return [_piece(graph, box) for box in _tiles(shape, extents)]


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def _whole(x: Node) -> Box:
    return tuple(map(range, x.shape))


def _tiles(shape: Shape, extents: Sequence[int]) -> Iterator[Box]:
    pairs = zip(shape, extents, strict=True)
    return itertools.product(
        *([range(n)[at : at + m] for at in range(0, n, m or 1)] for n, m in pairs)
    )


def _piece(graph: Graph, leading: Box) -> Piece:
    """Make the piece that computes a box along the outputs' first axes."""
    wanted = [(*leading, *_whole(x)[len(leading) :]) for x in graph.outputs]
    nodes, boxes = with_elements(graph.outputs), dict(zip(graph.outputs, wanted, strict=True))
    reads: dict[Node, list[Box | None]] = {}
    for node in reversed(nodes):
        if node in boxes:
            boxes[node], reads[node] = _reads(node, boxes[node])
            for arg, box in zip(node.args, reads[node], strict=True):
                if box is not None:
                    boxes[arg] = _hull(box, boxes.get(arg, box))
    new: dict[Node, Node] = {}

    def part(x: Node, box: Box) -> Node:
        if x.is_empty:
            return x
        corners = zip(positions(shape_of(box)), box, boxes[x], strict=True)
        return view(new[x], shape_of(box), [at + a.start - b.start for at, a, b in corners])

    for node in filter(reads.__contains__, nodes):
        pairs = zip(node.args, reads[node], strict=True)
        args = [None if box is None else part(arg, box) for arg, box in pairs]
        new[node] = _restricted(node, boxes[node], args, reads[node])
    inputs = tuple(new[x] for x in graph.inputs if x in new)
    arrays = {x.operation.position: boxes[x] for x in new if isinstance(x.operation, Input)}
    return Piece(
        Graph(inputs, tuple(map(part, graph.outputs, wanted)), graph.targets), arrays, wanted
    )


def _reads(node: Node, box: Box) -> tuple[Box, list[Box | None]]:
    """Widen a box to what a node can compute alone, and find what that needs of each argument."""
    match node.operation:
        case Input() | Elementwise():
            return box, [box] * len(node.args)
        case Take():
            return box, [_whole(node.args[0]), *[box] * (len(node.args) - 1)]
        case View(index):
            return box, [_bounds(_within(index, node.shape, box), node.args[0])]
        case Reduce(_, axes):
            return box, [_widened(box, axes, node.args[0])]
        case Overlay(index):
            part = _landing(index, node.args[1], box)
            is_covered = part is not None and math.prod(map(len, part)) == math.prod(map(len, box))
            return box, [None if is_covered else box, part]
        case Transform() as transform if (
            transform.overflow is not Overflow.RESCALE and not node.args[0].is_empty
        ):
            axes = transform.geometry.axes
            parameters = [_read_by_callbacks(node, slot, box) for slot in transform.slots]
            scale = [()] * transform.has_scale
            return _widened(box, axes, node), [
                _widened(box, axes, node.args[0]),
                *parameters,
                *scale,
            ]
    return _whole(node), [_whole(arg) for arg in node.args]


def _restricted(node: Node, box: Box, args: list[Any], reads: Sequence[Any]) -> Node:
    """Make the node that computes a box of this one, from the boxes `reads` of its arguments."""
    operation, shape = node.operation, shape_of(box)
    match operation:
        case View(index):
            return view(args[0], shape, _from_corner(_within(index, node.shape, box), reads[0]))
        case Overlay(index):
            whole = args[0] or operations.literal(0, node.dtype, shape)
            if args[1] is None:
                return whole
            index = _from_corner(_within(index, node.args[1].shape, reads[1]), box)
            return operations.overlay(whole, args[1], index)
        case Transform():
            corners = dict(zip(operation.slots, reads[1:], strict=False))

            def moved(each: Expr, index: tuple[Any, ...]) -> Expr | None:
                if each.op == "parameter" and each.data[0] in corners:
                    return each.with_args(_from_corner(index, corners[each.data[0]]))
                axis = AXIS_OF.get(each)
                return None if axis is None else coordinate(axis) + box[axis].start

            geometry = operation.geometry._replace(shape=shape)
            operation = replace(rewritten(operation, moved), geometry=geometry)
    return make_node(operation, args, shape, node.dtype)


def _within(index: Sequence[Int], shape: Shape, box: Box) -> list[Int]:
    """Write an index in terms of the positions within a box of its shape."""
    inside = [at + span.start for at, span in zip(positions(shape_of(box)), box, strict=True)]
    return substitute(index, shape, inside)


def _from_corner(index: Sequence[Int], box: Box) -> tuple[Int, ...]:
    return tuple(at - span.start for at, span in zip(index, box, strict=True))


def _bounds(index: Sequence[Int], x: Node) -> Box:
    clamped = (at.clamp(extent) for at, extent in zip(index, x.shape, strict=True))
    return tuple(range(at.low, at.high + 1) for at in clamped)


def _hull(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


def _widened(box: Box, axes: Shape, x: Node) -> Box:
    return tuple(range(x.shape[axis]) if axis in axes else span for axis, span in enumerate(box))


def _landing(index: Sequence[Int], x: Node, box: Box) -> Box | None:
    """Find the elements of `x` that an Overlay puts inside a box, if there are any."""
    spans = dict(zip(positions(x.shape), _whole(x), strict=True))
    for entry, span in zip(index, box, strict=True):
        if not entry.terms and entry.offset not in span:
            return None
        for at, step in entry.terms:
            low, high = sorted(
                (end - entry.offset) * step // abs(step) for end in (span[0], span[-1])
            )
            first, last = -(-low // abs(step)), high // abs(step)
            spans[at] = range(max(spans[at].start, first), min(spans[at].stop, last + 1))
    return tuple(spans[at] for at in positions(x.shape)) if all(spans.values()) else None


def _read_by_callbacks(node: Node, slot: int, box: Box) -> Box:
    transform, x = node.operation, node.parameters[slot]

    def bounded(each: Expr, _: tuple[Any, ...]) -> Expr | None:
        if (axis := AXIS_OF.get(each)) is None or axis in transform.geometry.axes:
            return None
        return int_variable(f"inside{axis}", box[axis][0], box[axis][-1])

    callbacks = filter(None, (transform.load, transform.spectral, transform.store))
    reads = [read for each in callbacks for read in each.reads if read.data[0] == slot]
    boxes = [_bounds(rewrite(read.args, bounded), x) for read in reads if not x.is_empty]
    return reduce(_hull, boxes) if boxes else _whole(x)
