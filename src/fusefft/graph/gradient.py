"""Differentiates graphs. The results are graphs too, so they fuse, and can be differentiated again.

A forward derivative is a graph that is linear in the tangents, and a backward pass is the transpose
of that. The functions here take and give graphs like those of `as_function`, and name arguments
by their numbers. Tangents of 16-bit floats are computed in single precision.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from fusefft.graph import operations
from fusefft.graph.adjoints import adjoint_of
from fusefft.graph.checkpoints import with_part_apart, worth_saving
from fusefft.graph.derivatives import tangent_terms
from fusefft.graph.dtypes import BY_NAME, DType
from fusefft.graph.expansion import expanded
from fusefft.graph.geometry import resized
from fusefft.graph.indexing import base_of, broadcast, positions, view
from fusefft.graph.nodes import (
    Elementwise,
    Graph,
    Input,
    Node,
    Number,
    Overlay,
    Reduce,
    Take,
    Transform,
    View,
    in_order,
    make_node,
    rebuilt,
    with_elements,
)
from fusefft.graph.operations import add, cast, computed_as, elementwise, is_zero, literal, widened
from fusefft.graph.origins import Origins
from fusefft.graph.scatter import picked, scattered, scattered_by
from fusefft.graph.transposes import in_transforms_order

_LINEAR = ("where", "real", "imag", "complex", "conjugate", "negative")
"""The elementwise functions that are linear in all their floating-point operands together."""


class Linearization(NamedTuple):
    """A function split into the work on values and the work on tangents.

    Attributes:
        forward: It gives the function's results, and then the values that are worth saving.
        linear: From the residuals and then the tangents, it gives the results' tangents.
        residuals: Their numbers among the arguments and then the results of `forward`. All the
            Numbers come last.
        saved_tangents: Further outputs for `linear`: the tangents of the saved values.
    """

    forward: Graph
    linear: Graph
    residuals: tuple[int, ...]
    saved_tangents: tuple[Node, ...]


def function_of(inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    """Make the graph whose arguments, numbered in order, stand for these nodes."""
    leaves = [
        make_node(replace(x.operation, position=n), (), x.shape, x.dtype)
        if hasattr(x.operation, "position")
        else _input(n, "a saved value", x)
        for n, x in enumerate(inputs)
    ]
    new = dict(zip(inputs, leaves, strict=True))
    numbers = {x.operation: y.operation for x, y in new.items() if isinstance(y.operation, Number)}

    def rule(node: Node, _: object) -> Node | None:
        if node.operation in numbers:  # a callback may take it as another type
            return make_node(numbers[node.operation], (), (), node.dtype)
        return new.get(node)

    outputs = rebuilt(outputs, rule)
    return Graph(tuple(leaves), tuple(outputs), (None,) * len(outputs))


def as_function(graph: Graph) -> Graph:
    """Number a graph's inputs in order, and have it return what it would write to arguments."""
    return function_of(graph.inputs, graph.outputs)


def with_number_arrays(graph: Graph, numbers: Mapping[int, DType]) -> Graph:
    """Have a graph take some of its Numbers as arrays of these types, without axes."""
    inputs = [
        make_node(Input(n, x.operation.label), (), (), numbers[n]) if n in numbers else x
        for n, x in enumerate(graph.inputs)
    ]
    new = {old: cast(x, old.dtype) for old, x in zip(graph.inputs, inputs, strict=True)}
    return function_of(inputs, rebuilt(expanded(graph), lambda node, _: new.get(node)))


def jvp(graph: Graph, wrt: Sequence[int]) -> Graph:
    """Map all the arguments, and then the tangents of some, to the results' tangents."""
    outputs, seeds, tangents = _tangents(graph, wrt)
    return function_of([*graph.inputs, *seeds], [_tangent_of(y, tangents) for y in outputs])


