"""Makes a function for `fuse` of some nodes in the graph that `torch.compile` has captured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.torch_tensors import LIBRARY
from fusefft.graph.dtypes import parse_dtype
from fusefft.graph.nodes import Graph
from fusefft.jit import trees
from fusefft.jit.traced.function import trace_function
from fusefft.jit.traced.torch_internals import FakeTensor, tree_leaves
from fusefft.jit.traced.torch_tensor import TracedTensor, call_on_tensors
from fusefft.model.layout import Layout


def example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def tensors_of(*nodes: fx.Node) -> list[torch.Tensor]:
    return [x for x in tree_leaves(list(map(example, nodes))) if isinstance(x, torch.Tensor)]


def hinted(value: Any) -> Any:
    """Replace symbolic numbers by their values in the call that is compiled, with no guard."""
    if isinstance(value, torch.Size):
        return torch.Size(map(hinted, value))
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value


def axis_order(x: torch.Tensor) -> list[int]:
    """Sort the axes from the outermost in memory on. Those that do not count keep their places."""
    strides = list(map(hinted, x.stride()))
    counted = [axis for axis, n in enumerate(hinted(x.shape)) if n > 1 and strides[axis]]
    ranked = iter(sorted(counted, key=lambda axis: -strides[axis]))
    return [next(ranked) if axis in counted else axis for axis in range(x.ndim)]


def unpermuted(x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return x.permute([order.index(axis) for axis in range(len(order))])


def laid_out(x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """Give a tensor this order of axes in memory, which decides what later reshapes do."""
    return (
        x
        if list(order) == axis_order(x)
        else unpermuted(x.permute(list(order)).contiguous(), order)
    )


class Subgraph:
    """Computes `outputs` from traced arrays for `tensors`, followed by the values of `numbers`.

    Attributes:
        orders: For each result, the order of its axes in memory. It is returned with its axes in
            that order, so that a transpose at the end costs nothing.
    """

    def __init__(self, nodes: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> None:
        inside = set(nodes)
        inputs = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
        self.tensors = [x for x in inputs if isinstance(example(x), torch.Tensor)]
        self.numbers = [x for x in inputs if x not in self.tensors]
        self.orders: list[list[int]] = []
        self._input_orders = list(map(axis_order, tensors_of(*self.tensors)))
        graph = fx.Graph()
        copies = {x: graph.placeholder(x.name) for x in (*self.tensors, *self.numbers)}
        for node in nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
            copies[node] = graph.create_node(node.op, node.target, args, kwargs)
        graph.output([copies[node] for node in outputs])
        self._graph = graph

    def __call__(self, *arguments: Any) -> Any:
        return call_on_tensors(self._run, *arguments)

    def _run(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        tensors = map(laid_out, arguments, self._input_orders)
        interpreter = fx.Interpreter(torch.nn.Module(), graph=self._graph)
        returned = interpreter.run(*tensors, *arguments[len(self._input_orders) :])
        results = [x for x in tree_leaves(returned) if isinstance(x, torch.Tensor)]
        if not all(isinstance(x, TracedTensor) for x in results):
            raise TypeError("a result is a constant")
        self.orders = self.orders or list(map(axis_order, results))
        return tuple(map(torch.Tensor.permute, results, self.orders))


def traced(nodes: Sequence[fx.Node], outputs: Sequence[fx.Node]) -> tuple[Subgraph, Graph]:
    """Trace some nodes at the sizes of the present call. It raises if they cannot be fused."""
    subgraph = Subgraph(nodes, outputs)
    examples = tensors_of(*subgraph.tensors, *outputs)
    if not all(isinstance(x, FakeTensor) and x.layout == torch.strided for x in examples):
        raise TypeError("a tensor is of a subclass, batched or sparse")
    if len({x.device for x in examples}) > 1 or examples[0].device.type not in ("cpu", "cuda"):
        raise TypeError("the tensors are not all on one CPU or GPU")
    kinds = [(tuple(hinted(x.shape)), parse_dtype(x.dtype)) for x in examples]
    count, numbers = len(subgraph.tensors), [hinted(example(x)) for x in subgraph.numbers]
    # `fuse` needs an array, even for a node that makes one from nothing.
    specs = [ArraySpec(Layout.contiguous(shape, *dtype), None, LIBRARY) for shape, dtype in kinds]
    graph = trace_function(
        lambda *arrays: subgraph(*arrays[:count], *numbers),
        tuple((position, (trees.ARRAY,)) for position in range(len(specs))),
        range(len(specs)),
        [None] * len(specs),
        specs,
    ).graph
    results = zip(kinds[count:], subgraph.orders, graph.outputs, strict=False)
    for (shape, dtype), order, node in results:
        if (tuple(shape[axis] for axis in order), dtype) != (node.shape, node.dtype):
            raise TypeError("autocast has changed a result's type")
    return subgraph, graph
