"""Moves expressions between precisions: widens, rounds, and settles them for one kernel."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.real import Double, Real, Single, converted
from fusefft.ir.scalar import Scalar

EXPLICIT: dict[Scalar, type[Real]] = {Scalar.FLOAT32: Single, Scalar.FLOAT64: Double}


def widened(value: Real, elements: Container[Expr]) -> Real:
    """Convert to double precision, with no detour through the kernel's own.

    Variables and parameters are read whole, and arithmetic on scalars and integers alone is done
    again in double. Arithmetic on array values stays as it is. `elements` are the variables that
    stand for array values.
    """
    wide: dict[Expr, Any] = {}
    from_arrays: set[Expr] = set()
    for node in walk([value], _is_explicit):
        is_real = isinstance(node, Real)
        is_array = is_real and (node.op == "parameter" or node in elements)
        if is_array or any(arg in from_arrays or _is_explicit(arg) for arg in node.args):
            from_arrays.add(node)
        if node.op == "parameter":
            wide[node] = Double.make(node.op, node.args, node.data) if is_real else node
        elif node not in from_arrays:
            args = tuple(wide[arg] for arg in node.args)
            wide[node] = Double.make(node.op, args, node.data) if is_real else node.with_args(args)
        elif not isinstance(node, Real):
            wide[node] = node
        elif node.op in ("var", "convert", "neg", "select"):  # these round nothing
            args = tuple(wide[a] if a in wide else converted(a, Double) for a in node.args)
            wide[node] = Double.make(node.op, args, node.data)
        else:
            wide[node] = converted(node, Double)
    return converted(wide.get(value, value), Double)


def _is_explicit(node: Expr) -> bool:
    return isinstance(node, Single | Double)


def rounded(value: Real, dtype: np.dtype[Any]) -> Real:
    """Round to float16 or bfloat16. The result has single precision."""
    if value.op == "const":
        with np.errstate(over="ignore"):
            return Single.make("const", data=float(np.array(value.value).astype(dtype)).hex())
    if value.op == "round" and value.data == dtype.name:
        return value
    is_exact_widening = value.op == "cast" and isinstance(value, Double)
    return Single.make("round", value.args if is_exact_widening else (value,), dtype.name)


def settled(roots: Iterable[Expr], precision: Scalar) -> list[Any]:
    """Rewrite `roots` for a kernel of `precision`, where a cast to that does nothing."""
    own = EXPLICIT[precision]

    def replace(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if not isinstance(node, Real):
            return None
        kind = Real if type(node) is own else type(node)
        if node.op == "cast" and type(args[0]) is kind:
            return args[0]
        return kind.make(node.op, args, node.data)

    return rewrite(roots, replace)


def loaded_whole(value: Real) -> Real:
    """Convert to double precision, loading again whatever single precision would have rounded."""
    if value.op == "neg":
        return -loaded_whole(value.args[0])
    if value.op == "load":
        stored = value.data[0].scalar
        if stored.size >= 4 and stored is not Scalar.FLOAT32:
            return Double.make("load", value.args, value.data)
    return converted(value, Double)
