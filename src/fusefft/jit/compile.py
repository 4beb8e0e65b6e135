"""The miss path: from a graph and the specs of its arguments to something that can be run."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from fusefft.arrays.staging import layout_on
from fusefft.engine import build, self_test
from fusefft.engine.executable import Executable
from fusefft.graph.geometry import check_length
from fusefft.graph.lower import Lowered, Overlaps, lower
from fusefft.graph.nodes import Node
from fusefft.graph.origins import Origins
from fusefft.graph.partition import partition
from fusefft.graph.transposes import without_transposes
from fusefft.jit.cache import CALLS
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import is_checking
from fusefft.jit.linking import LinkedProgram, link, place_workspaces
from fusefft.jit.overlaps import overlaps_of
from fusefft.jit.piecewise import PiecewiseGraph
from fusefft.jit.placement import check_memory
from fusefft.jit.signature import Signature
from fusefft.model.layout import Layout
from fusefft.model.problem import Problem
from fusefft.runtime.device import Device
from fusefft.runtime.fork import delaying_forks
from fusefft.runtime.targets import TARGETS


def compile_graph(signature: Signature, effort: str = "estimate") -> CompiledGraph:
    """Make a checked call ready to run. Its kernels are compiled when they are first asked for."""
    compile_for = partial(compile_program, effort=effort)
    if is_checking():
        from fusefft.jit.checking import CheckedGraph

        return CheckedGraph(signature, compile_for)
    kind = PiecewiseGraph if signature.lead in signature.staged else CompiledGraph
    return kind(signature, compile_for)


def partitioned(
    signature: Signature, origins: Origins | None = None, target: str | None = None
) -> tuple[list[Node], dict[int, Layout]]:
    """Return the outputs as `lower` takes them, and the layouts of the arrays by position."""
    device, specs, targets = signature.device, signature.specs, signature.targets
    layouts = {p: layout_on(device, specs[p]) for p in (*signature.read, *targets)}
    limits = TARGETS[target][1] if target else device.limits
    origins = origins or Origins()
    outputs, layouts = without_transposes(signature.graph.outputs, targets, layouts, origins)
    return partition(outputs, layouts, limits, targets, origins), layouts


def _lowered(signature: Signature, overlaps: Overlaps, target: str | None = None) -> Lowered:
    outputs, layouts = partitioned(signature, None, target)
    lowered = lower(outputs, signature.targets, layouts, overlaps)
    check_length([n for p, _ in lowered.problems for each in (*p.earlier, p) for n in each.lengths])
    return lowered


def plan_for_target(
    signature: Signature, values: list[Any], target: str
) -> tuple[list[Executable], int]:
    """Return executables that only explain themselves, and the bytes of their workspace."""
    lowered = _lowered(signature, overlaps_of(signature, signature.positions(values)), target)
    problems = [problem for problem, _ in lowered.problems]
    built = {
        problem: build.build_for_target(problem, target) for problem in dict.fromkeys(problems)
    }
    executables = [built[problem] for problem in problems]
    return executables, place_workspaces(lowered, executables)[1]


def compile_program(
    signature: Signature, overlaps: Overlaps, effort: str = "estimate"
) -> LinkedProgram:
    return link(*build_problems(signature, effort, overlaps), signature.formats, signature.device)


def check_room(signature: Signature, workspace_bytes: int) -> None:
    sizes = [*signature.buffers, workspace_bytes]
    check_memory(signature.device, sum(sizes), max(sizes))


@delaying_forks()
def executable_for(
    problem: Problem, device: Device, effort: str, check_memory: build.MemoryCheck
) -> Executable:
    """Build a problem's executable. `check_memory` may refuse the bytes that it needs."""
    executable = build.build(problem, device, effort, check_memory)
    if effort == "measure":
        CALLS.drop(problem)
    return executable


def build_problems(
    signature: Signature, effort: str, overlaps: Overlaps
) -> tuple[Lowered, list[Executable]]:
    """Lower the graph for arrays that overlap in this way, and build each of its problems."""
    device, lowered = signature.device, _lowered(signature, overlaps)
    problems = [problem for problem, _ in lowered.problems]

    def check(workspace_bytes: int) -> None:
        check_room(signature, lowered.temporary_bytes + workspace_bytes)

    def build_one(problem: Problem) -> Executable:
        is_float = problem.target.scalar.is_float  # measuring compares the results as floats
        return executable_for(problem, device, effort if is_float else "estimate", check)

    distinct = list(dict.fromkeys(problems))
    if len(distinct) > 1 and effort == "estimate" and device.dialect in ("cuda", "hip"):
        self_test.require(device)
        with ThreadPoolExecutor() as pool:  # their compilers run outside Python's lock
            built = dict(zip(distinct, pool.map(build_one, distinct), strict=True))
    else:
        built = {problem: build_one(problem) for problem in distinct}
    return lowered, [built[problem] for problem in problems]
