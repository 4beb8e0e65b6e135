"""Cuts a chain into passes. It looks at what fits and what it costs, never at names."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Generic, TypeVar

from fusefft.algorithms.fourstep import natural_order
from fusefft.ir.memory import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import (
    Operation,
    Signal,
    Strides,
    is_anchor,
    signals,
)
from fusefft.model.passes import Pass, Port

Way = TypeVar("Way")

MOST_ANCHORS = 12
"""In one piece. It keeps kernels quick to compile, and the search linear in the chain."""


@dataclass(frozen=True)
class Piece(Generic[Way]):
    """A trial pass, with a way to run it and what that would cost."""

    step: Pass
    way: Way
    cost: float


def cut_points(chain: Sequence[Operation]) -> list[int]:
    """Both ends, and between two anchors the first operation that rides on the second."""
    anchors = [place for place, operation in enumerate(chain) if is_anchor(operation)]
    points = [next(at for at in count(after + 1) if chain[at].leads) for after in anchors[:-1]]
    return [0, *points, len(chain)]


def packed_port(name: str, signal: Signal, order: Strides, precision: Scalar) -> Port:
    """Scratch without gaps, whose dimensions lie in the same order as the strides of `order`."""
    dims = tuple(sorted(signal.shape, key=lambda dim: -abs(order[dim]) or -math.inf))
    shape = [signal.shape[dim] for dim in dims]
    return Port(name, dims, Layout.contiguous(shape, precision, signal.is_complex))


def trial_ports(whole: Pass, points: Sequence[int]) -> list[Port]:
    """What memory would look like at each point, if it were scratch of its own."""
    ports, chain = [whole.source], whole.operations
    between = signals(whole.source.signal, chain)
    for start, end in pairwise(points[:-1]):
        order = natural_order(ports[-1].byte_strides, chain[start:end])
        ports.append(packed_port("scratch", between[end], order, whole.precision))
    return [*ports, whole.target]


def cut(
    whole: Pass,
    ways: Callable[[Pass], list[Piece[Way]]],
    floor: Callable[[Pass], float],
    bound: float = math.inf,
) -> list[Piece[Way]]:
    """The cheapest cut of `whole`, a pass that need not fit; empty if none is under `bound`.

    Args:
        ways: How a trial pass could run, cheapest first; empty if it does not fit.
        floor: Quickly, a cost that none of those ways is under.
    """
    chain = whole.operations
    points = cut_points(chain)
    ports, end = trial_ports(whole, points), len(points) - 1
    reached: dict[int, float] = {end: bound}
    best: list[Piece[Way]] = []

    def trial(first: int, last: int) -> Pass:
        operations = chain[points[first] : points[last]]
        return replace(whole, source=ports[first], operations=operations, target=ports[last])

    def extend(first: int, pieces: list[Piece[Way]], cost: float) -> None:
        """Longest passes first: they tend to win, and then bound the rest away unpriced."""
        for last in range(min(end, first + MOST_ANCHORS), first, -1):
            step, rest = trial(first, last), floor(trial(last, end)) if last < end else 0
            limit = min(reached.get(last, math.inf), reached[end] - rest)
            for piece in ways(step)[:1] if cost + floor(step) < limit else ():
                if cost + piece.cost < limit:
                    reached[last] = cost + piece.cost
                    if last == end:
                        best[:] = [*pieces, piece]
                    else:
                        extend(last, [*pieces, piece], reached[last])

    extend(0, [], 0.0)
    return best
