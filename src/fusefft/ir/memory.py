"""Describes buffers of scalars, and the loads and stores that reach them."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from fusefft.ir.integer import HIGHEST, LOWEST, Int
from fusefft.ir.real import Real
from fusefft.ir.scalar import Scalar


class ConstantTable(Protocol):
    """Numbers computed at plan time. Equal tables hold equal numbers, and have equal `repr`."""

    @property
    def count(self) -> int: ...

    def values(self, precision: Scalar) -> np.ndarray[Any, Any]:
        """Compute a flat array: complex of that precision, or int32."""


class Space(Enum):
    GLOBAL = "global"
    SHARED = "shared"


@dataclass(frozen=True)
class Buffer:
    """Scalars at a kernel argument's address, or in a block's on-chip memory.

    Attributes:
        name: The argument's name; for a table, whatever tells its copies apart.
        alignment: The bytes to which element 0 is known to be aligned.
        table: What the engine must put there, if the buffer is the plan's own.
        bounds: The range of the values, if they are loaded as integers.
        cache: A hint: "stream" for data used once, "coherent" for data that another block of the
            same launch writes or reads.
        owner: For on-chip memory of another block of the cluster, that block's rank.
        is_read_only: Nothing writes this memory while the kernel runs, under any name.
    """

    name: str
    scalar: Scalar
    alignment: int
    space: Space = Space.GLOBAL
    table: ConstantTable | None = None
    bounds: tuple[int, int] = (LOWEST, HIGHEST)
    cache: str = ""
    owner: int | None = None
    is_read_only: bool = field(default=False, repr=False)  # the repr orders a sum's terms


class Write(NamedTuple):
    """A store of one scalar. The value is an Int exactly if the buffer holds no floats."""

    buffer: Buffer
    position: Int
    value: Real | Int


def load_real(buffer: Buffer, index: Int, epoch: int = 0) -> Real:
    """Load the scalar at `index` as a real. Loads of one `epoch` see the same contents."""
    return Real.make("load", (index,), (buffer, epoch))


def load_int(buffer: Buffer, index: Int, epoch: int = 0) -> Int:
    return Int.make("load", (index,), (buffer, epoch))
