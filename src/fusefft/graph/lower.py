"""Lowers a partitioned graph to a list of problems, and gives every array its memory.

A partitioned graph has only Input, Number, Constant and Transform nodes, their side results, and
Views that fold into strides. Each of its outputs is a Transform or a side result of its own.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fusefft.graph.callbacks import index_of
from fusefft.graph.geometry import Geometry
from fusefft.graph.indexing import base_of, positions, strided
from fusefft.graph.nodes import (
    Constant,
    Input,
    Node,
    Number,
    SideResult,
    Transform,
    View,
    make_node,
    with_elements,
)
from fusefft.ir.callback import Callback, coordinate, parameter_int
from fusefft.ir.integer import weighted
from fusefft.ir.names import SCALE, SOURCE, TARGET, imag_name, parameter_name
from fusefft.ir.real import as_real
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import WIDEST_ACCESS, Layout, whole_regions
from fusefft.model.problem import Aliasing, Kind, Overflow, Problem

WORKSPACE, CONSTANTS = "workspace", "constants"
"""The keys of two blocks of memory. Any other key is an argument's position, with the number of a
plane; or, for a Number, with 0 for its real part, 1 for its imaginary part, and 2 as an integer."""

Overlaps = Mapping[tuple[int, int], Aliasing]
"""By the positions of an argument that is written and of another, how they share memory."""


class BoundProblem(NamedTuple):
    """A problem, with a key and a constant for each argument of its kernels: see `Argument`."""

    problem: Problem
    bindings: Mapping[Hashable, tuple[Hashable | None, Any]]


class Lowered(NamedTuple):
    """The problems in order, the bytes of WORKSPACE that they keep arrays in, and CONSTANTS."""

    problems: list[BoundProblem]
    temporary_bytes: int
    constants: bytes


class _Buffer(NamedTuple):
    """An array in memory: the position of the argument that it lies in, or else a block's key."""

    layout: Layout
    owner: int | str
    offsets: Sequence[int]


def lower(
    outputs: Sequence[Node],
    targets: Sequence[int],
    layouts: Mapping[int, Layout],
    overlaps: Overlaps,
) -> Lowered:
    """Lower the outputs, each into the argument at its target. `layouts` are by position."""
    nodes = with_elements(outputs)
    transforms = [node for node in nodes if isinstance(node.operation, Transform)]
    last_read = {base_of(arg): n for n, node in enumerate(transforms) for arg in node.args}
    read_until = {x.operation.position: n for x, n in last_read.items() if _is_input(x)}

    def aliasing(target: int | str, other: int | str) -> Aliasing:
        if isinstance(target, str) or isinstance(other, str):
            return Aliasing.NONE
        found = overlaps.get((target, other), Aliasing.NONE)
        return Aliasing.SAME_START if target == other else found

    written = {node: [node] for node in transforms}
    for node in (node for node in nodes if isinstance(node.operation, SideResult)):
        written[node.args[0]].append(node)
    target_of = dict(zip(outputs, targets, strict=True))
    for number, node in [(n, x) for n, writer in enumerate(transforms) for x in written[writer]]:
        if (target := target_of.get(node)) is None:
            continue
        # A problem may overwrite what it reads only by way of its own scratch, which holds floats.
        first = number + (node.dtype.scalar.is_float and node is transforms[number])
        still_read = [position for position, n in read_until.items() if n >= first]
        # A view of this node was made for a contiguous array.
        is_viewed = node in last_read and layouts[target] != node.layout
        if is_viewed or any(aliasing(target, p) is not Aliasing.NONE for p in still_read):
            last_read[node] = len(transforms)  # it waits in the workspace until all reading is done
            transforms.append(copy_of(node))
            target_of[transforms[-1]] = target_of.pop(node)

    # A view was made for a contiguous array, but a matrix product's own operand may have gaps.
    loops = (node for node in transforms if node.operation.store and node.operation.store.has_loop)
    looped = {arg for node in loops for arg in node.args}
    looped -= {node.args[0] for node in nodes if isinstance(node.operation, View)}
    buffers, constants = _given_buffers(nodes, layouts)
    problems: list[BoundProblem] = []
    taken: dict[Node, range] = {}
    temporary_bytes = 0
    for number, node in enumerate(transforms):
        taken = {x: span for x, span in taken.items() if last_read.get(x, 0) >= number}
        for x in written.get(node, [node]):
            if x in target_of:
                buffers[x] = _Buffer(layouts[target_of[x]], target_of[x], (0, 0))
            else:
                layout = _with_aligned_rows(x) if x in looped else x.layout
                taken[x] = _first_gap(list(taken.values()), whole_regions(layout.reach.stop))
                temporary_bytes = max(temporary_bytes, taken[x].stop)
                buffers[x] = _Buffer(layout, WORKSPACE, [taken[x].start])
            if x is not node:
                buffers[x.args[1]] = buffers[x]
        result = buffers[node]
        if node.args[0].is_empty:  # all of it is padding, on which `load` is not called
            source, node = _zeros(node), _without_load(node)
        else:
            source = _buffer_of(node.args[0], buffers)
        arrays = {
            slot: _buffer_of(arg, buffers)
            for slot, arg in node.parameters.items()
            if not (arg.is_empty or isinstance(arg.operation, Number))
        }
        relation = aliasing(result.owner, source.owner)
        is_shifted = relation is Aliasing.SAME_START and any(source.offsets)
        shared = [
            s for s, a in arrays.items() if aliasing(result.owner, a.owner) is not Aliasing.NONE
        ]
        parameters = {slot: array.layout for slot, array in arrays.items()}
        if relation is Aliasing.NONE and all(
            aliasing(result.owner, arrays[slot].owner) is Aliasing.SAME_START
            and _is_update(node, slot, arrays[slot], result.layout)
            for slot in shared
        ):
            parameters |= {slot: replace(parameters[slot], is_updated=True) for slot in shared}
        relation = Aliasing.OTHER if is_shifted or shared else relation
        problem = problem_of(node, source.layout, result.layout, parameters, relation)
        problems.append(BoundProblem(problem, _bindings(node, source, result, arrays)))
    return Lowered(problems, temporary_bytes, constants)


