"""A plan's choices as plain data, and the way back: the body of a tuning record.

The data names only what the planner chose. Ports, buffers and kernels are derived again, and all
of it is checked, so a record that was edited or has gone stale cannot give a wrong result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from fusefft.algorithms.rader import RaderIn, is_whole
from fusefft.algorithms.stages import distinct_dfts
from fusefft.model.limits import Limits
from fusefft.model.operations import is_anchor
from fusefft.model.passes import Pass
from fusefft.model.problem import Problem
from fusefft.model.schedule import LineGroup, Queue, Schedule, Staging
from fusefft.planning.chain import Frame
from fusefft.planning.cutting import Cuts, ScheduledPass
from fusefft.planning.gpu import queues
from fusefft.planning.gpu.cost import estimate
from fusefft.planning.gpu.rates import fitted_rates
from fusefft.planning.gpu.schedules import trial_of
from fusefft.planning.planner import PlannedProblem, policy_for, settle, whole_pass
from fusefft.planning.recipes import Method, Question, Recipes

Data = Mapping[str, Any]


def encode_choices(plan: PlannedProblem) -> Data:
    methods = [
        {"dim": q.dim, "length": q.length, "real": q.is_real, "method": m.name, "size": m.size}
        for q, m in plan.decisions.items()
    ]
    passes = [_way_data(piece.pass_, piece.schedule) for piece in plan.scheduled]
    return {"turn": plan.turn, "methods": methods, "passes": passes}


def _way_data(step: Pass, way: Schedule | Queue | None) -> Data:
    data: dict[str, Any] = {"anchors": sum(map(is_anchor, step.operations))}
    if isinstance(way, Queue):
        data |= {
            "lag": way.lag,
            "slots": way.slots,
            "parts": [_way_data(*part) for part in way.parts],
        }
    elif way:
        data |= {
            "radices": [list(radices) for radices in way.staging.radices],
            "copy_in": way.staging.copy_in,
            "copy_out": way.staging.copy_out,
            "groups": [{"dims": list(group.dims), "width": group.width} for group in way.groups],
            "threads": way.threads,
            "blocks": way.blocks,
            "cluster": way.cluster,
            "spread": way.spread,
            "width": way.width,
        }
    return data


def decode_choices(problem: Problem, limits: Limits, data: Data) -> PlannedProblem:
    """The plan that `data` describes. Raises ValueError if it cannot serve the problem."""
    try:
        return _replayed(problem, limits, data)
    except (LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"its entries do not make a plan ({error!r})") from error


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"it does not suit the problem or the device in its {what}")


def _replayed(problem: Problem, limits: Limits, data: Data) -> PlannedProblem:
    frame, policy = Frame(problem, data["turn"]), policy_for(problem, limits)
    decisions: dict[Question, Method] = {}
    recipes = Recipes(policy, frame.spacings, decisions)
    for entry in data["methods"]:
        question = recipes.question(entry["dim"], entry["length"], entry["real"])
        decisions[question] = Method(entry["method"], entry["size"])
        _require(decisions[question].answers(question), "methods")
        _require(not limits.is_cpu or entry["method"] != "rader", "methods")
    whole = whole_pass(frame, recipes)
    counts = [entry["anchors"] for entry in data["passes"]]
    if sum(counts) > sum(map(is_anchor, whole.operations)):
        counts.pop()  # the final copy, which settling adds again
    steps, scratch = settle(problem, _cut_at(whole, counts))
    pieces = [
        ScheduledPass(step, None if limits.is_cpu else _way(step, entry, limits), math.nan)
        for step, entry in zip(steps, data["passes"], strict=True)
    ]
    _require(not limits.is_cpu or all(policy.candidates(step) for step in steps), "passes")
    return PlannedProblem(frame.turn, decisions, tuple(pieces), scratch)


def _cut_at(whole: Pass, counts: Sequence[int]) -> list[Pass]:
    cuts = Cuts(whole)
    _require(min(counts) > 0 and sum(counts) == cuts.end, "passes")
    return [cuts.between(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def _way(step: Pass, data: Data, limits: Limits) -> Schedule | Queue:
    if "parts" not in data:
        return _schedule(step, data, limits, None)
    items = queues.item_group(step)
    _require(limits.blocks_can_wait and items and 0 < data["lag"] < data["slots"], "queue")
    parts = _cut_at(step, [part["anchors"] for part in data["parts"]])
    schedules = [_schedule(*each, limits, items) for each in zip(parts, data["parts"], strict=True)]
    shapes = {(schedule.threads, schedule.blocks, schedule.cluster) for schedule in schedules}
    _require(shapes == {(schedules[0].threads, schedules[0].blocks, 1)}, "queue")
    return queues.queue_of(step, parts, schedules, data["lag"], data["slots"])


def _schedule(step: Pass, data: Data, limits: Limits, items: LineGroup | None) -> Schedule:
    radices = tuple(map(tuple, data["radices"]))
    schedule = Schedule(
        Staging(radices, data["copy_in"], data["copy_out"]),
        tuple(LineGroup(tuple(group["dims"]), group["width"]) for group in data["groups"]),
        *(data[field] for field in ("threads", "blocks", "cluster", "spread", "width")),
    )
    numbers = [schedule.threads, schedule.blocks, schedule.cluster, schedule.width]
    numbers += [group.width for group in schedule.groups] + [r for each in radices for r in each]
    _require(all(isinstance(number, int) and number > 0 for number in numbers), "numbers")
    _require(is_whole(step.operations), "passes")
    convolved = {op.prime - 1 for op in step.operations if isinstance(op, RaderIn)}
    _require(not any((length,) in radices for length in convolved), "radices")
    lengths = [dft.length for dft in distinct_dfts(step.span.core)]
    _require(list(map(math.prod, radices)) == lengths, "radices")
    _require(
        schedule.threads <= limits.block_threads and schedule.cluster <= limits.cluster, "size"
    )
    trial = trial_of(step, schedule, items, 1 if items else 0)
    grouped = sorted(dim for group in schedule.groups for dim in group.dims)
    _require(grouped == sorted(dim for dim, n in trial.lines.items() if n > 1), "groups")
    _require(not trial.sharing or trial.sharing.radix % schedule.cluster == 0, "cluster")
    _require(estimate(trial, limits, fitted_rates()).fits, "tile")
    return schedule
