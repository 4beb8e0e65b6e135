"""The miss path: from a graph and the specs of its arguments to something that can be run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from fusefft.arrays.library import Allocator, ArraySpec
from fusefft.arrays.staging import layout_on, staged_bytes
from fusefft.arrays.wrappers import Pairs
from fusefft.graph.dtypes import DType
from fusefft.graph.geometry import check_length
from fusefft.graph.lower import Overlaps, lower
from fusefft.graph.nodes import Graph, Input, Node
from fusefft.graph.partition import partition
from fusefft.jit.cache import executable_for
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import host_device, is_checking
from fusefft.jit.linking import LinkedProgram, link
from fusefft.jit.memory import check_memory
from fusefft.jit.placement import choose_device, misplaced
from fusefft.jit.signature import Signature
from fusefft.jit.variants import Variants
from fusefft.jit.workspaces import check_workspace
from fusefft.model.layout import Layout
from fusefft.runtime.device import Stream


def compile_graph(
    graph: Graph,
    specs: Sequence[Any],
    leading: Iterable[int],
    wanted_device: Any,
    effort: str = "estimate",
    workspace: int | None = None,
) -> CompiledGraph:
    """Check a call, and choose its device and results. Its kernels are compiled when first asked.

    Args:
        specs: By position, as `flatten` gives them.
        leading: The positions of the arrays that choose the device, and the results' library.
        workspace: The position of the user's workspace.
    """
    leading = list(leading)
    lead = next((p for p in leading if specs[p].device is not None), leading[0])
    labels = {x.operation.position: x.operation.label for x in graph.inputs if _is_array(x)}
    read = tuple(labels)
    written = tuple(target for target in graph.targets if target is not None)
    labels |= {target: "out" for target in written if target not in labels}
    device = choose_device(specs[lead], {labels[p]: specs[p] for p in labels}, wanted_device)
    for position in written:
        if specs[position].overlaps_itself:
            raise ValueError(f"{labels[position]} overlaps itself: its elements share memory")
        if specs[position].device is None and specs[lead].device and position not in read:
            raise misplaced(labels[position], specs[position], device)
    if workspace is not None:
        check_workspace(specs[workspace], device)
        labels[workspace] = "workspace"

    # A new result is one more argument, which the call itself supplies.
    results: list[ArraySpec] = []
    targets, allocators = [], []
    for node, target in zip(graph.outputs, graph.targets, strict=True):
        targets.append(len(specs) + len(results) if target is None else target)
        if target is None:
            spec, allocate = _new_result(node, specs[lead])
            results.append(spec)
            allocators.append(allocate)
    signature = Signature(specs, results, labels, read, written, lead, workspace, device)
    buffers = [n for position in signature.staged for n in staged_bytes(specs[position])]
    buffers += [spec.layout.nbytes for spec in results]
    variants = Variants(signature, partial(_compile, graph, signature, targets, buffers, effort))
    if is_checking():
        from fusefft.jit.checking import CheckedGraph

        compiled: CompiledGraph = CheckedGraph(graph, signature, variants, allocators)
    else:
        compiled = CompiledGraph(graph, signature, variants, allocators)
    compiled.buffer_bytes = sum(buffers)
    if specs[lead].device is None and wanted_device is None:
        compiled.default_device = host_device()
    return compiled


def _compile(
    graph: Graph,
    signature: Signature,
    targets: Sequence[int],
    buffers: Sequence[int],
    effort: str,
    overlaps: Overlaps,
) -> LinkedProgram:
    """Lower the graph for arrays that overlap in this way, build its problems, and link them."""
    device, specs = signature.device, [*signature.specs, *signature.results]
    layouts = {p: layout_on(device, specs[p]) for p in (*signature.read, *targets)}
    outputs = partition(graph.outputs, layouts, targets)
    lowered = lower(outputs, targets, layouts, overlaps)
    problems = [problem for problem, _ in lowered.problems]

    def check(workspace_bytes: int) -> None:
        sizes = [*buffers, lowered.temporary_bytes + workspace_bytes]
        check_memory(device, sum(sizes), max(sizes))

    if problems:
        check(0)
    for problem in problems:
        check_length(problem.lengths)
    built = {p: executable_for(p, device, effort, check) for p in dict.fromkeys(problems)}
    return link(lowered, [built[problem] for problem in problems], signature.formats, device)


def _is_array(node: Node) -> bool:
    return isinstance(node.operation, Input)


def _new_result(node: Node, lead: ArraySpec) -> tuple[ArraySpec, Allocator]:
    """Describe a result of the lead's library and on its device, and say how to allocate it."""
    library, layout = lead.library, Layout.contiguous(node.shape, *node.dtype)
    if library.has_dtype(node.dtype):
        is_alike = lead.visible_layout == layout and not lead.is_wrapped
        allocate = library.same_layout_allocator() if is_alike else None
        allocate = allocate or library.allocator(node.shape, node.dtype, lead.device)
        return ArraySpec(layout, lead.device, library), allocate
    parts = library.allocator((*node.shape, 2), DType(node.dtype.scalar, False), lead.device)

    def allocate_pairs(like: Any, stream: Stream) -> tuple[Pairs, Any]:
        array, address = parts(like, stream)
        return Pairs(array), address

    return ArraySpec(layout, lead.device, library, is_wrapped=True), allocate_pairs
