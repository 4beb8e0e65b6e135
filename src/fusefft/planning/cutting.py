"""Cuts a chain into passes. It looks at what fits and what it costs, never at names."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Generic, TypeVar

from fusefft.algorithms.fourstep import natural_order
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import (
    Signal,
    Strides,
    is_anchor,
    signals,
)
from fusefft.model.passes import Pass, Port

ScheduleT = TypeVar("ScheduleT")

MOST_ANCHORS = 12
"""In one pass. It keeps kernels quick to compile, and the search linear in the chain."""


@dataclass(frozen=True)
class ScheduledPass(Generic[ScheduleT]):
    """Holds a pass, its schedule, and its predicted cost. On a CPU the schedule is None."""

    pass_: Pass
    schedule: ScheduleT
    cost: float


def packed_port(name: str, signal: Signal, order: Strides, precision: Scalar) -> Port:
    """Return scratch without gaps, whose dimensions lie in the order of the strides `order`."""
    dims = tuple(sorted(signal.shape, key=lambda dim: -abs(order[dim]) or -math.inf))
    shape = [signal.shape[dim] for dim in dims]
    return Port(name, dims, Layout.contiguous(shape, precision, signal.is_complex))


class CutPoints:
    """Numbers the points at which a pass may be cut, from 0 at its start to `end`.

    Between two anchors that is before the first operation that rides on the second. The signal
    there is taken to lie in scratch of its own.
    """

    def __init__(self, whole: Pass) -> None:
        chain = whole.operations
        anchors = [position for position, operation in enumerate(chain) if is_anchor(operation)]
        inner = [next(at for at in count(after + 1) if chain[at].leads) for after in anchors[:-1]]
        between, ports = signals(whole.source.signal, chain), [whole.source]
        for start, end in pairwise([0, *inner]):
            order = natural_order(ports[-1].byte_strides, chain[start:end])
            ports.append(packed_port("scratch", between[end], order, whole.precision))
        self.end = len(inner) + 1
        self._whole, self._points = whole, [0, *inner, len(chain)]
        self._ports = [*ports, whole.target]

    def between(self, first: int, last: int) -> Pass:
        operations = self._whole.operations[self._points[first] : self._points[last]]
        source, target = self._ports[first], self._ports[last]
        return replace(self._whole, source=source, operations=operations, target=target)


def cut(
    whole: Pass,
    candidates: Callable[[Pass], list[ScheduledPass[ScheduleT]]],
    lower_bound: Callable[[Pass], float],
    bound: float = math.inf,
) -> list[ScheduledPass[ScheduleT]]:
    """Return the cheapest cut of `whole`, which need not fit, or [] if none is under `bound`.

    Args:
        candidates: Gives the schedules of a pass, cheapest first; empty if it does not fit.
        lower_bound: Gives, quickly, a cost that none of those is under.
    """
    cuts = CutPoints(whole)
    end = cuts.end
    reached: dict[int, float] = {end: bound}
    best: list[ScheduledPass[ScheduleT]] = []

    def extend(first: int, scheduled: list[ScheduledPass[ScheduleT]], cost: float) -> None:
        """Try the longest passes first, which tend to win and so rule out the rest unpriced."""
        for last in range(min(end, first + MOST_ANCHORS), first, -1):
            pass_, rest = (
                cuts.between(first, last),
                lower_bound(cuts.between(last, end)) if last < end else 0,
            )
            limit = min(reached.get(last, math.inf), reached[end] - rest)
            for candidate in candidates(pass_)[:1] if cost + lower_bound(pass_) < limit else ():
                if cost + candidate.cost < limit:
                    reached[last] = cost + candidate.cost
                    if last == end:
                        best[:] = [*scheduled, candidate]
                    else:
                        extend(last, [*scheduled, candidate], reached[last])

    extend(0, [], 0.0)
    return best
