"""Picks the array that a kernel loads itself, from those that its callback reads."""

from __future__ import annotations

import math
from collections.abc import Mapping

from fusefft.graph.callbacks import (
    as_element,
    index_of,
    node_like,
    reader_of,
    with_reader,
    with_slots,
)
from fusefft.graph.indexing import base_of, folds, positions, view
from fusefft.graph.nodes import Input, Node, Transform
from fusefft.ir.node import Expr, walk
from fusefft.model.layout import Layout


def with_source(node: Node, layouts: Mapping[int, Layout], target: int | None) -> Node:
    """Choose the read that the kernel does itself, and gives to the callback as its element."""
    transform: Transform = node.operation
    callback, shape, parameters = reader_of(transform), node.args[0].shape, node.parameters
    views: dict[Expr, Node] = {}
    for read in callback.reads:
        x = parameters[read.data[0]]
        is_exact = x.dtype.scalar.is_float and x.dtype.scalar.size <= transform.precision.size
        if is_exact and not any(each.op == "parameter" for each in walk(read.args)):
            index = zip(index_of(read, shape), x.shape, strict=True)
            views[read] = view(x, shape, [at.clamp(extent) for at, extent in index])

    def merit(x: Node) -> tuple[bool, int]:
        is_target = isinstance(x.operation, Input) and x.operation.position == target
        return is_target, math.prod(base_of(x).shape)

    usable = [x for x in views.values() if folds(x, layouts)]
    if not transform.geometry.axes:  # the source sets the order of the threads
        usable = [x for x in usable if x is base_of(x) or _moves_along_all(x)]
    source = max(usable, key=merit, default=None)
    largest = max((math.prod(parameters[read.data[0]].shape) for read in callback.reads), default=0)
    # A window or a table would shape the tiles badly.
    if source is None or merit(source) < (False, min(largest, math.prod(shape))):
        return node
    callback = callback.rewritten(lambda x, _: as_element(x) if views.get(x) is source else None)
    slots: dict[Node, int] = {}
    transform = with_slots(with_reader(transform, callback), parameters, slots)
    return node_like(node, transform, source, slots)


def _moves_along_all(x: Node) -> bool:
    return {at for at in positions(x.shape) if at.op == "var"} <= set(walk(x.operation.index))
