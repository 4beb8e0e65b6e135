"""Puts the planner's parts together: chain, cut and buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow, Problem
from fusefft.model.schedule import Queue
from fusefft.planning import buffers
from fusefft.planning.chain import COPY, Frame
from fusefft.planning.cpu import CpuPolicy
from fusefft.planning.cutting import Piece, cut, packed_port
from fusefft.planning.gpu.policy import GpuPolicy
from fusefft.planning.gpu.queues import queue_regions
from fusefft.planning.recipes import Method, Methods, Question, Recipes


class Policy(Methods, Protocol):
    def ways(self, step: Pass) -> list[Piece[Any]]:
        """How a trial pass could run, cheapest first; empty if it does not fit."""


@dataclass(frozen=True)
class Outline:
    """A plan before anything is compiled.

    Attributes:
        pieces: The passes in order, with their ports settled.
        scratch: The bytes of each part of the workspace that lies between passes.
    """

    decisions: Mapping[Question, Method]
    pieces: tuple[Piece[Any], ...]
    scratch: Mapping[str, int]

    @property
    def regions(self) -> dict[str, int]:
        """All parts of the workspace."""
        regions = dict(self.scratch)
        for piece in self.pieces:
            if isinstance(piece.way, Queue):
                for name, nbytes in queue_regions(piece.step, piece.way).items():
                    regions[name] = max(nbytes, regions.get(name, 0))
        return regions

    @property
    def passes(self) -> list[Pass]:
        return [piece.step for piece in self.pieces]

    @property
    def cost(self) -> float:
        return sum(piece.cost for piece in self.pieces)


def policy_for(problem: Problem, limits: Limits) -> Policy:
    if limits.is_cpu:
        return CpuPolicy(limits, problem.precision)
    return GpuPolicy(limits, problem.precision)


def outline(problem: Problem, limits: Limits) -> Outline:
    return outlines(problem, policy_for(problem, limits))[0]


def outlines(problem: Problem, policy: Policy) -> list[Outline]:
    """The plans met while improving one decision at a time, cheapest first."""
    frame = Frame(problem)
    found: list[Outline] = []
    settled: set[Question] = set()

    def attempt(decisions: Mapping[Question, Method]) -> tuple[float, Recipes]:
        recipes = Recipes(policy, frame.contiguous, decisions)
        result = outline_from(frame, recipes, policy)
        if result:
            found.append(result)
        return result.cost if result else float("inf"), recipes

    best = attempt({})
    while question := next((q for q in best[1].options if q not in settled), None):
        settled.add(question)
        recipes = best[1]
        others = [
            attempt({**recipes.decisions, question: m}) for m in recipes.options[question][1:]
        ]
        best = min([best, *others], key=lambda attempted: attempted[0])
    return sorted(found, key=lambda result: result.cost)


def outline_from(frame: Frame, recipes: Recipes, policy: Policy) -> Outline | None:
    problem = frame.problem
    chain = tuple(frame.chain(recipes))
    whole = Pass(
        frame.source, chain, frame.target, problem.precision, problem.parameters, batch=frame.batch
    )
    pieces = cut(whole, policy.ways)
    if not pieces:
        return None
    decisions = {q: recipes.decisions.get(q, methods[0]) for q, methods in recipes.options.items()}
    steps, scratch = settle(problem, [piece.step for piece in pieces])
    ways = [policy.ways(step) for step in steps]  # the real buffers may lie otherwise
    return Outline(decisions, tuple(each[0] for each in ways), scratch) if all(ways) else None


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
