"""The miss path: from a graph and the specs of its arguments to something that can be run."""

from __future__ import annotations

from functools import partial

from fusefft.arrays.staging import layout_on
from fusefft.graph.geometry import check_length
from fusefft.graph.lower import Overlaps, lower
from fusefft.graph.partition import partition
from fusefft.jit.cache import executable_for
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import is_checking
from fusefft.jit.linking import LinkedProgram, link
from fusefft.jit.placement import check_memory
from fusefft.jit.signature import Signature


def compile_graph(signature: Signature, effort: str = "estimate") -> CompiledGraph:
    """Make a checked call ready to run. Its kernels are compiled when they are first asked for."""
    compile_for = partial(_compile, signature, effort)
    if is_checking():
        from fusefft.jit.checking import CheckedGraph

        return CheckedGraph(signature, compile_for)
    return CompiledGraph(signature, compile_for)


def _compile(signature: Signature, effort: str, overlaps: Overlaps) -> LinkedProgram:
    """Lower the graph for arrays that overlap in this way, build its problems, and link them."""
    device, specs, targets = signature.device, signature.specs, signature.targets
    layouts = {p: layout_on(device, specs[p]) for p in (*signature.read, *targets)}
    outputs = partition(signature.graph.outputs, layouts, targets)
    lowered = lower(outputs, targets, layouts, overlaps)
    problems = [problem for problem, _ in lowered.problems]

    def check(workspace_bytes: int) -> None:
        sizes = [*signature.buffers, lowered.temporary_bytes + workspace_bytes]
        check_memory(device, sum(sizes), max(sizes))

    if problems:
        check(0)
    for problem in problems:
        check_length([length for each in problem.transforms for length in each.lengths])
    built = {  # measuring compares the candidates' results as floats
        p: executable_for(p, device, effort if p.target.scalar.is_float else "estimate", check)
        for p in dict.fromkeys(problems)
    }
    return link(lowered, [built[problem] for problem in problems], signature.formats, device)
