"""The back end of `torch.compile`, which the entry point "fusefft" names."""

from __future__ import annotations

import logging
import operator
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import fx

from fusefft.arrays.gpus import gpu
from fusefft.frameworks.torch import subgraphs
from fusefft.frameworks.torch.calls import call_fused
from fusefft.frameworks.torch.regions import (
    Region,
    changed_in_place,
    is_spectral,
    outputs_of,
    regions_of,
)
from fusefft.jit.fuse import Definition, Fused
from fusefft.jit.traced.torch_internals import inductor, size_from

_LOG = logging.getLogger("fusefft")


def compile_model(
    module: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Any = None
) -> Any:
    """Fuse the transforms in a captured graph, and have Inductor compile the rest."""
    return inductor(mode, options)(fuse_transforms(module), inputs)


vars(compile_model)["reset"] = lambda: inductor("reduce-overhead", None).reset()


def fuse_transforms(module: fx.GraphModule) -> fx.GraphModule:
    """Put a call of a fused function in the place of each region, in nested graphs too."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            with _or_left_to_inductor("a graph"):
                if any(map(is_spectral, each.graph.nodes)):
                    _detach_sizes(each.graph)
                for region in regions_of(each.graph):
                    with _or_left_to_inductor(region):
                        _replace(region, each.graph)
            each.recompile()
    return module


@contextmanager
def _or_left_to_inductor(what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _LOG.warning("fusefft leaves %s to Inductor: %r", what, error)


def _symbols(graph: fx.Graph) -> dict[Any, fx.Node]:
    """Find the graph's arguments that are dynamic sizes, by their symbols."""
    inputs = {node: subgraphs.example(node) for node in graph.find_nodes(op="placeholder")}
    return {n.node.expr: node for node, n in inputs.items() if isinstance(n, torch.SymInt)}


def _follows_from(symbols: dict[Any, fx.Node], size: Any) -> bool:
    return not isinstance(size, torch.SymInt) or size.node.expr.free_symbols <= symbols.keys()


def _detach_sizes(graph: fx.Graph) -> None:
    """Compute dynamic sizes from the graph's own, since asking a tensor would end its region."""
    symbols = _symbols(graph)
    for node in reversed(list(graph.nodes)):
        value = subgraphs.example(node)
        if node.op == "placeholder":
            continue
        if isinstance(value, torch.Size) and not node.users:
            graph.erase_node(node)
        elif isinstance(value, torch.SymInt) and _follows_from(symbols, value):

            def size(*given: Any, value: Any = value) -> Any:
                return size_from(dict(zip(symbols, given, strict=True)), value)

            with graph.inserting_before(node):
                computed = graph.call_function(size, tuple(symbols.values()))
            node.replace_all_uses_with(computed, propagate_meta=True)
            graph.erase_node(node)


def _copied(values: Sequence[Any], numbers: Container[int]) -> list[Any]:
    """Copy what the model overwrites, since a region may save what eager PyTorch would not.

    Inductor's graph has no writes, so it drops the copies again.
    """
    return [x.clone() if n in numbers else x for n, x in enumerate(values)]


def _replace(region: Region, graph: fx.Graph) -> None:
    """Fuse a region. Whatever may fail comes before the graph is changed."""
    outputs = outputs_of(region)
    subgraph, examples = subgraphs.traced(region, outputs)[0], subgraphs.tensors_of(*outputs)
    if examples[0].is_cuda:
        gpu(examples[0].get_device(), torch.version.hip is not None)
    fused = Fused(Definition(subgraph, (), None, None, "estimate", nullcontext))
    orders = list(map(subgraphs.axis_order, examples))
    shapes: list[list[Any]] = [
        [x.shape[a] for a in own] for x, own in zip(examples, subgraph.orders, strict=True)
    ]
    changing = [changed_in_place(graph, nodes) for nodes in (subgraph.tensors, outputs)]
    symbols = _symbols(graph)
    knows_shapes = all(_follows_from(symbols, n) for shape in shapes for n in shape)

    def fused_region(arguments: Sequence[Any], sizes: Sequence[Any]) -> list[torch.Tensor]:
        # The tracer that runs this knows only those sizes that it sees computed.
        values = dict(zip(symbols, sizes, strict=True))
        known = [[size_from(values, n) for n in each] for each in shapes] if knows_shapes else None
        results = call_fused(fused, _copied(arguments, changing[0]), {}, known)
        results = _copied(results, changing[1])
        return list(
            map(subgraphs.laid_out, map(subgraphs.unpermuted, results, subgraph.orders), orders)
        )

    _LOG.info("fusefft fuses %s", region)
    with graph.inserting_before(region[-1].next):
        call = graph.call_function(
            fused_region, ([*subgraph.tensors, *subgraph.numbers], list(symbols.values()))
        )
        call.meta = {**region[-1].meta, "example_value": examples}
        for number, output in enumerate(outputs):
            result = graph.call_function(operator.getitem, (call, number))
            output.replace_all_uses_with(result, propagate_meta=True)
    for node in reversed(region):
        graph.erase_node(node)
