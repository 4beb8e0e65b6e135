"""Joins transforms in a row into one problem.

The partition leaves a computed source as a callback that reads parameters alone. Where one of those
is a transform that nothing else reads, and each element needs only its counterpart there, or a few
along an axis or two, the two become one problem. So they do where a pass lays the transform's lines
end to end, as the blocks of a long filter are. The planner then decides what goes through memory.
On a GPU, a transform with several readers serves all but one of them by side stores.
"""

from __future__ import annotations

import math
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
from fusefft.graph.indexing import base_of, substitute
from fusefft.graph.lower import copy_of
from fusefft.graph.nodes import (
    UNREAD,
    Node,
    Transform,
    View,
    in_order,
    make_node,
    with_args,
    with_elements,
)
from fusefft.graph.origins import Origins
from fusefft.graph.reads import Match, flattenings, in_rows, match
from fusefft.graph.side_stores import Writers, as_side_store, is_side_pass, side_arrays, side_result
from fusefft.graph.sources import with_source
from fusefft.ir.callback import COMBINED, coordinate
from fusefft.ir.integer import Int, as_int
from fusefft.ir.node import Expr
from fusefft.model.layout import Layout
from fusefft.model.limits import Limits
from fusefft.model.problem import Combination, Kind, Overflow

MOST_TRANSFORMS = 8
"""In one chain. A long loop is then several problems that are alike, and compiled once."""

MOST_PARAMETERS = 32
"""The arrays and numbers that a chain reads."""

_REARRANGED = "it is read in another arrangement"


def chained(
    outputs: Sequence[Node],
    layouts: Mapping[int, Layout],
    limits: Limits,
    updates: Mapping[Node, int],
    origins: Origins,
) -> list[Node]:
    """Rewrite a partitioned graph. `updates` has the Input that each output overwrites, if any."""
    nodes = with_elements(outputs)
    chains = _Chains(nodes, outputs, layouts, limits, updates, origins)
    for node in nodes:
        if isinstance(node.operation, Transform) and node not in chains.new:
            chains.visit(node)
    return chains.writers.resolved([chains.new.get(node, node) for node in outputs], origins)


