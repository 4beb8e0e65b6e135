"""Defines the CPU kernel that the generator hands to the engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import Routine, variable
from fusefft.ir.memory import ConstantTable

# Values that the driver sets, beside the run's own and the tile's coordinates.
SCRATCH = "own_scratch"
TILE_SOURCE, TILE_TARGET = "tile_source", "tile_target"
NEXT_SOURCE, NEXT_TARGET = "next_source", "next_target"


class Template(Protocol):
    """Describes, in a small hashable value, a routine that no length or stride affects."""

    def __hash__(self) -> int: ...

    def routine(self) -> Routine: ...


class Relative(NamedTuple):
    """Names a value that is known when the tile runs, plus a number (of bytes, for an address)."""

    name: str
    addend: int = 0


Binding = int | Int | Relative | ConstantTable
"""An Int is in terms of sizes."""


@dataclass(frozen=True)
class RoutineCall:
    """Calls a routine. An input with no binding gets the value of its own name.

    Attributes:
        rounds: Of its innermost loop in all, if that loop can fetch the next tile.
    """

    routine: Routine | Template
    bindings: Mapping[str, Binding] = field(default_factory=dict)
    rounds: int = 0


class GridAxis(NamedTuple):
    """Describes one axis of the grid of tiles. Its strides, in bytes, lead to a tile's data."""

    extent: Int | int
    source_stride: Int | int = 0
    target_stride: Int | int = 0


@dataclass(frozen=True)
class CpuKernel:
    """Lists the calls that transform one tile, and the grid of tiles to repeat them over.

    Attributes:
        grid: Fastest first, and never empty.
        tile_work: Roughly the nanoseconds that a tile takes.
    """

    grid: Sequence[GridAxis]
    calls: Sequence[RoutineCall]
    scratch_bytes: int
    tile_work: int
    explanation: str


def coordinate_name(axis: int) -> str:
    return f"tile{axis}"


def coordinate(axis: int, extent: Int | int) -> Int:
    """Return the variable that holds the running tile's position along an axis of the grid."""
    return variable(coordinate_name(axis), 0, as_int(extent).high - 1)
