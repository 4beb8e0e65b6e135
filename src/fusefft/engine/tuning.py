"""Times the planner's best few plans on scratch data, and finds the fastest that is right."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from fusefft.engine import gpu
from fusefft.engine.blueprints import LoadedBlueprint
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.tables import Tables
from fusefft.engine.timing import PlanTimer
from fusefft.model.limits import Limits
from fusefft.model.problem import Overflow, Problem
from fusefft.model.schedule import Queue
from fusefft.planning.cutting import ScheduledPass
from fusefft.planning.gpu.policy import GpuPolicy
from fusefft.planning.planner import PlannedProblem, candidate_plans, policy_for
from fusefft.runtime.device import Device

timing_lock: AbstractContextManager[Any] = threading.Lock()
"""Held while the device is timed. Processes that tune side by side put a shared lock here."""

_SLACK = 1.25
"""Plans predicted to be this many times slower than the best are not tried."""

_SCHEDULES_BY_RANK = (7, 3, 2, 2)
"""How many schedules are tried for each pass of the best plan, of the second best, and so on."""

_NOISE = 1.005

Option = tuple[ScheduledPass[Any], Callable[[], CompiledPass]]
"""A schedule for a pass, and the function that loads its compiled kernel."""


def measure(problem: Problem, device: Device, limits: Limits) -> tuple[PlannedProblem, float]:
    """Find the fastest plan whose result agrees with the default plan's, and its seconds."""
    # The peak is no part of any choice, and the scratch data could overflow.
    problem = replace(problem, overflow=Overflow.IGNORE)
    policy = policy_for(problem, limits)
    if isinstance(policy, GpuPolicy):
        policy.breadth = 2
    plans = candidate_plans(problem, policy, _SLACK)
    plans = [plan for plan in plans if plan.cost < _SLACK * plans[0].cost]
    compile_one = partial(_compile, problem=problem, device=device, tables=Tables())
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        jobs = [
            [
                pool.map(compile_one, _varied(schedules, count))
                for schedules in map(policy.candidates, plan.passes)
            ]
            for plan, count in zip(plans, _SCHEDULES_BY_RANK, strict=False)
        ]
    all_options = [[list(options) for options in passes] for passes in jobs]

    with timing_lock:
        timer = PlanTimer(problem, device)
        best, least = plans[0], math.inf
        for plan, options in zip(plans, all_options, strict=False):
            scheduled, seconds = _fastest(plan, options, timer)
            if seconds * _NOISE < least:
                best, least = replace(plan, scheduled=scheduled), seconds
        del timer
    return best, least


def _varied(candidates: Sequence[ScheduledPass[Any]], count: int) -> list[ScheduledPass[Any]]:
    """Pick the cheapest, but first one of each sort, since the model errs alike on alike ones."""

    def sorts(schedule: Any) -> list[object]:
        if schedule is None:
            return [None]
        if isinstance(schedule, Queue):
            first = schedule.parts[0][1]
            return ["queue", ("lag", schedule.lag), (first.threads, first.blocks)]
        tile = schedule.groups, schedule.cluster, schedule.spread
        steps = schedule.staging, schedule.width
        return [schedule.cluster > 1, tile, steps, ("threads", schedule.threads)]

    left = [each for each in candidates if each.cost < _SLACK * candidates[0].cost][:40]
    chosen: list[ScheduledPass[Any]] = []
    seen: set[object] = set()
    while left and len(chosen) < count:
        best = min(left, key=lambda p: p.cost * 1.02 ** len(seen.intersection(sorts(p.schedule))))
        left.remove(best)
        chosen.append(best)
        seen.update(sorts(best.schedule))
    return chosen


def _compile(
    scheduled: ScheduledPass[Any], problem: Problem, device: Device, tables: Tables
) -> Option:
    if device.limits.is_cpu:
        from fusefft.engine import cpu

        compiled = cpu.load_pass(scheduled.pass_, problem, device, tables).at({})
        return scheduled, lambda: compiled
    schedule, blueprint, binary = gpu.compiled(scheduled.pass_, scheduled.schedule, device, tables)
    return replace(scheduled, schedule=schedule), lambda: LoadedBlueprint(
        blueprint, binary, device
    ).at({})


def _fastest(
    plan: PlannedProblem, all_options: Sequence[Sequence[Option]], timer: PlanTimer
) -> tuple[tuple[ScheduledPass[Any], ...], float]:
    """Find each pass's fastest schedule, trying each within the plan of the winners so far."""
    winners = [(options[0][0], options[0][1]()) for options in all_options]
    total = 0.0
    for number, options in enumerate(all_options):
        least = math.inf
        for rank, (scheduled, load) in enumerate(options):
            tried = [*winners]
            tried[number] = (scheduled, load()) if rank else tried[number]
            regions = replace(plan, scheduled=tuple(each for each, _ in tried)).regions
            seconds = timer.seconds([compiled for _, compiled in tried], number, regions)
            if seconds * _NOISE < least:
                winners, least = tried, seconds
        total += least
    return tuple(scheduled for scheduled, _ in winners), total