class _Chains:
    """The state of one rewrite, to which the transforms are given in order.

    Attributes:
        new: What each transform has become.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        layouts: Mapping[int, Layout],
        limits: Limits,
        updates: Mapping[Node, int],
        origins: Origins,
    ) -> None:
        self.new, self.writers = dict[Node, Node](), Writers()
        self._layouts, self._limits, self._updates = layouts, limits, updates
        self._origins = origins
        self._readers: defaultdict[Node, list[Node | None]] = defaultdict(list)
        for node in nodes:
            for arg in node.args if isinstance(node.operation, Transform) else ():
                self._readers[base_of(arg)].append(node)
        for node in outputs:
            self._readers[node].append(None)
        # By a transform and its one reader, its chain, if the other readers get a side store.
        self._continued: dict[tuple[Node, Node], Node] = {}

    def visit(self, node: Node) -> None:
        result = alone = self._origins.inherit(self._with_new_args(node), [node])
        arrays = [base_of(arg) for arg in node.args if not arg.is_empty]
        for x in sorted(arrays, key=lambda x: x.layout.nbytes, reverse=True):
            chain = self._continued.get((x, node), self.new.get(x, x))
            if not isinstance(chain.operation, Transform) or None in self._readers[x]:
                continue
            if len(set(self._readers[x])) > 1:
                found: Node | str = "it is used more than once"
            elif result is not alone:
                found = "it meets another transform, which stays on chip"
            else:
                found = self._joined(x, chain, node)
            if isinstance(found, str):
                self._origins.stored(chain, found)
            else:
                result = self._origins.inherit(found, [chain, node])
        if result is alone and base_of(node.args[0]) is UNREAD:
            result = with_source(alone, self._layouts, self._updates.get(node))
            self._origins.inherit(result, [node])
        self.new[node] = self.writers.grown(result)
        if not self._limits.is_cpu and node not in self._updates:
            self._branch(node)

    def _with_new_args(self, node: Node) -> Node:
        def new(arg: Node) -> Node:
            if isinstance(arg.operation, View):
                return with_args(arg, [self.new.get(arg.args[0], arg.args[0])])
            return self._continued.get((arg, node)) or self.new.get(arg, arg)

        return with_args(node, map(new, node.args))

    def _joined(self, x: Node, chain: Node, reader: Node) -> Node | str:
        """Join a reader of `x` to the chain that computes it, or say why that cannot be."""
        is_computed = base_of(reader.args[0]) is UNREAD
        is_direct = x is reader.args[0] or (is_computed and x in reader.args)
        if self._readers[x].count(reader) > 1 or not is_direct:
            return _REARRANGED
        args = [*self._with_new_args(reader).args]
        args[reader.args.index(x)] = chain
        second = with_args(reader, args)
        if obstacle := _obstacle(chain, second):
            return obstacle
        if self.writers.is_needed(chain, [arg for arg in args if arg is not chain]):
            return "its reader waits for another of its results"
        found = _after(chain, second, is_computed, self._limits.tile_bytes)
        may_group = may_group_lines(x.layout.nbytes, self._limits) and not side_arrays(chain)
        if found and _groups_lines(found) and not may_group:
            return "its lines are combined, which a pass of its own does better"
        return found or _REARRANGED

    def _branch(self, x: Node) -> None:
        """Have a chain serve all its readers but one by side stores, so that one can join it."""
        readers = self._readers[x]
        everyone = list(dict.fromkeys(filter(None, readers)))
        for reader in everyone:
            others = (base_of(arg) for arg in reader.args if arg is not x)
            is_ready = all(arg in self.new or not arg.args for arg in others)
            if len(set(readers)) > 1 and is_ready and is_side_pass(reader, self._updates):
                found = self._joined(x, self.new[x], reader)
                if isinstance(found, Node) and (chain := as_side_store(self.new[x], found)):
                    self.new[x] = self._with_side_result(reader, x, chain)
                    readers.remove(reader)
        if len(set(readers)) == 1 or _obstacle(self.new[x], copy := copy_of(self.new[x])):
            return
        if not (chain := as_side_store(self.new[x], _after(self.new[x], copy, False, 0) or copy)):
            return
        for reader in filter(readers.__contains__, everyone):
            needed = in_order(reader.args, lambda node: node in self.new and node not in everyone)
            if not set(needed) & set(everyone) and isinstance(self._joined(x, chain, reader), Node):
                self._continued[x, reader] = self._with_side_result(x, x, chain)
                self._readers[x] = [reader]
                return

    def _with_side_result(self, node: Node, x: Node, chain: Node) -> Node:
        """Note that the chain of `x` has grown, and that its last parameter now holds a node."""
        self._origins.inherit(self.writers.grown(chain), [node, self.new[x]])
        self.new[node] = side_result(chain, chain.args[-1])
        return chain


def _obstacle(first: Node, second: Node) -> str:
    """Say why the first's result cannot stay on chip as it is, or nothing if it can."""
    if first.args[0].is_empty:
        return "it is the transform of an empty array"
    before, after = first.operation, second.operation
    transforms = [*before.earlier, before]
    count = sum(bool(each.geometry.axes) for each in transforms)
    is_pass, result = not after.geometry.axes, second.dtype.scalar
    is_free = is_pass and base_of(second.args[0]) is UNREAD  # its precision makes no difference
    if count == 0:
        return "it has no transform for its reader to follow"
    if any(each and (each.has_loop or each.line_sums) for each in (after.load, after.store)):
        return "its reader takes sums over it"
    if count > MOST_TRANSFORMS - (not is_pass) or len(transforms) >= 3 * MOST_TRANSFORMS:
        return f"a chain has at most {MOST_TRANSFORMS} transforms"
    if len({*first.args, *second.args}) > MOST_PARAMETERS:
        return f"a chain reads at most {MOST_PARAMETERS} arrays and numbers"
    if (before.overflow, before.has_scale) != (Overflow.IGNORE, False):
        return "it is scaled, or checked for overflow, as it is stored"
    if not (
        first.dtype.scalar is before.precision
        and (is_free or before.precision is after.precision)
        and (result.size <= first.dtype.scalar.size if result.is_float else is_free)
    ):
        return "the precision changes"
    # Such a length has no DFT for the crops and pads to ride on.
    has_unit_length = 1 in (*before.geometry.lengths, *after.geometry.lengths)
    return "a transform has the length 1" if has_unit_length else ""


def may_group_lines(nbytes: int, limits: Limits) -> bool:
    """Tiles of several lines pay only where they spare a result its trip through main memory."""
    return not limits.is_cpu and nbytes >= limits.cache_bytes / 2


def _groups_lines(node: Node) -> bool:
    """Tell whether a chain combines a few lines of a long batch at a time."""
    moved: set[int] = set()
    for each in (*node.operation.earlier, node.operation):
        if any(c.axis not in moved and each.geometry.shape[c.axis] > 1 for c in each.combination):
            return True
        moved.update(each.geometry.axes)
    return False


