"""Works out who sends what to whom in an exchange, and in which round, for one rank alone.

A stage's boxes are cut into chunks of whole lines. Round r brings every box its chunk r, which is
then transformed while the next round is under way.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from fusefft.distributed.boxes import Box, Distribution
from fusefft.distributed.stage import Stage
from fusefft.distributed.views import BoxView, views_of

ROUNDS = 16
FEWEST_CHUNKS = 7
SMALLEST_CHUNK, SMALLEST_MESSAGE = 1 << 20, 1 << 16
MOST_MESSAGES = 4096
"""To one box. Rather than pass these bounds, an exchange takes half the rounds, or just one."""


class Move(NamedTuple):
    """Takes elements from box `sender` of one distribution to box `receiver` of the next.

    Attributes:
        given, taken: The same box of the exchange's space, as the sender and the receiver see it.
    """

    round: int
    receiver: int
    sender: int
    given: BoxView
    taken: BoxView


def worthwhile_rounds(previous: Distribution, stage: Stage) -> int:
    """Return the rounds of an exchange, which are one or many.

    With only a few, the two under way would take more memory than a single one.
    """
    distribution, exchange = stage.distribution, stage.exchange
    assert exchange is not None
    largest = max(distribution.boxes, key=lambda box: box.size)
    senders = previous.filled if exchange.given or exchange.taken else previous.meeting(largest)
    nbytes = largest.size * stage.problem.source.element_bytes
    smallest = max(SMALLEST_CHUNK, SMALLEST_MESSAGE * len(senders))
    for rounds in (ROUNDS, ROUNDS // 2):
        is_cheap = nbytes >= rounds * smallest and rounds * len(senders) <= MOST_MESSAGES
        if is_cheap and len(chunks(stage, largest, rounds)) >= FEWEST_CHUNKS:
            return rounds
    return 1


def chunks(stage: Stage, box: Box, rounds: int) -> list[Box]:
    """Cut a box into at most `rounds` chunks, along the slowest axis that will do."""
    assert stage.exchange is not None
    order = range(len(box.lower)) if stage.exchange.taken else stage.exchange.order
    lines = [axis for axis in order if axis not in stage.problem.axes]
    if rounds == 1 or not lines:
        return [box]
    shape = box.shape
    axis = max(lines, key=lambda axis: min(shape[axis], rounds))
    step, end = -(-shape[axis] // rounds), box.upper[axis]
    return [box.along(axis, at, min(at + step, end)) for at in range(box.lower[axis], end, step)]


def moves(previous: Distribution, stage: Stage, rounds: int, rank: int) -> list[Move]:
    """Return the moves that start or end on `rank`. Two ranks list theirs in the same order."""
    distribution, exchange = stage.distribution, stage.exchange
    assert exchange is not None
    is_plain = exchange.given is None and exchange.taken is None

    def partners(own: Distribution, other: Distribution) -> Iterable[tuple[int, int]]:
        for number in own.on_rank(rank):
            if (box := own.boxes[number]).size:
                for partner in other.meeting(box) if is_plain else other.filled:
                    yield number, partner

    @cache
    def offered(sender: int) -> list[BoxView]:
        return views_of(previous.boxes[sender], exchange.given)

    @cache
    def wanted(receiver: int) -> list[tuple[int, BoxView]]:
        cut = enumerate(chunks(stage, distribution.boxes[receiver], rounds))
        return [(round, view) for round, chunk in cut for view in views_of(chunk, exchange.taken)]

    pairs = set(partners(distribution, previous))
    pairs |= {(to, own) for own, to in partners(previous, distribution)}
    return [
        Move(round, receiver, sender, given.cut(shared), taken.cut(shared))
        for receiver, sender in sorted(pairs)
        for round, taken in wanted(receiver)
        for given in offered(sender)
        if (shared := given.box.meet(taken.box))
    ]
