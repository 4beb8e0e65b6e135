"""The functions that the operator runs, and the names by which it finds them again.

A Source is a call for any sizes. A TensorFunction is its graph at some sizes, or one derived from
that by a few steps, such as a backward pass or a batch. A source's name, the sizes and the steps
say all that there is to say, so a compiled or exported model holds no graph of ours.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import torch

from fusefft.arrays.library import ArraySpec, layout_from
from fusefft.arrays.torch_internals import in_dispatch_mode, is_transformed
from fusefft.arrays.torch_tensors import LIBRARY
from fusefft.graph.batching import batched, shard_of
from fusefft.graph.dtypes import parse_dtype
from fusefft.graph.gradient import Linearization, function_of, jvp, linearize, transpose
from fusefft.graph.nodes import Constant, Graph, Input, Node, in_order
from fusefft.jit.arguments import as_number, flatten
from fusefft.jit.bindings import CapturedNames
from fusefft.jit.cache import CALLS
from fusefft.jit.compile import compile_graph
from fusefft.jit.environment import host_device
from fusefft.jit.signature import Signature
from fusefft.jit.traced.views import c_strides
from fusefft.runtime.fork import delaying_forks

MOST_SIZES = 64

Step = tuple[Any, ...]
"""The name of a derivation and its arguments. `TensorFunction._derived` lists them."""

SOURCES: dict[str, Source] = {}
"""Those that a traced model refers to, by name."""

_compiled = CALLS.entries


class TensorType(NamedTuple):
    """A tensor's shape, which may be symbolic, and its dtype."""

    shape: Sequence[Any]
    dtype: torch.dtype


class Traced(NamedTuple):
    """A source at some sizes.

    Attributes:
        graph: Its Inputs take a call's tensors in order.
        numbers: From a call's scalars, it computes the values of the graph's Numbers in order.
        details: Whatever else the source's maker needs to know.
    """

    graph: Graph
    numbers: Callable[[Sequence[Any]], Sequence[Any]] = tuple
    details: Any = None


class Source:
    """A call that can be traced for any sizes. `at(sizes)` gives its TensorFunction.

    Args:
        label: What errors call it. It is the whole name of a source that `is_described` by it.
        is_linear: Whether a backward pass needs none of its tensors, at any sizes.
        captures: Functions that are traced again if a name that they use is bound anew.
    """

    def __init__(
        self,
        label: str,
        trace: Callable[[tuple[int, ...]], Traced],
        device: Any,
        workers: int | None,
        *,
        is_linear: bool = False,
        is_described: bool = False,
        captures: Sequence[Any] = (),
    ) -> None:
        self.label, self.device, self.workers, self.is_linear = label, device, workers, is_linear
        self._trace, self._captures, self._captured = trace, captures, CapturedNames(captures)
        self._name = label if is_described else None
        self._at = lru_cache(MOST_SIZES)(self._traced)

    def at(self, sizes: tuple[int, ...]) -> TensorFunction:
        if self._captures and self._captured.rebound():
            self._captured = CapturedNames(self._captures)
            self._at.cache_clear()
        return self._at(sizes)

    def name(self, example: TensorFunction | None) -> str:
        """Give it a name that it also gets in another process, from its graph at some sizes."""
        if self._name is None:
            assert example is not None
            name = f"{self.label} {_digest(example.graph)}"
            while SOURCES.setdefault(name, self) is not self:
                name += "+"
            self._name = name
        return self._name

    def _traced(self, sizes: tuple[int, ...]) -> TensorFunction:
        if in_dispatch_mode() or is_transformed():
            with ThreadPoolExecutor(1) as thread:  # where PyTorch's tracers do not look
                traced = thread.submit(self._trace, sizes).result()
        else:
            traced = self._trace(sizes)
        return TensorFunction(self, sizes, (), traced, traced.graph)


