"""Supplies roots of unity for all lanes at once, without a gather.

Where an exponent is a + b * lane, the root is w^a, which the lanes share, times a row of a table
that holds w^(b * lane) for each b.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fusefft.algorithms.roots import Array, Roots, unit_roots
from fusefft.codegen.environment import TableEnvironment
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import lane, lane_order
from fusefft.ir.memory import Buffer, ConstantTable, load_real
from fusefft.ir.node import walk
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar

_MOST_ROWS = 1 << 16


@dataclass(frozen=True)
class LaneRoots:
    """Tabulates, for each row, the real parts of w^(row * step * lane), then the imaginary ones."""

    order: int
    rows: int
    step: int
    lanes: Sequence[int]

    @property
    def count(self) -> int:
        return self.rows * len(self.lanes)

    def values(self, precision: Scalar) -> Array:
        rows = np.arange(self.rows, dtype=np.int64) * self.step % self.order
        return in_vectors(np.outer(rows, self.lanes), self.order, precision)


@dataclass(frozen=True)
class Planes:
    """Stores another table's real parts and then its imaginary ones, which needs no shuffle."""

    table: ConstantTable

    @property
    def count(self) -> int:
        return self.table.count

    def values(self, precision: Scalar) -> Array:
        values = self.table.values(precision)
        planes: Array = np.concatenate([values.real, values.imag]).view(values.dtype)
        return planes


def in_vectors(exponents: Array, order: int, precision: Scalar) -> Array:
    """Return each row's roots as a vector of real parts and a vector of imaginary parts."""
    roots = unit_roots(exponents.ravel(), order, precision).reshape(exponents.shape)
    return np.stack([roots.real, roots.imag], axis=-2).ravel().view(roots.dtype)


@dataclass
class VectorEnvironment(TableEnvironment):
    """Gives operations their roots and tables in a form that vector loads can read.

    Attributes:
        own: The `lane` or the `paired_lane` that indices are in terms of.
    """

    own: Int = field(kw_only=True)

    def root(self, order: int, first: Int, second: Int | None = None) -> Complex:
        factors = [first, as_int(1) if second is None else second]
        shared, varying = sorted(factors, key=self._varies)
        step, lanes = dict(varying.terms).get(self.own, 0), self.own.high + 1
        start = varying - self.own * step
        if not step or self._varies(shared) or self._varies(start) or shared.high >= _MOST_ROWS:
            return super().root(order, first, second)
        table = LaneRoots(order, shared.high + 1, step, lane_order(self.own))
        buffer = Buffer("", self.precision, self.precision.size, table=table)
        row = shared * (2 * lanes) + lane(lanes)
        by_lane = Complex(load_real(buffer, row), load_real(buffer, row + lanes))
        return super().root(order, shared, start) * by_lane

    def lookup(self, table: ConstantTable, position: Int) -> Complex:
        if isinstance(table, Roots) and position.op == "const":
            return self.root(table.order, position * table.step + table.start)
        if not self._varies(position):
            return super().lookup(table, position)
        buffer = Buffer("", self.precision, self.precision.size, table=Planes(table))
        return Complex(load_real(buffer, position), load_real(buffer, position + table.count))

    def _varies(self, number: Int) -> bool:
        return self.own in walk([number])
