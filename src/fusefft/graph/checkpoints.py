"""Chooses the forward values to save for a backward pass, so that the fewest bytes move.

Saving a value costs a write and a read; an argument or a result is in memory anyway. Computing it
again costs nothing for elementwise work and views, and a share of its bytes for a transform or a
reduction. The cheapest choice is a minimum cut between the arguments and the values needed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from fusefft.graph.indexing import base_of, positions, substitute, view
from fusefft.graph.nodes import Elementwise, Node, Reduce, Transform, View, with_elements
from fusefft.graph.operations import elementwise
from fusefft.ir.node import walk

_ARRAY_BYTES = 256
"""What one more saved array counts for, whatever its size."""

_ON_CHIP_BYTES = 128 << 10
"""The lines of a transform that takes a single pass."""

_ONE_PASS, _SEVERAL_PASSES = 1.05, 2.5
"""What computing a transform again costs, in multiples of its bytes. On an H100 the arithmetic of
a single pass takes a little longer than moving its result."""


def with_part_apart(node: Node, args: Sequence[Node]) -> Node | None:
    """Split a View that repeats a part of a computed array, so that the part can be saved."""
    if not isinstance(node.operation, View) or not args[0].args:
        return None
    index, here = node.operation.index, positions(node.shape)
    used: list[Any] = list(dict.fromkeys(x for at in index for x in walk([at]) if x.op == "var"))
    shape = tuple(at.high + 1 for at in used)  # in the array's own order
    if math.prod(shape) >= min(math.prod(node.shape), math.prod(args[0].shape)):
        return None
    own = dict(zip(used, positions(shape), strict=True))
    part = view(args[0], shape, substitute(index, node.shape, [own.get(at, at) for at in here]))
    return view(elementwise("cast", [part], node.dtype), node.shape, used)


def worth_saving(
    needed: Sequence[Node],
    inputs: Collection[Node],
    results: Collection[Node],
    values: Collection[Node],
) -> list[Node]:
    """Pick, from the inputs and the other `values`, those from which to compute what is needed."""
    nodes, values, given = with_elements(needed), set(values), {*inputs, *results}
    capacity: defaultdict[Any, dict[Any, float]] = defaultdict(dict)
    for number, node in enumerate(nodes):
        size: float = node.layout.nbytes * (1 if node in given else 2) + _ARRAY_BYTES
        size += node not in inputs  # at a tie, leave the user free to change a result in place
        if isinstance(node.operation, Elementwise):  # and leave the least to compute again
            size -= number / len(nodes)
        can_save = node in inputs or (node in values and node.args and not _is_extreme(node))
        capacity["forward"][node, "made"] = math.inf if node in inputs else _recomputing(node)
        capacity[node, "made"][node] = size if can_save else math.inf
        for arg in node.args:
            capacity[arg][node, "made"] = math.inf
    for node in needed:
        capacity[node]["backward"] = math.inf
    while "backward" in (previous := _reached(capacity)):
        path, end = [], "backward"
        while end != "forward":
            path.append((previous[end], end))
            end = previous[end]
        flow = min(capacity[start][end] for start, end in path)
        for start, end in path:
            capacity[start][end] -= flow
            capacity[end][start] = capacity[end].get(start, 0) + flow
    return [node for node in nodes if (node, "made") in previous and node not in previous]


def _is_extreme(node: Node) -> bool:
    """Such a value is compared with its operand, so one pass has to compute both."""
    operation = base_of(node).operation
    return isinstance(operation, Reduce) and operation.name in ("maximum", "minimum")


def _recomputing(node: Node) -> float:
    """Estimate what it costs, in bytes, to compute a node again from arguments that are at hand."""
    if isinstance(node.operation, Reduce):
        return node.args[0].layout.nbytes
    if not isinstance(node.operation, Transform):
        return 0
    line = math.prod(node.operation.geometry.lengths) * node.dtype.size
    return node.layout.nbytes * (_ONE_PASS if line <= _ON_CHIP_BYTES else _SEVERAL_PASSES)


def _reached(capacity: dict[Any, dict[Any, float]]) -> dict[Any, Any]:
    """Search breadth first along edges with capacity left, noting where each vertex came from."""
    previous: dict[Any, Any] = {"forward": None}
    for start in (queue := ["forward"]):
        for end, left in capacity[start].items():
            if left > 0 and end not in previous:
                previous[end] = start
                queue.append(end)
    return previous
