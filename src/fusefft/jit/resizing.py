"""Derives a compiled call from one that differs only in the extent of its leading batch axis.

The miss path would find the same kernels, but takes several times as long to get there.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import ref

from fusefft.arrays.library import ArraySpec
from fusefft.engine import records
from fusefft.graph.lower import BoundProblem, Overlaps
from fusefft.graph.nodes import Graph, Node, make_node
from fusefft.jit.compile import check_room, compile_program
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import host_device, is_checking
from fusefft.jit.linking import LinkedProgram, link
from fusefft.jit.signature import Signature
from fusefft.model.layout import Layout
from fusefft.model.sizes import TooLargeError
from fusefft.planning.opening import leading_class

_MOST_FAMILIES = 512


@dataclass
class _Class:
    """The leading extents that share a template, whose size `name` is `factor` times them."""

    name: str
    factor: int
    graph: Graph
    latest: ref[CompiledGraph]


_families: dict[Hashable, dict[range, _Class]] = {}
"""By all that a call is but for its leading extent, and then by that extent."""


def family_of(call: Hashable, specs: Sequence[Any]) -> Hashable:
    return call, *[_without_extent(spec) if _is_batched(spec, specs[0]) else spec for spec in specs]


def _is_batched(spec: Any, x: ArraySpec) -> bool:
    return type(spec) is ArraySpec and not spec.is_table and _leads(spec.shape, x.shape)


def _leads(shape: tuple[int, ...], x: tuple[int, ...]) -> bool:
    return len(shape) == len(x) > 1 and shape[0] == x[0]


def _without_extent(spec: ArraySpec) -> Hashable:
    shape, *others = vars(spec.layout).values()
    return shape[1:], *others, spec.device, spec.library, spec.is_wrapped


def remember(family: Hashable, compiled: CompiledGraph, linked: LinkedProgram) -> None:
    """Note a call that the miss path compiled, if others can be derived from it."""
    signature, executables = compiled.signature, linked.executables
    x, (output,) = signature.specs[0], signature.graph.outputs
    is_plain = output.args[0] is signature.graph.inputs[0] and _leads(output.shape, x.shape)
    if (
        len(executables) != 1
        or not (is_plain and compiled.programs)
        or x.shape[1:].count(0)
        or any(getattr(s, "is_table", 0) for s in signature.specs)
    ):
        return
    found = leading_class(executables[0].problem, signature.device.limits)
    if found and found[0] in executables[0].sizes:
        name, sizes = found
        factor = executables[0].sizes[name] // x.shape[0]
        extents = range(max(2, -(-sizes.start // factor)), -(-sizes.stop // factor))
        if len(_families) >= _MOST_FAMILIES:
            _families.clear()
        classes = _families.setdefault(family, {})
        classes[extents] = _Class(name, factor, signature.graph, ref(compiled))


def derived(family: Hashable, specs: Sequence[Any], values: list[Any]) -> CompiledGraph | None:
    """Make the compiled call, or return None if it needs the miss path."""
    classes = list(_families.get(family, {}).items())
    found = next((each for extents, each in classes if specs[0].shape[0] in extents), None)
    if not (found and (sibling := found.latest())) or is_checking():
        return None
    if sibling.default_device not in (None, host_device()):
        return None
    signature, extent = sibling.signature.resized(specs), specs[0].shape[0]
    compiled = sibling.resized(signature, partial(_compile, found.graph))
    distances = compiled.distances(signature.positions(values))
    if any(distances[2::3]) or not (linked := sibling.programs.get(distances)):
        return None  # how arrays at other distances overlap depends on the extent
    (executable,), (bound,) = linked.executables, linked.lowered.problems
    problem, shape = bound.problem, bound.problem.source.shape

    def resized(layout: Layout | None) -> Any:
        return layout.with_extent(extent) if layout and _leads(layout.shape, shape) else layout

    source, target, *parameters = map(
        resized, (problem.source, problem.target, *problem.parameters)
    )
    problem = replace(problem, source=source, target=target, parameters=tuple(parameters))
    if found.name not in executable.sizes or records.read(problem, signature.device):
        return None
    sizes = {**executable.sizes, found.name: extent * found.factor}
    try:
        assert executable.template
        executable = executable.template.executable(problem, signature.device, sizes)
        check_room(signature, executable.workspace_bytes)
    except (TooLargeError, MemoryError):  # the miss path may yet run it in pieces
        return None
    lowered = linked.lowered._replace(problems=[BoundProblem(problem, bound.bindings)])
    compiled.programs[distances] = link(lowered, [executable], signature.formats, signature.device)
    found.latest = ref(compiled)
    return compiled


def _compile(graph: Graph, signature: Signature, overlaps: Overlaps) -> LinkedProgram:
    """Compile for other overlaps, from the graph of another extent."""
    (output,), extent = graph.outputs, signature.specs[0].shape[0]

    def resized(node: Node) -> Node:
        shape = (extent, *node.shape[1:]) if _leads(node.shape, output.shape) else node.shape
        operation = node.operation
        if node is output:
            operation = replace(operation, geometry=operation.geometry._replace(shape=shape))
        return make_node(operation, map(resized, node.args), shape, node.dtype)

    signature.graph = Graph(tuple(map(resized, graph.inputs)), (resized(output),), graph.targets)
    return compile_program(signature, overlaps)
