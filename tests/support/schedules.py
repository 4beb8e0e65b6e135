"""A GPU so small that short transforms need every kind of schedule, and the plans for it."""

import dataclasses

import numpy as np

from fusefft.model.limits import Limits
from fusefft.model.problem import Aliasing
from fusefft.model.schedule import Queue
from fusefft.planning.planner import candidate_plans, policy_for
from support.simulator import simulate

TINY_GPU = Limits(
    tile_bytes=4096,
    block_threads=128,
    cores=1,
    core_tile_bytes=8192,
    cluster=4,
    cache_bytes=48 << 10,
    blocks_can_wait=True,
    prefetches=True,
)


def simulated(case, plan, limits, sizes=None):
    source = case.source.ravel().view(float).copy()
    is_complex = case.problem.target.is_complex
    result = np.full(case.expected.size * (1 + is_complex), np.nan)
    result = source if case.problem.aliasing is Aliasing.SAME_START else result
    simulate(plan, limits, {"source": source, "target": result}, sizes)
    return result.view(complex if is_complex else float).reshape(case.expected.shape)


def variants_of(problem, limits):
    """Every plan that the planner weighs, each with every way of one pass in turn."""
    policy = policy_for(problem, limits)
    for plan in candidate_plans(problem, policy, 1.5):
        for number, candidate in enumerate(plan.scheduled):
            for schedule in policy.candidates(candidate.pass_):
                scheduled = (*plan.scheduled[:number], schedule, *plan.scheduled[number + 1 :])
                yield schedule.schedule, dataclasses.replace(plan, scheduled=scheduled)


def kind_of(schedule):
    if isinstance(schedule, Queue):
        return "queue", any(pass_.source.is_ring for pass_, _ in schedule.parts)
    staging = schedule.staging
    return (
        schedule.cluster > 1,
        schedule.spread > 0,
        staging.copy_in,
        staging.copy_out,
        staging.is_mirrored,
        len(schedule.groups),
    )
