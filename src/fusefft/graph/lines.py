"""Finds work that a GPU can do on a line while the line is on chip for its transform.

One kind is a sum along the line that the transform's own source needs, such as a mean to subtract.
The other is a second transform like the first, whose result meets the first's element by element.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fusefft.algorithms.factors import GOOD_PRIME, largest_prime_factor
from fusefft.graph.callbacks import with_unit_axes
from fusefft.graph.indexing import positions, reshape, view
from fusefft.graph.nodes import (
    Elementwise,
    Node,
    Overlay,
    Reduce,
    Transform,
    View,
    in_order,
    make_node,
    with_args,
    with_elements,
)
from fusefft.graph.operations import concatenate
from fusefft.graph.origins import Origins
from fusefft.ir.integer import as_int
from fusefft.model.problem import Kind

_MOST_SIBLINGS = 4

_STACKED_ROOM = 4
"""Stacked lines may fill so many times one line's room, which is over half a tile."""


def line_sums(outputs: Sequence[Node], room: int) -> set[Node]:
    """Find the sums that nothing needs but the source of one transform, whose lines have `room`."""
    found = set()
    for node, owner in _owners(outputs, through_views=True).items():
        is_sum = isinstance(node.operation, Reduce) and node.operation.name == "add"
        if not (is_sum and node.dtype.scalar.is_float and 0 < _line_bytes(owner) <= room):
            continue
        geometry, source, terms = owner.operation.geometry, owner.args[0], node.args[0]
        lengths = tuple(terms.shape[axis] for axis in node.operation.axes)
        is_whole = lengths == geometry.lengths == (source.shape[geometry.axes[0]],)
        is_plain = geometry.kind in (Kind.COMPLEX, Kind.REAL) and not geometry.center
        # A sum that many lines share is better made once.
        if (
            is_whole
            and is_plain
            and _MOST_SIBLINGS * math.prod(terms.shape) >= math.prod(source.shape)
        ):
            found.add(node)
    return found


def with_stacked_siblings(outputs: Sequence[Node], room: int, origins: Origins) -> list[Node]:
    """Replace like transforms whose results meet by one transform of their stacked sources."""
    families: defaultdict[object, list[Node]] = defaultdict(list)
    for node, owner in reversed(_owners(outputs, through_views=False).items()):
        if _line_bytes(node) and not node.args[0].is_empty:
            families[owner, node.operation, node.args[0].shape, node.args[0].dtype].append(node)
    family_of = {
        node: family
        for family in families.values()
        if 1 < len(family) <= min(_MOST_SIBLINGS, _STACKED_ROOM * room // _line_bytes(family[0]))
        for node in family
    }
    new: dict[Node, Node] = {}

    def rebuilt(root: Node) -> Node:
        for node in in_order([root], new.__contains__):
            if node in new:
                continue
            args = [new.get(arg, arg) for arg in node.args]
            if family := family_of.get(node):
                whole = _stacked(node, [rebuilt(each.args[0]) for each in family])
                index = [as_int(family.index(node)), *positions(node.shape)]
                new[node] = view(origins.inherit(whole, family), node.shape, index)
            elif isinstance(node.operation, View):
                new[node] = view(args[0], node.shape, node.operation.index)
            else:
                new[node] = origins.inherit(with_args(node, args), [node])
        return new[root]

    return list(map(rebuilt, outputs) if family_of else outputs)


def _stacked(node: Node, sources: Sequence[Node]) -> Node:
    stack = concatenate([reshape(x, (1, *x.shape)) for x in sources], 0)
    transform, shape = with_unit_axes(node.operation, [0]), (len(sources), *node.shape)
    transform = replace(transform, geometry=transform.geometry._replace(shape=shape))
    return make_node(transform, [stack], shape, node.dtype)


def _line_bytes(node: Node) -> int:
    """Return the room that a line takes, along a bare transform's last axis, or else 0."""
    transform = node.operation
    if not isinstance(transform, Transform) or not transform.geometry.axes:
        return 0
    length, is_real = transform.geometry.lengths[-1], transform.geometry.kind is not Kind.COMPLEX
    is_bare = len(node.args) == 1 and transform == Transform(
        transform.geometry, transform.precision
    )
    if not is_bare or length == 1 or largest_prime_factor(length) > GOOD_PRIME:
        return 0
    return length * transform.precision.size * (1 if is_real and length % 2 == 0 else 2)


def _owners(outputs: Sequence[Node], through_views: bool) -> dict[Node, Node]:
    """Find for each node the one transform, reduction or output that all its uses end in.

    Only elementwise work and joins lie between, or any other views if it may go `through_views`.
    """
    owners: dict[Node, Node] = {}
    readers: defaultdict[Node, set[Node]] = defaultdict(set)
    ends = set(outputs)
    nodes = with_elements(outputs)
    overlays = [node for node in nodes if isinstance(node.operation, Overlay)]
    joining = {
        *overlays,
        *(x for node in overlays for x in node.args if isinstance(x.operation, View)),
    }
    for node in reversed(nodes):
        if len(readers[node]) == 1 and node not in ends:
            (owners[node],) = readers[node]
        is_passed = (
            isinstance(node.operation, Elementwise)
            or node in joining
            or (through_views and not isinstance(node.operation, Transform | Reduce))
        )
        for arg in node.args:
            readers[arg].add(owners.get(node, node) if is_passed else node)
    return owners
