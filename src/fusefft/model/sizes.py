"""Defines sizes: the extents, strides and bounds that a kernel is given when it is launched."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusefft.ir.integer import Int
from fusefft.ir.node import Expr

LARGEST_SIZE = 2**30
"""Up to here a size, and the sum of two, fit 32 bits."""

_PREFIX = "size_"

Sizes = Mapping[str, int]
"""The values of size variables, by their names."""

Formula = Any
"""An integer in terms of sizes, as JSON can hold it: a number, a name, or a list of three."""


class OpenAxis(NamedTuple):
    """A batch axis whose extent or strides are sizes. What is None is as the layouts say."""

    axis: int
    extent: Int | None
    source_stride: Int | None
    target_stride: Int | None


class ClosedAxesError(Exception):
    """A plan has to know the extents of some open axes, which are the exception's arguments."""


class TooLargeError(Exception):
    """A template's kernel cannot number so many tiles."""


def size_variable(name: str, low: int = 1, high: int = LARGEST_SIZE) -> Int:
    return Int.make("var", data=(_PREFIX + name, low, high))


def is_size(node: Expr) -> bool:
    return isinstance(node, Int) and node.op == "var" and node.data[0].startswith(_PREFIX)


def formula(number: Int | int) -> Formula:
    """Convert sums, products and quotients of sizes."""
    if isinstance(number, int) or number.op == "const":
        return number if isinstance(number, int) else number.offset
    if number.op == "var":
        return number.data[0]
    if number.op == "sum":
        total: Formula = number.offset
        for atom, weight in number.terms:
            term = formula(atom) if weight == 1 else ["mul", formula(atom), weight]
            total = ["sum", total, term] if total else term
        return total
    assert number.op in ("mul", "div", "floordiv")  # the last, of a product too large to bound
    second = number.data if number.op == "div" else number.args[1]
    return [number.op.removeprefix("floor"), formula(number.args[0]), formula(second)]


def evaluated(formula: Formula, sizes: Sizes) -> int:
    if type(formula) is not list:
        return formula if type(formula) is int else sizes[formula]
    operation, first, second = (
        formula[0],
        evaluated(formula[1], sizes),
        evaluated(formula[2], sizes),
    )
    if operation == "div":
        return first // second
    return first * second if operation == "mul" else first + second
