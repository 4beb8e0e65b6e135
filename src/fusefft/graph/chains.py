"""Joins transforms in a row into one problem.

The partition leaves a computed source as a callback that reads parameters alone. Where one of those
is a transform that nothing else reads, and each element needs only its counterpart there, or a few
along one axis, the two become one problem. So they do where a pass lays the transform's lines end
to end, as the blocks of a long filter are. The planner then decides what goes through memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusefft.graph.callbacks import (
    as_element,
    index_of,
    node_like,
    reader_of,
    rewritten,
    with_ones,
    with_reader,
    with_slots,
    with_unit_axes,
)
from fusefft.graph.geometry import Geometry, Shape
from fusefft.graph.indexing import base_of, positions, substitute
from fusefft.graph.nodes import UNREAD, Node, Transform, make_node, with_elements
from fusefft.graph.origins import Origins
from fusefft.graph.sources import with_source
from fusefft.ir.callback import COMBINED, coordinate
from fusefft.ir.integer import Int, as_int
from fusefft.ir.node import Expr, walk
from fusefft.model.layout import Layout
from fusefft.model.problem import Combination, Flattening, Kind, Overflow

MOST_TRANSFORMS = 8
"""In one chain. A long loop is then several problems that are alike, and compiled once."""

MOST_PARAMETERS, MOST_COMBINED = 32, 32
"""The arrays and numbers that a chain reads, and the elements that it combines into one."""

_REARRANGED = "it is read in another arrangement"


def chained(
    outputs: Sequence[Node],
    layouts: Mapping[int, Layout],
    targets: Sequence[int | None],
    origins: Origins,
) -> list[Node]:
    """Rewrite a partitioned graph. The arguments are those of `partition`."""
    nodes = with_elements(outputs)
    readers: defaultdict[Node, list[Node | None]] = defaultdict(list)
    for node in nodes:
        for arg in node.args if isinstance(node.operation, Transform) else ():
            readers[base_of(arg)].append(node)
    for node in outputs:
        readers[node].append(None)
    target_of, new = dict(zip(outputs, targets, strict=False)), dict[Node, Node]()
    for node in nodes:
        args = [new.get(arg, arg) for arg in node.args]
        new[node] = result = make_node(node.operation, args, node.shape, node.dtype)
        if not isinstance(node.operation, Transform):
            continue
        is_computed = base_of(args[0]) is UNREAD
        arrays = [base_of(arg) for arg in node.args if not arg.is_empty]
        arrays = [x for x in arrays if isinstance(x.operation, Transform)]
        parents = [node]
        for x in sorted(arrays, key=lambda x: x.layout.nbytes, reverse=True):
            if None in readers[x]:
                continue
            if len(set(readers[x])) > 1:
                origins.stored(new[x], "it is used more than once")
            elif len(parents) > 1:
                origins.stored(new[x], "it meets another transform, which stays on chip")
            elif len(readers[x]) > 1 or not (x is node.args[0] or (is_computed and x in node.args)):
                origins.stored(new[x], _REARRANGED)
            elif not _may_chain(new[x], result):
                origins.stored(new[x], "the type changes, or the chain is at its longest")
            elif found := _after(new[x], result, is_computed):
                new[node], parents = found, [new[x], node]
            else:
                origins.stored(new[x], _REARRANGED)
        if is_computed and len(parents) == 1:
            new[node] = with_source(result, layouts, target_of.get(node))
        origins.inherit(new[node], parents)
    return [new.get(node, node) for node in outputs]


def _may_chain(first: Node, second: Node) -> bool:
    """Tell whether the first's result can stay on chip as it is, within the limits of a chain."""
    if first.args[0].is_empty:
        return False
    transforms = [*first.operation.earlier, first.operation]
    count = sum(bool(each.geometry.axes) for each in transforms)
    is_pass = not second.operation.geometry.axes
    is_free = is_pass and base_of(second.args[0]) is UNREAD  # its precision makes no difference
    return (
        not (second.operation.store and second.operation.store.has_loop)
        and 0 < count <= MOST_TRANSFORMS - (not is_pass)
        and len(transforms) < 3 * MOST_TRANSFORMS
        and len({*first.args, *second.args}) <= MOST_PARAMETERS
        and (first.operation.overflow, first.operation.has_scale) == (Overflow.IGNORE, False)
        and first.dtype.scalar is first.operation.precision
        and (is_free or first.operation.precision is second.operation.precision)
        and second.dtype.scalar.is_float
        and second.dtype.scalar.size <= first.dtype.scalar.size
        # A length of 1 has no DFT for the crops and pads to ride on.
        and 1 not in (*first.operation.geometry.lengths, *second.operation.geometry.lengths)
    )


