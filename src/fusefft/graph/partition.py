"""Decides which values are arrays of their own, and so brings a graph into the form of `lower`.

Each transform's result is one. Everything else is an expression for one element, which reads such
arrays and is recomputed wherever it is used: as a transform's `load`, or in a pass of its own. An
expression becomes an array once it grows too large. `chains` then joins what it can.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusefft.graph import elements
from fusefft.graph.chains import chained
from fusefft.graph.dtypes import DType
from fusefft.graph.geometry import Geometry, Shape, resized
from fusefft.graph.indexing import (
    base_of,
    broadcast,
    folds,
    invert,
    positions,
    substitute,
    view,
)
from fusefft.graph.lower import copy_of
from fusefft.graph.nodes import (
    UNREAD,
    Arange,
    Constant,
    Elementwise,
    Gather,
    Input,
    Literal,
    Node,
    Number,
    Overlay,
    Reduce,
    Transform,
    View,
    in_order,
    make_node,
)
from fusefft.graph.operations import INDEX_TYPE
from fusefft.graph.pruning import pruned
from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.callback import Callback, coordinate
from fusefft.ir.integer import Int, int_variable, select_int
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import as_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import Value, apply_ufunc, as_kind, parts_of, where
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind

LARGEST, DEEPEST = 256, 80
"""The operations in an expression that is recomputed, and how deeply they may nest."""

LARGEST_REPEATED = 24
"""The operations in one whose elements a view repeats, as a broadcast does."""

MOST_PARAMETERS = 12
"""The arrays and numbers that one expression reads."""

MOST_TERMS, LARGEST_SUM = 32, 1024
"""The terms that one pass of a reduction combines, and the operations that they may come to."""


def partition(
    outputs: Sequence[Node], layouts: Mapping[int, Layout], targets: Sequence[int | None] = ()
) -> list[Node]:
    """Rewrite the outputs as transforms with callbacks.

    Args:
        layouts: Those of the Inputs, by position.
        targets: As a Graph's. With them, an argument that is updated can be updated in place.
    """
    outputs = pruned(outputs)
    nodes = [node for node in in_order(outputs) if not node.is_empty]
    if _is_partitioned(nodes, outputs, layouts):
        return chained(outputs, layouts, targets)
    state = _Partition(layouts)
    # A maximum must equal one of the elements exactly, which a recomputed one need not.
    uses = Counter(base_of(arg) for node in nodes for arg in node.args if not _is_view(node))
    compared = {
        base_of(node.args[0])
        for node in nodes
        if isinstance(node.operation, Reduce) and node.operation.name in ("maximum", "minimum")
    }
    uses.update(map(base_of, outputs))
    gathered = {base_of(node.args[0]) for node in nodes if _reads_far(node)}
    for node in nodes:
        state.visit(node)
        if (node in compared and uses[node] > 1) or (node in gathered and _narrows(node, uses)):
            state.store(node)
    results: list[Node] = []
    for output in outputs:
        result = output if output.is_empty else state.store(output)
        while result in results or not isinstance(result.operation, Transform):
            result = copy_of(result) if result.is_empty else state.copy(result)
        results.append(result)
    return chained(results, layouts, targets)


def _is_partitioned(
    nodes: Sequence[Node], outputs: Sequence[Node], layouts: Mapping[int, Layout]
) -> bool:
    return (
        len(set(outputs)) == len(outputs)
        and all(isinstance(node.operation, Transform) for node in outputs)
        and all(
            isinstance(node.operation, Input | Number | Constant | Transform)
            or (_is_view(node) and folds(node, layouts))
            for node in nodes
        )
        and not any(isinstance(arg.operation, Number) for node in nodes for arg in node.args[:1])
    )


def _is_view(node: Node) -> bool:
    return isinstance(node.operation, View)


def _reads_far(node: Node) -> bool:
    """Tell whether a node is a reduction, or a view that repeats elements, as a broadcast does."""
    is_repeated = _is_view(node) and math.prod(node.shape) > math.prod(node.args[0].shape)
    return is_repeated or isinstance(node.operation, Reduce)


def _narrows(x: Node, uses: Mapping[Node, int]) -> bool:
    """Tell whether `x` has fewer bytes than a transform that is computed for it alone."""
    met, waiting = Counter[Node](), [x]
    while waiting and isinstance((node := waiting.pop()).operation, Elementwise):
        for arg in map(base_of, node.args):
            met[arg] += 1
            if met[arg] < uses[arg]:
                continue
            if isinstance(arg.operation, Transform) and _dense(x).nbytes < _dense(arg).nbytes:
                return True
            waiting += [arg] * isinstance(arg.operation, Elementwise)
    return False


def _dense(node: Node) -> Layout:
    return Layout.contiguous(node.shape, *node.dtype)


def _size(value: Value) -> int:
    return sum(1 for node in walk(parts_of(value)) if node.args)


def _fits(value: Value) -> bool:
    depths: dict[Expr, int] = {}
    for node in walk(parts_of(value)):
        depths[node] = max((depths[arg] + 1 for arg in node.args), default=0)
    slots = {node.data[0] for node in depths if node.op == "parameter"}
    is_small = sum(map(bool, depths.values())) <= LARGEST and max(depths.values()) <= DEEPEST
    return is_small and len(slots) <= MOST_PARAMETERS


def _joined(parts: Sequence[Any]) -> Value:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def _at(value: Value, shape: Shape, index: Sequence[Int]) -> Value:
    return _joined(substitute(parts_of(value), shape, index))


class _Partition:
    """The state of one partition, to which the nodes are given in order.

    A node's value is an expression in the `positions` of its shape. It reads stored arrays and
    Numbers as parameters, whose slots count through the whole graph. An index may be out of range
    in a branch that is not taken, so `_callback` clamps them all.
    """

    def __init__(self, layouts: Mapping[int, Layout]) -> None:
        self._layouts = layouts
        self._values: dict[Node, Value] = {}
        self._stored: dict[Node, Node] = {}
        self._arrays: list[Node] = []
        self._slots: dict[Node, int] = {}

    def visit(self, node: Node) -> None:
        match node.operation:
            case Input() | Constant():
                self._keep(node, node)
            case Number():
                self._values[node] = self._read(node)
            case Transform():
                self._keep(node, self._transform(node))
            case Reduce():
                self._values[node] = self._reduction(node)
            case View(index):
                (x,) = node.args
                if _reads_far(node) and _size(self._values[x]) > LARGEST_REPEATED:
                    self.store(x)
                self._values[node] = _at(self._values[x], x.shape, index)
            case _:
                value, args = self._element(node), list(node.args)
                while args and not _fits(value):
                    args.sort(key=lambda arg: _size(self._values[arg]))
                    self.store(args.pop())
                    value = self._element(node)
                self._values[node] = value

    def store(self, node: Node) -> Node:
        """Return the array in memory that holds a node, making a pass if there is none."""
        if node not in self._stored:
            array = self._in_memory(node)
            self._keep(node, array or self._pass(self._values[node], node.shape, node.dtype))
        return self._stored[node]

    def copy(self, array: Node) -> Node:
        return self._pass(self._read(array), array.shape, array.dtype)

    def _in_memory(self, node: Node) -> Node | None:
        array = self._stored.get(node)
        if array is None and _is_view(node) and node.args[0] in self._stored:
            array = view(self._stored[node.args[0]], node.shape, node.operation.index)
        return array if array and folds(array, self._layouts) else None

    def _keep(self, node: Node, array: Node) -> None:
        self._stored[node], self._values[node] = array, self._read(array)

    def _read(self, array: Node) -> Value:
        base = base_of(array)
        if base not in self._slots:
            self._slots[base] = len(self._arrays)
            self._arrays.append(base)
        index = positions(array.shape) if base is array else array.operation.index
        return elements.read(self._slots[base], index, array.dtype)

    def _element(self, node: Node) -> Value:
        values, here = [self._values[arg] for arg in node.args], positions(node.shape)
        match node.operation:
            case Literal(number):
                return elements.constant(number, node.dtype)
            case Arange():
                return here[0]
            case Elementwise(name):
                return elements.apply(name, values, [arg.dtype for arg in node.args], node.dtype)
            case Overlay(index):
                inside, inverse = invert(index, node.args[1].shape, node.shape)
                # Saying "here" in the plainest way lets an update be seen to be in place.
                there = tuple(substitute(index, node.args[1].shape, inverse))
                new = rewrite(
                    parts_of(_at(values[1], node.args[1].shape, inverse)),
                    lambda read, args: (
                        read.with_args(tuple(here))
                        if read.op == "parameter" and args == there
                        else None
                    ),
                )
                return where(inside, _joined(new), values[0])
        assert isinstance(node.operation, Gather)
        return _gathered(values[0], node.args[0], values[1:])

    def _reduction(self, node: Node) -> Value:
        (x,), name, axes = node.args, node.operation.name, node.operation.axes
        if name not in ("argmax", "argmin"):
            return self._reduced(name, self._values[x], x.shape, axes, x.dtype)
        # The place of the extreme is the least position that holds it. NaN beats every number.
        self.store(x)
        value, name = self._values[x], "maximum" if name == "argmax" else "minimum"
        extreme = self._reduced(name, value, x.shape, axes, x.dtype)
        extreme = self._read(self._pass(extreme, node.shape, x.dtype))
        holds: Any = apply_ufunc("equal", value, extreme)
        holds |= apply_ufunc("isnan", value)
        place = select_int(holds, positions(x.shape)[axes[0]], x.shape[axes[0]])
        return self._reduced("minimum", place, x.shape, axes, INDEX_TYPE)

    def _reduced(self, name: str, value: Value, shape: Shape, axes: Shape, dtype: DType) -> Value:
        """Reduce by a tree of passes. Each combines some terms pairwise, in a fixed order."""
        is_first = True
        for axis in axes:
            while (length := shape[axis]) > 1:
                count = min(length, MOST_TERMS)
                if not is_first and _size(value) * count > LARGEST_SUM:
                    value = self._read(self._pass(value, shape, dtype))
                count = max(2, min(count, LARGEST_SUM // max(_size(value), 1)))
                groups = -(-length // count)
                smaller = resized(shape, [axis], [groups])
                index, terms = positions(smaller), []
                for at in [index[axis] + start for start in range(0, length, groups)]:
                    index[axis] = at.clamp(length)
                    terms.append(_at(value, shape, index))
                    if name in ("add", "multiply"):  # the others may meet an element twice
                        neutral = elements.constant(int(name == "multiply"), dtype)
                        terms[-1] = where(at < length, terms[-1], neutral)
                value, shape, is_first = _pairwise(name, terms, dtype), smaller, False
        return value

    def _transform(self, node: Node) -> Node:
        transform: Transform = node.operation
        x, others = (
            node.args[0],
            [
                arg if arg.is_empty or isinstance(arg.operation, Number) else self.store(arg)
                for arg in node.args[1:]
            ],
        )
        if x.is_empty:
            source = x
        elif transform.load or self._in_memory(x) or not _fits(self._values[x]):
            source = self.store(x)
        else:
            loaded = DType(transform.precision, x.dtype.is_complex)
            value = elements.apply("cast", [self._values[x]], [x.dtype], loaded)
            source = broadcast(UNREAD, x.shape)
            load, parameters = self._callback(value, x.shape, _free_slot(node))
            others[:0] = parameters.values()
            transform = replace(transform, load=load, slots=(*parameters, *transform.slots))
        return make_node(transform, [source, *others], node.shape, node.dtype)

    def _pass(self, value: Value, shape: Shape, dtype: DType) -> Node:
        """Make a Transform without axes that stores a value."""
        precision = Scalar.FLOAT64 if dtype.scalar is Scalar.FLOAT64 else Scalar.FLOAT32
        store, parameters = self._callback(value, shape, 0)
        geometry = Geometry(Kind.COMPLEX, (), (), shape, False)
        operation = Transform(geometry, precision, store=store, slots=tuple(parameters))
        return make_node(operation, [broadcast(UNREAD, shape), *parameters.values()], shape, dtype)

    def _callback(self, value: Value, shape: Shape, slot: int) -> tuple[Callback, dict[int, Node]]:
        """Turn a value into a callback, with its parameters from `slot` on."""
        slots: dict[Node, int] = {}

        def local(read: Expr, args: tuple[Any, ...]) -> Expr | None:
            nonlocal slot
            if read.op != "parameter":
                return None
            array, is_imag = self._arrays[read.data[0]], read.data[1]
            index = _clamped(args, array.shape)
            if array not in slots:
                slots[array], slot = slot, slot + 1 + isinstance(array.operation, Number)
            if not isinstance(array.operation, Number):
                return read.make("parameter", index, (slots[array], is_imag))
            if isinstance(read, Int):
                return int_variable(parameter_name(slots[array] + 1))
            return read.make("var", data=parameter_name(slots[array], is_imag))

        if isinstance(value, Bool | Int):
            value = as_real(as_kind(value, Int))
        coordinates = [coordinate(axis) for axis in range(len(shape))]
        real, *imag = substitute(rewrite(parts_of(value), local), shape, coordinates)
        return Callback(real, imag[0] if imag else None), {n: x for x, n in slots.items()}


def _clamped(index: Sequence[Int], shape: Shape) -> tuple[Int, ...]:
    return tuple(at.clamp(extent) for at, extent in zip(index, shape, strict=True))


def _gathered(value: Value, x: Node, indices: Sequence[Any]) -> Value:
    inside, index = TRUE, []
    for at, extent in zip(indices, x.shape, strict=True):
        inside &= (at >= -extent) & (at < extent)
        index.append(select_int(at < 0, at + extent, at).clamp(extent))
    nan = complex(math.nan, math.nan) if x.dtype.is_complex else math.nan
    missing = elements.constant(nan if x.dtype.scalar.is_float else 0, x.dtype)
    return where(inside, _at(value, x.shape, index), missing)


def _pairwise(name: str, terms: Sequence[Value], dtype: DType) -> Value:
    if len(terms) == 1:
        return terms[0]
    halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    return elements.apply(name, [_pairwise(name, h, dtype) for h in halves], [dtype] * 2, dtype)


def _free_slot(transform: Node) -> int:
    ends = (n + 1 + isinstance(x.operation, Number) for n, x in transform.parameters.items())
    return max(ends, default=0)
