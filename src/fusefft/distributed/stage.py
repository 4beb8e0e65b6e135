"""Defines a stage, in which data arrives in a distribution and every box is transformed alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fusefft.algorithms.roots import Roots
from fusefft.distributed.boxes import Box, Distribution, Shape
from fusefft.distributed.views import Numbering
from fusefft.ir.node import walk
from fusefft.model.problem import Overflow, Problem


@dataclass(frozen=True)
class Exchange:
    """Says how a stage gets its data from the results of the one before.

    Attributes:
        order: The axes of the exchange's space as they lie in a message, slowest first.
        given, taken: How those results, and the stage's own boxes, show up in that space.
        has_gaps: Whether the results leave parts of the boxes open, which are then zero.
    """

    order: Shape
    given: Numbering | None = None
    taken: Numbering | None = None
    has_gaps: bool = False


@dataclass(frozen=True, eq=False)
class Stage:
    """Describes one exchange and the local transforms after it, alike on every rank.

    Attributes:
        problem: The transform of the whole array. Of its layouts only shapes and types count.
        distribution: The boxes of its source. Each has all the problem's axes whole.
        exchange: None if each box lies within one result of the stage before, on the same site.
        tables: By slot, the constant parameters of callbacks that are not the user's.
    """

    problem: Problem
    distribution: Distribution
    exchange: Exchange | None = None
    tables: Mapping[int, Roots] = field(default_factory=dict)

    @cached_property
    def results(self) -> Distribution:
        return self.distribution.resized(self.problem.target.shape)

    def result_of(self, box: Box) -> Box:
        for axis in self.problem.axes:
            box = box.along(axis, 0, self.problem.target.shape[axis])
        return box

    @property
    def is_idle(self) -> bool:
        """Whether it leaves every element as it is."""
        problem = self.problem
        has_work = problem.axes or problem.load or problem.store or problem.scaled
        return not has_work and problem.overflow is Overflow.IGNORE

    @cached_property
    def slots(self) -> frozenset[int]:
        """Those of the array parameters that its callbacks read."""
        callbacks = filter(None, (self.problem.load, self.problem.spectral, self.problem.store))
        roots = [part for c in callbacks for part in (c.real, c.imag) if part is not None]
        return frozenset(node.data[0] for node in walk(roots) if node.op == "parameter")

    def needs(self, box: Box, shape: Shape, is_table: bool) -> Box:
        """Return the elements that the transform of `box` reads of a parameter."""
        needed = Box.whole(shape)
        for own, axis in enumerate(range(len(box.lower) - len(shape), len(box.lower))):
            if not is_table and shape[own] > 1 and axis not in self.problem.axes:
                needed = needed.along(own, box.lower[axis], box.upper[axis])
        return needed
