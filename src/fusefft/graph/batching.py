"""Gives a graph one more axis, in front, so that it computes a whole batch as `vmap` asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fusefft.graph.expansion import expanded
from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import broadcast, positions, substitute, view
from fusefft.graph.nodes import (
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
from fusefft.graph.operations import arange
from fusefft.ir.integer import Int


def batched(graph: Graph, axes: Sequence[int | None], size: int) -> Graph:
    """Map a graph over an axis of each argument that names one. All results have it first."""
    inputs, new = list(graph.inputs), dict[Node, Node]()
    for number, (x, axis) in enumerate(zip(graph.inputs, axes, strict=True)):
        if axis is not None:
            shape = (*x.shape[:axis], size, *x.shape[axis:])
            inputs[number] = make_node(Input(number, x.operation.label), (), shape, x.dtype)
            batch, *index = positions((size, *x.shape))
            new[x] = view(inputs[number], (size, *x.shape), [*index[:axis], batch, *index[axis:]])

    def in_batch(x: Node) -> Node:
        return new.get(x) or broadcast(x, (size, *x.shape))

    outputs = expanded(graph)
    for node in with_elements(outputs):
        if any(arg in new for arg in node.args):
            new[node] = _batched(node, list(map(in_batch, node.args)), (size, *node.shape))
    return Graph(tuple(inputs), tuple(map(in_batch, outputs)), graph.targets)


def _batched(node: Node, args: list[Node], shape: Shape) -> Node:
    match operation := node.operation:
        case View(index):
            return view(args[0], shape, _shifted(index, shape))
        case Overlay(index):
            operation = Overlay(_shifted(index, args[1].shape))
        case Take():
            args.insert(1, arange(shape, 0))
        case Reduce(name, axes):
            operation = Reduce(name, tuple(axis + 1 for axis in axes))
        case Transform(geometry):
            axes = tuple(axis + 1 for axis in geometry.axes)
            operation = replace(operation, geometry=geometry._replace(axes=axes, shape=shape))
    return make_node(operation, args, shape, node.dtype)


def _shifted(index: Sequence[Int], shape: Shape) -> tuple[Int, ...]:
    batch, *others = positions(shape)
    return batch, *substitute(index, shape[1:], others)
