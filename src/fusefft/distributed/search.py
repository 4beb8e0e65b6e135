"""Finds the distributions that let every axis be transformed whole, in the fewest exchanges.

Each distribution transforms all the axes that are whole in it. The search runs over the counts of
a grid's parts, so it takes the same time for 4096 ranks as for 4.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import add
from typing import NamedTuple

from fusefft.distributed.boxes import Distribution, Shape, replaced
from fusefft.distributed.grids import Grid, largest_box, spread

Axes = frozenset[int]

_MOST_CUT_AXES = 6
_NEGLIGIBLE = 4096
"""Elements. No site is overloaded by so few."""


@dataclass(frozen=True)
class AxisOrder:
    """Lists the axes to transform, in phases that must follow each other, with their extents."""

    phases: tuple[Axes, ...]
    before: Shape
    after: Shape

    @property
    def axes(self) -> Axes:
        return frozenset().union(*self.phases)

    def ready(self, done: Axes) -> Axes:
        return next((phase - done for phase in self.phases if phase - done), frozenset())

    def advanced(self, done: Axes, whole: Axes) -> Axes:
        """Return the axes that are done after a stage in which the axes `whole` are whole."""
        while now := self.ready(done) & whole:
            done |= now
        return done

    def shape(self, done: Axes) -> Shape:
        return tuple(self.after[a] if a in done else n for a, n in enumerate(self.before))


class StageChoice(NamedTuple):
    """Names the axes to transform in one distribution, or, with None, one axis by four-step."""

    distribution: Distribution | None
    axes: Axes


class _Cost(NamedTuple):
    """Ranks a route, weightiest field first. The last two break ties in the customary way."""

    gross_overload: float = 0
    exchanges: float = 0
    overload: float = 0
    partners: float = 0
    distance: float = 0
    depth: float = 0


class _Redistribution(NamedTuple):
    """Leads to a new grid, by making the axis `freed` whole or from scratch, or to the target."""

    counts: Shape | None
    freed: int | None = None


def choose_stages(
    order: AxisOrder, source: Distribution, target: Distribution | None
) -> list[StageChoice]:
    """Choose stages from `source` on. The last is in `target` only if that saves an exchange."""
    done = order.advanced(frozenset(), source.whole_axes)
    found = [StageChoice(source, done)]
    if done == order.axes:
        return found
    grid, sites = Grid.of(source), source.sites
    from_slabs = len(source.shape) - len(source.whole_axes) == 1
    for counts, freed in _best_redistributions(order, source, grid, target, done):
        shape = order.shape(done)
        if counts is None:
            assert target is not None
            return [*found, StageChoice(target.resized(shape), order.axes - done)]
        if grid is None or freed is None:
            grid = Grid.even(shape, counts, sites)
        else:
            grid = grid.freed(freed, counts, shape)
        distribution = replace(grid.distribution(sites), from_slabs=from_slabs)
        found.append(StageChoice(distribution, order.advanced(done, _whole(counts, shape)) - done))
        done |= found[-1].axes
    return found


def _whole(counts: Shape, shape: Shape) -> Axes:
    return frozenset(axis for axis, count in enumerate(counts) if 1 in (count, shape[axis]))


def _best_redistributions(
    order: AxisOrder,
    source: Distribution,
    grid: Grid | None,
    target: Distribution | None,
    done: Axes,
) -> Sequence[_Redistribution]:
    sites, goal = len(source.sites), None if target is None else Grid.of(target)

    def to_target(counts: Shape | None) -> _Cost:
        if counts is None or goal is None:
            return _Cost(exchanges=1, partners=sites)
        partners = (-(-new // old) for new, old in zip(goal.counts, counts, strict=True))
        return _Cost(exchanges=1, partners=math.prod(partners))

    @cache
    def best(counts: Shape | None, done: Axes) -> tuple[_Cost, tuple[_Redistribution, ...]]:
        if done == order.axes:
            return _Cost() if target is None else to_target(counts), ()
        if target is not None and order.axes - done <= target.whole_axes:
            return to_target(counts), (_Redistribution(None),)
        shape, options = order.shape(done), []
        for move in _redistributions(order, counts, done, sites, source.from_slabs):
            assert move.counts is not None
            after = order.advanced(done, _whole(move.counts, shape))
            if after != done:
                later, moves = best(move.counts, after)
                cost = _Cost(*map(add, _cost(counts, move, shape, sites), later))
                options.append((cost, (move, *moves)))
        return min(options, key=lambda option: option[0])

    return best(grid and grid.counts, done)[1]


def _redistributions(
    order: AxisOrder, counts: Shape | None, done: Axes, sites: int, from_slabs: bool
) -> Iterator[_Redistribution]:
    shape = order.shape(done)
    ones = (1,) * len(shape)
    longest = sorted(sorted(range(len(shape)), key=lambda axis: -shape[axis])[:_MOST_CUT_AXES])
    waiting = [axis for axis in sorted(order.ready(done)) if counts is None or counts[axis] > 1]
    if counts is not None:
        for axis in waiting:
            others = [other for other in longest if other != axis]
            for cut in filter(None, [*([other] for other in others), others]):
                finer = spread(replaced(counts, axis, 1), counts[axis], cut, shape)
                yield _Redistribution(finer, axis)
    if len(shape) == 1:
        yield _Redistribution(ones)  # one site gathers the line
    cuts = [[axis for axis in longest if axis not in order.axes]]
    # Pencils stay pencils: two exchanges in rows and columns scale where one among all does not.
    if counts is None or len(counts) - counts.count(1) != 2 or not done or from_slabs:
        cuts += [[axis] for axis in longest]
        cuts += [[other for other in longest if other != axis] for axis in waiting]
    for cut in filter(None, cuts):
        yield _Redistribution(spread(ones, sites, cut, shape))


def _cost(counts: Shape | None, move: _Redistribution, shape: Shape, sites: int) -> _Cost:
    assert move.counts is not None
    load = (largest_box(shape, move.counts) - _NEGLIGIBLE) * sites / math.prod(shape)
    if counts is None or move.freed is None:
        cut = [axis for axis, count in enumerate(move.counts) if count > 1]
        partners, distance = sites, len(shape) * len(cut)
    else:
        cut = [axis for axis, count in enumerate(move.counts) if count > counts[axis]]
        partners, distance = counts[move.freed], sum(abs(axis - move.freed) for axis in cut)
    return _Cost(max(0, load - 2), 1, max(0, load - 1.25), partners, distance, sum(cut))
