"""Makes views, composes them, and folds those that are linear into strides."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusefft.graph.geometry import Shape
from fusefft.graph.nodes import Elementwise, Input, Node, View, make_node
from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import Int, as_int, digits, int_variable, weighted
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.model.layout import Layout

_LARGEST_INDEX = 32
"""The operations in an index that is still composed with another, beyond one for each axis."""


def positions(shape: Shape) -> list[Int]:
    """Make the variables for an element's position. Along an axis of length 1 it is just zero."""
    return [int_variable(f"position{axis}", 0, max(n - 1, 0)) for axis, n in enumerate(shape)]


def substitute(roots: Sequence[Expr], shape: Shape, values: Sequence[Int]) -> list[Any]:
    """Put `values` in the place of `positions(shape)` in some expressions."""
    pairs = zip(positions(shape), values, strict=True)
    known: dict[Expr, Expr] = {variable: value for variable, value in pairs if variable.op == "var"}
    return rewrite(roots, lambda node, _: known.get(node))


def view(x: Node, shape: Shape, index: Sequence[Int]) -> Node:
    """Make a View, of the array underneath if `x` is a view itself and not too intricate a one."""
    limit = _LARGEST_INDEX + len(x.shape) + sum(len(arg.shape) for arg in x.args)
    if isinstance(x.operation, View) and len(list(walk(x.operation.index))) > limit:
        x = make_node(Elementwise("cast"), [x], x.shape, x.dtype)  # a copy, which can be stored
    elif isinstance(x.operation, View):
        x, index = x.args[0], substitute(x.operation.index, x.shape, index)
    if shape == x.shape and list(index) == positions(shape):
        return x
    return make_node(View(tuple(index)), [x], shape, x.dtype)


def base_of(x: Node) -> Node:
    return x.args[0] if isinstance(x.operation, View) else x


def broadcast(x: Node, shape: Shape) -> Node:
    """Repeat `x` to a shape that it is known to broadcast to."""
    kept = positions(shape)[len(shape) - len(x.shape) :]
    return view(x, shape, [at if n > 1 else as_int(0) for at, n in zip(kept, x.shape, strict=True)])


def reshape(x: Node, shape: Shape) -> Node:
    """Give `x` another shape of the same size, in C order."""
    return view(x, shape, reshaping(x.shape, shape))


def reshaping(old: Shape, new: Shape) -> list[Int]:
    """Make the index of a View that reshapes."""
    if 0 in old or not old:
        return [as_int(0)] * len(old)
    steps = (math.prod(new[axis + 1 :]) for axis in range(len(new)))
    return digits(weighted(zip(positions(new), steps, strict=True)), old[::-1])[::-1]


def invert(index: Sequence[Int], part: Shape, whole: Shape) -> tuple[Bool, list[Int]]:
    """Tell which positions of the whole an Overlay's index reaches, and from where in the part.

    Where it does not reach, the part's positions may be out of range.
    """
    inside, found = TRUE, dict[Int, Int]()
    for entry, at in zip(index, positions(whole), strict=True):
        for variable, step in entry.terms:
            if variable not in found:
                found[variable] = (at - entry.offset) * (1 if step > 0 else -1) // abs(step)
                inside &= (found[variable] >= 0) & (found[variable] <= variable.high)
    inverse = [found.get(variable, variable) for variable in positions(part)]
    for there, at in zip(substitute(index, part, inverse), positions(whole), strict=True):
        inside &= at.equals(there)
    return inside, inverse


def folds(x: Node, layouts: Mapping[int, Layout]) -> bool:
    """Tell whether strides alone can read a View of a stored array. Inputs have `layouts`."""
    base = base_of(x)
    layout = layouts[base.operation.position] if isinstance(base.operation, Input) else base.layout
    return base is x or strided(layout, x.shape, x.operation.index) is not None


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
