"""Writes a Transform's callbacks, scale and filter as nodes of their own.

What is left of it is a plain linear map, so derivatives and batches need no rules for the rest.
The partition turns the nodes into callbacks again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import Any

from fusefft.graph.callbacks import index_of
from fusefft.graph.dtypes import BY_NAME, DType
from fusefft.graph.geometry import Geometry, Shape, resized, spectrum_shape
from fusefft.graph.indexing import broadcast, positions, view
from fusefft.graph.nodes import Graph, Node, Number, Transform, make_node, rebuilt
from fusefft.graph.operations import (
    INDEX_TYPE,
    arange,
    cast,
    elementwise,
    from_parts,
    gather,
    literal,
    part,
    plain_transform,
)
from fusefft.ir.boolean import Bool
from fusefft.ir.callback import AXIS_OF, ELEMENT, Callback
from fusefft.ir.integer import Int
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import Real, real_variable
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import apply_ufunc, parts_of
from fusefft.model.problem import Kind, Overflow

_UFUNCS = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "neg": "negative",
    "pow": "power",
    "min": "minimum",
    "max": "maximum",
    "floordiv": "floor_divide",
    "floormod": "remainder",
    "shl": "left_shift",
    "shr": "right_shift",
    "not": "invert",
    "select": "where",
    "lt": "less",
    "ilt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ieq": "equal",
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
"""NumPy's names for the operations and functions of expressions, where they differ."""

_PIECEWISE = {
    Real: dict.fromkeys(("maximum", "minimum", "remainder", "logaddexp", "logaddexp2"), 2),
    Complex: {"power": 2, **dict.fromkeys(("sqrt", "exp", "exp2", "sign", "arccosh"), 1)},
}
"""The ufuncs, with their operand counts, whose formulas have a seam with the wrong derivative.
That of the complex `exp` lies on the real axis, for one. They are recognised and kept whole."""


def expanded(graph: Graph) -> list[Node]:
    """Rewrite the outputs of a graph that is not yet partitioned, so that Transforms are plain."""
    inputs = {x.operation: x for x in graph.inputs}

    def rule(node: Node, args: Sequence[Node]) -> Node | None:
        if isinstance(node.operation, Number):  # a callback may take it as another type
            return cast(inputs[node.operation], node.dtype)
        is_transform = isinstance(node.operation, Transform) and not node.is_empty
        return _expanded(node, args) if is_transform else None

    return rebuilt(rebuilt(graph.outputs, rule), _guarded_division)


def _guarded_division(node: Node, args: Sequence[Node]) -> Node | None:
    """Keep the zero out of ``where(x == 0, c, n / d)``, as in `sinc`, or its gradient is NaN."""
    names = [getattr(x.operation, "name", None) for x in (node, *args)]
    if names[:2] + names[3:] != ["where", "equal", "divide"]:
        return None
    condition, then, (dividend, divisor) = args[0], args[1], args[2].args
    divisor = elementwise("where", [condition, literal(1, divisor.dtype), divisor], divisor.dtype)
    quotient = elementwise("divide", [dividend, divisor], node.dtype)
    return elementwise("where", [condition, then, quotient], node.dtype)


def _expanded(node: Node, args: Sequence[Node]) -> Node:
    transform: Transform = node.operation
    geometry, precision = transform.geometry, transform.precision
    parameters = dict(zip(transform.slots, args[1:], strict=False))

    def invoke(callback: Callback | None, x: Node) -> Node:
        if callback is None:
            return x
        return _applied(callback, x, parameters, precision)

    x = invoke(transform.load, args[0])
    if geometry.kind in (Kind.FILTER, Kind.REAL_FILTER):
        is_real = geometry.kind is Kind.REAL_FILTER
        there, back = (Kind.REAL, Kind.HERMITIAN) if is_real else (Kind.COMPLEX, Kind.COMPLEX)
        forward = Geometry(there, geometry.axes, geometry.lengths, spectrum_shape(geometry), True)
        x = invoke(transform.spectral, plain_transform(x, forward, precision))
        geometry = geometry._replace(kind=back, inverse=True)
    if geometry.starts:
        whole = resized(geometry.shape, geometry.axes, geometry.lengths)
        x = plain_transform(x, geometry._replace(shape=whole, starts=()), precision)
        index = positions(geometry.shape)
        for axis, start in zip(geometry.axes, geometry.starts, strict=True):
            index[axis] = (index[axis] + start) % whole[axis]
        x = view(x, geometry.shape, index)
    elif geometry.axes:
        x = plain_transform(x, geometry, precision)
    if transform.has_scale:
        factors = cast(x, DType(precision, x.dtype.is_complex)), cast(args[-1], _real(precision))
        x = elementwise("multiply", factors, factors[0].dtype)
    x = invoke(transform.store, x)
    if transform.overflow is Overflow.IGNORE:
        return cast(x, node.dtype)
    x = cast(x, DType(x.dtype.scalar, node.dtype.is_complex))
    copy = Geometry(Kind.COMPLEX, (), (), x.shape, x.dtype.is_complex)
    checked = Transform(
        copy, max(precision, x.dtype.scalar, key=_size), overflow=transform.overflow
    )
    return make_node(checked, [x], x.shape, node.dtype)


def _real(scalar: Scalar) -> DType:
    return DType(scalar, False)