class TensorFunction:
    """A graph that takes tensors and then numbers, with those that have been derived from it.

    Attributes:
        wrt, residuals: After the step "save", the tensors that get gradients, and the numbers of
            those that `backward` takes, among the tensors and then the results.
    """

    def __init__(
        self,
        source: Source,
        sizes: tuple[int, ...],
        steps: tuple[Step, ...],
        traced: Traced,
        graph: Graph,
    ) -> None:
        self.source, self.sizes, self.steps, self.traced = source, sizes, steps, traced
        arrays = [x for x in graph.inputs if isinstance(x.operation, Input)]
        numbers = [x for x in graph.inputs if not isinstance(x.operation, Input)]
        self.graph, self.count = function_of([*arrays, *numbers], graph.outputs), len(arrays)
        self._has_numbers = bool(numbers)
        is_backward = steps and steps[-1][0] == "backward" and not source.is_linear
        self._gradient_count = len(steps[-1][1]) if is_backward else 0
        self._children: dict[Step, TensorFunction] = {}
        self._linearization: Linearization | None = None
        self.wrt: tuple[int, ...] = ()
        self.residuals: tuple[int, ...] = ()

    @cached_property
    def results(self) -> list[TensorType]:
        return list(map(_type_of, self.graph.outputs))

    @property
    def name(self) -> str:
        return self.source.name(self.source.at(self.sizes))

    def is_current(self) -> bool:
        """Tell whether its source would still trace alike."""
        return self.source.at(self.sizes).traced is self.traced

    def run(self, tensors: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        """Compute the results, on tensors that are just their memory."""
        if count := self._gradient_count:
            tensors = [*tensors[:-count], *map(_in_rows, tensors[-count:])]
        if self._has_numbers:
            tensors = [*tensors, *map(as_number, self.traced.numbers(scalars))]
        specs, arrays, values = flatten(tensors)
        compiled = _compiled.get((self, specs))
        if compiled is None or (
            compiled.default_device and compiled.default_device != host_device()
        ):
            with delaying_forks():
                signature = Signature(self.graph, specs, range(self.count), self.source.device)
                compiled = compile_graph(signature)
                compiled.program_for(values)
                CALLS.put((self, specs), compiled)
        results: list[Any] = compiled.run(arrays, values, self.source.workers)
        return results[: len(self.graph.outputs)]  # a factor from checking overflow may follow

    def then(self, *step: Any) -> TensorFunction:
        return self._children.get(step) or self._children.setdefault(step, self._derived(step))

    def _derived(self, step: Step) -> TensorFunction:
        graph, linearization = self.graph, None
        match step:
            case "save", wrt, "inputs":
                inputs = tuple(range(len(graph.inputs)))
                linearization = Linearization(graph, jvp(graph, wrt), inputs, ())
            case "save", wrt, what:  # "needed" inputs, or any "values"
                linearization = linearize(graph, wrt, saves=what == "values")
                graph = linearization.forward
            case "backward", present, wanted:
                assert self._linearization is not None
                _, linear, residuals, saved_tangents = self._linearization
                linear = function_of(linear.inputs, linear.outputs + saved_tangents)
                graph = transpose(linear, range(len(residuals), len(linear.inputs)), present, True)
                graph = function_of(
                    graph.inputs, [graph.outputs[self.wrt.index(n)] for n in wanted]
                )
            case "jvp", wrt:
                graph = jvp(graph, wrt)
            case "vmap", axes, _:
                graph = batched(graph, [*axes, *[None] * len(graph.inputs[len(axes) :])], step[2])
            case "shard", axes, size:
                graph = shard_of(graph, axes, size)[0]
        child = TensorFunction(self.source, self.sizes, (*self.steps, step), self.traced, graph)
        if linearization:
            numbers = range(self.count, len(graph.inputs))
            kept = [n for n in linearization.residuals if n not in numbers]
            child.residuals = tuple(n - len(numbers) * (n >= self.count) for n in kept)
            child.wrt, child._linearization = step[1], linearization
        return child


class SymbolicFunction:
    """Stands for a TensorFunction while PyTorch traces with symbolic sizes. It has no graph.

    What is worth saving depends on the sizes, so its backward pass starts from the inputs.
    """

    def __init__(
        self,
        source: Source,
        sizes: Sequence[Any],
        steps: tuple[Step, ...],
        inputs: Sequence[TensorType],
        results: Sequence[TensorType],
    ) -> None:
        self.source, self.sizes, self.steps, self.name = source, sizes, steps, source.name(None)
        self._inputs, self.results = inputs, results
        is_saving = bool(steps) and steps[-1][0] == "save"
        self.wrt = steps[-1][1] if is_saving else ()
        self.residuals = () if source.is_linear else tuple(range(len(inputs)))

    def then(self, *step: Any) -> SymbolicFunction:
        inputs, results = self._inputs, self.results
        match step:
            case "save", wrt, _:
                step = "save", wrt, "needed" if self.source.is_linear else "inputs"
            case "backward", present, wanted:
                given = [*(inputs[n] for n in self.residuals), *(results[n] for n in present)]
                inputs, results = given, [inputs[n] for n in wanted]
            case "jvp", wrt:
                inputs = [*inputs, *(inputs[n] for n in wrt)]
            case "vmap", axes, size:
                inputs = [
                    x if a is None else x._replace(shape=(*x.shape[:a], size, *x.shape[a:]))
                    for x, a in zip(inputs, axes, strict=True)
                ]
                results = [y._replace(shape=(size, *y.shape)) for y in results]
        return SymbolicFunction(self.source, self.sizes, (*self.steps, step), inputs, results)


Function = TensorFunction | SymbolicFunction


def host_spec(shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> ArraySpec:
    """Describe a tensor for tracing. Without strides it is contiguous."""
    dtype = parse_dtype(dtype)
    steps = c_strides(tuple(shape)) if strides is None else strides
    return ArraySpec(layout_from(shape, [n * dtype.size for n in steps], dtype, 0), None, LIBRARY)


def _in_rows(gradient: torch.Tensor) -> torch.Tensor:
    """Copy a gradient that lies transposed, which each of several passes would read slowly."""
    if gradient.is_contiguous():
        return gradient
    steps = [step for step, n in zip(gradient.stride(), gradient.shape, strict=True) if n > 1]
    return gradient.contiguous() if 1 in steps[:-1] and 0 not in steps else gradient


def _type_of(node: Node) -> TensorType:
    return TensorType(node.shape, getattr(torch, str(node.dtype)))


def _digest(graph: Graph) -> str:
    digest, numbers = hashlib.sha256(), dict[Node, int]()
    for node in in_order([*graph.inputs, *graph.outputs]):
        numbers[node], operation = len(numbers), node.operation
        args = [numbers.get(arg) for arg in node.args]
        digest.update(repr((operation, args, node.shape, node.dtype)).encode())
        digest.update(operation.array.tobytes() if isinstance(operation, Constant) else b"")
    return digest.hexdigest()[:16]
