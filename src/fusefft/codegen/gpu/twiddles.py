"""Computes a butterfly's twiddles from a few table entries and their products.

The values of one butterfly need w^(a b), w^((a + s) b), w^((a + 2s) b) and so on. Looking up
w^(s b), w^(2s b), w^(4s b), ... and multiplying for the rest takes a fraction of the loads, and
no root is more than a few roundings from exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fusefft.algorithms.roots import LONGEST_TABLE, Roots
from fusefft.codegen.environment import TableEnvironment
from fusefft.codegen.gpu.saved_values import SavedValues
from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.integer import Int, as_int
from fusefft.ir.names import parameter_name
from fusefft.ir.pair import COMPLEX_ZERO, Complex
from fusefft.model.operations import Element, Index
from fusefft.model.passes import Port


@dataclass
class _Progression:
    """Notes the first exponent that was asked for, and the step to the next."""

    start: int
    step: int = 0


@dataclass
class PowerEnvironment(TableEnvironment):
    """Supplies the roots for one point of one step, whose values must come in rising order.

    Attributes:
        saved: None where only the indices matter.
        side_stores, guard: What the callbacks write, and the condition for what they write next.
    """

    saved: SavedValues | None = None
    side_stores: list[tuple[Port, Element]] = field(default_factory=list)
    guard: Bool = TRUE
    _progressions: dict[tuple[int, Int, Int], _Progression] = field(default_factory=dict)
    _powers: dict[tuple[int, Int, Int], Complex] = field(default_factory=dict)

    def root(self, order: int, first: Int, second: Int | None = None) -> Complex:
        if second is None or second.op == "const":
            return super().root(order, first, second)
        key = order, first, second
        if key not in self._powers:
            self._powers[key] = self._power(order, first, second)
        return self._powers[key]

    def where(self, guard: Bool) -> PowerEnvironment:
        return self if guard is TRUE else replace(self, guard=self.guard & guard)

    def side_store(self, slot: int, index: Sequence[Int], value: Complex) -> None:
        at, layout = {str(axis): each for axis, each in enumerate(index)}, self.parameters[slot]
        assert layout is not None
        port = Port(parameter_name(slot), tuple(at), layout)
        self.side_stores.append((port, Element(at, value, self.guard)))

    def save_value(self, slot: int, index: Index, value: Complex, guard: Bool) -> None:
        if self.saved:
            self.saved.keep(slot, index, value, guard)

    def saved_value(self, slot: int, index: Index) -> Complex:
        return self.saved.read(slot, index) if self.saved else COMPLEX_ZERO

    def _power(self, order: int, first: Int, second: Int) -> Complex:
        seen = self._progressions.setdefault(
            (order, first.base, second), _Progression(first.offset)
        )
        distance = first.offset - seen.start
        seen.step = seen.step or max(distance, 0)
        if distance <= 0 or distance % seen.step:
            return self._looked_up(order, first, second)
        jump = seen.step << (distance // seen.step).bit_length() - 1
        return self.root(order, first - jump, second) * self._looked_up(order, as_int(jump), second)

    def _looked_up(self, order: int, first: Int, second: Int) -> Complex:
        if first.op == "const" and first.offset and second.high < LONGEST_TABLE:
            return self.lookup(Roots(order, 1 << second.high.bit_length(), first.offset), second)
        return super().root(order, first, second)