def linearize(graph: Graph, wrt: Sequence[int], saves: bool = True) -> Linearization:
    """Split a function for a backward pass. Without `saves`, that recomputes all that it needs."""
    outputs, seeds, tangents = _tangents(graph, wrt)
    results = [_tangent_of(y, tangents) for y in outputs]
    linear = _dependents(results, seeds)
    needed = {arg for node in linear for arg in node.args} - linear
    # A saved value must get its own gradient, for the backward pass to be differentiable.
    values = [x for x in in_order(outputs) if x not in tangents or base_of(tangents[x]) in linear]
    roots = [x for x in in_order(results) if x in needed]
    kept = worth_saving(roots, graph.inputs, outputs if saves else (), values if saves else ())
    numbers = [x for x in graph.inputs if isinstance(x.operation, Number)]
    kept = [x for x in kept if x not in numbers] + numbers
    saved = [x for x in kept if x not in graph.inputs and x not in outputs]
    everything = [*graph.inputs, *outputs, *saved]
    extra = [_tangent_of(x, tangents) for x in saved]
    rest = function_of([*kept, *seeds], results + extra)
    return Linearization(
        function_of(graph.inputs, [*outputs, *saved]) if saved else graph,
        function_of(rest.inputs, rest.outputs[: len(results)]),
        tuple(map(everything.index, kept)),
        rest.outputs[len(results) :],
    )


def transpose(
    graph: Graph,
    linear: Sequence[int],
    present: Sequence[int] | None = None,
    conjugate: bool = False,
) -> Graph:
    """Map the other arguments, and then the results' cotangents, to those of `linear` arguments.

    Args:
        present: The results that have a cotangent. By default all do.
        conjugate: Whether to take the conjugate transpose, as PyTorch does and JAX does not.
    """
    outputs, seeds, tangents = _tangents(graph, linear)
    outputs = outputs if present is None else [outputs[n] for n in present]
    first = len(graph.inputs) + len(seeds)
    given = [_input(n, "a gradient", y) for n, y in enumerate(outputs, first)]

    def turned(x: Node) -> Node:
        return x if conjugate else operations.conjugate(x)

    pairs = [(tangents[y], x) for y, x in zip(outputs, given, strict=True) if y in tangents]
    found = _cotangents([(tangent, turned(widened(x))) for tangent, x in pairs], seeds)
    results = [_narrowed(turned(widened(x)), t) for x, t in zip(found, seeds, strict=True)]
    if {graph.inputs[n] for n in linear} & set(with_elements(results)):
        raise TypeError("only a function that is linear in an argument can be transposed in it")
    others = [x for n, x in enumerate(graph.inputs) if n not in linear]
    return function_of([*others, *given], results)


def _input(position: int, label: str, like: Node) -> Node:
    return make_node(Input(position, label), (), like.shape, like.dtype)


def _zeros(like: Node) -> Node:
    return literal(0, computed_as(like.dtype), like.shape)


def _narrowed(x: Node, like: Node) -> Node:
    """Give a result the type of `like`. A plain transform stores that itself."""
    if isinstance(x.operation, Transform) and x.dtype.is_complex == like.dtype.is_complex:
        return make_node(x.operation, x.args, x.shape, like.dtype)
    return cast(x, like.dtype)


def _tangent_of(y: Node, tangents: Mapping[Node, Node]) -> Node:
    return _narrowed(tangents.get(y) or _zeros(y), y)


def _dependents(roots: Sequence[Node], seeds: Collection[Node]) -> set[Node]:
    """Collect the seeds, and those of the nodes under `roots` that are computed from them."""
    found = set(seeds)
    for node in with_elements(roots):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def _tangents(graph: Graph, wrt: Sequence[int]) -> tuple[list[Node], list[Node], dict[Node, Node]]:
    """Return the expanded outputs, the Inputs that are the tangents, and each node's tangent."""
    outputs = rebuilt(in_transforms_order(expanded(graph), Origins())[0], with_part_apart)
    seeds = [_input(len(graph.inputs) + n, "a tangent", graph.inputs[n]) for n in wrt]
    pairs = zip(wrt, seeds, strict=True)
    tangents = {graph.inputs[n]: widened(t) for n, t in pairs if not t.is_empty}
    for node in with_elements(outputs):
        given = [tangents.get(arg) for arg in node.args]
        if any(given) and node.dtype.scalar.is_float and (tangent := _tangent(node, given)):
            tangents[node] = tangent
    return outputs, seeds, tangents


