"""Finds another schedule for a kernel that needs more registers than the model predicted."""

from __future__ import annotations

from dataclasses import replace

from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import Queue, Schedule
from fusefft.planning.gpu.cost import registers_needed
from fusefft.planning.gpu.policy import GpuPolicy
from fusefft.planning.gpu.queues import REGISTER_DOUBT
from fusefft.planning.gpu.rates import fitted_rates
from fusefft.planning.gpu.schedules import grid_of

MANY_BLOCKS = 4
"""From so many on a core, one fewer costs less than any spill: local memory is written back too."""


def tolerated_spill(blocks: int) -> int:
    """Return the bytes of spill that usually cost less than one block fewer on each core does."""
    return 0 if blocks >= MANY_BLOCKS else 40 if blocks == 3 else 64


def with_blocks(schedule: Schedule | Queue, blocks: int) -> Schedule | Queue:
    """Return the same schedule with another cap on its registers."""
    if isinstance(schedule, Schedule):
        return replace(schedule, blocks=blocks)
    return replace(schedule, parts=tuple((p, replace(s, blocks=blocks)) for p, s in schedule.parts))


def replanned(
    pass_: Pass, schedule: Schedule | Queue, registers: float, limits: Limits
) -> Schedule | Queue:
    """Choose again, with the model corrected by the `registers` that `schedule` really needs."""
    rates = fitted_rates()
    if isinstance(schedule, Queue):
        grids = [grid_of(*part, schedule.items, 1) for part in schedule.parts]
        registers *= REGISTER_DOUBT
    else:
        grids = [grid_of(pass_, schedule)]
    missed = max(0, registers - max(registers_needed(grid, rates) for grid in grids))
    rates = replace(rates, base_registers=rates.base_registers + missed)
    candidates = GpuPolicy(limits, pass_.precision, rates).candidates(pass_)
    return candidates[0].schedule if candidates else schedule
