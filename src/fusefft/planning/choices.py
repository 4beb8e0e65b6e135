"""Converts a plan's choices to and from plain data, which is the body of a tuning record.

The data names only what the planner chose. Ports, buffers and kernels are derived again, and all
of it is checked, so a record that was edited or has gone stale cannot give a wrong result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from fusefft.algorithms.elementwise import Unroll
from fusefft.algorithms.rader import RaderIn, keeps_rader_whole
from fusefft.algorithms.stages import distinct_dfts
from fusefft.model.limits import Limits
from fusefft.model.operations import is_anchor
from fusefft.model.passes import Pass
from fusefft.model.problem import Problem
from fusefft.model.schedule import LineGroup, Queue, Schedule, Staging
from fusefft.planning.chain import ProblemAxes
from fusefft.planning.cutting import CutPoints, ScheduledPass
from fusefft.planning.gpu import queues
from fusefft.planning.gpu.cost import estimate
from fusefft.planning.gpu.rates import fitted_rates
from fusefft.planning.gpu.schedules import grid_of
from fusefft.planning.methods import ChainBuilder, Method, Subproblem
from fusefft.planning.planner import PlannedProblem, policy_for, whole_pass, with_buffers

Data = Mapping[str, Any]


def encode_choices(plan: PlannedProblem) -> Data:
    """Return what the planner chose, as data for JSON."""
    methods = [
        {"dim": q.dim, "length": q.length, "real": q.is_real, "method": m.name, "size": m.size}
        for q, m in plan.decisions.items()
    ]
    passes = [_encode_schedule(candidate.pass_, candidate.schedule) for candidate in plan.scheduled]
    data = {"turn": plan.rotation, "methods": methods, "passes": passes}
    shares_loads = any(isinstance(operation, Unroll) for operation in plan.passes[0].operations)
    return {**data, "shared_loads": True} if shares_loads else data


def _encode_schedule(pass_: Pass, schedule: Schedule | Queue | None) -> Data:
    data: dict[str, Any] = {"anchors": sum(map(is_anchor, pass_.operations))}
    if isinstance(schedule, Queue):
        data |= {
            "lag": schedule.lag,
            "slots": schedule.slots,
            "parts": [_encode_schedule(*part) for part in schedule.parts],
        }
    elif schedule:
        data |= {
            "radices": [list(radices) for radices in schedule.staging.radices],
            "copy_in": schedule.staging.copy_in,
            "copy_out": schedule.staging.copy_out,
            **({"mirrored": True} if schedule.staging.is_mirrored else {}),
            "groups": [
                {"dims": list(group.dims), "width": group.width} for group in schedule.groups
            ],
            "threads": schedule.threads,
            "blocks": schedule.blocks,
            "cluster": schedule.cluster,
            "spread": schedule.spread,
            "width": schedule.width,
        }
    return data


def decode_choices(problem: Problem, limits: Limits, data: Data) -> PlannedProblem:
    """Return the plan that `data` describes, or raise ValueError if it does not suit."""
    try:
        return _decode(problem, limits, data)
    except (LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"its entries do not make a plan ({error!r})") from error


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"it does not suit the problem or the device in its {what}")


def _decode(problem: Problem, limits: Limits, data: Data) -> PlannedProblem:
    problem_axes = ProblemAxes(problem, data["turn"], data.get("shared_loads", False))
    policy = policy_for(problem, limits)
    decisions: dict[Subproblem, Method] = {}
    builder = ChainBuilder(policy, problem_axes.spacings, decisions)
    for entry in data["methods"]:
        subproblem = builder.subproblem(entry["dim"], entry["length"], entry["real"])
        decisions[subproblem] = Method(entry["method"], entry["size"])
        _require(decisions[subproblem].solves(subproblem), "methods")
        _require(not limits.is_cpu or entry["method"] != "rader", "methods")
    whole = whole_pass(problem_axes, builder)
    counts = [entry["anchors"] for entry in data["passes"]]
    if sum(counts) > sum(map(is_anchor, whole.operations)):
        counts.pop()  # the final copy, which with_buffers adds again
    passes, scratch = with_buffers(problem, _cut_at(whole, counts))
    scheduled = [
        ScheduledPass(
            pass_, None if limits.is_cpu else _decode_launch(pass_, entry, limits), math.nan
        )
        for pass_, entry in zip(passes, data["passes"], strict=not problem.is_update)
    ]
    _require(not limits.is_cpu or all(policy.candidates(pass_) for pass_ in passes), "passes")
    return PlannedProblem(problem_axes.rotation, decisions, tuple(scheduled), scratch)


def _cut_at(whole: Pass, counts: Sequence[int]) -> list[Pass]:
    cuts = CutPoints(whole)
    _require(min(counts) > 0 and sum(counts) == cuts.end, "passes")
    return [cuts.between(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def _decode_launch(pass_: Pass, data: Data, limits: Limits) -> Schedule | Queue:
    if "parts" not in data:
        return _decode_schedule(pass_, data, limits, None)
    items = queues.item_group(pass_)
    _require(limits.blocks_can_wait and items and 0 < data["lag"] < data["slots"], "queue")
    parts = _cut_at(pass_, [part["anchors"] for part in data["parts"]])
    schedules = [
        _decode_schedule(*each, limits, items) for each in zip(parts, data["parts"], strict=True)
    ]
    shapes = {(schedule.threads, schedule.blocks, schedule.cluster) for schedule in schedules}
    _require(shapes == {(schedules[0].threads, schedules[0].blocks, 1)}, "queue")
    return queues.queue_of(pass_, parts, schedules, data["lag"], data["slots"])


def _decode_schedule(pass_: Pass, data: Data, limits: Limits, items: LineGroup | None) -> Schedule:
    radices = tuple(map(tuple, data["radices"]))
    schedule = Schedule(
        Staging(radices, data["copy_in"], data["copy_out"], data.get("mirrored", False)),
        tuple(LineGroup(tuple(group["dims"]), group["width"]) for group in data["groups"]),
        *(data[field] for field in ("threads", "blocks", "cluster", "spread", "width")),
    )
    numbers = [schedule.threads, schedule.blocks, schedule.cluster, schedule.width]
    numbers += [group.width for group in schedule.groups] + [r for each in radices for r in each]
    _require(all(isinstance(number, int) and number > 0 for number in numbers), "numbers")
    _require(keeps_rader_whole(pass_.operations), "passes")
    convolved = {op.prime - 1 for op in pass_.operations if isinstance(op, RaderIn)}
    _require(not any((length,) in radices for length in convolved), "radices")
    lengths = [dft.length for dft in distinct_dfts(pass_.span.core)]
    _require(list(map(math.prod, radices)) == lengths, "radices")
    _require(
        schedule.threads <= limits.block_threads and schedule.cluster <= limits.cluster, "size"
    )
    grid = grid_of(pass_, schedule, items, 1 if items else 0)
    grouped = sorted(dim for group in schedule.groups for dim in group.dims)
    _require(grouped == sorted(dim for dim, n in grid.lines.items() if n > 1), "groups")
    _require(
        not grid.cluster_option or grid.cluster_option.radix % schedule.cluster == 0, "cluster"
    )
    _require(estimate(grid, limits, fitted_rates()).fits, "tile")
    return schedule
