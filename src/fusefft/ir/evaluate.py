"""Evaluates expressions on NumPy arrays, to try out an address pattern or check a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fusefft.ir.integer import wrapped
from fusefft.ir.node import Expr, walk
from fusefft.ir.real import Real, Single

_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "select": np.where,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "not": np.logical_not,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ilt": np.less,
    "ieq": np.equal,
    "negative": lambda value: value < 0,
    "zero": lambda value: value == 0,
    "convert": np.float64,
    "truncate": np.int64,
}


def evaluate(roots: Iterable[Expr], leaf: Callable[[Expr, list[Any]], Any]) -> list[Any]:
    """Compute `roots`. `leaf(node, arguments)` gives the values of variables, loads and calls."""
    roots = list(roots)
    values: dict[Expr, Any] = {}
    for node in walk(roots):
        values[node] = evaluate_node(node, [values[arg] for arg in node.args], leaf)
    return [values[root] for root in roots]


def evaluate_node(node: Expr, args: list[Any], leaf: Callable[[Expr, list[Any]], Any]) -> Any:
    """Compute one node from the values of its arguments."""
    if node.op == "const":
        return node.value if isinstance(node, Real) else np.asarray(node.data)
    if node.op == "sum":
        terms = (a * wrapped(c) for a, c in zip(args, node.data[0], strict=True))
        return sum(terms, wrapped(node.data[1]))  # huge terms may cancel
    if node.op == "div":
        return args[0] / args[1] if isinstance(node, Real) else args[0] // node.data
    if node.op == "cast":
        return np.float64(np.float32(args[0]) if isinstance(node, Single) else args[0])
    if node.op == "round":
        return np.float64(np.float16(args[0])) if node.data == "float16" else _to_bfloat16(args[0])
    if node.op == "mod":
        return args[0] % node.data
    return _UFUNCS[node.op](*args) if node.op in _UFUNCS else leaf(node, args)


def _to_bfloat16(values: Any) -> Any:
    spacing = np.ldexp(1.0, np.maximum(np.frexp(values)[1], -125) - 8)
    return np.float64(np.float32(np.rint(values / spacing) * spacing))
