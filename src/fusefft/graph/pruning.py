"""Spares transforms the lines that nobody reads, and the lines that are all zeros."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from dataclasses import replace

from fusefft.graph.geometry import resized
from fusefft.graph.indexing import base_of, positions, substitute, view
from fusefft.graph.nodes import (
    Elementwise,
    Literal,
    Node,
    Overlay,
    Transform,
    View,
    make_node,
    with_args,
    with_elements,
)
from fusefft.graph.origins import Origins
from fusefft.ir.integer import Int, int_variable
from fusefft.model.problem import Kind, Overflow

Box = tuple[range, ...]
"""A range that starts below zero wraps round, as the middle of a shifted spectrum does."""


def pruned(outputs: Sequence[Node], origins: Origins) -> list[Node]:
    """Crop each transform's result to what is read, and its source to what may not be zero."""
    nodes = with_elements(outputs)
    boxes, new = _boxes_read(nodes, outputs), dict[Node, Node]()
    ends: dict[Node, tuple[int, ...]] = {}
    for node in nodes:
        operation, args = node.operation, [new.get(arg, arg) for arg in node.args]
        ends[node] = _nonzero_ends(node, ends)
        if isinstance(operation, View):
            new[node] = view(args[0], node.shape, operation.index)
        elif isinstance(operation, Transform) and operation.geometry.axes and not args[0].is_empty:
            args[0] = _without_zeros(args[0], ends[node.args[0]], operation)
            new[node] = _cropped(with_args(node, args), boxes[node])
            origins.inherit(base_of(new[node]), [node])
        else:
            new[node] = origins.inherit(with_args(node, args), [node])
    return [new.get(node, node) for node in outputs]


def _boxes_read(nodes: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, Box]:
    """Find, for each node, a box round all of its elements that reach an output."""
    boxes = {node: tuple(map(range, node.shape)) for node in outputs}
    for node in reversed(nodes):
        for number, arg in enumerate(node.args):
            box = tuple(map(range, arg.shape))
            match node.operation:
                case Elementwise():
                    box = boxes[node]
                case Overlay() if number == 0:
                    box = boxes[node]
                case View(index):
                    ranges = enumerate(map(_unwrapped, boxes[node], node.shape))
                    inside = [int_variable(f"inside{a}", each[0], each[-1]) for a, each in ranges]
                    box = tuple(map(_range_of, substitute(index, node.shape, inside), arg.shape))
            pairs = zip(box, boxes.get(arg, box), strict=True)
            boxes[arg] = tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)
    return boxes


def _range_of(at: Int, extent: int) -> range:
    if at.op == "mod" and at.data == extent:
        low, high = at.args[0].low, at.args[0].high
        if high - low < extent:
            return range(low % extent - extent, high % extent + 1)
    return range(max(at.low, 0), min(at.high + 1, extent))


def _unwrapped(part: range, extent: int) -> range:
    return part if part.start >= 0 else range(extent)


def _cropped(node: Node, box: Box) -> Node:
    """Stand in for a transform with one that computes only `box`. The rest repeats its edge."""
    transform: Transform = node.operation
    geometry, whole = transform.geometry, [range(extent) for extent in node.shape]
    is_cropped = bool(geometry.starts) or geometry.kind in (Kind.FILTER, Kind.REAL_FILTER)
    kept = {}
    for axis, length in zip(geometry.axes, geometry.lengths, strict=True):
        part, extent = box[axis], node.shape[axis]
        part = _unwrapped(part, extent) if is_cropped else part
        # A whole axis that every reader shifts alike is shifted here. A chain can undo that.
        kept[axis] = part if len(part) < extent + (extent == length) else whole[axis]
    is_plain = transform.store is None and transform.overflow is Overflow.IGNORE
    if not is_plain or all(part == whole[axis] for axis, part in kept.items()):
        return node
    shape = resized(node.shape, geometry.axes, list(map(len, kept.values())))
    starts, index = [*geometry.starts] or [0] * len(kept), positions(node.shape)
    for number, (axis, part) in enumerate(kept.items()):
        starts[number] += part.start % node.shape[axis]
        at = index[axis] - part.start
        index[axis] = (at % node.shape[axis] if part.start < 0 else at).clamp(len(part))
    transform = replace(transform, geometry=geometry._replace(shape=shape, starts=tuple(starts)))
    return view(make_node(transform, node.args, shape, node.dtype), node.shape, index)


def _nonzero_ends(node: Node, ends: dict[Node, tuple[int, ...]]) -> tuple[int, ...]:
    """Find along each axis the position from which on a node is sure to hold zeros."""
    match node.operation:
        case View() if _is_zero(node.args[0]):
            return (0,) * len(node.shape)
        case Overlay(index):
            whole, part = ends[node.args[0]], [at.high + 1 for at in index]
            return tuple(map(max, whole, part))
        case View(index):
            along = dict(zip(index, ends[node.args[0]], strict=True))
            pairs = zip(positions(node.shape), node.shape, strict=True)
            return tuple(min(along.get(at, n), n) for at, n in pairs)
        case Elementwise("cast" | "conjugate" | "negative" | "add" | "subtract"):
            return tuple(map(max, zip(*(ends[arg] for arg in node.args), strict=True)))
        case Elementwise("multiply") if _is_finite(node.args[1]):
            return ends[node.args[0]]
    return node.shape


def _is_finite(node: Node) -> bool:
    """Tell whether a factor is sure to leave a zero as it is."""
    operation = base_of(node).operation
    if operation == Elementwise("where"):
        return all(map(_is_finite, base_of(node).args[1:]))
    return isinstance(operation, Literal) and cmath.isfinite(operation.value)


def _is_zero(node: Node) -> bool:
    return isinstance(node.operation, Literal) and node.operation.value == 0


def _without_zeros(x: Node, ends: Sequence[int], transform: Transform) -> Node:
    """Cut off the zeros at the end of the lines, which the transform's own padding puts back."""
    if transform.load or transform.geometry.center:
        return x
    axes = transform.geometry.axes
    shape = resized(x.shape, axes, [max(1, min(ends[axis], x.shape[axis])) for axis in axes])
    return view(x, shape, positions(shape))
