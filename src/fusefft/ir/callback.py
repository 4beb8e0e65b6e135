"""A user's function of one element, after tracing: an expression over placeholders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fusefft.ir.integer import HIGHEST, Int, int_variable
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import ZERO, Real, real_variable

ELEMENT = Complex(real_variable("element"), real_variable("element_imag"))


def coordinate(axis: int) -> Int:
    """The element's position along `axis` of the user's array."""
    return int_variable(f"index{axis}", 0, HIGHEST // 4)


def parameter_real(slot: int, index: Sequence[Int], imag: bool = False) -> Real:
    """One part of an array parameter's element. `index` has a valid position for each axis."""
    return Real.make("parameter", tuple(index), (slot, imag))


def parameter_int(slot: int, index: Sequence[Int]) -> Int:
    """An element of an array parameter of integers or truth values."""
    return Int.make("parameter", tuple(index), (slot, False))


@dataclass(frozen=True)
class Callback:
    """The result in terms of ELEMENT, coordinates and parameters; `imag` is None if it is real."""

    real: Real
    imag: Real | None

    @property
    def _roots(self) -> list[Real]:
        return [self.real, ZERO if self.imag is None else self.imag]

    @cached_property
    def axes(self) -> frozenset[int]:
        """The axes along which the function differs from place to place."""
        names = [n.data[0] for n in walk(self._roots) if isinstance(n, Int) and n.op == "var"]
        return frozenset(int(name[5:]) for name in names if name.startswith("index"))

    def apply(
        self,
        element: Complex,
        index: Sequence[Int],
        fetch: Callable[[Expr, tuple[Int, ...]], Expr],
    ) -> Complex:
        """The result for one element; `fetch(node, index)` loads for a `parameter` node."""
        known: dict[Expr, Expr] = {ELEMENT.real: element.real, ELEMENT.imag: element.imag}
        known.update({coordinate(axis): index[axis] for axis in self.axes})

        def replace(node: Expr, args: tuple[Any, ...]) -> Expr | None:
            return fetch(node, args) if node.op == "parameter" else known.get(node)

        return Complex(*rewrite(self._roots, replace))
