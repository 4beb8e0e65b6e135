"""Decides which values are arrays of their own, and so brings a graph into the form of `lower`.

Each transform's result is one. Everything else is an expression for one element, which reads such
arrays and is recomputed wherever it is used: as a transform's `load`, or in a pass of its own. An
expression becomes an array once it grows too large. `chains` then joins what it can.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fusefft.graph import elements
from fusefft.graph.chains import chained
from fusefft.graph.dtypes import DType
from fusefft.graph.elements import from_parts, size_of, value_at
from fusefft.graph.geometry import Geometry, Shape
from fusefft.graph.indexing import (
    base_of,
    broadcast,
    folds,
    invert,
    positions,
    substitute,
    view,
)
from fusefft.graph.lines import line_sums, with_stacked_siblings
from fusefft.graph.lower import copy_of
from fusefft.graph.nodes import (
    UNREAD,
    Arange,
    Constant,
    Elementwise,
    Input,
    Literal,
    Node,
    Number,
    Overlay,
    Reduce,
    Take,
    Transform,
    View,
    make_node,
    with_elements,
)
from fusefft.graph.operations import INDEX_TYPE
from fusefft.graph.origins import Origins
from fusefft.graph.pruning import pruned
from fusefft.graph.reductions import reduced
from fusefft.graph.side_stores import with_shared_passes
from fusefft.graph.uses import SEARCHES, Uses, carries_place, reads_far
from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.callback import Callback, coordinate, operation_count
from fusefft.ir.integer import Int, int_variable, select_int
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import as_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.sums import has_total, is_line_sum, is_total, line_sum, line_sums_in
from fusefft.ir.trace_values import Value, apply_ufunc, as_kind, parts_of, where
from fusefft.model.layout import Layout
from fusefft.model.limits import Limits
from fusefft.model.problem import Kind

LARGEST, DEEPEST = 256, 80
"""The operations in an expression that is recomputed, and how deeply they may nest."""

LARGEST_REPEATED = 24
"""The operations in one whose elements a view repeats, as a broadcast does."""

_ALONG_LINE = "along_line"

MOST_PARAMETERS = 12
"""The arrays and numbers that one expression reads."""


def partition(
    outputs: Sequence[Node],
    layouts: Mapping[int, Layout],
    limits: Limits,
    targets: Sequence[int | None] = (),
    origins: Origins | None = None,
) -> list[Node]:
    """Rewrite the outputs as transforms with callbacks.

    Args:
        layouts: Those of the Inputs, by position.
        targets: As a Graph's. With them, an argument that is updated can be updated in place.
        origins: It learns where each new node comes from.
    """
    if len(outputs) == 1 and _is_lone_transform(outputs[0]):
        return list(outputs)
    origins = origins or Origins()
    outputs = pruned(outputs, origins)
    if not _is_partitioned(with_elements(outputs), outputs, layouts):
        # A line that a tile holds several of with ease.
        room = 0 if limits.is_cpu else limits.tile_bytes // 7
        outputs = with_stacked_siblings(outputs, room, origins)
        rewritten = partial(_as_transforms, outputs, layouts, limits, origins)
        try:
            outputs = rewritten(line_sums(outputs, room))
        except _NotAlongLineError:
            outputs = rewritten(set())
        if not limits.is_cpu:
            outputs = with_shared_passes(outputs, _updates(outputs, targets), origins)
    return chained(outputs, layouts, limits, _updates(outputs, targets), origins)


def _updates(outputs: Sequence[Node], targets: Sequence[int | None]) -> dict[Node, int]:
    """Find the outputs that overwrite an Input, with its position."""
    read = {x.operation.position for x in with_elements(outputs) if isinstance(x.operation, Input)}
    return {x: at for x, at in zip(outputs, targets, strict=False) if at is not None and at in read}


class _NotAlongLineError(Exception):
    """A sum that was left to a transform's loads is needed elsewhere, or along another axis."""


def _as_transforms(
    outputs: Sequence[Node],
    layouts: Mapping[int, Layout],
    limits: Limits,
    origins: Origins,
    along_lines: set[Node],
) -> list[Node]:
    nodes = with_elements(outputs)
    uses = Uses(nodes, outputs, not limits.is_cpu)
    state = _Partition(layouts, limits, uses, origins)
    for node in nodes:
        state.visit(node, node in along_lines)
        if reason := uses.reasons.get(node):
            state.store(node, reason)
        elif uses.counts[node] > 1 and state.has_loop(node):
            state.store(node, "it is a matrix product that is used more than once")
    results: list[Node] = []
    for output in outputs:
        result = output if output.is_empty else state.store(output)
        while result in results or not isinstance(result.operation, Transform):
            result = copy_of(result) if result.is_empty else state.copy(result)
        results.append(result)
    return results


