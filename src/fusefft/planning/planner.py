"""Puts the planner's parts together: chain, cut and buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Protocol

from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow, Problem
from fusefft.model.schedule import Queue
from fusefft.planning import buffers
from fusefft.planning.chain import COPY, Frame
from fusefft.planning.cpu import CpuPolicy
from fusefft.planning.cutting import ScheduledPass, cut, packed_port
from fusefft.planning.recipes import Method, Methods, Question, Recipes

_PRICE_OF_SCRATCH = 0.05
"""The share of time that it is worth to do without scratch as large as the result."""

_MOST_QUESTIONS = 4
"""The decisions that are weighed, outermost first. The rest take their likeliest answers."""


class Policy(Methods, Protocol):
    def candidates(self, step: Pass) -> list[ScheduledPass[Any]]:
        """How a trial pass could run, cheapest first; empty if it does not fit."""

    def floor(self, step: Pass) -> float:
        """Quickly, a cost that none of its ways is under."""


@dataclass(frozen=True)
class PlannedProblem:
    """A plan before anything is compiled.

    Attributes:
        turn: The order of the axes: see Frame.
        scheduled: The passes in order, with their ports settled.
        scratch: The bytes of each part of the workspace that lies between passes.
    """

    turn: int
    decisions: Mapping[Question, Method]
    scheduled: tuple[ScheduledPass[Any], ...]
    scratch: Mapping[str, int]

    @property
    def regions(self) -> dict[str, int]:
        """All parts of the workspace."""
        regions = dict(self.scratch)
        for piece in self.scheduled:
            if isinstance(piece.schedule, Queue):
                for name, nbytes in piece.schedule.regions(piece.pass_).items():
                    regions[name] = max(nbytes, regions.get(name, 0))
        return regions

    @property
    def passes(self) -> list[Pass]:
        return [piece.pass_ for piece in self.scheduled]

    @property
    def cost(self) -> float:
        arrays = sum(self.scratch.values()) / self.scheduled[-1].pass_.target.layout.nbytes
        return sum(piece.cost for piece in self.scheduled) * (
            1 + _PRICE_OF_SCRATCH * min(arrays, 1)
        )


def policy_for(problem: Problem, limits: Limits) -> Policy:
    if limits.is_cpu:
        return CpuPolicy(limits, problem.precision)
    from fusefft.planning.gpu.policy import GpuPolicy  # a first CPU call need not wait for it

    return GpuPolicy(limits, problem.precision)


def plan_problem(problem: Problem, limits: Limits) -> PlannedProblem:
    return candidate_plans(problem, policy_for(problem, limits))[0]


def candidate_plans(problem: Problem, policy: Policy, slack: float = 1.0) -> list[PlannedProblem]:
    """The plans met while improving one decision at a time, cheapest first.

    Args:
        slack: Plans that cost this many times the best so far may be left out.
    """
    found: list[PlannedProblem] = []

    def attempt(frame: Frame, decisions: Mapping[Question, Method]) -> tuple[float, Frame, Recipes]:
        recipes = Recipes(policy, frame.spacings, decisions)
        bound = slack * min((result.cost for result in found), default=math.inf)
        result = plan_with(frame, recipes, policy, bound)
        found.extend([result] if result else [])
        return result.cost if result else math.inf, frame, recipes

    first = Frame(problem)
    # On a GPU the order of the axes decides whether a tile's first and last steps are coalesced.
    turns = range(1, min(len(first.axes), 3)) if not policy.limits.is_cpu else ()
    frames = [first, *(Frame(problem, turn) for turn in turns)]
    best = min((attempt(frame, {}) for frame in frames), key=itemgetter(0))
    settled: set[Question] = set()
    while question := next((q for q in _open_questions(best[2]) if q not in settled), None):
        if found and len(settled) >= _MOST_QUESTIONS:
            break
        settled.add(question)
        _, frame, recipes = best
        choices = [{**recipes.decisions, question: m} for m in recipes.options[question][1:]]
        best = min([best, *(attempt(frame, each) for each in choices)], key=itemgetter(0))
    return sorted(found, key=lambda result: result.cost)


def _open_questions(recipes: Recipes) -> list[Question]:
    return [question for question, methods in recipes.options.items() if len(methods) > 1]


def whole_pass(frame: Frame, recipes: Recipes) -> Pass:
    """The problem as one pass, which need not fit anywhere."""
    problem, chain = frame.problem, tuple(frame.chain(recipes))
    ends = frame.source, chain, frame.target
    return Pass(*ends, problem.precision, problem.parameters, batch=frame.batch)


def plan_with(
    frame: Frame, recipes: Recipes, policy: Policy, bound: float
) -> PlannedProblem | None:
    pieces = cut(whole_pass(frame, recipes), policy.candidates, policy.floor, bound)
    if not pieces:
        return None
    decisions = {q: recipes.decisions.get(q, methods[0]) for q, methods in recipes.options.items()}
    steps, scratch = settle(frame.problem, [piece.pass_ for piece in pieces])
    ways = [policy.candidates(step) for step in steps]  # the real buffers may lie otherwise
    if not all(ways):
        return None
    return PlannedProblem(frame.turn, decisions, tuple(each[0] for each in ways), scratch)


def settle(problem: Problem, steps: Sequence[Pass]) -> tuple[list[Pass], dict[str, int]]:
    """Trial passes with their buffers, and the bytes of the scratch that those need."""
    steps = list(steps)
    if buffers.needs_final_copy(problem, steps):
        target = steps[-1].target
        rest = packed_port("scratch", target.signal, target.byte_strides, problem.precision)
        copy = replace(steps[-1], source=rest, operations=(COPY,))
        steps[-1:] = [replace(steps[-1], target=rest), copy]
    steps, scratch = buffers.assign(problem, steps)
    if problem.overflow is not Overflow.IGNORE:
        scratch[peak.PEAK] = 4 * peak.PEAK_SLOTS
    return steps, scratch
