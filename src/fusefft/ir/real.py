"""Floating-point values, in the one precision that their kernel computes in.

Operations: `const` [hex digits], `var` [name], `add`, `sub`, `mul`, `div`, `neg`, `select`,
`convert` (of an integer), `call` [one of FUNCTIONS], `load` and `parameter`.

The operators treat a constant zero as structural: `x * ZERO` is zero even for an infinite `x`.
That is what prunes padding and real input out of a butterfly. Code that must keep every IEEE
rule, as a user's callback must, builds its nodes with `Real.make`.
"""

from __future__ import annotations

from typing import Any

from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import Int
from fusefft.ir.node import Expr

FUNCTIONS = {
    **dict.fromkeys(("fabs", "sqrt", "cbrt", "floor", "ceil", "trunc", "rint"), 1),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("atan2", "hypot", "pow", "fmod", "fmin", "fmax", "copysign"), 2),
}
"""The C library's functions that every back end provides, with their argument counts."""


class Real(Expr):
    __slots__ = ()

    @property
    def value(self) -> float:
        """A constant's value."""
        return float.fromhex(self.data)

    def __neg__(self) -> Real:
        if self.op == "neg":
            inner: Real = self.args[0]
            return inner
        return self if self is ZERO else Real.make("neg", (self,))

    def __add__(self, other: Real | float) -> Real:
        other = _signed(other)
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        if self.op == "neg" and other.op == "neg":
            return -(-self + -other)
        if self.op == "neg" or other.op == "neg":
            return Real.make("sub", (other, -self) if self.op == "neg" else (self, -other))
        return Real.make("add", (self, other))

    __radd__ = __add__

    def __sub__(self, other: Real | float) -> Real:
        return self + -_signed(other)

    def __rsub__(self, other: float) -> Real:
        return -self + other

    def __mul__(self, other: Real | float) -> Real:
        other = _signed(other)
        if self is ZERO or other is ZERO:
            return ZERO
        if self.op == "neg" or other.op == "neg":
            return -(-self * other if self.op == "neg" else self * -other)
        if self is ONE or other is ONE:
            return other if self is ONE else self
        return Real.make("mul", (self, other))

    __rmul__ = __mul__

    def __lt__(self, other: Real | float) -> Bool:
        return Bool.make("lt", (self, as_real(other)))

    def __le__(self, other: Real | float) -> Bool:
        return Bool.make("le", (self, as_real(other)))

    def equals(self, other: Real | float) -> Bool:
        return Bool.make("eq", (self, as_real(other)))

    def with_args(self, args: tuple[Any, ...]) -> Expr:
        return select_real(*args) if self.op == "select" else super().with_args(args)


def as_real(value: Real | Int | float) -> Real:
    if isinstance(value, Real):
        return value
    if isinstance(value, Int):
        return Real.make("convert", (value,))
    return Real.make("const", data=float(value).hex())


def _signed(value: Real | float) -> Real:
    """A constant with its sign pulled out, so that `c * x` and `-c * x` share one product."""
    if isinstance(value, Real):
        return value
    return -as_real(-value) if value < 0 else as_real(abs(value))


def real_variable(name: str) -> Real:
    return Real.make("var", data=name)


def select_real(condition: Bool, then: Real | float, otherwise: Real | float) -> Real:
    then, otherwise = as_real(then), as_real(otherwise)
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else Real.make("select", (condition, then, otherwise))


def call(function: str, *args: Real) -> Real:
    """One of FUNCTIONS."""
    if FUNCTIONS[function] != len(args):
        raise TypeError(f"{function} takes {FUNCTIONS[function]} arguments")
    return Real.make("call", args, function)


ZERO = as_real(0.0)
ONE = as_real(1.0)
