"""From a problem to an executable. Each kind of back end is imported when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import cast

from fusefft.counters import COUNTERS
from fusefft.engine import records, self_test
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.executable import Executable, explain
from fusefft.engine.workspace import place_regions
from fusefft.errors import DeviceError
from fusefft.ir.scalar import Scalar
from fusefft.model.limits import Limits
from fusefft.model.problem import Problem
from fusefft.planning.planner import PlannedProblem, plan_problem
from fusefft.planning.tables import table_memory
from fusefft.runtime.cpu import cpu_device
from fusefft.runtime.device import Device, with_allowed_threads
from fusefft.runtime.targets import TARGETS, AbsentDevice

MemoryCheck = Callable[[int], None]


def build(
    problem: Problem,
    device: Device,
    effort: str = "estimate",
    check_memory: MemoryCheck = lambda nbytes: None,
) -> Executable:
    """Plan and compile. `check_memory` may refuse the bytes of its scratch and tables first."""
    _check_precision(problem, device.limits, str(device))
    self_test.require(device)
    return with_allowed_threads(
        device.limits, partial(_build, problem, device, effort, check_memory)
    )


def _build(
    problem: Problem, device: Device, effort: str, check_memory: MemoryCheck, limits: Limits
) -> Executable:
    record = records.read(problem, device) if limits == device.limits else b""
    if effort == "measure" and not (record and records.plan_from(record, problem, device)):
        from fusefft.engine import tuning

        check_memory(problem.source.nbytes + 2 * problem.target.nbytes)
        record = records.write(problem, device, *tuning.measure(problem, device, limits))

    def plan() -> PlannedProblem:
        recorded = records.plan_from(record, problem, device) if record else None
        chosen = recorded or plan_problem(problem, limits)
        tables, host_peak = table_memory(chosen, limits)
        check_memory(place_regions(chosen.regions)[1] + (host_peak if limits.is_cpu else tables))
        if not limits.is_cpu and host_peak > (free := cpu_device().free_bytes()):
            raise MemoryError(
                f"computing this transform's tables needs {host_peak} bytes on the host, "
                f"and {free} are free"
            )
        return chosen

    if device.limits.is_cpu:
        passes, regions = _on_cpu(plan(), problem, device)
    else:
        from fusefft.engine import blueprints

        about = records.subject(problem, device), problem, limits, record
        passes, regions = blueprints.launches(plan, list(map(repr, about)), device, check_memory)
    COUNTERS.compiles += 1
    return Executable(problem, device, passes, *place_regions(regions))


def _on_cpu(
    plan: PlannedProblem, problem: Problem, device: Device
) -> tuple[Sequence[CompiledPass], Mapping[str, int]]:
    from fusefft.engine import cpu

    return [cpu.compile_pass(pass_, problem, device) for pass_ in plan.passes], plan.regions


def build_for_target(problem: Problem, target: str) -> Executable:
    """Plan for one of TARGETS. The executable has its text and explanation, but no code."""
    device = AbsentDevice(target, *TARGETS[target])
    passes, regions = _described(problem, device.limits, device.dialect)
    return Executable(problem, cast(Device, device), passes, *place_regions(regions))


def describe(problem: Problem, limits: Limits, dialect: str) -> tuple[str, list[str]]:
    """Return the explanation and the sources for a device that need not be present."""
    passes = _described(problem, limits, dialect)[0]
    return explain(passes), [source for each in passes for source in each.sources]


def _described(
    problem: Problem, limits: Limits, dialect: str
) -> tuple[list[CompiledPass], Mapping[str, int]]:
    _check_precision(problem, limits, "the target")
    plan, described = plan_problem(problem, limits), []
    for scheduled in plan.scheduled:
        if limits.is_cpu:
            from fusefft.engine import cpu_blueprint

            described.append(cpu_blueprint.describe(scheduled.pass_, limits))
        else:
            from fusefft.engine import gpu

            described.append(gpu.describe(scheduled.pass_, scheduled.schedule, limits, dialect))
    return [CompiledPass([], *each, None, 0) for each in described], plan.regions


def _check_precision(problem: Problem, limits: Limits, name: str) -> None:
    if problem.precision is Scalar.FLOAT64 and not limits.fp64:
        raise DeviceError(f"{name} has no double precision: use single, or another device")
    if not limits.fp64 and any(each and each.needs_double for each in problem.callbacks):
        raise DeviceError(
            f"{name} has no double precision, which a cast to float64 or complex128 asks for: "
            "cast to float32, or use another device"
        )
