"""From a problem to an executable."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from fusefft.codegen.gpu.kernels import generate
from fusefft.engine import blueprints, gpu, records, tuning
from fusefft.engine.executable import Executable
from fusefft.engine.explanation import explain_way
from fusefft.engine.launch import Launch
from fusefft.engine.workspace import place_regions
from fusefft.errors import DeviceError
from fusefft.ir.memory import Scalar
from fusefft.model.limits import Limits
from fusefft.model.problem import Problem
from fusefft.planning.outline import Outline, outline
from fusefft.render.c import render
from fusefft.runtime.device import Binary, Device

Admit = Callable[[int], None]


def build(
    problem: Problem, device: Device, effort: str = "estimate", admit: Admit = lambda nbytes: None
) -> Executable:
    """Plan and compile. `admit` may refuse the workspace's bytes before anything is compiled."""
    _check_precision(problem, device.limits, str(device))
    record = records.read(problem, device)
    if effort == "measure" and not (record and records.plan_from(record, problem, device)):
        admit(problem.source.nbytes + 2 * problem.target.nbytes)
        records.write(problem, device, *tuning.measure(problem, device))
        record = records.read(problem, device)

    def plan() -> Outline:
        recorded = records.plan_from(record, problem, device) if record else None
        chosen = recorded or outline(problem, device.limits)
        admit(place_regions(chosen.regions)[1])
        return chosen

    if device.limits.is_cpu:
        launches, regions = _on_cpu(plan(), device)
    else:
        about = records.subject(problem, device), problem, device.limits, record
        key = list(map(repr, about))
        launches, regions = _on_gpu(plan, key, device, admit)
    return Executable(problem, device, launches, *place_regions(regions))


def _on_cpu(plan: Outline, device: Device) -> tuple[Sequence[Launch], Mapping[str, int]]:
    from fusefft.engine import cpu

    return [cpu.launch_for(step, device) for step in plan.passes], plan.regions


def _on_gpu(
    plan: Callable[[], Outline], key: Sequence[str], device: Device, admit: Admit
) -> tuple[Sequence[Launch], Mapping[str, int]]:
    binaries: dict[str, Binary] = {}

    def draw() -> blueprints.Drawn:
        chosen = plan()
        tables: gpu.Tables = {}
        with ThreadPoolExecutor(len(chosen.pieces)) as pool:
            jobs = [pool.submit(gpu.compiled, p.step, p.way, device, tables) for p in chosen.pieces]
        kernels = [job.result()[1:] for job in jobs]
        binaries.update({drawn.text: binary for drawn, binary in kernels})
        return [drawn for drawn, _ in kernels], chosen.regions

    plans, regions = blueprints.fetch(key, draw)
    admit(place_regions(regions)[1] + sum(len(each.tables) for each in plans))
    return [
        gpu.GpuLaunch(each, binaries.get(each.text) or device.compile(each.text), device)
        for each in plans
    ], regions


def describe(problem: Problem, limits: Limits, dialect: str) -> tuple[str, list[str]]:
    """The explanation and the sources for a device that need not be present."""
    _check_precision(problem, limits, "the target")
    described = []
    for piece in outline(problem, limits).pieces:
        if limits.is_cpu:
            from fusefft.engine import cpu

            described.append(cpu.describe(piece.step, limits))
        else:
            kernel = generate(piece.step, piece.way, limits).kernel
            words = explain_way(piece.step, piece.way, kernel.shared_bytes)
            described.append((words, [render(kernel, dialect).text]))
    text = "\n".join(f"pass {number}: {words}" for number, (words, _) in enumerate(described, 1))
    return text, [source for _, sources in described for source in sources]


def _check_precision(problem: Problem, limits: Limits, name: str) -> None:
    if problem.precision is Scalar.FLOAT64 and not limits.fp64:
        raise DeviceError(f"{name} has no double precision: use single, or another device")