def _tangent(node: Node, given: Sequence[Node | None]) -> Node | None:
    """Apply a node's forward rule. None stands for zero."""
    dtype, operation = computed_as(node.dtype), node.operation
    args = [
        t or (_zeros(x) if x.dtype.scalar.is_float else x)
        for x, t in zip(node.args, given, strict=True)
    ]
    match operation:
        case View(index):
            return view(args[0], node.shape, index)
        case Elementwise(name) if name not in _LINEAR:
            terms = [cast(term, dtype) for term in tangent_terms(node, given)]
            return reduce(add, terms) if terms else None
        case Reduce("maximum" | "minimum", axes):  # equal extremes share the tangent
            real = cast(elementwise("equal", [node.args[0], node], BY_NAME["bool"]), dtype)
            parts = elementwise("multiply", [args[0], real], dtype), real
            return elementwise(
                "divide", [operations.reduce("add", x, axes, True) for x in parts], dtype
            )
        case Reduce("multiply", axes):
            return _product_tangent(node.args[0], args[0], axes)
        case Transform() if not operation.geometry.axes:
            return cast(args[0], dtype)
    return make_node(operation, args, node.shape, dtype)


def _product_tangent(x: Node, tangent: Node, axes: Sequence[int]) -> Node:
    """Multiply pair by pair, since dividing the product by a factor would fail at a zero."""
    for axis in axes:
        while x.shape[axis] > 1:
            half = resized(x.shape, [axis], [math.ceil(x.shape[axis] / 2)])
            even, corner = resized(half, [axis], [2 * half[axis]]), [0] * len(half)
            pairs = [positions(half), positions(half)]
            pairs[1][axis] += half[axis]
            (a, b), (da, db) = (
                [
                    view(operations.place(literal(n, y.dtype, even), y, corner), half, at)
                    for at in pairs
                ]
                for y, n in ((x, 1), (tangent, 0))
            )
            x, *terms = (elementwise("multiply", p, x.dtype) for p in ((a, b), (da, b), (db, a)))
            tangent = add(*terms)
    return tangent


def _cotangents(given: Sequence[tuple[Node, Node]], seeds: Sequence[Node]) -> list[Node]:
    """Run a linear graph backwards, from some of its nodes with their cotangents to the seeds."""
    roots = [node for node, _ in given]
    linear, totals = _dependents(roots, seeds), dict[Node, Node]()

    def accumulate(node: Node, term: Node) -> None:
        term = cast(term, computed_as(node.dtype))
        totals[node] = add(totals[node], term) if node in totals else term

    for node, cotangent in given:
        accumulate(node, cotangent)
    for node in reversed(with_elements(roots)):
        for number, arg in enumerate(node.args):
            if arg in linear and node in totals and not (arg.is_empty or is_zero(totals[node])):
                accumulate(arg, _cotangent(node, number, totals[node]))
    return [totals.get(seed) or _zeros(seed) for seed in seeds]


def _cotangent(node: Node, number: int, g: Node) -> Node:
    """Apply a linear node's conjugate transpose in one argument. A real one takes the real part."""
    arg, zero = node.args[number], literal(0, g.dtype)
    match node.operation:
        case View(index):
            return scattered(g, index, arg.shape)
        case Overlay(index) if number:
            return picked(g, arg.shape, index)
        case Overlay(index):
            return operations.overlay(g, _zeros(node.args[1]), index)
        case Take():
            return scattered_by(g, node.args[1:], arg.shape)
        case Reduce():
            return broadcast(g, arg.shape)
        case Transform():
            return adjoint_of(node.operation, g, arg.shape)
    match name := node.operation.name:
        case "multiply" | "divide":
            return elementwise(name, [g, operations.conjugate(node.args[1])], g.dtype)
        case "where":
            choices = (g, zero) if number == 1 else (zero, g)
            return elementwise(name, [node.args[0], *choices], g.dtype)
        case "real" | "imag":
            return operations.from_parts(*((g, zero) if name == "real" else (zero, g)))
        case "complex":
            return operations.part("imag" if number else "real", g)
        case "conjugate" | "negative":
            return elementwise(name, [g], g.dtype)
    assert name in ("add", "subtract", "cast"), name
    return elementwise("negative", [g], g.dtype) if name == "subtract" and number else g
