"""Plans a problem: builds its chain, cuts that into passes, and gives them buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, Protocol

from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.problem import Aliasing, Kind, Overflow, Problem
from fusefft.model.schedule import Queue
from fusefft.planning import buffers
from fusefft.planning.chain import COPY, ProblemAxes
from fusefft.planning.cpu import CpuPolicy
from fusefft.planning.cutting import ScheduledPass, cut, packed_port
from fusefft.planning.methods import ChainBuilder, Method, MethodPolicy, Subproblem

_PRICE_OF_SCRATCH = 0.05
"""The share of time that it is worth to do without scratch as large as the result."""

_MOST_DECISIONS = 4
"""The decisions that are weighed, outermost first. The rest take their likeliest methods."""

_STRADDLING_TILES: tuple[float, ...] = (1 / 7, 2 / 7, 4 / 7, 8 / 7)
"""The tiles, in blocks' on-chip memories, to which a pass of rows may grow. Queues take two."""


class Policy(MethodPolicy, Protocol):
    """Offers the methods and the schedules that suit a device, with their costs."""

    def candidates(self, pass_: Pass) -> list[ScheduledPass[Any]]:
        """Return the schedules of a pass, cheapest first, or [] if it does not fit."""

    def lower_bound(self, pass_: Pass) -> float:
        """Return, quickly, a cost that none of the pass's candidates is under."""


@dataclass(frozen=True)
class PlannedProblem:
    """Holds all that the planner chose for a problem, before anything is compiled.

    Attributes:
        rotation: The order of the axes: see ProblemAxes.
        scheduled: The passes in order, with their final ports.
        scratch: The bytes of each part of the workspace that lies between passes.
    """

    rotation: int
    decisions: Mapping[Subproblem, Method]
    scheduled: tuple[ScheduledPass[Any], ...]
    scratch: Mapping[str, int]

    @property
    def regions(self) -> dict[str, int]:
        """All parts of the workspace."""
        regions = dict(self.scratch)
        for candidate in self.scheduled:
            if isinstance(candidate.schedule, Queue):
                for name, nbytes in candidate.schedule.regions(candidate.pass_).items():
                    regions[name] = max(nbytes, regions.get(name, 0))
        return regions

    @property
    def passes(self) -> list[Pass]:
        return [candidate.pass_ for candidate in self.scheduled]

    @property
    def cost(self) -> float:
        arrays = sum(self.scratch.values()) / self.scheduled[-1].pass_.target.layout.nbytes
        return sum(candidate.cost for candidate in self.scheduled) * (
            1 + _PRICE_OF_SCRATCH * min(arrays, 1)
        )


def policy_for(problem: Problem, limits: Limits) -> Policy:
    """Return a new policy for the kind of device that has these limits."""
    if limits.is_cpu:
        return CpuPolicy(limits, problem.precision)
    from fusefft.planning.gpu.policy import GpuPolicy  # a first CPU call need not wait for it

    return GpuPolicy(limits, problem.precision)


def plan_problem(problem: Problem, limits: Limits) -> PlannedProblem:
    """Return the cheapest plan that the search finds."""
    return candidate_plans(problem, policy_for(problem, limits))[0]


def candidate_plans(problem: Problem, policy: Policy, slack: float = 1.0) -> list[PlannedProblem]:
    """Return the plans met while improving one decision at a time, cheapest first.

    Args:
        slack: Plans that cost this many times the best so far may be left out.
    """
    found: list[PlannedProblem] = []

    def attempt(
        problem_axes: ProblemAxes, decisions: Mapping[Subproblem, Method]
    ) -> tuple[float, ProblemAxes, ChainBuilder]:
        builder = ChainBuilder(policy, problem_axes.spacings, decisions)
        bound = slack * min((result.cost for result in found), default=math.inf)
        result = plan_with(problem_axes, builder, policy, bound)
        found.extend([result] if result else [])
        return result.cost if result else math.inf, problem_axes, builder

    first = ProblemAxes(problem)
    # On a GPU the order of the axes decides whether a tile's first and last steps are coalesced.
    amounts = range(1, min(first.rotations, 3)) if not policy.limits.is_cpu else ()
    rotations = [first, *(ProblemAxes(problem, rotation) for rotation in amounts)]
    best = min((attempt(problem_axes, {}) for problem_axes in rotations), key=itemgetter(0))
    for decision in _straddles(first, policy, min(found, key=attrgetter("cost"), default=None)):
        best = min(best, attempt(first, decision), key=itemgetter(0))
    decided: set[Subproblem] = set()
    while subproblem := next((q for q in _undecided(best[2]) if q not in decided), None):
        if found and len(decided) >= _MOST_DECISIONS:
            break
        decided.add(subproblem)
        _, problem_axes, builder = best
        choices = [{**builder.decisions, subproblem: m} for m in builder.options[subproblem][1:]]
        best = min([best, *(attempt(problem_axes, each) for each in choices)], key=itemgetter(0))
    return sorted(found, key=lambda result: result.cost)