def _axes_on_chip(chain: Sequence[Transform], tile_bytes: int) -> Shape:
    """Return the axes of a chain's last transform, if a tile holds it whole with room to spare."""
    last = next(each for each in reversed(chain) if each.geometry.axes)
    nbytes = 2 * last.precision.size * math.prod(last.geometry.lengths)
    return last.geometry.axes if 3 * nbytes <= 2 * tile_bytes else ()


def _after(first: Node, second: Node, is_computed: bool, tile_bytes: int) -> Node | None:
    """Join two transforms, or return None if the second reads the first in some other way.

    The second may decimate a transform that fits in `tile_bytes`, so 0 rules that out.
    """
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
        is_pass = not second.operation.geometry.axes
        may_be_rows = is_pass and len(indices) > 1 and len(shape) < len(first.shape)
        may_be_rows &= not side_arrays(second)
        if divided := may_be_rows and in_rows(second, indices):
            rows = _after(first, divided[0], True, 0)
            joining = replace(second.operation, store=divided[1], slots=(0,))
            args = [second.args[0], rows] if rows else []
            return rows and _after(rows, make_node(joining, args, shape, second.dtype), True, 0)
        flat = (
            flattenings(indices[0], shape, first.shape, places)
            if is_pass and len(indices) == 1
            else ()
        )
        held = _axes_on_chip(chain, tile_bytes)
        on_chip = [axis for axis, place in enumerate(places) if place in held]
        found = Match() if flat else match(indices, shape, first.shape, on_chip)
        if found is None or (is_flattened and found != Match()):
            return None
        if not all(_roll(chain, places[axis], shift) for axis, shift in found.shifts):
            return None
        dropped = [places[axis] for axis in found.dropped]
        units = tuple(sorted({*units, *dropped, *(each.outer for each in flat)}))
        later = _reading(second.operation, shape, slot, indices, found.combined, units, places)
        later[0] = replace(later[0], flattenings=flat)
    else:
        later = [with_unit_axes(second.operation, units)]
    *chain, last = *chain, *(with_slots(each, second.parameters, slots) for each in later)
    last = replace(last, precision=before.precision, earlier=tuple(chain), unit_axes=units)
    return node_like(second, last, first.args[0], slots)


def _roll(chain: list[Transform], axis: int, shift: int) -> bool:
    """Have the last transform along an axis start its result at `shift`, if that can be done."""
    extent, at = chain[-1].geometry.shape[axis], coordinate(axis)

    def rule(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        return (at + shift) % extent if node is at else None

    for number, transform in reversed(list(enumerate(chain))):
        geometry = transform.geometry
        if any(each.axis == axis for each in transform.combination):
            return False
        if axis not in geometry.axes:
            chain[number] = rewritten(transform, rule)
            continue
        starts, place = list(geometry.starts or [0] * len(geometry.axes)), geometry.axes.index(axis)
        if extent != geometry.lengths[place]:
            return False
        starts[place] = (starts[place] + shift) % extent
        store = transform.store and transform.store.rewritten(rule)
        geometry = geometry._replace(starts=tuple(starts))
        chain[number] = replace(transform, geometry=geometry, store=store)
        return True
    return False


def _reading(
    transform: Transform,
    shape: Shape,
    slot: int,
    indices: Sequence[tuple[Int, ...]],
    axes: Shape,
    units: Shape,
    places: Sequence[int],
) -> list[Transform]:
    """Have a transform's callback take its reads of `slot` from the transform before it.

    Args:
        indices, axes: Where it reads, in terms of the positions of `shape`, and along which axes
            those differ.
        units, places: Where the chain has its unit axes, and the axes of the array that is read.
    """

    def rule(read: Expr, args: tuple[Any, ...]) -> Expr | None:
        if read.op != "parameter" or read.data[0] != slot:
            return None
        if not axes:
            return as_element(read)
        number = as_int(indices.index(index_of(read, shape)))
        return read.make("parameter", (number,), (COMBINED, read.data[1]))

    transform = with_unit_axes(with_reader(transform, reader_of(transform).rewritten(rule)), units)
    if not axes:
        return [transform]

    def along(axis: int) -> Combination:
        coordinates = [coordinate(places[axis])] * len(shape)
        sources = substitute([index[axis] for index in indices], shape, coordinates)
        return Combination(places[axis], tuple(sources))

    combination = tuple(map(along, axes))
    if not transform.geometry.axes:
        return [replace(transform, combination=combination)]
    geometry = Geometry(Kind.COMPLEX, (), (), with_ones(shape, units), True)
    combining = Transform(geometry, transform.precision, store=transform.load)
    return [replace(combining, combination=combination), replace(transform, load=None)]
