"""Chooses the regions of a captured graph to fuse: its transforms, and the work round them.

The graph is not functional. Its nodes write in place and switch modes, so a region is only ever
moved down to its last node, and never past anything that could tell.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Container, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import fx

from fusefft.frameworks.torch.subgraphs import example, hinted, tensors_of, traced
from fusefft.graph.nodes import Reduce, Take, Transform, in_order
from fusefft.jit.traced.torch_internals import HigherOrderOperator, has_storage, was_written

MOST_TERMS = 64
"""A complex matrix product is fused if it has at most so many terms for each element of its result
or of the largest transform's. Real ones never are."""

_TRANSFORMS = [torch.stft, *filter(callable, vars(torch.fft).values())]

Region = list[fx.Node]


class Work(NamedTuple):
    """What a node does that can be fused. `written` has the storages that it writes to."""

    transforms: bool = False
    reduces: bool = False
    written: frozenset[Any] = frozenset()


def regions_of(graph: fx.Graph) -> list[Region]:
    nodes = list(graph.nodes)
    work_of = cache(partial(_work, _size(*(x for x in nodes if x.target in _TRANSFORMS))))
    reshaped = _storages(*filter(_reshapes_in_place, nodes))  # their examples are out of date
    chosen: dict[fx.Node, Work] = {}

    def choose(node: fx.Node, may_reduce: bool) -> None:
        is_known = reshaped.isdisjoint(_storages(node, *node.all_input_nodes))
        if is_known and (work := work_of(node)) and (may_reduce or not work.reduces):
            chosen[node] = work

    for node in nodes:
        if is_spectral(node) or any(x in chosen for x in node.all_input_nodes):
            choose(node, may_reduce=True)
    for node in reversed(nodes):
        if node.users and all(user in chosen for user in node.users):
            choose(node, may_reduce=False)
    readers = {node for node, work in chosen.items() if not work.written}
    while True:
        regions = _grouped(nodes, chosen, readers)
        if not (unwanted := [x for region in regions for x in _unwanted(region, chosen)]):
            return regions
        for node in unwanted:
            del chosen[node]


def outputs_of(region: Region) -> list[fx.Node]:
    inside = set(region)
    return [node for node in region if not inside.issuperset(node.users)]


def changed_in_place(graph: fx.Graph, nodes: Sequence[fx.Node]) -> set[int]:
    """Give the numbers of those tensors to whose memory the graph writes."""
    assignments = graph.find_nodes(op="call_function", target=operator.setitem)
    assigned = _storages(*(node.all_input_nodes[0] for node in assignments))
    return {
        number
        for number, x in enumerate(map(example, nodes))
        if was_written(x) or x.untyped_storage() in assigned
    }


def _storages(*nodes: fx.Node) -> set[Any]:
    return {x.untyped_storage() for x in tensors_of(*nodes) if has_storage(x)}


def _size(*nodes: fx.Node) -> int:
    """Count the elements of the largest tensor among their results."""
    return max((math.prod(hinted(x.shape)) for x in tensors_of(*nodes)), default=0)


def _is_complex(node: fx.Node) -> bool:
    return any(x.is_complex() for x in tensors_of(node, *node.all_input_nodes))


def is_spectral(node: fx.Node) -> bool:
    """Tell whether a node may be a transform, without the cost of tracing every node."""
    package = str(getattr(node.target, "__module__", "")).partition(".")[0]
    return _is_complex(node) or package == "fusefft" or node.target in _TRANSFORMS


def _reshapes_in_place(node: fx.Node) -> bool:
    packet = getattr(torch.ops.aten, str(node.target), None) if node.op == "call_method" else None
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else [node.target]
    return any(torch.Tag.inplace_view in getattr(each, "tags", ()) for each in overloads)


