"""Gives each scratch buffer an offset, so that those never alive together share memory.

All of a device's scratch is then one allocation, which can fail only before any rank has begun.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fusefft.distributed.commands import Command, ScratchBuffer, buffers_of

_ALIGNMENT = 64


class Arena(NamedTuple):
    """Holds the offsets of one device's buffers, in the workspace or in memory that was lent."""

    nbytes: int
    own: dict[ScratchBuffer, int]
    borrowed: dict[ScratchBuffer, int]


class _Lifetime(NamedTuple):
    """Holds the first and the last command that use a buffer, and its size."""

    first: int
    last: int
    nbytes: int


def arena(commands: Sequence[Command], device: int, lent_bytes: int) -> Arena:
    """Place one device's scratch buffers, as many as possible in `lent_bytes` of the output."""
    lives: dict[ScratchBuffer, _Lifetime] = {}
    for number, command in enumerate(commands):
        for buffer in buffers_of(command):
            if isinstance(buffer, ScratchBuffer) and buffer.device == device and buffer.nbytes:
                first = lives[buffer].first if buffer in lives else number
                nbytes = -(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT
                lives[buffer] = _Lifetime(first, number, nbytes)
    candidates = {buffer: life for buffer, life in lives.items() if buffer.may_borrow}
    borrowed = _placed(candidates, lent_bytes // _ALIGNMENT * _ALIGNMENT)
    lives = {buffer: life for buffer, life in lives.items() if buffer not in borrowed}
    room = max((_alive(lives, life.first) for life in lives.values()), default=0)
    while len(own := _placed(lives, room)) < len(lives):
        room += -(-room // (64 * _ALIGNMENT)) * _ALIGNMENT
    return Arena(room, own, borrowed)


def _alive(lives: dict[ScratchBuffer, _Lifetime], moment: int) -> int:
    return sum(life.nbytes for life in lives.values() if life.first <= moment <= life.last)


def _placed(lives: dict[ScratchBuffer, _Lifetime], room: int) -> dict[ScratchBuffer, int]:
    """Return the offsets of the buffers that fit.

    Each lies against the neighbour that lasts longer, so that free space stays joined.
    """
    offsets: dict[ScratchBuffer, int] = {}
    forever = max((life.last for life in lives.values()), default=0) + 1
    taken = [(0, 0, forever), (room, room, forever)]
    for buffer, life in sorted(lives.items(), key=lambda item: (item[1].first, -item[1].last)):
        taken = sorted(span for span in taken if span[2] >= life.first)
        spots = []
        for (_, start, below_lasts), (end, _, above_lasts) in pairwise(taken):
            if end - start >= life.nbytes:
                spots += [(-below_lasts, start), (-above_lasts, end - life.nbytes)]
        if spots:
            offsets[buffer] = offset = min(spots)[1]
            taken.append((offset, offset + life.nbytes, life.last))
    return offsets
