"""What one rank does, in order. A step begins on a device once the earlier ones are done there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fusefft.distributed.boxes import Place
from fusefft.distributed.regions import Region
from fusefft.distributed.stage import Stage
from fusefft.model.problem import Problem


@dataclass(eq=False)
class Block:
    """Scratch that lives from the first step that uses it to the last.

    Attributes:
        may_borrow: Whether it is done with before the output is written, and so may lie there.
    """

    device: int
    nbytes: int = 0
    may_borrow: bool = False


class Zero(NamedTuple):
    target: Region


class Copy(NamedTuple):
    """Within one device, between any two layouts of one shape."""

    source: Region
    target: Region


@dataclass(frozen=True, eq=False)
class Run:
    """A transform, with its arrays and its own numbers under the names that kernels know."""

    stage: Stage
    problem: Problem
    arrays: Mapping[str, Region]
    numbers: Mapping[str, int]
    workspace: Block


class Message(NamedTuple):
    """Contiguous bytes. Of `source` and `target`, one is None if its end is on another rank."""

    sender: Place
    receiver: Place
    nbytes: int
    source: Region | None
    target: Region | None


@dataclass(frozen=True, eq=False)
class Start:
    """Sets messages off. Their memory is not to be touched until they are finished."""

    stage: Stage
    messages: list[Message] = field(default_factory=list)


class Finish(NamedTuple):
    start: Start


class Settle(NamedTuple):
    """The ranks agree on the peak of a 16-bit result. `reruns` then store it, rescaled."""

    problem: Problem
    reruns: tuple[Run, ...]


Step = Zero | Copy | Run | Start | Finish | Settle


def holders(step: Step) -> Iterator[object]:
    """The memory that a step uses."""
    match step:
        case Zero() | Copy():
            yield from (region.holder for region in step)
        case Run():
            yield from (step.workspace, *(region.holder for region in step.arrays.values()))
        case Start():
            ends = (end for message in step.messages for end in (message.source, message.target))
            yield from (end.holder for end in ends if end is not None)
        case Finish():
            yield from holders(step.start)
        case Settle():
            yield from (holder for run in step.reruns for holder in holders(run))


class Traffic(NamedTuple):
    messages: int
    nbytes: int


def traffic(steps: Iterable[Step], rank: int, stage: Stage | None = None) -> Traffic:
    """What leaves the devices of a rank, on the way to one stage or to all."""
    sizes = [
        message.nbytes
        for step in steps
        if isinstance(step, Start) and stage in (None, step.stage)
        for message in step.messages
        if message.sender.rank == rank and message.sender != message.receiver
    ]
    return Traffic(len(sizes), sum(sizes))
