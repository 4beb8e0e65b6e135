"""Plans a problem: builds its chain, cuts that into passes, and gives them buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, itemgetter
from typing import Any, Protocol

from fusefft.algorithms.line_groups import Group
from fusefft.algorithms.windows import Flatten
from fusefft.ir.integer import as_int
from fusefft.ir.names import SOURCE, TARGET
from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass, Port
from fusefft.model.problem import Aliasing, Kind, Overflow, Problem
from fusefft.model.schedule import CACHE_LINE, COUNTERS, Queue
from fusefft.model.sizes import ClosedAxesError, Formula, formula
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

    def refined(self, chosen: ScheduledPass[Any]) -> ScheduledPass[Any]:
        """Return the best schedule for a pass that a quick search has chosen."""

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
    def region_formulas(self) -> dict[str, Formula]:
        """The same in terms of sizes. Rings and the peak do not grow with the batch."""
        first = self.passes[0]
        nominal = math.prod(first.span.lines[dim] for dim, _ in first.open_extents)
        lines = math.prod(extent for _, extent in first.open_extents)
        regions: dict[str, Any] = self.regions
        for name in regions.keys() & {*self.scratch, COUNTERS} - {peak.PEAK}:
            spare = (
                CACHE_LINE if name == COUNTERS and first.open_extents else 0
            )  # for a ragged item
            regions[name] = formula(-(-regions[name] // nominal) * lines + spare)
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


def policy_for(problem: Problem, limits: Limits, is_quick: bool = False) -> Policy:
    """Return a new policy for the kind of device that has these limits."""
    if limits.is_cpu:
        return CpuPolicy(limits, problem.precision)
    from fusefft.planning.gpu.policy import GpuPolicy  # a first CPU call need not wait for it

    has_one_line = sum(extent > 1 for extent in problem.target.shape) == 1
    return GpuPolicy(limits, problem.precision, is_quick=is_quick, has_one_line=has_one_line)


def plan_problem(problem: Problem, limits: Limits) -> PlannedProblem:
    """Return the cheapest plan that the search finds."""
    policy = policy_for(problem, limits, is_quick=True)
    plan = candidate_plans(problem, policy)[0]
    plan = replace(plan, scheduled=tuple(map(policy.refined, plan.scheduled)))
    outer = {f"x{each.axis}" for each in problem.open_axes}
    for pass_ in plan.passes if outer else ():
        is_lines = dict(pass_.open_extents).keys() <= pass_.span.lines.keys()
        if not is_lines or any(dim not in outer for dim, _ in pass_.source.open_strides):
            raise ClosedAxesError(*(each.axis for each in problem.open_axes))
    return plan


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
    batch, extents = problem_axes.batch, dict(problem_axes.open_extents)
    for group in (each for each in chain if isinstance(each, Group) and each.sizes):
        del extents[group.dim]
        extents[group.high] = group.true_count
    moved = {dim for each in chain if not isinstance(each, Flatten) for dim in each.dims}
    closed = [a.axis for a in problem.open_axes if f"x{a.axis}" in moved & extents.keys()]
    if problem.aliasing is not Aliasing.NONE:  # a final copy would run over the source's extents
        before, after = problem.source.shape, problem.target.shape
        closed += [
            a.axis
            for a in problem.open_axes
            if a.extent is not None and before[a.axis] != after[a.axis]
        ]
    if closed:
        raise ClosedAxesError(*closed)
    whole = Pass(*ends, problem.precision, problem.parameters, batch=batch)
    return replace(whole, open_extents=tuple(extents.items()))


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
    if problem.open_axes:
        passes = [
            replace(p, source=_opened(p.source, p), target=_opened(p.target, p)) for p in passes
        ]
    if problem.overflow is not Overflow.IGNORE:
        scratch[peak.PEAK] = 4 * peak.PEAK_SLOTS
    return passes, scratch


def _opened(port: Port, pass_: Pass) -> Port:
    """Let the strides of scratch, which has no gaps, follow the open extents inside them."""
    if port.name in (SOURCE, TARGET):
        return port
    shape, strides = port.signal.shape, dict(zip(port.dims, port.layout.strides, strict=True))
    found = []
    for dim, stride in strides.items():
        inner = {d: extent for d, extent in pass_.open_extents if strides[d] < stride}
        if inner and shape[dim] > 1:
            factor = stride // math.prod(shape[d] for d in inner)
            found.append((dim, as_int(math.prod(inner.values()) * factor)))
    return replace(port, open_strides=tuple(found))
