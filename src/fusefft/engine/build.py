"""From a problem to an executable."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fusefft.engine.executable import Executable
from fusefft.errors import DeviceError
from fusefft.ir.memory import Scalar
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
    from fusefft.engine import cpu

    if problem.precision is Scalar.FLOAT64 and not device.limits.fp64:
        raise DeviceError(f"{device} has no double precision: use single, or another device")
    plan = outline(problem, device.limits)
    regions, nbytes = place_regions(plan.regions)
    if admit:
        admit(nbytes)
    launches = [cpu.launch_for(step, device) for step in plan.passes]
    return Executable(problem, device, launches, regions, nbytes)


def place_regions(sizes: Mapping[str, int]) -> tuple[list[tuple[str, int]], int]:
    """Each region's offset in the workspace, and the workspace's bytes."""
    offsets, end = [], 0
    for name, nbytes in sizes.items():
        start = -(-end // _REGION_ALIGNMENT) * _REGION_ALIGNMENT
        offsets.append((name, start))
        end = start + nbytes
    return offsets, end
