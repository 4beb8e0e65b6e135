"""Cuts a graph down to the first few transforms of its batches, so that NumPy evaluates it quickly.

A corner of an array is the part below some extent along each axis. Positions in it are unchanged.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fusefft.graph.evaluate import with_contractions
from fusefft.graph.geometry import Shape, resized
from fusefft.graph.indexing import positions, substitute, view
from fusefft.graph.nodes import (
    Elementwise,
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


def largest_held(outputs: Sequence[Node]) -> int:
    """Count the elements of the largest array that an evaluation holds."""
    nodes = with_elements(with_contractions(outputs))
    return max((math.prod(x.shape) for x in nodes if not isinstance(x.operation, View)), default=0)


def small_corners(outputs: Sequence[Node], enough: int) -> list[Node]:
    """Shorten the outputs' axes where that saves work, until no array passes `enough` elements."""
    for axis in range(max((len(x.shape) for x in outputs), default=0)):
        if (largest := largest_held(outputs)) <= enough:
            break
        shapes = [
            tuple(-(-n * enough // largest) if a == axis else n for a, n in enumerate(x.shape))
            for x in outputs
        ]
        shorter = corners(outputs, shapes)
        outputs = shorter if largest_held(shorter) < 0.75 * largest else outputs
    return list(outputs)


def corners(outputs: Sequence[Node], shapes: Sequence[Shape]) -> list[Node]:
    """Make nodes for corners of at least these shapes. Their Inputs are corners too."""
    nodes, needed = with_elements(outputs), dict[Node, Shape]()

    def need(node: Node, shape: Shape) -> None:
        needed[node] = tuple(map(max, shape, needed.get(node, shape)))

    for node, shape in zip(outputs, shapes, strict=True):
        need(node, shape)
    reads = {}
    for node in reversed(nodes):
        needed[node], reads[node] = _computed(node, needed[node])
        for arg, shape in zip(node.args, reads[node], strict=True):
            need(arg, shape)

    new: dict[Node, Node] = {}
    for node in nodes:
        operation, shape = node.operation, needed[node]
        pairs = zip(node.args, reads[node], strict=True)
        args = [x if x.is_empty else view(new[x], read, positions(read)) for x, read in pairs]
        if isinstance(operation, View):
            operation = View(tuple(substitute(operation.index, node.shape, positions(shape))))
        elif isinstance(operation, Overlay):
            part = positions(args[1].shape)
            operation = Overlay(tuple(substitute(operation.index, node.args[1].shape, part)))
        elif isinstance(operation, Transform) and shape != node.shape:
            operation = replace(operation, geometry=operation.geometry._replace(shape=shape))
        new[node] = make_node(operation, args, shape, node.dtype)
    return [new.get(node, node) for node in outputs]


def _computed(node: Node, wanted: Shape) -> tuple[Shape, list[Shape]]:
    """Give the least corner round `wanted` that can be computed alone, and those that it reads."""

    def whole_along(axes: Sequence[int], x: Node) -> Shape:
        return resized(wanted, axes, [x.shape[axis] for axis in axes])

    whole = [arg.shape for arg in node.args]
    match node.operation:
        case Input() | Elementwise():
            return wanted, [wanted] * len(node.args)
        case Take():
            return wanted, [whole[0], *[wanted] * len(whole[1:])]
        case View(index):
            bounds = zip(substitute(index, node.shape, positions(wanted)), whole[0], strict=True)
            return wanted, [tuple(min(at.high + 1, n) for at, n in bounds)]
        case Reduce(_, axes):
            return wanted, [whole_along(axes, node.args[0])]
        case Overlay(index) if len(whole[1]) == len(wanted):
            extents = zip(index, positions(whole[1]), *whole, strict=True)
            axes = tuple(a for a, (at, own, m, n) in enumerate(extents) if at != own or m != n)
            return whole_along(axes, node), [whole_along(axes, arg) for arg in node.args]
        case Transform(combination=(), flattenings=(), earlier=(), unit_axes=()):
            axes = node.operation.geometry.axes
            return whole_along(axes, node), [whole_along(axes, node.args[0]), *whole[1:]]
    return node.shape, whole