def _straddles(
    problem_axes: ProblemAxes, policy: Policy, best: PlannedProblem | None
) -> list[dict[Subproblem, Method]]:
    """Return the decisions that could even out the passes of a large transform over several axes.

    A pass of long columns has narrow tiles, while the pass of rows could take more. Moving a factor
    from one to the other reorders the rows, which in place would take scratch.
    """
    problem, limits = problem_axes.problem, policy.limits
    is_large = problem.source.nbytes > max(limits.cache_bytes / 2, limits.tile_bytes)
    if limits.is_cpu or best is None or not is_large or problem.aliasing is not Aliasing.NONE:
        return []
    (transform, *later), shares = problem_axes.transforms, _STRADDLING_TILES
    if later:
        return []  # transforms in a row share their passes in other ways
    if len(best.scheduled) == 1:
        shares = shares[:2] if isinstance(best.scheduled[0].schedule, Queue) else ()
    elif problem.kind in (Kind.FILTER, Kind.REAL_FILTER):
        shares = shares[1:3]  # so long a chain is slow to cut
    builder = ChainBuilder(policy, problem_axes.spacings, {})
    points = limits.tile_bytes / (2 * problem.precision.size)
    found = dict.fromkeys(transform.straddle(builder, share * points) for share in shares)
    return [dict([decision]) for decision in found if decision]


def _undecided(builder: ChainBuilder) -> list[Subproblem]:
    return [subproblem for subproblem, methods in builder.options.items() if len(methods) > 1]


def whole_pass(problem_axes: ProblemAxes, builder: ChainBuilder) -> Pass:
    """Return the problem as one pass, which need not fit anywhere."""
    problem, chain = problem_axes.problem, tuple(problem_axes.chain(builder))
    ends = problem_axes.source, chain, problem_axes.target
    return Pass(*ends, problem.precision, problem.parameters, batch=problem_axes.batch)


def plan_with(
    problem_axes: ProblemAxes, builder: ChainBuilder, policy: Policy, bound: float
) -> PlannedProblem | None:
    """Return the cheapest plan with the builder's methods, or None if none is under `bound`."""
    scheduled = cut(whole_pass(problem_axes, builder), policy.candidates, policy.lower_bound, bound)
    if not scheduled:
        return None
    decisions = {q: builder.decisions.get(q, methods[0]) for q, methods in builder.options.items()}
    passes, scratch = with_buffers(
        problem_axes.problem, [candidate.pass_ for candidate in scheduled]
    )
    candidates = [
        policy.candidates(pass_) for pass_ in passes
    ]  # the real buffers may lie otherwise
    if not all(candidates):
        return None
    return PlannedProblem(
        problem_axes.rotation, decisions, tuple(each[0] for each in candidates), scratch
    )


def with_buffers(problem: Problem, passes: Sequence[Pass]) -> tuple[list[Pass], dict[str, int]]:
    """Give passes their final ports, and return the bytes of their scratch by name too."""
    passes = list(passes)
    if buffers.needs_final_copy(problem, passes):
        target = passes[-1].target
        rest = packed_port("scratch", target.signal, target.byte_strides, problem.precision)
        copy = replace(passes[-1], source=rest, operations=(COPY,))
        passes[-1:] = [replace(passes[-1], target=rest), copy]
    passes, scratch = buffers.assign(problem, passes)
    if problem.overflow is not Overflow.IGNORE:
        scratch[peak.PEAK] = 4 * peak.PEAK_SLOTS
    return passes, scratch