def _work(largest_transform: int, node: fx.Node) -> Work | None:
    """Trace one node, and return None if it cannot be fused or Inductor would do it better."""
    inputs, value = node.all_input_nodes, example(node)
    if node.op not in ("call_function", "call_method") or isinstance(
        node.target, HigherOrderOperator
    ):
        return None
    if isinstance(value, torch.Size) or (
        isinstance(value, torch.SymFloat) and not tensors_of(*inputs)
    ):
        return Work()
    if node.target in (operator.getitem, getattr) and isinstance(example(inputs[0]), tuple | list):
        return Work() if tensors_of(node) else None
    if not (tensors_of(node) or node.target is operator.setitem):
        return None
    try:
        subgraph, graph = traced([node], [node])
    except Exception:  # whatever the reason, Inductor takes the node
        return None
    computed = in_order(graph.outputs)
    reductions = [x for x in computed if isinstance(x.operation, Reduce)]
    for reduction in reductions:
        terms = math.prod(reduction.args[0].shape)
        is_short = terms <= MOST_TERMS * max(math.prod(reduction.shape), largest_transform)
        if terms > _size(*inputs) and not (is_short and reduction.dtype.is_complex):
            return None
    if any(isinstance(x.operation, Take) for x in computed):  # PyTorch checks its indices
        return None
    if reductions and not _is_complex(node) and _size(node) >= _size(*inputs):  # a normalisation
        return None
    written = _storages(*(subgraph.tensors[at] for at in graph.targets if at is not None))
    has_transform = any(isinstance(x.operation, Transform) for x in computed)
    return Work(has_transform, bool(reductions), frozenset(written))


def _grouped(
    nodes: Sequence[fx.Node], chosen: dict[fx.Node, Work], readers: Container[fx.Node]
) -> list[Region]:
    """Join connected nodes. A region ends when another node touches any memory that it uses.

    The `readers` are known to write nothing, so they end only a region that writes what they read.
    """
    ended: list[Region] = []
    growing: list[tuple[set[fx.Node], set[Any]]] = []
    written = {storage for work in chosen.values() for storage in work.written}
    for node in nodes:
        inputs, value = node.all_input_nodes, example(node)
        memory, is_inside = _storages(node, *inputs), node in chosen
        is_switch = value is None and not is_inside and node.op != "placeholder"
        touched = set() if is_inside else memory & written if node in readers else memory
        met = [
            (region, used)
            for region, used in growing
            if is_switch or not region.isdisjoint(inputs) or used & touched
        ]
        growing = [each for each in growing if each not in met]
        if is_inside:
            growing.append(({node}.union(*(x for x, _ in met)), memory.union(*(x for _, x in met))))
        else:
            ended += [sorted(region) for region, _ in met]
    return ended


def _unwanted(region: Region, chosen: dict[fx.Node, Work]) -> list[fx.Node]:
    """List the nodes that cannot stay in a region, or that cost less outside it."""
    inside, outputs = set(region), outputs_of(region)
    inputs = {x for node in region for x in node.all_input_nodes} - inside
    borrowed = _storages(*inputs)
    after, before = _reached(region, chosen), _reaching(region, chosen)

    def is_wrong(node: fx.Node) -> bool:
        """Tell whether a function of tensors and sizes that returns new tensors cannot hold it."""
        given = [example(x) for x in node.all_input_nodes if x in inputs]
        if chosen[node].written & borrowed:
            return True
        if not all(isinstance(x, torch.Tensor | torch.SymInt) for x in given):
            return True
        return node in outputs and (
            not isinstance(example(node), torch.Tensor)
            or bool(_storages(node) & (borrowed | _storages(*outputs[: outputs.index(node)])))
        )

    def is_wasteful(node: fx.Node) -> bool:
        memory, sources = _storages(node), [x for x in node.all_input_nodes if x in inside]
        is_view = bool(memory & _storages(*node.all_input_nodes)) and not chosen[node].written
        if not memory or chosen[node].transforms:
            return False
        if node in outputs and (not memory & after or (is_view and _size(node) >= _size(*sources))):
            return True
        if _is_complex(node):
            return False
        if not memory & after:  # a view of an input is free outside, and its gradient is too
            return is_view and not sources and _size(node) <= _size(*node.all_input_nodes)
        sources = [x for x in sources if _storages(x) & after]
        is_stored = any(x in outputs for x in sources)
        return not memory & before and (is_stored or 0 < sum(map(_size, sources)) < _size(node))

    if not after:
        return region
    return list(filter(is_wrong, region)) or (
        list(filter(is_wasteful, region)) if outputs else region
    )


def _reached(region: Iterable[fx.Node], chosen: dict[fx.Node, Work]) -> set[Any]:
    """Collect the storages whose values depend on a transform."""
    found: set[Any] = set()
    for node in region:
        if chosen[node].transforms or found & _storages(*node.all_input_nodes):
            found |= _storages(node) | chosen[node].written
    return found


def _reaching(region: Region, chosen: dict[fx.Node, Work]) -> set[Any]:
    """Collect the storages on whose values a transform depends."""
    found: set[Any] = set()
    for node in reversed(region):
        if chosen[node].transforms or found & (_storages(node) | chosen[node].written):
            found |= _storages(*node.all_input_nodes)
    return found
