"""The derivative of each elementwise function, as a table.

Where a function has a kink, the derivative is PyTorch's: zero for `absolute` and the angle at zero,
and half for each of two equal operands of `maximum`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fusefft.graph import operations
from fusefft.graph.dtypes import BY_NAME, DType
from fusefft.graph.indexing import base_of
from fusefft.graph.nodes import Literal, Node


@dataclass(frozen=True)
class _Value:
    """A node with Python's operators, so that the table reads as formulas."""

    node: Node

    def __add__(self, other: Any) -> _Value:
        return _call("add", self, other)

    def __sub__(self, other: Any) -> _Value:
        return _call("subtract", self, other)

    def __rsub__(self, other: Any) -> _Value:
        return _call("subtract", other, self)

    def __mul__(self, other: Any) -> _Value:
        return _call("multiply", self, other)

    def __truediv__(self, other: Any) -> _Value:
        return _call("divide", self, other)

    def __neg__(self) -> _Value:
        return _call("negative", self)


def _call(name: str, *operands: Any) -> _Value:
    """Apply a ufunc in the precision of its operands. A real factor stays real."""
    types = [x.node.dtype for x in operands if isinstance(x, _Value)]
    dtype = DType(types[0].scalar, any(each.is_complex for each in types))
    real = DType(dtype.scalar, False)
    nodes = [x.node if isinstance(x, _Value) else operations.literal(x, real) for x in operands]
    if name not in ("multiply", "divide"):
        nodes = [operations.cast(x, dtype) for x in nodes]
    dtype = BY_NAME["bool"] if name in ("equal", "not_equal", "less", "greater") else dtype
    return _Value(operations.elementwise(name, nodes, real if name == "absolute" else dtype))


def _where(condition: _Value, number: float, otherwise: _Value) -> _Value:
    dtype = otherwise.node.dtype
    args = [condition.node, operations.literal(number, dtype), otherwise.node]
    return _Value(operations.elementwise("where", args, dtype))


def _over(x: _Value, size: _Value) -> _Value:
    """Divide, but give zero where `size` is zero. No later derivative divides by it either."""
    is_zero = _call("equal", size, 0)
    return _where(is_zero, 0, x / _where(is_zero, 1, size))


def _real_dot(t: _Value, z: _Value) -> _Value:
    return _Value(operations.part("real", (t * _call("conjugate", z)).node))


def _chosen(loses: str) -> list[Callable[..., _Value]]:
    """Pass an operand's tangent unless it `loses`. It need not equal the result, if recomputed."""

    def share(t: _Value, x: _Value, other: _Value) -> _Value:
        whole = _Value(operations.literal(1, t.node.dtype))
        part = _where(_call("equal", x, other), 0.5, _where(_call("not_equal", x, x), 0, whole))
        return _where(_call(loses, x, other), 0, t * part)

    return [lambda t, y, a, b: share(t, a, b), lambda t, y, a, b: share(t, b, a)]


def _by_base(t: _Value, y: _Value, x: _Value, p: _Value) -> _Value:
    if not isinstance(known := base_of(p.node).operation, Literal):
        return t * _where(_call("equal", p, 0), 0, p * _call("power", x, p - 1))
    lower = _Value(operations.literal(known.value - 1, p.node.dtype))
    return t * (p * _call("power", x, lower) if known.value not in (0, 1) else p)


def _by_size(t: _Value, y: _Value, x: _Value) -> _Value:
    return _real_dot(t, _over(x, y)) if x.node.dtype.is_complex else t * _call("sign", x)


def _by_sign(t: _Value, y: _Value, x: _Value) -> _Value | None:
    return _over(t - y * _real_dot(t, y), _call("absolute", x)) if x.node.dtype.is_complex else None


def _flat(*values: _Value) -> None:
    return None


def _per_radius(x: _Value, a: _Value, b: _Value) -> _Value:
    radius = _call("hypot", a, b)
    return _over(_over(x, radius), radius)


_LN2, _LN10 = math.log(2), math.log(10)