def _is_lone_transform(node: Node) -> bool:
    """Tell whether it is a plain call's graph, in which there is nothing to rewrite."""
    given = [type(arg.operation) for arg in node.args]
    return (
        isinstance(node.operation, Transform) and given[0] is Input and {*given} <= {Input, Number}
    )


def _is_partitioned(
    nodes: Sequence[Node], outputs: Sequence[Node], layouts: Mapping[int, Layout]
) -> bool:
    return (
        len(set(outputs)) == len(outputs)
        and all(isinstance(node.operation, Transform) for node in outputs)
        and all(
            isinstance(node.operation, Input | Number | Constant | Transform)
            or (isinstance(node.operation, View) and folds(node, layouts))
            for node in nodes
        )
        and not any(isinstance(arg.operation, Number) for node in nodes for arg in node.args[:1])
    )


def _fits(value: Value) -> bool:
    depths: dict[Expr, int] = {}
    for node in walk(parts_of(value), is_total):
        depths[node] = max((depths.get(arg, 0) + 1 for arg in node.args), default=0)
    slots = {node.data[0] for node in walk(parts_of(value)) if node.op == "parameter"}
    is_small = sum(map(bool, depths.values())) <= LARGEST and max([0, *depths.values()]) <= DEEPEST
    return is_small and len(slots) <= MOST_PARAMETERS


class _Partition:
    """The state of one partition, to which the nodes are given in order.

    A node's value is an expression in the `positions` of its shape. It reads stored arrays and
    Numbers as parameters, whose slots count through the whole graph. An index may be out of range
    in a branch that is not taken, so `_callback` clamps them all.
    """

    def __init__(
        self, layouts: Mapping[int, Layout], limits: Limits, uses: Uses, origins: Origins
    ) -> None:
        self._layouts, self._uses, self._winners = layouts, uses, dict[Node, Complex]()
        self._origins, self._visited = origins, UNREAD
        self.limits, self._lasts = limits, dict[int, Int]()
        self._values: dict[Node, Value] = {}
        self._stored: dict[Node, Node] = {}
        self._arrays: list[Node] = []
        self._slots: dict[Node, int] = {}

    def visit(self, node: Node, is_along_line: bool) -> None:
        self._visited = node
        self._note_origin(node)
        match node.operation:
            case Input() | Constant():
                self._keep(node, node)
            case Number():
                self._values[node] = self._read(node)
            case Transform():
                self._keep(node, self._origins.inherit(self._transform(node), [node]))
            case Reduce(_, axes) if is_along_line:
                (x,), here = node.args, positions(node.shape)
                here[axes[0]] = at = int_variable(_ALONG_LINE, 0, x.shape[axes[0]] - 1)
                terms = parts_of(value_at(self._values[x], x.shape, here))
                self._values[node] = from_parts([line_sum(at, term) for term in terms])
            case Reduce():
                self._values[node] = self._reduction(node)
            case View(index):
                (x,) = node.args
                work = operation_count(parts_of(self._values[x])) if reads_far(node) else 0
                is_costly = work > LARGEST_REPEATED or (work and self.has_loop(x))
                is_costly = is_costly and not line_sums_in(parts_of(self._values[x]))
                if is_costly and node not in self._uses.underlays:
                    self.store(x, "it is costly, and is read many times over")
                self._values[node] = value_at(self._values[x], x.shape, index)
            case _:
                value, args = self._element(node), list(node.args)
                while args and not _fits(value):
                    args.sort(key=lambda arg: size_of(self._values[arg]))
                    self.store(args.pop(), "its expression has grown too large")
                    value = self._element(node)
                self._values[node] = value

    def _note_origin(self, node: Node) -> None:
        computed = [arg for arg in node.args if arg not in self._stored]
        self._origins.inherit(node, [*computed, node])

    def store(self, node: Node, reason: str = "") -> Node:
        """Return the array in memory that holds a node, making a pass if there is none."""
        if node not in self._stored:
            if not (array := self._in_memory(node)):
                array = self._pass(self._values[node], node.shape, node.dtype)
                self._origins.stored(self._origins.inherit(array, [node]), reason)
            self._keep(node, array)
        return self._stored[node]

    def has_loop(self, node: Node) -> bool:
        return has_total(parts_of(self._values[node]))

    def copy(self, array: Node) -> Node:
        return self._pass(self._read(array), array.shape, array.dtype)

    def _in_memory(self, node: Node) -> Node | None:
        array = self._stored.get(node)
        if array is None and isinstance(node.operation, View) and node.args[0] in self._stored:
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
                    parts_of(value_at(values[1], node.args[1].shape, inverse)),
                    lambda read, args: (
                        read.with_args(tuple(here))
                        if read.op == "parameter" and args == there
                        else None
                    ),
                )
                return elements.either(inside, from_parts(new), values[0])
        assert isinstance(node.operation, Take)
        return _gathered(values[0], node.args[0], values[1:])

    def _reduction(self, node: Node) -> Value:
        (x,), name, axes = node.args, node.operation.name, node.operation.axes
        if node in self._uses.searches:
            return self._winner(self._uses.searches[node]).real
        if carries_place(node):
            return elements.apply("cast", [self._winner(node).imag], [x.dtype], INDEX_TYPE)
        if name not in SEARCHES:
            transform = self._uses.private.get(base_of(x))
            return reduced(self, name, self._values[x], x.shape, axes, x.dtype, transform)
        # The place of the extreme is the least position that holds it. NaN beats every number.
        self.store(x, "the search for its extreme reads it twice")
        value, name = self._values[x], SEARCHES[name]
        extreme = reduced(self, name, value, x.shape, axes, x.dtype)
        extreme = self.stored_value(extreme, node.shape, x.dtype)
        holds: Any = apply_ufunc("equal", value, extreme)
        holds |= apply_ufunc("isnan", value)
        place = select_int(holds, positions(x.shape)[axes[0]], x.shape[axes[0]])
        return reduced(self, "minimum", place, x.shape, axes, INDEX_TYPE)

    def _winner(self, search: Node) -> Complex:
        """Find an extreme and its place together, as the two parts of a complex number."""
        if search not in self._winners:
            (x,), name, axes = search.args, search.operation.name, search.operation.axes
            place = elements.convert(positions(x.shape)[axes[0]], x.dtype)
            pair: Any = from_parts([self._values[x], place])
            dtype, transform = DType(x.dtype.scalar, True), self._uses.private.get(base_of(x))
            pair = reduced(self, name, pair, x.shape, axes, dtype, transform)
            self._winners[search] = pair
        return self._winners[search]

    def stored_value(self, value: Value, shape: Shape, dtype: DType) -> Value:
        array = self._origins.inherit(self._pass(value, shape, dtype), [self._visited])
        self._origins.stored(array, "it holds a reduction's partial results")
        return self._read(array)

    def largest_read(self, value: Value) -> int:
        slots = {node.data[0] for node in walk(parts_of(value)) if node.op == "parameter"}
        return max((math.prod(self._arrays[slot].shape) for slot in slots), default=1)

    def last_of(self, length: int) -> Int:
        if length not in self._lasts:
            array = make_node(Constant(np.array(length - 1, np.int64)), (), (), INDEX_TYPE)
            self._lasts[length] = as_kind(self._read(array), Int)
        return self._lasts[length]

    def _clamped(self, given: Expr, at: Int, extent: int) -> Int:
        """Keep an index inside its axis. `given` is that index before it was rewritten."""
        ends = (last for length, last in self._lasts.items() if length <= extent)
        return at.at_least(0) if given.op == "min" and given.args[1] in ends else at.clamp(extent)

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
        elif transform.load or self._in_memory(x) or self.has_loop(x) or not _fits(self._values[x]):
            source = self.store(x)
        else:
            loaded = DType(transform.precision, x.dtype.is_complex)
            value = elements.apply("cast", [self._values[x]], [x.dtype], loaded)
            source, value = broadcast(UNREAD, x.shape), _along_line(value, x.shape, transform)
            load, parameters = self._callback(value, x.shape, node.slot_count)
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
            if _is_along_line(read):
                raise _NotAlongLineError
            if read.op != "parameter":
                return None
            array, is_imag = self._arrays[read.data[0]], read.data[1]
            index = tuple(map(self._clamped, read.args, args, array.shape))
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


