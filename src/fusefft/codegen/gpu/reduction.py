"""Reduces values to their maximum across threads.

Values are widened before they get here, every thread takes part, if only with the neutral
element, and the subgroup's width comes from the limits: no lane is ever read that did not write.
"""

from __future__ import annotations

import math
from functools import reduce

from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer, Space, Write
from fusefft.ir.real import Real, call
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import TILE, Barrier, Evaluate, Shuffle, Statement, Store
from fusefft.model.limits import Limits


class SubgroupReducer:
    """Reduces over each subgroup of a block. The results hold in the threads that `leads` picks."""

    def __init__(self, thread: Int, precision: Scalar, limits: Limits) -> None:
        self.thread, self.precision = thread, precision
        self.threads = thread.high + 1
        self.lanes = math.gcd(self.threads, limits.subgroup)
        self.shuffles = limits.shuffles and self.lanes == limits.subgroup
        self.statements: list[Statement] = []

    @property
    def shared_bytes(self) -> int:
        return 0 if self.shuffles else self.threads * self.precision.size

    @property
    def leads(self) -> Bool:
        return (self.thread % self.lanes).equals(0)

    def maximum(self, value: Real) -> Real:
        if self.shuffles:
            for bit in range(self.lanes.bit_length() - 1):
                other = value.make("var", data=f"lane{len(self.statements)}")
                self.statements.append(Shuffle(other, value, 1 << bit))
                value = call("fmax", value, other)
            return value
        tile = Buffer(TILE, self.precision, self.precision.size, Space.SHARED)
        epoch = -1 - len(self.statements)
        first = self.thread // self.lanes * self.lanes
        values = [value.make("load", (first + lane,), (tile, epoch)) for lane in range(self.lanes)]
        result = reduce(lambda a, b: call("fmax", a, b), values)
        self.statements += [Barrier(), Store([Write(tile, self.thread, value)]), Barrier()]
        self.statements.append(Evaluate([result]))
        return result
