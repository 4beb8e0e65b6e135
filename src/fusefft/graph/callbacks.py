"""Rewrites a Transform's callbacks for other slots and other axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import positions
from fusefft.graph.nodes import Node, Number, Transform, make_node
from fusefft.ir.callback import AXIS_OF, COMBINED, ELEMENT, Callback, coordinate
from fusefft.ir.integer import Int
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, rewrite

Replace = Callable[[Expr, tuple[Any, ...]], Expr | None]


def rewritten(transform: Transform, rule: Replace) -> Transform:
    load, spectral, store = (
        callback and callback.rewritten(rule)
        for callback in (transform.load, transform.spectral, transform.store)
    )
    return replace(transform, load=load, spectral=spectral, store=store)


def as_element(read: Expr) -> Expr:
    """Make the callback's own element stand for a read of a parameter."""
    return read.make("var", data=(ELEMENT.imag if read.data[1] else ELEMENT.real).data)


def index_of(read: Expr, shape: Shape) -> tuple[Int, ...]:
    """Give the index of a read in terms of `positions(shape)`, for a callback on that shape."""
    here = positions(shape)
    return tuple(rewrite(read.args, lambda x, _: here[AXIS_OF[x]] if x in AXIS_OF else None))


def free_slot(slots: Mapping[Node, int]) -> int:
    return sum(1 + isinstance(x.operation, Number) for x in slots)


def with_slots(
    transform: Transform, parameters: Mapping[int, Node], slots: dict[Node, int]
) -> Transform:
    """Move the parameters that a transform reads into `slots`, which grows to hold new ones."""
    names = {
        parameter_name(slot + is_whole, is_imag): (slot, is_whole, is_imag)
        for slot, x in parameters.items()
        if isinstance(x.operation, Number)
        for is_whole, is_imag in ((False, False), (False, True), (True, False))
    }

    def moved(old: int) -> int:
        return slots.setdefault(parameters[old], free_slot(slots))

    def rule(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if node.op == "parameter" and node.data[0] != COMBINED:
            return node.make("parameter", args, (moved(node.data[0]), node.data[1]))
        name = node.data[0] if node.op == "var" and isinstance(node, Int) else node.data
        if node.op != "var" or name not in names:
            return None
        slot, is_whole, is_imag = names[name]
        name = parameter_name(moved(slot) + is_whole, is_imag)
        return node.make("var", data=(name, *node.data[1:]) if isinstance(node, Int) else name)

    return replace(rewritten(transform, rule), slots=(), single_slots=())


def with_unit_axes(transform: Transform, units: Sequence[int]) -> Transform:
    """Give a transform further axes of length 1. `units` are their places among the new axes."""
    geometry = transform.geometry
    rank = len(geometry.shape) + len(units)
    places = [axis for axis in range(rank) if axis not in units]
    geometry = geometry._replace(
        axes=tuple(places[axis] for axis in geometry.axes), shape=with_ones(geometry.shape, units)
    )

    def rule(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        return coordinate(places[AXIS_OF[node]]) if node in AXIS_OF else None

    return replace(rewritten(transform, rule), geometry=geometry) if units else transform


def with_ones(shape: Shape, units: Sequence[int]) -> Shape:
    extents = iter(shape)
    return tuple(1 if axis in units else next(extents) for axis in range(len(shape) + len(units)))


def reader_of(transform: Transform) -> Callback:
    """Return the callback with which the partition has a transform compute its own source."""
    callback = transform.load or transform.store
    assert callback is not None
    return callback


def with_reader(transform: Transform, callback: Callback | None) -> Transform:
    return (
        replace(transform, load=callback) if transform.load else replace(transform, store=callback)
    )


def node_like(node: Node, transform: Transform, source: Node, slots: Mapping[Node, int]) -> Node:
    """Make a node like this one, with another transform, source and parameters."""
    scale = node.args[-1:] if transform.has_scale else ()
    transform = replace(transform, slots=tuple(slots.values()))
    return make_node(transform, [source, *slots, *scale], node.shape, node.dtype)