def _is_update(node: Node, slot: int, array: _Buffer, target: Layout) -> bool:
    """Tell whether a parameter that starts at the target is read only where it is written."""
    transform: Transform = node.operation
    others = [each.store for each in transform.earlier]
    others += [c for each in (*transform.earlier, transform) for c in (each.load, each.spectral)]
    if not transform.store or any(slot in callback.slots for callback in others if callback):
        return False
    if target.is_planar or transform.overflow is Overflow.RESCALE or any(array.offsets):
        return False  # a rescaled result is stored twice
    for axis in transform.unit_axes:
        target = target.with_unit_axis(axis)
    layout, reads = array.layout, [r for r in transform.store.reads if r.data[0] == slot]
    own = weighted(zip(positions(target.shape), target.strides, strict=True))
    places = {weighted(zip(index_of(r, target.shape), layout.strides, strict=True)) for r in reads}
    is_alike = (layout.scalar, layout.imag_offset) == (target.scalar, target.imag_offset)
    return is_alike and not layout.is_planar and target.scalar.is_float and places == {own}


def problem_of(
    node: Node,
    source: Layout,
    target: Layout,
    parameters: Mapping[int, Layout],
    aliasing: Aliasing = Aliasing.NONE,
) -> Problem:
    """Make the problem of a Transform. `parameters` has the layouts of arrays, by slot."""
    transform: Transform = node.operation
    earlier, given = [], source
    for each in transform.earlier:
        result = Layout.contiguous(each.geometry.shape, transform.precision, True)
        earlier.append(replace(_problem(each, given, result), factor=each.geometry.factor))
        given = result
    for axis in transform.unit_axes:
        target = target.with_unit_axis(axis)
    return replace(
        _problem(transform, source, target),
        scaled=transform.has_scale or transform.geometry.factor != 1,
        parameters=tuple(parameters.get(slot) for slot in range(node.slot_count)),
        aliasing=aliasing,
        earlier=tuple(earlier),
    )


def _problem(transform: Transform, source: Layout, target: Layout) -> Problem:
    geometry = transform.geometry
    return Problem(
        geometry.kind,
        source,
        target,
        transform.precision,
        geometry.axes,
        geometry.lengths,
        geometry.inverse,
        geometry.trig_type,
        geometry.orthogonalize,
        geometry.center,
        geometry.starts,
        load=transform.load,
        spectral=transform.spectral,
        store=transform.store,
        overflow=transform.overflow,
        combination=transform.combination,
        flattenings=transform.flattenings,
    )


