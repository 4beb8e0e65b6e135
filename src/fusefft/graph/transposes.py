"""Keeps the work that follows a transform in the transform's own order of axes.

A transposition of its result, such as a spectrogram's, moves past elementwise work and reductions.
At an output it becomes the strides with which that is written, and so costs no pass.
"""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import base_of, positions, strided, view
from fusefft.graph.nodes import (
    Elementwise,
    Input,
    Node,
    Reduce,
    Transform,
    View,
    make_node,
    with_args,
    with_elements,
)
from fusefft.graph.origins import Origins
from fusefft.ir.integer import Int
from fusefft.model.layout import Layout


def without_transposes(
    outputs: Sequence[Node], targets: Sequence[int], layouts: Mapping[int, Layout], origins: Origins
) -> tuple[list[Node], dict[int, Layout]]:
    """Return new outputs, and the layouts by position through which those are to be written."""
    (results, computed), layouts = in_transforms_order(outputs, origins), dict(layouts)
    nodes = with_elements(outputs) if computed else ()
    read = {x.operation.position for x in nodes if isinstance(x.operation, Input)}
    for number, (x, target) in enumerate(zip(results, targets, strict=True)):
        if (order := _order_of(x)) and x.args[0] in computed and target not in read:
            found = strided(layouts[target], *_untransposed(x.shape, order))
            assert found is not None
            results[number], layouts[target] = x.args[0], found[0]
    return results, layouts


def in_transforms_order(outputs: Sequence[Node], origins: Origins) -> tuple[list[Node], set[Node]]:
    """Move the transpositions. If there are any, also collect the nodes that follow a transform."""
    nodes, new, computed = with_elements(outputs), dict[Node, Node](), set[Node]()
    for node in nodes if any(map(_order_of, nodes)) else ():
        args = [new.get(arg, arg) for arg in node.args]
        if isinstance(node.operation, View):
            new[node] = view(args[0], node.shape, node.operation.index)
            continue
        new[node] = _before_transposing(node, args, computed) or with_args(node, args)
        result = origins.inherit(base_of(new[node]), [node])
        if isinstance(node.operation, Transform) or not computed.isdisjoint(map(base_of, args)):
            computed.add(result)
    return [new.get(node, node) for node in outputs], computed


def _before_transposing(node: Node, args: Sequence[Node], computed: Container[Node]) -> Node | None:
    """Do a node's work first, if all its arguments are transposed alike or are broadcast."""
    if not isinstance(operation := node.operation, Elementwise | Reduce):
        return None
    whole = [x for x in args if math.prod(base_of(x).shape) >= math.prod(x.shape)]
    orders = {_order_of(x) if base_of(x) in computed else () for x in whole}
    if len(orders) != 1 or not (order := orders.pop()):
        return None
    if isinstance(operation, Reduce):
        axes = tuple(old for old, axis in enumerate(order) if axis in operation.axes)
        operation = replace(operation, axes=axes)
    args, here = [view(x, *_untransposed(x.shape, order)) for x in args], positions(node.shape)
    result = make_node(operation, args, _untransposed(node.shape, order)[0], node.dtype)
    return view(result, node.shape, [here[axis] for axis in order])


def _order_of(x: Node) -> Shape:
    """If a node only transposes, give its own axis for each of its argument's."""
    if not isinstance(x.operation, View) or sorted(x.shape) != sorted(x.args[0].shape):
        return ()
    here, order = positions(x.shape), list[int]()
    for at, extent in zip(x.operation.index, x.args[0].shape, strict=True):
        free = (a for a, own in enumerate(here) if own is at and a not in order)
        order += [axis for axis in free if x.shape[axis] == extent][:1]
    moved = [axis for axis in order if x.shape[axis] > 1]
    return tuple(order) if len(order) == len(here) and moved != sorted(moved) else ()


def _untransposed(shape: Shape, order: Shape) -> tuple[Shape, list[Int]]:
    """Give the shape and the index of the view that undoes a transposition."""
    own = tuple(shape[axis] for axis in order)
    return own, [positions(own)[order.index(axis)] for axis in range(len(order))]