def _is_along_line(node: Expr) -> bool:
    return isinstance(node, Int) and node.op == "var" and node.data[0] == _ALONG_LINE


def _along_line(value: Value, shape: Shape, transform: Transform) -> Value:
    """Have the line sums in a transform's source run along its axis."""
    sums = line_sums_in(parts_of(value))
    if not sums:
        return value
    at = positions(shape)[transform.geometry.axes[0]]
    for each in sums:
        inner = list(walk(each.args))
        is_apart = at not in inner and not any(is_line_sum(x) or is_total(x) for x in inner)
        if (
            not is_apart
            or each.args[0].high != at.high
            or each.precision is not transform.precision
        ):
            raise _NotAlongLineError

    def rule(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if node in sums:
            return line_sum(args[0], args[1], sums.index(node))
        return at if _is_along_line(node) else None

    return from_parts(rewrite(parts_of(value), rule))


def _gathered(value: Value, x: Node, indices: Sequence[Any]) -> Value:
    inside, index = TRUE, []
    for at, extent in zip(indices, x.shape, strict=True):
        inside &= (at >= -extent) & (at < extent)
        index.append(select_int(at < 0, at + extent, at).clamp(extent))
    nan = complex(math.nan, math.nan) if x.dtype.is_complex else math.nan
    missing = elements.constant(nan if x.dtype.scalar.is_float else 0, x.dtype)
    return where(inside, value_at(value, x.shape, index), missing)
