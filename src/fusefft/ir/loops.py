"""Defines a CPU routine's statements: loops round stores, which run on every vector lane.

An expression is written for one lane. It may depend on `lane(width)`, and on nothing else that
differs between lanes, so a printer can read an address's stride across the lanes off its terms.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer, Write
from fusefft.ir.real import Real
from fusefft.ir.scalar import Scalar

LANE = "lane"


def variable(name: str, low: int, high: int) -> Int:
    """Make a variable, even for one value, so that the code is alike for all extents."""
    return Int.make("var", data=(name, low, high))


def lane(width: int) -> Int:
    return variable(LANE, 0, width - 1)


def paired_lane(width: int, precision: Scalar) -> Int:
    """Number the lanes in the order that costs least for complex numbers stored as pairs.

    A shuffle is cheapest inside each 16 bytes. So those take half of their lanes from the first
    vector of pairs, and half from the second. An address may use this or `lane`, but not both.
    """
    half = 8 // precision.size
    starts = (first + at for at in range(0, width // 2, half) for first in (0, width // 2))
    order = tuple(start + at for start in starts for at in range(half))
    return Int.make("var", data=(LANE, 0, width - 1, order))


def lane_order(node: Int) -> Sequence[int]:
    """Return the value in each lane of a `lane` or a `paired_lane`."""
    order: Sequence[int] = node.data[3] if node.data[3:] else range(node.high + 1)
    return order


class Carried(NamedTuple):
    """A variable that each lane takes from one turn of a loop to the next, and past its end."""

    variable: Real
    initial: Real
    following: Real


@dataclass(frozen=True)
class CountedLoop:
    """Repeats `body` while `counter` runs from zero to below `count`, which is at least one."""

    counter: Int
    count: Int
    body: Sequence[Statement]
    carried: Sequence[Carried] = ()


@dataclass(frozen=True)
class Let:
    """Names a value that all lanes share."""

    variable: Int
    value: Int


@dataclass(frozen=True)
class Cases:
    """Runs the first body whose variable's bounds admit `value`, with that variable set to it."""

    value: Int
    cases: Sequence[tuple[Int, Sequence[Statement]]]
    otherwise: Sequence[Statement]


@dataclass(frozen=True)
class Stores:
    """Guarded writes in no particular order. They follow the loads of their own values."""

    writes: Sequence[tuple[Write, Bool]]


@dataclass(frozen=True)
class Peak:
    """Raises the first word of `buffer` to the key of `value`: see model.peak."""

    buffer: Buffer
    value: Real
    guard: Bool = TRUE


@dataclass(frozen=True)
class Prefetch:
    """Asks for a cache line. The position may lie outside the buffer.

    Attributes:
        is_near: Whether it is to come into the first cache, and not only the outer ones.
    """

    buffer: Buffer
    position: Int
    is_near: bool = False


Statement = CountedLoop | Let | Cases | Stores | Peak | Prefetch


@dataclass(frozen=True)
class Routine:
    """A CPU function, whose arguments are its buffers and the variables that nothing sets.

    Attributes:
        lifts_constants: Whether lengths, strides and offsets become arguments too, so that one
            compiled routine serves many shapes.
        is_trivial: Whether it does so little that only the time to compile it matters.
        fuses: Whether a constant multiple may be fused into several sums, and so be rounded
            differently in each. A callback's t - floor(t) must see one t.
    """

    precision: Scalar
    lanes: int
    body: Sequence[Statement]
    lifts_constants: bool = False
    is_trivial: bool = False
    fuses: bool = False
