"""Puts the planner's parts together: chain, cut and buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from fusefft.model import peak
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow, Problem
from fusefft.planning import buffers
from fusefft.planning.chain import COPY, Frame
from fusefft.planning.cpu import CpuPolicy
from fusefft.planning.cutting import Piece, cut, packed_port
from fusefft.planning.recipes import Method, Methods, Question, Recipes


class Policy(Methods, Protocol):
    def ways(self, step: Pass) -> list[Piece[Any]]:
        """How a trial pass could run; empty if it does not fit."""


@dataclass(frozen=True)
class Outline:
    """A plan before anything is compiled.

    Attributes:
        pieces: The passes in order, with their ports settled.
        regions: The bytes of each part of the workspace that the passes name.
    """

    decisions: Mapping[Question, Method]
    pieces: tuple[Piece[Any], ...]
    regions: Mapping[str, int]

    @property
    def passes(self) -> list[Pass]:
        return [piece.step for piece in self.pieces]

    @property
    def cost(self) -> float:
        return sum(piece.cost for piece in self.pieces)


def policy_for(problem: Problem, limits: Limits) -> Policy:
    return CpuPolicy(limits, problem.precision)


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
    whole = Pass(frame.source, chain, frame.target, problem.precision, problem.parameters)
    pieces = cut(whole, policy.ways)
    if not pieces:
        return None
    decisions = {q: recipes.decisions.get(q, methods[0]) for q, methods in recipes.options.items()}
    return settle(problem, decisions, pieces, policy)


def settle(
    problem: Problem,
    decisions: Mapping[Question, Method],
    pieces: Sequence[Piece[Any]],
    policy: Policy,
) -> Outline:
    """Give trial passes their buffers."""
    pieces = list(pieces)
    if buffers.needs_final_copy(problem, [piece.step for piece in pieces]):
        last = pieces[-1].step
        target = last.target
        rest = packed_port("scratch", target.signal, target.byte_strides, problem.precision)
        pieces[-1] = replace(pieces[-1], step=replace(last, target=rest))
        pieces.append(policy.ways(Pass(rest, (COPY,), target, problem.precision))[0])
    steps, regions = buffers.assign(problem, [piece.step for piece in pieces])
    if problem.overflow is not Overflow.IGNORE:
        regions[peak.PEAK] = 4 * peak.PEAK_SLOTS
    settled = tuple(replace(piece, step=step) for piece, step in zip(pieces, steps, strict=True))
    return Outline(decisions, settled, regions)
