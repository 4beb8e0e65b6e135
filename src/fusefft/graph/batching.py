"""Gives a graph a batch axis, as `vmap` asks, or shortens one, for a rank's share of a batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fusefft.graph.expansion import expanded
from fusefft.graph.geometry import Shape, resized
from fusefft.graph.indexing import broadcast, positions, substitute, view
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
from fusefft.graph.operations import arange
from fusefft.ir.integer import Int
from fusefft.ir.node import walk

_MIXED = "the items of the batch are not independent"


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


def shard_of(
    graph: Graph, axes: Sequence[int | None], size: int
) -> tuple[Graph, tuple[int | None, ...]]:
    """Cut a graph down to `size` items of a batch that some arguments hold along `axes`.

    Also return the batch's axis in each result. It raises ValueError if the items are not
    independent, as when the graph sums over them or reads a whole array that is as long.
    """
    found = {x: axis for x, axis in zip(graph.inputs, axes, strict=False) if axis is not None}
    new = {
        x: make_node(x.operation, (), resized(x.shape, [found[x]], [size]), x.dtype) for x in found
    }

    def cut(x: Node, axis: int) -> Node:
        if found.get(x) == axis:
            return new[x]
        shape, operation = resized(x.shape, [axis], [size]), x.operation
        if x not in found and isinstance(operation, Elementwise):
            return make_node(operation, [cut(arg, axis) for arg in x.args], shape, x.dtype)
        if x in found or not isinstance(operation, View):
            raise ValueError(_MIXED)
        return view(x.args[0], shape, _moved(operation.index, x.shape, axis, None, size))

    outputs = expanded(graph)
    for node in with_elements(outputs):
        if (arg := next((x for x in reversed(node.args) if x in found), None)) is None:
            continue
        axis = own = found[arg]
        match operation := node.operation:
            case View(index):
                axis = positions(node.shape).index(index[own])
                operation = View(_moved(index, node.shape, axis, own, size))
            case Overlay(index):
                part = positions(node.args[1].shape)
                axis = own if arg is node.args[0] else index.index(part[own])
                own = part.index(index[axis])
                operation = Overlay(_moved(index, node.args[1].shape, own, axis, size))
            case Transform(geometry) if axis not in geometry.axes:
                geometry = geometry._replace(shape=resized(node.shape, [axis], [size]))
                operation = replace(operation, geometry=geometry)
            case Transform() | Take():
                raise ValueError(_MIXED)
        by_arg = [axis] * (len(node.args) - 1) + [own]
        if {x.shape[a] for x, a in zip(node.args, by_arg, strict=True)} != {node.shape[axis]}:
            raise ValueError(_MIXED)
        shape, found[node] = resized(node.shape, [axis], [size]), axis
        new[node] = make_node(operation, map(cut, node.args, by_arg), shape, node.dtype)
    inputs, results = ([new.get(x, x) for x in each] for each in (graph.inputs, outputs))
    return Graph(tuple(inputs), tuple(results), graph.targets), tuple(map(found.get, outputs))


def _moved(
    index: Sequence[Int], shape: Shape, axis: int, entry: int | None, size: int
) -> tuple[Int, ...]:
    """Shorten an axis that no entry of an index uses, but for the one that is just its position."""
    if positions(shape)[axis] in set(walk(at for n, at in enumerate(index) if n != entry)):
        raise ValueError(_MIXED)
    return tuple(substitute(index, shape, positions(resized(shape, [axis], [size]))))
