"""Finds the batch axis whose neighbouring lines a problem combines, so that it can be open.

Such an axis counts the frames of an average or of an overlap-add. See algorithms.line_groups.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fusefft.algorithms.elementwise import Terms
from fusefft.algorithms.line_groups import MOST_LINES, places_in_groups, stencil_offsets
from fusefft.ir.integer import Int
from fusefft.ir.node import Expr, rewrite
from fusefft.model.problem import Aliasing, Combination, Problem


class Grouping(NamedTuple):
    """Says that along `axis` the transform `number` combines `lines` into `extent` elements.

    Each element starts `step` lines after the one before.
    """

    number: int
    combination: tuple[Combination, ...]
    axis: int
    lines: int
    extent: int
    step: int

    def extent_for(self, lines: int) -> int:
        return -(-lines // self.step) if self.step > 1 else self.extent + lines - self.lines

    def combination_for(self, lines: int, length: Int) -> tuple[Combination, ...]:
        """Move the positions' far end to a nominal count of lines. `length` is the true extent."""

        def moved(node: Expr, args: tuple[Any, ...]) -> Expr | None:
            return args[0].at_most(args[1] + lines - self.lines) if node.op == "min" else None

        return tuple(
            Combination(self.axis, tuple(rewrite(each.positions, moved)), length)
            if each.axis == self.axis
            else each
            for each in self.combination
        )


def grouping_of(problem: Problem) -> Grouping | None:
    """Look only at the last transform that mixes elements, as none may follow the groups."""
    chain = [*problem.earlier, problem]
    number = max((n for n, each in enumerate(chain) if each.axes or each.combination), default=0)
    moved = {a for t in chain[:number] for a in (*t.axes, *(c.axis for c in t.combination))}
    for axis, positions, _ in (combination := chain[number].combination):
        lines, extent = problem.source.shape[axis], chain[number].target.shape[axis]
        if axis in moved or extent == 1 or lines < MOST_LINES:
            continue
        terms = Terms("", extent, positions)
        step = len(set(places_in_groups(terms, lines)))
        step = step or int(extent >= MOST_LINES and bool(stencil_offsets(terms, lines)))
        if step and problem.aliasing is Aliasing.NONE:
            return Grouping(number, combination, axis, lines, extent, step)
    return None