def _size(scalar: Scalar) -> int:
    return scalar.size if scalar.is_float else 0


def _applied(
    callback: Callback, x: Node, parameters: Mapping[int, Node], precision: Scalar
) -> Node:
    """Make the nodes that apply a callback to all of `x`."""
    variables = {ELEMENT.real.data: (x, False), ELEMENT.imag.data: (x, True)}
    for slot, value in parameters.items():
        variables |= {parameter_name(slot, imag): (value, imag) for imag in (False, True)}
    integers = {parameter_name(slot + 1): value for slot, value in parameters.items()}
    nodes: dict[Expr, Node] = {}

    def node_of(expression: Expr, args: list[Node], dtype: DType) -> Node:
        data = expression.data
        match expression.op:
            case "const":
                return literal(expression.value if isinstance(expression, Real) else data, dtype)
            case "var" if expression in AXIS_OF:
                return arange(_extents([expression], x.shape), AXIS_OF[expression])
            case "var" if isinstance(expression, Int):
                return cast(integers[data[0]], dtype)
            case "var":
                return _part(*variables[data], dtype)
            case "parameter":
                return _part(_read(expression, parameters[data[0]], args, x.shape), data[1], dtype)
            case "cast" | "convert" | "truncate":
                return cast(args[0], dtype)
            case "round":
                return cast(cast(args[0], BY_NAME[data]), dtype)
            case "sum":
                weights = [literal(weight, dtype) for weight in data[0]]
                terms = [elementwise("multiply", p, dtype) for p in zip(args, weights, strict=True)]
                offset = literal(data[1], dtype)
                return reduce(lambda a, b: elementwise("add", [a, b], dtype), terms, offset)
            case "div" | "mod" if isinstance(expression, Int):
                name = "floor_divide" if expression.op == "div" else "remainder"
                return elementwise(name, [args[0], literal(data, dtype)], dtype)
            case "negative" | "zero":
                name = "less" if expression.op == "negative" else "equal"
                return elementwise(name, [args[0], literal(0, INDEX_TYPE)], dtype)
        for name, is_imag, operands in _piecewise_ufuncs(expression):
            values = [_joined([cast(nodes[each], dtype) for each in parts]) for parts in operands]
            return _part(elementwise(name, values, values[0].dtype), is_imag, dtype)
        name = data if expression.op == "call" else expression.op
        return elementwise(_UFUNCS.get(name, name), args, dtype)

    for each in walk(callback.parts):
        dtype = BY_NAME["bool"] if isinstance(each, Bool) else INDEX_TYPE
        dtype = _real(each.precision or precision) if isinstance(each, Real) else dtype
        nodes[each] = node_of(each, [nodes[arg] for arg in each.args], dtype)
    return broadcast(_joined([nodes[each] for each in callback.parts]), x.shape)


def _extents(roots: Sequence[Expr], shape: Shape) -> Shape:
    """Shrink a shape to length 1 along the axes whose coordinates the expressions do not use."""
    used = {AXIS_OF.get(each) for each in walk(roots)}
    return tuple(n if axis in used else 1 for axis, n in enumerate(shape))


def _read(read: Expr, array: Node, indices: Sequence[Node], shape: Shape) -> Node:
    if all(each in AXIS_OF for each in walk(read.args) if each.op in ("var", "parameter")):
        shape = _extents(read.args, shape)
        return view(array, shape, index_of(read, shape))
    return gather(array, indices)


def _part(x: Node, is_imag: bool, dtype: DType) -> Node:
    if not x.dtype.is_complex:
        return literal(0, dtype) if is_imag else cast(x, dtype)
    return cast(part("imag" if is_imag else "real", x), dtype)


def _joined(parts: Sequence[Node]) -> Node:
    dtype = _real(max((each.dtype.scalar for each in parts), key=_size))
    return from_parts(*(cast(each, dtype) for each in parts)) if len(parts) > 1 else parts[0]


@cache
def _formulas() -> list[tuple[str, bool, Expr, list[list[Any]]]]:
    """List each part of each piecewise ufunc, with the variables of its operands."""
    formulas = []
    for kind, counts in _PIECEWISE.items():
        for name, count in counts.items():
            pairs = [Complex(real_variable(f"{n}r"), real_variable(f"{n}i")) for n in range(count)]
            operands = [each if kind is Complex else each.real for each in pairs]
            for number, result in enumerate(parts_of(apply_ufunc(name, *operands))):
                formulas.append((name, bool(number), result, list(map(parts_of, operands))))
    return formulas


def _piecewise_ufuncs(expression: Expr) -> Iterator[tuple[str, bool, list[list[Expr]]]]:
    """Yield the ufuncs that an expression is a part of: which part, and their operands' parts."""
    for name, is_imag, formula, operands in _formulas() if isinstance(expression, Real) else ():
        found: dict[Expr, Expr] = {}
        if _matches(formula, expression, found):
            yield name, is_imag, [[found[each] for each in parts] for parts in operands]


def _matches(formula: Expr, expression: Expr, found: dict[Expr, Expr]) -> bool:
    if formula in found or formula.op == "var":
        return found.setdefault(formula, expression) is expression
    found[formula] = expression
    return (formula.op, formula.data) == (expression.op, expression.data) and all(
        _matches(*pair, found) for pair in zip(formula.args, expression.args, strict=True)
    )
