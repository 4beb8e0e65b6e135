"""From a problem to an executable. Each kind of back end is imported when it is first used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np

from fusefft.counters import COUNTERS
from fusefft.engine import records, self_test
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.executable import Executable, Template, explain
from fusefft.engine.tables import Tables
from fusefft.engine.workspace import place_regions
from fusefft.errors import DeviceError
from fusefft.ir.names import SOURCE, TARGET
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.limits import Limits
from fusefft.model.problem import Kind, Problem
from fusefft.model.sizes import ClosedAxesError, Sizes, TooLargeError, evaluated
from fusefft.planning.items import in_items
from fusefft.planning.opening import opened
from fusefft.planning.planner import PlannedProblem, plan_problem
from fusefft.planning.tables import table_memory
from fusefft.runtime.cpu import cpu_device
from fusefft.runtime.device import Device, with_allowed_threads
from fusefft.runtime.host import HostArray, HostMemory
from fusefft.runtime.targets import TARGETS, AbsentDevice

MemoryCheck = Callable[[int], None]
Result = TypeVar("Result")

_templates: WeakValueDictionary[tuple[Problem, Device, bytes], Template] = WeakValueDictionary()
"""By device and tuning record, those that some executable still uses."""

_closed_axes: dict[tuple[Problem, Limits], tuple[int, ...]] = {}
"""For the templates that the planner refused, the axes that it has to know."""

_MOST_REFUSALS = 256


def build(
    problem: Problem,
    device: Device,
    effort: str = "estimate",
    check_memory: MemoryCheck = lambda nbytes: None,
) -> Executable:
    """Find or compile the kernels. `check_memory` may first refuse their scratch and tables."""
    _check_precision(problem, device.limits, device)
    self_test.require(device)
    return with_allowed_threads(
        device.limits, partial(_build, problem, device, effort, check_memory)
    )


def _build(
    problem: Problem, device: Device, effort: str, check_memory: MemoryCheck, limits: Limits
) -> Executable:
    record = records.read(problem, device) if limits is device.limits else b""
    if effort == "measure" and not (record and records.plan_from(record, problem, device)):
        from fusefft.engine import tuning

        check_memory(problem.source.nbytes + 2 * problem.target.nbytes)
        record = records.write(problem, device, *tuning.measure(problem, device, limits))

    def sized(template: Problem, sizes: Sizes) -> Executable:
        if found := _templates.get(key := (template, device, record)):
            check_memory(place_regions(found.regions, sizes)[1])
        else:
            found = _compile(template, sizes, device, limits, record, check_memory)
            found = _templates.setdefault(key, found)
        return found.executable(problem, device, sizes)

    return sized(problem, {}) if record else _most_open(problem, limits, sized)


def _most_open(problem: Problem, limits: Limits, use: Callable[[Problem, Sizes], Result]) -> Result:
    """Use the template with as many open axes as the planner and the kernels allow."""
    closed: tuple[int, ...] = ()
    while True:
        template, sizes = opened(problem, limits, closed)
        if refused := _closed_axes and _closed_axes.get((template, limits)):
            closed += refused
            continue
        try:
            return use(template, sizes)
        except TooLargeError:
            return use(problem, {})
        except ClosedAxesError as error:
            if len(_closed_axes) >= _MOST_REFUSALS:
                _closed_axes.clear()
            _closed_axes[template, limits] = error.args


def _compile(
    problem: Problem,
    sizes: Sizes,
    device: Device,
    limits: Limits,
    record: bytes,
    check_memory: MemoryCheck,
) -> Template:
    check_memory(0)
    tables = Tables(_spectrum)

    def plan() -> PlannedProblem:
        recorded = records.plan_from(record, problem, device) if record else None
        chosen = recorded or plan_problem(problem, limits)
        table_bytes, host_peak = table_memory(chosen, limits)
        scratch = place_regions(chosen.region_formulas, sizes)[1]
        check_memory(scratch + (host_peak if limits.is_cpu else table_bytes))
        if not limits.is_cpu and host_peak > (free := cpu_device().free_bytes()):
            raise MemoryError(
                f"computing this transform's tables needs {host_peak} bytes on the host, "
                f"and {free} are free"
            )
        return chosen

    if limits.is_cpu:
        from fusefft.engine import cpu

        chosen = plan()
        passes = in_items(problem, chosen.passes, limits)
        kernels = [cpu.load_pass(pass_, problem, device, tables) for pass_ in passes]
        template = Template(kernels, chosen.region_formulas)
    else:
        from fusefft.engine import blueprints

        key = list(map(repr, (records.subject(problem, device), problem, limits, record)))
        template = blueprints.template_of(plan, key, device, tables, sizes, check_memory)
    COUNTERS.compiles += 1
    return template


def _spectrum(taps: HostArray) -> HostArray:
    """Transform a table's complex128 on the CPU."""
    layout, spectrum = Layout.contiguous(taps.shape, Scalar.FLOAT64, True), np.empty_like(taps)
    problem = Problem(Kind.COMPLEX, layout, layout, Scalar.FLOAT64, (0,), taps.shape)
    executable = build(problem, cpu_device())
    workspace = HostMemory(executable.workspace_bytes)
    addresses = {SOURCE: taps.ctypes.data, TARGET: spectrum.ctypes.data}
    executable.run(addresses, workspace.address, None)
    return spectrum


def planned(problem: Problem, limits: Limits) -> tuple[PlannedProblem, Sizes]:
    """Return the plan that `build` compiles where there is no tuning record, with its sizes."""
    return _most_open(problem, limits, lambda each, sizes: (plan_problem(each, limits), sizes))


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
    (plan, sizes), described = planned(problem, limits), []
    for scheduled in plan.scheduled:
        if limits.is_cpu:
            from fusefft.engine import cpu_blueprint

            described.append(cpu_blueprint.describe(scheduled.pass_, limits))
        else:
            from fusefft.engine import gpu

            described.append(gpu.describe(scheduled.pass_, scheduled.schedule, limits, dialect))
    return [CompiledPass([], *each, None, 0) for each in described], {
        name: evaluated(each, sizes) for name, each in plan.region_formulas.items()
    }


def _check_precision(problem: Problem, limits: Limits, name: object) -> None:
    if problem.precision is Scalar.FLOAT64 and not limits.fp64:
        raise DeviceError(f"{name} has no double precision: use single, or another device")
    if not limits.fp64 and any(each and each.needs_double for each in problem.callbacks):
        raise DeviceError(
            f"{name} has no double precision, which a cast to float64 or complex128 asks for: "
            "cast to float32, or use another device"
        )
