"""Holds a traced function of one element as an expression, and applies it inside a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fusefft.ir.integer import HIGHEST, Int, int_variable
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.pair import Complex
from fusefft.ir.precision import loaded_whole, settled
from fusefft.ir.real import ZERO, Double, Real, Single, converted, promoted, real_variable
from fusefft.ir.scalar import Scalar
from fusefft.ir.sums import has_total, line_sums_in

ELEMENT = Complex(real_variable("element"), real_variable("element_imag"))

COMBINED = -1
"""The slot under which a callback reads the elements that it combines, by their number."""

_WHOLE_ELEMENT = tuple(Double.make("var", data=part.data) for part in (ELEMENT.real, ELEMENT.imag))
_RESULT = "result"
_SLOW_OPERATIONS = 20
_QUICK = "fabs", "fmin", "fmax", "copysign", "floor", "ceil", "rint", "trunc"


def coordinate(axis: int) -> Int:
    """Make the variable for the element's position along `axis` of the user's array."""
    return int_variable(f"index{axis}", 0, HIGHEST // 4)


AXIS_OF: dict[Expr, int] = {coordinate(axis): axis for axis in range(64)}
"""Each coordinate's axis, for as many axes as NumPy allows."""


def parameter_real(slot: int, index: Sequence[Int], imag: bool = False) -> Real:
    """Read one part of an array parameter's element. `index` must be inside its shape."""
    return Real.make("parameter", tuple(index), (slot, imag))


def parameter_int(slot: int, index: Sequence[Int]) -> Int:
    """Read an element of an array parameter of integers or truth values."""
    return Int.make("parameter", tuple(index), (slot, False))


class SideStore(NamedTuple):
    """A further result, written to the element of an array parameter that `place` would read."""

    place: Expr
    value: Callback


@dataclass(frozen=True)
class Callback:
    """A result in terms of ELEMENT, coordinates and parameters. `imag` is None if it is real.

    Only a GPU has `side_stores`, and only in a callback that follows an anchor.
    """

    real: Real
    imag: Real | None
    side_stores: tuple[SideStore, ...] = ()

    @cached_property
    def roots(self) -> list[Expr]:
        """All that it computes."""
        sides = (root for place, value in self.side_stores for root in (place, *value.parts))
        return [*self.parts, *sides]

    @property
    def parts(self) -> list[Real]:
        return [self.real] if self.imag is None else [self.real, self.imag]

    @cached_property
    def reads(self) -> list[Expr]:
        """Its reads of array parameters."""
        places = {place for place, _ in self.side_stores}
        return [node for node in self.accesses if node not in places]

    @cached_property
    def accesses(self) -> list[Expr]:
        """Those, and the places of its side stores."""
        return [node for node in walk(self.roots) if node.op == "parameter"]

    @property
    def slots(self) -> set[int]:
        """The slots of the arrays that it reads or writes."""
        return {access.data[0] for access in self.accesses} - {COMBINED}

    @cached_property
    def uses_element(self) -> bool:
        names = ELEMENT.real.data, ELEMENT.imag.data
        return any(node.op == "var" and node.data in names for node in walk(self.roots))

    @cached_property
    def has_loop(self) -> bool:
        return has_total(self.parts)

    @cached_property
    def line_sums(self) -> list[Real]:
        return line_sums_in(self.parts)

    def rewritten(self, replace: Callable[[Expr, tuple[Any, ...]], Expr | None]) -> Callback:
        real, *imag = rewrite(self.parts, replace)
        sides = (
            SideStore(rewrite([place], replace)[0], value.rewritten(replace))
            for place, value in self.side_stores
        )
        return Callback(real, imag[0] if imag else None, tuple(sides))

    def at(self, axis: int, position: Int) -> Callback:
        """Put a position in the place of the coordinate along an axis."""
        return self.rewritten(lambda node, _: position if AXIS_OF.get(node) == axis else None)

    @cached_property
    def axes(self) -> frozenset[int]:
        """The axes along which the function differs from place to place."""
        return frozenset(AXIS_OF[node] for node in walk(self.roots) if node in AXIS_OF)

    @cached_property
    def needs_double(self) -> bool:
        """Whether it computes in double precision even in a kernel of single precision."""
        return any(isinstance(node, Double) for node in walk(self.roots))

    @cached_property
    def _settled_roots(self) -> dict[Scalar, list[Real]]:
        parts = [self.real, ZERO if self.imag is None else self.imag]
        is_mixed = any(isinstance(node, Single | Double) for node in walk(parts))
        return {
            precision: settled(promoted(*parts), precision) if is_mixed else parts
            for precision in (Scalar.FLOAT32, Scalar.FLOAT64)
        }

    def apply(
        self,
        element: Complex,
        index: Sequence[Int],
        fetch: Callable[[Expr, tuple[Int, ...]], Any],
        precision: Scalar,
    ) -> Complex:
        """Give the result for one element, in the kernel's `precision`.

        `fetch(node, index)` loads for a `parameter` node, in that precision too.
        """
        parts = element.real, element.imag
        known: dict[Expr, Expr] = dict(zip((ELEMENT.real, ELEMENT.imag), parts, strict=True))
        known.update({coordinate(axis): index[axis] for axis in self.axes})

        def replace(node: Expr, args: tuple[Any, ...]) -> Expr | None:
            if node.op == "parameter":
                fetched = fetch(node, args)
                return loaded_whole(fetched) if isinstance(node, Double) else fetched
            if node in _WHOLE_ELEMENT:
                return loaded_whole(parts[_WHOLE_ELEMENT.index(node)])
            if node.op == "round" and args[0].op == "load" and args[0].data[0].scalar == node.data:
                return converted(args[0], Single if isinstance(node, Single) else Real)
            return known.get(node)

        results = rewrite(self._settled_roots[precision], replace)
        return Complex(*map(_in_kernel_precision, results))


def operation_count(roots: Sequence[Expr]) -> int:
    """Count the operations of an expression, with a division or a function as the many it takes."""
    total = 0
    for node in walk(roots):
        name = node.data if node.op == "call" else node.op
        is_slow = isinstance(node, Real) and node.op in ("call", "div") and name not in _QUICK
        total += _SLOW_OPERATIONS if is_slow else bool(node.args)
    return total


def _in_kernel_precision(result: Real) -> Real:
    if isinstance(result, Double):
        return Real.make("cast", (result,), _RESULT)
    return converted(result, Real)


def as_computed(value: Real) -> Real:
    """Undo `Callback.apply`'s narrowing of a result, so that a store can round it just once."""
    computed: Real = value.args[0] if value.op == "cast" and value.data == _RESULT else value
    return computed
