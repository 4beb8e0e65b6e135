"""Times the planner's best few plans on scratch data, and finds the fastest that is right."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from fusefft.engine import gpu
from fusefft.engine.launch import Launch
from fusefft.engine.proving import ProvingGround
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

_WAYS_BY_RANK = (7, 3, 2, 2)
"""How many schedules are tried for each pass of the best plan, of the second best, and so on."""

_NOISE = 1.005

Candidate = tuple[ScheduledPass[Any], Callable[[], Launch]]
"""A way to run a pass, compiled, and what loads it."""


def measure(problem: Problem, device: Device) -> tuple[PlannedProblem, float]:
    """The fastest plan whose result agrees with the default plan's, and its seconds."""
    # The peak is no part of any choice, and the scratch data could overflow.
    problem = replace(problem, overflow=Overflow.IGNORE)
    policy = policy_for(problem, device.limits)
    if isinstance(policy, GpuPolicy):
        policy.breadth = 2
    plans = candidate_plans(problem, policy, _SLACK)
    plans = [plan for plan in plans if plan.cost < _SLACK * plans[0].cost]
    tables = gpu.Tables()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        compiling = [
            [
                [pool.submit(_compiled, piece, device, tables) for piece in _varied(ways, count)]
                for ways in map(policy.candidates, plan.passes)
            ]
            for plan, count in zip(plans, _WAYS_BY_RANK, strict=False)
        ]
    fields = [[[job.result() for job in jobs] for jobs in passes] for passes in compiling]

    with timing_lock:
        ground = ProvingGround(problem, device)
        best, least = plans[0], math.inf
        for plan, field in zip(plans, fields, strict=False):
            pieces, seconds = _race(plan, field, ground)
            if seconds * _NOISE < least:
                best, least = replace(plan, scheduled=pieces), seconds
        del ground
    return best, least


def _varied(ways: Sequence[ScheduledPass[Any]], count: int) -> list[ScheduledPass[Any]]:
    """The cheapest ways; but the model errs alike on alike ones, so first one of each sort."""

    def sorts(way: Any) -> list[object]:
        if way is None:
            return [None]
        if isinstance(way, Queue):
            return ["queue", ("lag", way.lag), (way.parts[0][1].threads, way.parts[0][1].blocks)]
        tile = way.groups, way.cluster, way.spread
        return [way.cluster > 1, tile, (way.staging, way.width), ("threads", way.threads)]

    left = [piece for piece in ways if piece.cost < _SLACK * ways[0].cost][:40]
    chosen: list[ScheduledPass[Any]] = []
    seen: set[object] = set()
    while left and len(chosen) < count:
        piece = min(left, key=lambda p: p.cost * 1.02 ** len(seen.intersection(sorts(p.schedule))))
        left.remove(piece)
        chosen.append(piece)
        seen.update(sorts(piece.schedule))
    return chosen


def _compiled(piece: ScheduledPass[Any], device: Device, tables: gpu.Tables) -> Candidate:
    if device.limits.is_cpu:
        from fusefft.engine import cpu

        launch = cpu.launch_for(piece.pass_, device)
        return piece, lambda: launch
    way, plan, binary = gpu.compiled(piece.pass_, piece.schedule, device, tables)
    return replace(piece, schedule=way), lambda: gpu.GpuLaunch(plan, binary, device)


def _race(
    plan: PlannedProblem,
    field: Sequence[Sequence[Candidate]],
    ground: ProvingGround,
) -> tuple[tuple[ScheduledPass[Any], ...], float]:
    """Each pass's fastest way, tried within the plan of the winners so far."""
    winners = [(ways[0][0], ways[0][1]()) for ways in field]
    total = 0.0
    for number, ways in enumerate(field):
        least = math.inf
        for rank, (piece, load) in enumerate(ways):
            team = [*winners]
            team[number] = (piece, load()) if rank else team[number]
            regions = replace(plan, scheduled=tuple(piece for piece, _ in team)).regions
            seconds = ground.seconds([launch for _, launch in team], number, regions)
            if seconds * _NOISE < least:
                winners, least = team, seconds
        total += least
    return tuple(piece for piece, _ in winners), total