def number_bindings(node: Node) -> dict[Hashable, tuple[Hashable | None, Any]]:
    """Say where the kernels of a Transform find its scale and its scalar parameters."""
    scale = (node.args[-1].operation.position, 0) if node.operation.has_scale else None
    bindings: dict[Hashable, tuple[Hashable | None, Any]]
    bindings = {SCALE: (scale, node.operation.geometry.factor)}
    for slot, arg in node.parameters.items():
        if isinstance(arg.operation, Number):
            position = arg.operation.position
            bindings[parameter_name(slot)] = (position, 0), 1.0
            bindings[parameter_name(slot, imag=True)] = (position, 1), 1.0
            bindings[parameter_name(slot + 1)] = (position, 2), 0
    return bindings


def copy_of(x: Node) -> Node:
    """Make a pass that copies `x`. Integers go as a parameter, so that no float rounds them."""
    geometry = Geometry(Kind.COMPLEX, (), (), x.shape, x.dtype.is_complex)
    precision = Scalar.FLOAT64 if x.dtype.scalar is Scalar.FLOAT64 else Scalar.FLOAT32
    if x.dtype.scalar.is_float:
        return make_node(Transform(geometry, precision), [x], x.shape, x.dtype)
    element = parameter_int(0, [coordinate(axis) for axis in range(len(x.shape))])
    copy = Transform(geometry, precision, store=Callback(as_real(element), None), slots=(0,))
    return make_node(copy, [x, x], x.shape, x.dtype)


def _is_input(node: Node) -> bool:
    return isinstance(node.operation, Input)


def _given_buffers(
    nodes: Sequence[Node], layouts: Mapping[int, Layout]
) -> tuple[dict[Node, _Buffer], bytes]:
    """Locate the inputs, and pack the constants into one block, after any zeros for `_zeros`."""
    is_padding = any(arg.is_empty for node in nodes for arg in node.args[:1])
    buffers, block = {}, bytearray(whole_regions(1) if is_padding else 0)
    for node in nodes:
        match node.operation:
            case Input(position):
                buffers[node] = _Buffer(layouts[position], position, (0, 0))
            case Constant(array):
                layout = node.layout
                buffers[node] = _Buffer(layout, CONSTANTS, [len(block)])
                block += array.tobytes().ljust(whole_regions(array.nbytes), b"\0")
    return buffers, bytes(block)


def _zeros(node: Node) -> _Buffer:
    """Make a stand-in for a Transform's empty source: one zero, repeated along every axis."""
    x, load = node.args[0], node.operation.load
    is_complex = x.dtype.is_complex if load is None else load.imag is not None
    layout = Layout.contiguous([n or 1 for n in x.shape], node.operation.precision, is_complex)
    return _Buffer(replace(layout, strides=(0,) * len(x.shape)), CONSTANTS, [0])


def _without_load(node: Node) -> Node:
    return make_node(replace(node.operation, load=None), node.args, node.shape, node.dtype)


def _buffer_of(node: Node, buffers: Mapping[Node, _Buffer]) -> _Buffer:
    base = buffers[base_of(node)]
    if not isinstance(node.operation, View):
        return base
    folded = strided(base.layout, node.shape, node.operation.index)
    assert folded is not None, "the partition copies a view that no strides can express"
    layout, offsets = folded
    return _Buffer(layout, base.owner, [a + b for a, b in zip(offsets, base.offsets, strict=False)])


def _with_aligned_rows(x: Node) -> Layout:
    """Start every long row where one wide access can read several of its terms."""
    *outer, length = x.shape or (1,)
    together = max(WIDEST_ACCESS // x.dtype.size, 1)
    if not outer or length < 8 * together:
        return x.layout
    return replace(
        Layout.contiguous([*outer, length + -length % together], *x.dtype), shape=x.shape
    )


def _first_gap(taken: Sequence[range], nbytes: int) -> range:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if start + nbytes <= span.start:
            break
        start = span.stop
    return range(start, start + nbytes)


def _bindings(
    node: Node, source: _Buffer, target: _Buffer, arrays: Mapping[int, _Buffer]
) -> dict[Hashable, tuple[Hashable | None, Any]]:
    bindings = number_bindings(node)
    named = {SOURCE: source, TARGET: target, **{parameter_name(s): a for s, a in arrays.items()}}
    for name, (_, owner, offsets) in named.items():
        for plane, offset in enumerate(offsets):
            key = owner if isinstance(owner, str) else (owner, plane)
            bindings[imag_name(name) if plane else name] = key, offset
    return bindings
