"""Defines the commands of one rank. Each begins on a device once the earlier ones end there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fusefft.distributed.boxes import Site
from fusefft.distributed.regions import Region
from fusefft.distributed.stage import Stage
from fusefft.model.problem import Problem


@dataclass(eq=False)
class ScratchBuffer:
    """Scratch that lives from the first command that uses it to the last.

    Attributes:
        may_borrow: Whether it is done with before the output is written, and so may lie there.
    """

    device: int
    nbytes: int = 0
    may_borrow: bool = False


class Zero(NamedTuple):
    target: Region


class Copy(NamedTuple):
    """Copies within one device, between any two layouts of one shape."""

    source: Region
    target: Region


@dataclass(frozen=True, eq=False)
class LocalTransform:
    """Runs a transform, with its arrays and numbers under the names that kernels know."""

    stage: Stage
    problem: Problem
    arrays: Mapping[str, Region]
    numbers: Mapping[str, int]
    workspace: ScratchBuffer


class Message(NamedTuple):
    """Carries contiguous bytes. `source` or `target` is None if that end is on another rank."""

    sender: Site
    receiver: Site
    nbytes: int
    source: Region | None
    target: Region | None


@dataclass(frozen=True, eq=False)
class StartMessages:
    """Starts messages, whose memory must not be touched until they have been waited for."""

    stage: Stage
    messages: list[Message] = field(default_factory=list)


class WaitMessages(NamedTuple):
    start: StartMessages


class ReducePeak(NamedTuple):
    """Finds the peak of a narrow result over all ranks. `reruns` then store it, rescaled."""

    problem: Problem
    reruns: tuple[LocalTransform, ...]


Command = Zero | Copy | LocalTransform | StartMessages | WaitMessages | ReducePeak


def buffers_of(command: Command) -> Iterator[object]:
    match command:
        case Zero() | Copy():
            yield from (region.buffer for region in command)
        case LocalTransform():
            yield from (command.workspace, *(region.buffer for region in command.arrays.values()))
        case StartMessages():
            ends = (end for message in command.messages for end in (message.source, message.target))
            yield from (end.buffer for end in ends if end is not None)
        case WaitMessages():
            yield from buffers_of(command.start)
        case ReducePeak():
            yield from (buffer for run in command.reruns for buffer in buffers_of(run))


class Traffic(NamedTuple):
    """Counts messages and their bytes."""

    messages: int
    nbytes: int


def traffic(commands: Iterable[Command], rank: int, stage: Stage | None = None) -> Traffic:
    """Count what leaves the devices of a rank, on the way to one stage or to all."""
    sizes = [
        message.nbytes
        for command in commands
        if isinstance(command, StartMessages) and stage in (None, command.stage)
        for message in command.messages
        if message.sender.rank == rank and message.sender != message.receiver
    ]
    return Traffic(len(sizes), sum(sizes))