def _after(first: Node, second: Node, is_computed: bool) -> Node | None:
    """Join two transforms, or return None if the second reads the first in some other way."""
    slots = {x: slot for slot, x in first.parameters.items()} if first.operation.earlier else {}
    before = with_slots(first.operation, first.parameters, slots)
    chain = [*before.earlier, replace(before, earlier=(), unit_axes=())]
    shape, units = second.args[0].shape, before.unit_axes
    is_flattened = any(each.flattenings for each in chain)
    if is_flattened and second.operation.geometry.axes:  # its lines are spread over many tiles
        return None
    if is_computed:
        slot = next(slot for slot, x in second.parameters.items() if x is first)
        reads = [read for read in reader_of(second.operation).reads if read.data[0] == slot]
        indices = list(dict.fromkeys(index_of(read, shape) for read in reads))
        places = [a for a in range(len(before.geometry.shape)) if a not in units]
        is_plain_pass = len(indices) == 1 and not second.operation.geometry.axes
        flat = _flattenings(indices[0], shape, first.shape, places) if is_plain_pass else ()
        match = (None, {}) if flat else _match(indices, shape, first.shape)
        if not match or (is_flattened and match != (None, {})):
            return None
        axis, shifts = match
        units = tuple(sorted({*units, *(each.outer for each in flat)}))
        if not all(_roll(chain, places[a], shift) for a, shift in shifts.items()):
            return None
        if axis is not None and len(shape) < len(first.shape):
            units = tuple(sorted({*units, places[axis]}))
        later = _reading(second.operation, shape, slot, indices, axis, units, places)
        later[0] = replace(later[0], flattenings=flat)
    else:
        later = [with_unit_axes(second.operation, units)]
    *chain, last = *chain, *(with_slots(each, second.parameters, slots) for each in later)
    last = replace(last, precision=before.precision, earlier=tuple(chain), unit_axes=units)
    return node_like(second, last, first.args[0], slots)


def _match(
    indices: Sequence[tuple[Int, ...]], shape: Shape, source: Shape
) -> tuple[int | None, dict[int, int]] | None:
    """Find the axis along which reads of `source` combine, if any, and their shift along others."""
    columns = [set(column) for column in zip(*indices, strict=True)]
    varying = [axis for axis, column in enumerate(columns) if len(column) > 1]
    if not indices or len(varying) > 1 or len(indices) > MOST_COMBINED:
        return None
    axis, here, extents = next(iter(varying), None), positions(shape), list(shape)
    if axis is not None and len(shape) < len(source):
        here.insert(axis, as_int(0))
        extents.insert(axis, 1)
    if len(extents) != len(source):
        return None
    shifts = {}
    for number, (column, at, extent) in enumerate(zip(columns, here, extents, strict=True)):
        leaves = {node for node in walk(column) if node.op in ("var", "parameter")}
        if not leaves <= {at} or (extent < source[number]) != (number == axis):
            return None
        if number != axis and (index := column.pop()) is not at:
            shifts[number] = shift = substitute([index], shape, [as_int(0)] * len(shape))[0].offset
            if extent != source[number] or index is not (at + shift) % extent:
                return None
        elif extent > source[number]:
            return None
    return axis, shifts


def _flattenings(
    index: Sequence[Int], shape: Shape, source: Shape, places: Sequence[int]
) -> tuple[Flattening, ...]:
    """Find the pairs of axes of `source` that a read runs through as one, if it does no more."""
    users = [[a for a, entry in enumerate(index) if at in walk([entry])] for at in positions(shape)]
    outers = {axes[1]: axes[0] for axes in users if len(axes) == 2}
    kept = [axis for axis in range(len(source)) if axis not in outers.values()]
    if len(kept) != len(shape):
        return ()
    first = [entry.offset for entry in substitute(index, shape, [as_int(0)] * len(shape))]
    found = []
    for axis, at, extent in zip(kept, positions(shape), shape, strict=True):
        if (outer := outers.get(axis)) is None:
            if index[axis] is not at or extent != source[axis]:
                return ()
            continue
        start = first[outer] * source[axis] + first[axis]
        if (index[outer], index[axis]) != divmod(at + start, source[axis]):
            return ()
        found.append(Flattening(places[outer], places[axis], start))
    return tuple(found)


def _roll(chain: list[Transform], axis: int, shift: int) -> bool:
    """Have the last transform along an axis start its result at `shift`, if that can be done."""
    extent, at = chain[-1].geometry.shape[axis], coordinate(axis)

    def rule(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        return (at + shift) % extent if node is at else None

    for number, transform in reversed(list(enumerate(chain))):
        geometry = transform.geometry
        if transform.combination and transform.combination.axis == axis:
            return False
        if axis not in geometry.axes:
            chain[number] = rewritten(transform, rule)
            continue
        starts, place = list(geometry.starts or [0] * len(geometry.axes)), geometry.axes.index(axis)
        if starts[place] or extent != geometry.lengths[place]:
            return False
        starts[place], store = shift, transform.store and transform.store.rewritten(rule)
        geometry = geometry._replace(starts=tuple(starts))
        chain[number] = replace(transform, geometry=geometry, store=store)
        return True
    return False


def _reading(
    transform: Transform,
    shape: Shape,
    slot: int,
    indices: Sequence[tuple[Int, ...]],
    axis: int | None,
    units: Shape,
    places: Sequence[int],
) -> list[Transform]:
    """Have a transform's callback take its reads of `slot` from the transform before it.

    Args:
        indices, axis: Where it reads, in terms of the positions of `shape`, and along which axis
            those differ.
        units, places: Where the chain has its unit axes, and the axes of the array that is read.
    """

    def rule(read: Expr, args: tuple[Any, ...]) -> Expr | None:
        if read.op != "parameter" or read.data[0] != slot:
            return None
        if axis is None:
            return as_element(read)
        number = as_int(indices.index(index_of(read, shape)))
        return read.make("parameter", (number,), (COMBINED, read.data[1]))

    transform = with_unit_axes(with_reader(transform, reader_of(transform).rewritten(rule)), units)
    if axis is None:
        return [transform]
    coordinates = [coordinate(places[axis])] * len(shape)
    sources = substitute([index[axis] for index in indices], shape, coordinates)
    combination = Combination(places[axis], tuple(sources))
    if not transform.geometry.axes:
        return [replace(transform, combination=combination)]
    geometry = Geometry(Kind.COMPLEX, (), (), with_ones(shape, units), True)
    combining = Transform(geometry, transform.precision, store=transform.load)
    return [replace(combining, combination=combination), replace(transform, load=None)]
