"""The miss path: from a graph and the specs of its arguments to something that can be run."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fusefft.arrays.staging import layout_on
from fusefft.engine import self_test
from fusefft.engine.executable import Executable
from fusefft.graph.geometry import check_length
from fusefft.graph.lower import Overlaps, lower
from fusefft.graph.partition import partition
from fusefft.jit.cache import executable_for
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import is_checking
from fusefft.jit.linking import LinkedProgram, link
from fusefft.jit.placement import check_memory
from fusefft.jit.signature import Signature
from fusefft.model.problem import Problem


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

    def build(problem: Problem) -> Executable:
        is_float = problem.target.scalar.is_float  # measuring compares the results as floats
        return executable_for(problem, device, effort if is_float else "estimate", check)

    distinct = list(dict.fromkeys(problems))
    if len(distinct) > 1 and effort == "estimate" and device.dialect in ("cuda", "hip"):
        self_test.require(device)
        with ThreadPoolExecutor() as pool:  # their compilers run outside Python's lock
            built = dict(zip(distinct, pool.map(build, distinct), strict=True))
    else:
        built = {problem: build(problem) for problem in distinct}
    return link(lowered, [built[problem] for problem in problems], signature.formats, device)
