"""The back end of `torch.compile`, which the entry point "fusefft" names."""

from __future__ import annotations

import logging
import operator
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx

from fusefft.arrays.gpus import gpu
from fusefft.frameworks.torch import subgraphs
from fusefft.frameworks.torch.calls import call_fused
from fusefft.frameworks.torch.regions import Region, outputs_of, regions_of
from fusefft.jit.fuse import Definition, Fused
from fusefft.jit.traced.torch_internals import inductor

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
            for region in regions_of(each.graph):
                _replace(region, each.graph)
            each.recompile()
    return module


def _replace(region: Region, graph: fx.Graph) -> None:
    outputs = outputs_of(region)
    examples = subgraphs.tensors_of(*outputs)
    try:
        subgraph, _ = subgraphs.traced(region, outputs)
        if examples[0].is_cuda:
            gpu(examples[0].get_device(), torch.version.hip is not None)
    except Exception as error:
        _LOG.warning("fusefft leaves %s to Inductor: %s", region, error)
        return
    _LOG.info("fusefft fuses %s", region)
    fused = Fused(Definition(subgraph, (), None, None, "estimate", nullcontext))
    orders = list(map(subgraphs.axis_order, examples))
    shapes = [[x.shape[a] for a in own] for x, own in zip(examples, subgraph.orders, strict=True)]

    def fused_region(*arguments: Any) -> list[torch.Tensor]:
        results = map(
            subgraphs.unpermuted, call_fused(fused, arguments, {}, shapes), subgraph.orders
        )
        return list(map(subgraphs.laid_out, results, orders))

    with graph.inserting_before(region[-1].next):
        call = graph.call_function(fused_region, (*subgraph.tensors, *subgraph.numbers))
        call.meta = {**region[-1].meta, "example_value": examples}
        for number, output in enumerate(outputs):
            result = graph.call_function(operator.getitem, (call, number))
            output.replace_all_uses_with(result, propagate_meta=True)
    for node in reversed(region):
        graph.erase_node(node)
