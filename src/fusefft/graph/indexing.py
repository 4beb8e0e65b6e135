"""Makes views, composes them, and folds those that are linear into strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fusefft.graph.geometry import Shape
from fusefft.graph.nodes import Node, View, make_node
from fusefft.ir.integer import Int, as_int, int_variable, weighted
from fusefft.ir.node import Expr, rewrite
from fusefft.model.layout import Layout


def positions(shape: Shape) -> list[Int]:
    """Make the variables for an element's position. Along an axis of length 1 it is just zero."""
    return [int_variable(f"position{axis}", 0, max(n - 1, 0)) for axis, n in enumerate(shape)]


def substitute(index: Sequence[Int], shape: Shape, values: Sequence[Int]) -> list[Int]:
    """Put `values` in the place of `positions(shape)` in an index."""
    pairs = zip(positions(shape), values, strict=True)
    known: dict[Expr, Expr] = {variable: value for variable, value in pairs if variable.op == "var"}
    return rewrite(index, lambda node, _: known.get(node))


def view(x: Node, shape: Shape, index: Sequence[Int]) -> Node:
    """Make a View, of the array underneath if `x` is a view itself."""
    if isinstance(x.operation, View):
        x, index = x.args[0], substitute(x.operation.index, x.shape, index)
    if shape == x.shape and list(index) == positions(shape):
        return x
    return make_node(View(tuple(index)), [x], shape, x.dtype)


def broadcast(x: Node, shape: Shape) -> Node:
    """Repeat `x` to a shape that it is known to broadcast to."""
    kept = positions(shape)[len(shape) - len(x.shape) :]
    return view(x, shape, [at if n > 1 else as_int(0) for at, n in zip(kept, x.shape, strict=True)])


def strided(layout: Layout, shape: Shape, index: Sequence[Int]) -> tuple[Layout, list[int]] | None:
    """Lay out a view over an array's memory, or return None if no strides can do that.

    The list has the offset in bytes of the view's first element, for each plane.
    """
    variables, all_strides, offsets = positions(shape), [], []
    for plane in layout.planes:
        address = weighted(zip(index, plane.strides, strict=True))
        steps = dict(address.terms)
        if not steps.keys() <= set(variables):
            return None
        # A stride that is never used stays as it was, since it is part of a tuning record's name.
        unused = plane.strides if len(shape) == len(plane.shape) else (0,) * len(shape)
        axes = zip(variables, shape, unused, strict=True)
        all_strides.append(tuple(steps.get(at, 0) if n > 1 else old for at, n, old in axes))
        offsets.append(address.offset * layout.scalar.size)
    return replace(
        layout,
        shape=shape,
        strides=all_strides[0],
        imag_strides=all_strides[1] if layout.is_planar else None,
        alignment=math.gcd(layout.alignment, *offsets),
    ), offsets
