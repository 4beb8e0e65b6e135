"""Defines the statements of a GPU kernel, which has blocks and threads.

Expressions are evaluated where a statement first needs them, and only once. Every thread of a
block must reach each Barrier and Shuffle, so an If round one must be alike for all of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal

from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer, Write
from fusefft.ir.node import Expr
from fusefft.ir.real import Real
from fusefft.ir.scalar import Scalar

THREAD, BLOCK, RANK, TILE = "thread", "block", "rank", "tile"
"""The variables that the hardware sets, and the buffer that is a block's on-chip memory."""


@dataclass(frozen=True)
class Statement:
    def expressions(self) -> list[Expr]:
        return [v for f in fields(self) if isinstance(v := getattr(self, f.name), Expr)]


@dataclass(frozen=True)
class Evaluate(Statement):
    """Fixes the moment of loads: before a barrier, before stores, or early, to overlap."""

    values: Sequence[Expr]

    def expressions(self) -> list[Expr]:
        return list(self.values)


@dataclass(frozen=True)
class Store(Statement):
    """Writes to distinct places, which may be merged and reordered."""

    writes: Sequence[Write]

    def expressions(self) -> list[Expr]:
        return [part for write in self.writes for part in (write.position, write.value)]


@dataclass(frozen=True)
class Prefetch(Statement):
    """Asks for the line that holds a scalar to be brought into the cache. It changes no result."""

    buffer: Buffer
    position: Int


@dataclass(frozen=True)
class If(Statement):
    condition: Bool
    body: Sequence[Statement]


@dataclass(frozen=True)
class Loop(Statement):
    variable: Int
    start: Int
    stop: Int
    step: Int
    body: Sequence[Statement]


@dataclass(frozen=True)
class Barrier(Statement):
    """Synchronises the block, or the cluster in two halves: each "arrive" needs its "wait".

    "start" is an "arrive" that orders no memory: it only says that the block is running.
    """

    kind: Literal["block", "start", "arrive", "wait"] = "block"


@dataclass(frozen=True)
class Declare(Statement):
    """Defines a variable. An accumulator may be read only after the last change to it."""

    variable: Real | Int
    value: Real | Int


@dataclass(frozen=True)
class Accumulate(Statement):
    """Raises `variable` to `value`, unless that is NaN."""

    variable: Real
    value: Real


@dataclass(frozen=True)
class AddTo(Statement):
    variable: Real
    value: Real


@dataclass(frozen=True)
class Shuffle(Statement):
    """Defines `variable` as the `value` of the subgroup's thread whose number is xor `mask`."""

    variable: Real
    value: Real
    mask: int


@dataclass(frozen=True)
class Atomic(Statement):
    """Something done to one unsigned 32-bit word that all blocks share."""

    buffer: Buffer
    position: Int


@dataclass(frozen=True)
class AtomicMax(Atomic):
    """Raises the word to the top 32 bits of `value`, which is not negative."""

    value: Real


@dataclass(frozen=True)
class CountDone(Atomic):
    """Adds one, after all that this thread has written or seen written."""


@dataclass(frozen=True)
class AwaitCount(Atomic):
    """Waits until the word has reached `count`, and sees what was written before that."""

    count: int


@dataclass(frozen=True)
class Kernel:
    """A GPU function, whose arguments are its global buffers and the variables it leaves free.

    Attributes:
        blocks: How many blocks should fit on one core, which caps the registers.
        fp64: Whether the device has double precision.
    """

    name: str
    body: Sequence[Statement]
    precision: Scalar
    threads: int
    blocks: int = 1
    shared_bytes: int = 0
    cluster: int = 1
    fp64: bool = True


def guarded(condition: Bool, body: Sequence[Statement]) -> list[Statement]:
    if condition is FALSE or not body:
        return []
    return list(body) if condition is TRUE else [If(condition, body)]


def flattened(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, If | Loop):
            yield from flattened(statement.body)