_RULES: dict[str, Sequence[Callable[..., _Value | None]]] = {
    "add": [lambda t, *_: t] * 2,
    "subtract": [lambda t, *_: t, lambda t, *_: -t],
    "multiply": [lambda t, y, a, b: t * b, lambda t, y, a, b: t * a],
    "divide": [lambda t, y, a, b: t / b, lambda t, y, a, b: t * -(y / b)],
    "square": [lambda t, y, x: t * (x * 2)],
    "reciprocal": [lambda t, y, x: t * -(y * y)],
    "sqrt": [lambda t, y, x: t / (y * 2)],
    "cbrt": [lambda t, y, x: t / (y * y * 3)],
    "exp": [lambda t, y, x: t * y],
    "exp2": [lambda t, y, x: t * (y * _LN2)],
    "expm1": [lambda t, y, x: t * _call("exp", x)],
    "log": [lambda t, y, x: t / x],
    "log2": [lambda t, y, x: t / (x * _LN2)],
    "log10": [lambda t, y, x: t / (x * _LN10)],
    "log1p": [lambda t, y, x: t / (x + 1)],
    "sin": [lambda t, y, x: t * _call("cos", x)],
    "cos": [lambda t, y, x: t * -_call("sin", x)],
    "tan": [lambda t, y, x: t * (y * y + 1)],
    "sinh": [lambda t, y, x: t * _call("cosh", x)],
    "cosh": [lambda t, y, x: t * _call("sinh", x)],
    "tanh": [lambda t, y, x: t * (1 - y * y)],
    "arcsin": [lambda t, y, x: t / _call("sqrt", (1 - x) * (x + 1))],
    "arccos": [lambda t, y, x: t / -_call("sqrt", (1 - x) * (x + 1))],
    "arctan": [lambda t, y, x: t / (x * x + 1)],
    "arcsinh": [lambda t, y, x: t / _call("cosh", y)],
    "arccosh": [lambda t, y, x: t / (_call("sqrt", x - 1) * _call("sqrt", x + 1))],
    "arctanh": [lambda t, y, x: t / ((1 - x) * (x + 1))],
    "erf": [lambda t, y, x: t * (_call("exp", -(x * x)) * (2 / math.sqrt(math.pi)))],
    "expit": [lambda t, y, x: t * (y * _call("expit", -x))],
    "sign": [_by_sign],
    "hypot": [lambda t, y, a, b: t * _over(a, y), lambda t, y, a, b: t * _over(b, y)],
    "arctan2": [
        lambda t, y, a, b: t * _per_radius(b, a, b),
        lambda t, y, a, b: t * _per_radius(-a, a, b),
    ],
    "logaddexp": [
        lambda t, y, a, b: t * _call("expit", a - b),
        lambda t, y, a, b: t * _call("expit", b - a),
    ],
    "logaddexp2": [
        lambda t, y, a, b: t * _call("expit", (a - b) * _LN2),
        lambda t, y, a, b: t * _call("expit", (b - a) * _LN2),
    ],
    "copysign": [lambda t, y, a, b: t * _call("sign", a) * _call("sign", y), _flat],
    "heaviside": [_flat, lambda t, y, a, b: t - _where(_call("equal", a, 0), 0, t)],
    **dict.fromkeys(("absolute", "fabs"), (_by_size,)),
    **dict.fromkeys(
        ("power", "float_power"),
        (_by_base, lambda t, y, x, p: t * (y * _call("log", _where(_call("equal", x, 0), 1, x)))),
    ),
    **dict.fromkeys(
        ("remainder", "fmod"),
        (lambda t, *_: t, lambda t, y, a, b: t * _call("rint", (y - a) / b)),
    ),
    **dict.fromkeys(("maximum", "fmax"), _chosen("less")),
    **dict.fromkeys(("minimum", "fmin"), _chosen("greater")),
    **{name: [lambda t, *_: t * (math.pi / 180)] for name in ("deg2rad", "radians")},
    **{name: [lambda t, *_: t * (180 / math.pi)] for name in ("rad2deg", "degrees")},
    **{name: [lambda t, *_: t] for name in ("positive", "cast", "narrow")},
    **{name: [_flat] for name in ("floor", "ceil", "trunc", "rint", "detach")},
    "floor_divide": [_flat] * 2,
}
"""By a function's name, for each operand: what its tangent `t` adds to that of the result `y`."""


def tangent_terms(node: Node, tangents: Sequence[Node | None]) -> list[Node]:
    """List the terms of an Elementwise node's tangent, for the operands that have one."""
    values = [_Value(operations.widened(x)) for x in (node, *node.args)]
    pairs = zip(_RULES[node.operation.name], tangents, strict=True)
    terms = [rule(_Value(t), *values) for rule, t in pairs if t is not None]
    return [term.node for term in terms if term is not None]
