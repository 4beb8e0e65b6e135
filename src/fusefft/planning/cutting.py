"""Cuts a chain into passes. It looks at what fits and what it costs, never at names."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Generic, TypeVar

from fusefft.algorithms.fourstep import natural_order
from fusefft.ir.memory import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import (
    Gather,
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
    """Both ends, and between two anchors the place of the first Gather, or else of the second."""
    anchors = [place for place, operation in enumerate(chain) if is_anchor(operation)]
    points = [
        next(
            at
            for at in range(before + 1, after + 1)
            if at == after or isinstance(chain[at], Gather)
        )
        for before, after in pairwise(anchors)
    ]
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


def cut(whole: Pass, ways: Callable[[Pass], list[Piece[Way]]]) -> list[Piece[Way]]:
    """The cheapest cut of `whole`, a pass that need not fit; empty if there is none.

    Args:
        ways: How a trial pass could run, cheapest first; empty if it does not fit.
    """
    chain = whole.operations
    points = cut_points(chain)
    ports = trial_ports(whole, points)
    best: dict[int, tuple[float, list[Piece[Way]]]] = {0: (0.0, [])}
    for first in range(len(points) - 1):
        for last in range(first + 1, min(len(points), first + MOST_ANCHORS + 1)):
            if first not in best:
                break
            operations = chain[points[first] : points[last]]
            step = replace(whole, source=ports[first], operations=operations, target=ports[last])
            for piece in ways(step)[:1]:
                cost = best[first][0] + piece.cost
                if last not in best or cost < best[last][0]:
                    best[last] = cost, [*best[first][1], piece]
    return best.get(len(points) - 1, (0.0, []))[1]
