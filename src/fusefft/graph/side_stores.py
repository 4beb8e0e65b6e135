"""Gives a GPU's pass several results, so that what they are made from is read or computed once.

The further results are side stores of a callback. Each goes to a SideArray among the pass's
parameters, which later passes read through a SideResult.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from fusefft.graph.callbacks import free_slot, node_like, with_slots
from fusefft.graph.indexing import base_of
from fusefft.graph.nodes import (
    UNREAD,
    Node,
    SideArray,
    SideResult,
    Transform,
    in_order,
    make_node,
    with_args,
    with_elements,
)
from fusefft.graph.origins import Origins
from fusefft.ir.callback import (
    ELEMENT,
    Callback,
    SideStore,
    coordinate,
    operation_count,
    parameter_real,
)
from fusefft.ir.node import Expr

_MOST_RESULTS, _MOST_PARAMETERS, _MOST_OPERATIONS = 6, 20, 4096
"""Of a pass that several share."""

_FEW_ELEMENTS = 1 << 18
"""A pass that reads no more than these takes about as long as its launch."""


def side_arrays(node: Node) -> list[Node]:
    return [arg for arg in node.args if isinstance(arg.operation, SideArray)]


def is_side_pass(node: Node, updates: Container[Node]) -> bool:
    """Tell whether a pass could become a side store. One of those never runs in place."""
    transform = node.operation
    return (
        isinstance(transform, Transform)
        and node not in updates
        and not (transform.geometry.axes or transform.load or transform.has_scale)
        and base_of(node.args[0]) is UNREAD
        and node.dtype.scalar.is_float
        and not (transform.store is None or transform.store.has_loop)
    )


def with_shared_passes(
    outputs: Sequence[Node], updates: Container[Node], origins: Origins
) -> list[Node]:
    """Merge the passes of one shape that read the same elements, or that are tiny.

    Only those that are equally far from the inputs are merged, as none can need another.
    """
    nodes, depths = with_elements(outputs), dict[Node, int]()
    alike: defaultdict[object, list[list[Node]]] = defaultdict(list)
    for node in nodes:
        depth = max((depths.get(arg, 0) for arg in node.args), default=0)
        depths[node] = depth + isinstance(node.operation, Transform)
        if is_side_pass(node, updates):
            groups = alike[depth, node.shape, node.operation.precision]
            group = next((each for each in groups[-_MOST_RESULTS:] if _may_join(each, node)), [])
            groups += [] if group else [group]
            group.append(node)
    group_of = {x: g for groups in alike.values() for g in groups if len(g) > 1 for x in g}
    if not group_of:
        return list(outputs)

    def needs(node: Node) -> list[Node]:
        return [arg for member in group_of.get(node, [node]) for arg in member.args]

    new: dict[Node, Node] = {}
    for node in in_order(outputs, None, needs):
        if node not in new:
            group = group_of.get(node, [node])
            copies = [with_args(x, [new.get(arg, arg) for arg in x.args]) for x in group]
            new |= zip(group, _merged(copies) if len(group) > 1 else copies, strict=True)
            origins.inherit(new[group[0]], group[::-1])
    return [new[node] for node in outputs]


def _may_join(group: Sequence[Node], node: Node) -> bool:
    members = [*group, node]
    arrays = {base_of(arg) for x in members for arg in x.args[1:]}
    size = operation_count([part for x in members for part in x.operation.store.parts])
    if len(members) > _MOST_RESULTS or len(arrays) > _MOST_PARAMETERS or size > _MOST_OPERATIONS:
        return False
    ours, theirs = _reads(node), {read for member in group for read in _reads(member)}
    # A transform that only one side reads may take that side into its chain.
    owns = [
        any(isinstance(x.operation, Transform) and x.operation.geometry.axes for x, _ in own)
        for own in (ours - theirs, theirs - ours)
    ]
    if not any(owns) and all(math.prod(x.shape) <= _FEW_ELEMENTS for x in arrays):
        return True
    is_shared = any(math.prod(x.shape) >= math.prod(node.shape) for x, _ in ours & theirs)
    return is_shared and not all(owns)


def _reads(node: Node) -> set[tuple[Node, tuple[Expr, ...]]]:
    parameters = node.parameters
    return {(parameters[read.data[0]], read.args) for read in node.operation.store.reads}


def _merged(passes: Sequence[Node]) -> list[Node]:
    """Make one pass of several, and return what stands for each."""
    slots: dict[Node, int] = {}
    first, *others = (with_slots(x.operation, x.parameters, slots) for x in passes)
    store: Any = first.store
    for node, other in zip(passes[1:], others, strict=True):
        store = _with_side_store(store, other.store, node, slots)
    writer = node_like(passes[0], replace(first, store=store), passes[0].args[0], slots)
    return [writer, *(side_result(writer, array) for array in side_arrays(writer))]


def side_result(writer: Node, array: Node) -> Node:
    return make_node(SideResult(), [writer, array], array.shape, array.dtype)


class Writers:
    """Follows the passes that have side stores while they grow. SideResults name earlier forms."""

    def __init__(self) -> None:
        self._latest: dict[Node, Node] = {}

    def grown(self, writer: Node) -> Node:
        self._latest |= dict.fromkeys(side_arrays(writer), writer)
        return writer

    def _args(self, node: Node) -> Sequence[Node]:
        if isinstance(node.operation, SideResult) and node.args[1] in self._latest:
            return self._latest[node.args[1]], node.args[1]
        return node.args

    def is_needed(self, writer: Node, roots: Sequence[Node]) -> bool:
        """Tell whether any of `roots` depends on one of a pass's side stores."""
        arrays = set(side_arrays(writer))
        return bool(arrays) and not arrays.isdisjoint(in_order(roots, None, self._args))

    def resolved(self, outputs: Sequence[Node], origins: Origins) -> list[Node]:
        """Have every SideResult name the last form of its writer."""
        new: dict[Node, Node] = {}
        for node in in_order(outputs, None, self._args) if self._latest else ():
            args = [new.get(arg, arg) for arg in self._args(node)]
            new[node] = origins.inherit(with_args(node, args), [node])
        return [new.get(node, node) for node in outputs]


def as_side_store(chain: Node, joined: Node) -> Node | None:
    """Have the last step of `joined` store its result aside, and pass on that of `chain`.

    Return None unless that step takes each element of `chain` where it lies.
    """
    last: Transform = joined.operation
    steps = [each.geometry for each in (*chain.operation.earlier, chain.operation)]
    is_in_order = [each.geometry for each in last.earlier] == steps
    is_flattened = any(each.flattenings for each in (*last.earlier, last))
    if last.combination or is_flattened or not is_in_order or joined.shape != chain.shape:
        return None
    same = Callback(ELEMENT.real, ELEMENT.imag if chain.dtype.is_complex else None)
    slots = {x: slot for slot, x in joined.parameters.items()}
    store = _with_side_store(same, last.store or same, joined, slots)
    return node_like(chain, replace(last, store=store), joined.args[0], slots)


def _with_side_store(main: Callback, side: Any, node: Node, slots: dict[Node, int]) -> Callback:
    """Have `main` store what `side` computes for a node, in an array that joins the `slots`."""
    axes = range(len(node.operation.geometry.shape))
    index = [coordinate(axis) for axis in axes if axis not in node.operation.unit_axes]
    slot = free_slot(slots)
    slots[make_node(SideArray(), (), node.shape, node.dtype)] = slot
    added = SideStore(parameter_real(slot, index), replace(side, side_stores=()))
    return replace(main, side_stores=(*main.side_stores, *side.side_stores, added))
