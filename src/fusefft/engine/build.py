"""From a problem to an executable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from fusefft.engine import gpu
from fusefft.engine.executable import Executable
from fusefft.engine.launch import Launch
from fusefft.errors import DeviceError
from fusefft.ir.memory import Scalar
from fusefft.model.limits import Limits
from fusefft.model.problem import Problem
from fusefft.planning.outline import outline
from fusefft.runtime.device import Device

_REGION_ALIGNMENT = 256


def build(
    problem: Problem,
    device: Device,
    effort: str = "estimate",
    admit: Callable[[int], None] | None = None,
) -> Executable:
    """Plan and compile. `admit` may refuse the workspace's bytes before anything is compiled."""
    if problem.precision is Scalar.FLOAT64 and not device.limits.fp64:
        raise DeviceError(f"{device} has no double precision: use single, or another device")
    plan = outline(problem, device.limits)
    regions, nbytes = place_regions(plan.regions)
    if admit:
        admit(nbytes)
    launches: list[Launch]
    if device.limits.is_cpu:
        from fusefft.engine import cpu

        launches = [cpu.launch_for(step, device) for step in plan.passes]
    else:
        with ThreadPoolExecutor(len(plan.pieces)) as pool:
            kernels = list(pool.map(lambda p: gpu.compiled(p.step, p.way, device), plan.pieces))
        launches = [gpu.GpuLaunch(*kernel, device) for kernel in kernels]
    return Executable(problem, device, launches, regions, nbytes)


def describe(problem: Problem, limits: Limits, dialect: str) -> tuple[str, list[str]]:
    """The explanation and the sources for a device that need not be present."""
    if problem.precision is Scalar.FLOAT64 and not limits.fp64:
        raise DeviceError("the target has no double precision")
    pieces = outline(problem, limits).pieces
    if limits.is_cpu:
        from fusefft.engine import cpu

        described = [cpu.describe(piece.step, limits) for piece in pieces]
    else:
        plans = [gpu.blueprint(piece.step, piece.way, limits, dialect) for piece in pieces]
        described = [(plan.explanation, [plan.source.text]) for plan in plans]
    text = "\n".join(f"pass {number}: {words}" for number, (words, _) in enumerate(described, 1))
    return text, [source for _, sources in described for source in sources]


def place_regions(sizes: Mapping[str, int]) -> tuple[list[tuple[str, int]], int]:
    """Each region's offset in the workspace, and the workspace's bytes."""
    offsets, end = [], 0
    for name, nbytes in sizes.items():
        start = -(-end // _REGION_ALIGNMENT) * _REGION_ALIGNMENT
        offsets.append((name, start))
        end = start + nbytes
    return offsets, end
