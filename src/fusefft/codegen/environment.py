"""Gives operations their tables, roots of unity and callback parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.algorithms.roots import LONGEST_TABLE, Roots, unit_root
from fusefft.codegen import memory
from fusefft.ir.boolean import Bool
from fusefft.ir.callback import AXIS_OF, COMBINED, Callback
from fusefft.ir.integer import Int
from fusefft.ir.memory import Buffer, ConstantTable, load_int, load_real
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, rewrite
from fusefft.ir.pair import Complex
from fusefft.ir.real import ZERO
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import Index


@dataclass
class TableEnvironment:
    """Looks every root up, in one table or as the product of two.

    Attributes:
        use: Tables of different uses are stored apart, so that no compiler keeps their entries in
            registers from one use to the next.
    """

    precision: Scalar
    parameters: Sequence[Layout | None]
    use: str = ""

    def root(self, order: int, first: Int, second: Int | None = None) -> Complex:
        exponent = first if second is None else first * second
        if exponent.op == "const":
            root = unit_root(exponent.offset, order)
            return Complex(ZERO + root.real, ZERO + root.imag)
        if exponent.high >= order:
            exponent %= order
        if order <= LONGEST_TABLE:
            return self.lookup(Roots(order, order), exponent)
        base = 1 << (order.bit_length() // 2)
        coarse, fine = divmod(exponent, base)
        coarse_root = self.lookup(Roots(order, -(-order // base), base), coarse)
        return coarse_root * self.lookup(Roots(order, base), fine)

    def lookup(self, table: ConstantTable, position: Int) -> Complex:
        buffer = Buffer(self.use, self.precision, 2 * self.precision.size, table=table)
        return Complex(load_real(buffer, position * 2), load_real(buffer, position * 2 + 1))

    def position(self, table: ConstantTable, position: Int, extent: int) -> Int:
        buffer = Buffer(self.use, Scalar.INT32, 4, table=table, bounds=(0, extent - 1))
        return load_int(buffer, position)

    def save_value(self, slot: int, index: Index, value: Complex, guard: Bool) -> None:
        raise NotImplementedError

    def saved_value(self, slot: int, index: Index) -> Complex:
        raise NotImplementedError

    def where(self, guard: Bool) -> TableEnvironment:
        return self

    def side_store(self, slot: int, index: Sequence[Int], value: Complex) -> None:
        raise NotImplementedError

    def invoke(
        self, callback: Callback, values: Sequence[Complex], index: Sequence[Int]
    ) -> Complex:
        def fetch(node: Expr, at: tuple[Int, ...]) -> Expr:
            slot, imag = node.data
            if slot != COMBINED:
                return self._fetch(node, at)
            return values[at[0].offset].imag if imag else values[at[0].offset].real

        for place, value in callback.side_stores:
            at = rewrite(place.args, lambda x, _: index[AXIS_OF[x]] if x in AXIS_OF else None)
            self.side_store(place.data[0], at, value.apply(values[0], index, fetch, self.precision))
        return callback.apply(values[0], index, fetch, self.precision)

    def _fetch(self, node: Expr, index: tuple[Int, ...]) -> Expr:
        slot, imag = node.data
        layout = self.parameters[slot]
        assert layout is not None
        if isinstance(node, Int):
            return memory.read_integer(parameter_name(slot), layout, index)
        value = memory.read_element(parameter_name(slot), layout, index, "", not layout.is_updated)
        return value.imag if imag else value.real
