"""Works out from the uses of a graph's nodes which of them must be stored, or had better be."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Sequence

from fusefft.graph.indexing import base_of
from fusefft.graph.nodes import Elementwise, Node, Overlay, Reduce, Transform, View, in_order
from fusefft.ir.scalar import Scalar

SEARCHES = {"argmax": "maximum", "argmin": "minimum"}

_FEW_PIECES = 8

_NARROWER = "it is smaller than the transform that it comes from"


class Uses:
    """Holds what the partition needs to know ahead about the readers of each node.

    Attributes:
        counts: How often a node is used, itself or through a view.
        searches: See `_searches`.
        underlays: What a stack writes its other pieces over. Such a view repeats nothing.
        private: For a node that is reduced or repeated, a transform that is computed for it alone.
        reasons: Why a node is to be stored.
    """

    def __init__(
        self, nodes: Sequence[Node], outputs: Sequence[Node], has_side_stores: bool
    ) -> None:
        users = [node for node in nodes if not isinstance(node.operation, View)]
        self.counts = Counter(base_of(arg) for node in users for arg in node.args)
        self.counts.update(map(base_of, outputs))
        self.searches = _searches(nodes)
        self.counts.subtract(base_of(node.args[0]) for node in self.searches)
        self.underlays = {node.args[0] for node in nodes if _stacks(node)}
        read_far = {base_of(node.args[0]) for node in nodes if reads_far(node)}
        self.private = {x: found for x in read_far if (found := self._private_transform(x))}

        reductions = [node for node in nodes if isinstance(node.operation, Reduce)]
        extremes = [node for node in reductions if node.operation.name not in ("add", "multiply")]
        compared = [x for node in extremes if self.counts[x := base_of(node.args[0])] > 1]
        # A recomputed element need not have the same bits.
        self.reasons = dict.fromkeys(compared, "its extreme must equal one of its elements exactly")

        # Whatever makes a transform's result smaller should come before its trip through memory.
        forks = self._narrow_forks(nodes)
        self.reasons |= dict.fromkeys(forks, _NARROWER)
        self.reasons |= {x: _NARROWER for x, found in self.private.items() if _narrows(x, found)}
        terms = {node.args[0] for node in reductions if has_side_stores} - self.private.keys()
        sources = {x: found for x in terms if (found := _only_transform(x, forks))}
        sums = Counter(sources.values())  # several of one transform had better share a pass
        for x, found in sources.items():
            if found in outputs and self._private_transform(x, spared=found):
                self.private[x] = found
            elif sums[found] == 1 and _narrows(x, found):
                self.reasons[x] = _NARROWER

    def _narrow_forks(self, nodes: Sequence[Node]) -> set[Node]:
        """Find the first values after a transform that are smaller, and where its uses part."""
        forks: set[Node] = set()
        for x in nodes:
            is_fork = self.counts[x] > 1 and isinstance(x.operation, Elementwise)
            if is_fork and x.dtype.scalar.is_float and not x.dtype.is_complex:
                found = self._private_transform(x, forks)
                if found and found.dtype.is_complex and found.dtype.scalar is x.dtype.scalar:
                    forks.add(x)
        return forks

    def _private_transform(
        self, x: Node, ends: Container[Node] = (), spared: Node | None = None
    ) -> Node | None:
        """Find a transform that is computed for `x` alone, with only elementwise work between.

        The search stops at `ends`, and one use of `spared` does not count.
        """
        met, waiting = Counter([spared]), [x]
        while waiting:
            node = waiting.pop()
            if isinstance(node.operation, Transform):
                return node
            for arg in map(base_of, () if node in ends else _elementwise_args(node)):
                met[arg] += 1
                if met[arg] == self.counts[arg]:
                    waiting.append(arg)
        return None


def _narrows(x: Node, transform: Node) -> bool:
    return x.layout.nbytes < transform.layout.nbytes


def _only_transform(x: Node, stored: Container[Node]) -> Node | None:
    """Find the one transform from which `x` is made elementwise, if nothing else is computed."""
    needed = in_order([x], None, lambda node: () if node in stored else _elementwise_args(node))
    ends = [node for node in needed if node in stored or not _elementwise_args(node)]
    computed = [node for node in ends if base_of(node).args]
    is_one = len(computed) == 1 and isinstance(computed[0].operation, Transform)
    return computed[0] if is_one else None


def _elementwise_args(node: Node) -> Sequence[Node]:
    return node.args if isinstance(node.operation, Elementwise) else ()


def _searches(nodes: Sequence[Node]) -> dict[Node, Node]:
    """Pair each maximum or minimum with a search for its place, which finds the value too."""
    found = {
        (Reduce(SEARCHES[node.operation.name], node.operation.axes), node.args): node
        for node in nodes
        if isinstance(node.operation, Reduce) and carries_place(node)
    }
    reductions = (node for node in nodes if isinstance(node.operation, Reduce))
    return {x: found[x.operation, x.args] for x in reductions if (x.operation, x.args) in found}


def carries_place(node: Node) -> bool:
    """Tell whether a Reduce is a search whose positions are exact in its elements' type."""
    (x,), scalar = node.args, node.args[0].dtype.scalar
    is_exact = scalar is Scalar.FLOAT64 or x.shape[node.operation.axes[0]] <= 2**24
    return node.operation.name in SEARCHES and scalar.is_float and is_exact


def reads_far(node: Node) -> bool:
    """Tell whether a node is a reduction, or a view that repeats elements, as a broadcast does."""
    is_repeated = isinstance(node.operation, View) and math.prod(node.shape) > math.prod(
        node.args[0].shape
    )
    return is_repeated or isinstance(node.operation, Reduce)


def _stacks(node: Node) -> bool:
    """Tell whether a node joins a few pieces, which one thread can compute side by side."""
    if not isinstance(node.operation, Overlay):
        return False
    extents = zip(node.shape, node.args[1].shape, strict=False)
    return all(whole == part or whole <= _FEW_PIECES for whole, part in extents)
