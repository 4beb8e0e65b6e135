"""Builds and simplifies floating-point expressions.

A `Real` has the precision of its kernel. A `Single` and a `Double` have their own, in any kernel.
The operands of an operation have its class, except those of `cast` and `round`.

Operations: `const` [hex digits], `var` [name], `add`, `sub`, `mul`, `div`, `neg`, `select`,
`convert` (of an integer), `cast` (from another class), `round` [the name of a 16-bit type],
`call` [one of FUNCTIONS], `load`, `parameter`, and on a CPU `shuffle` [the lanes to pick].

The operators treat a constant zero as structural: `x * ZERO` is zero even for an infinite `x`.
That is what prunes padding and real input out of a butterfly. Code that must keep every IEEE
rule, as a user's callback must, builds its nodes with `operation`.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import Int
from fusefft.ir.node import Expr
from fusefft.ir.scalar import Scalar

FUNCTIONS = {
    **dict.fromkeys(("fabs", "sqrt", "cbrt", "floor", "ceil", "trunc", "rint"), 1),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("atan2", "hypot", "pow", "fmod", "fmin", "fmax", "copysign"), 2),
}
"""The C library's functions that every back end provides, with their argument counts."""


class Real(Expr):
    __slots__ = ()
    precision: ClassVar[Scalar | None] = None

    @property
    def value(self) -> float:
        """A constant's value."""
        return float.fromhex(self.data)

    def __neg__(self) -> Real:
        if self.op == "neg":
            inner: Real = self.args[0]
            return inner
        return self if self is ZERO else self.make("neg", (self,))

    def __add__(self, other: Real | float) -> Real:
        other = _signed(other)
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        if self.op == "neg" and other.op == "neg":
            return -(-self + -other)
        if self.op == "neg" or other.op == "neg":
            return operation("sub", *((other, -self) if self.op == "neg" else (self, -other)))
        return operation("add", self, other)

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
        return operation("mul", self, other)

    __rmul__ = __mul__

    def __lt__(self, other: Real | float) -> Bool:
        return Bool.make("lt", promoted(self, as_real(other)))

    def __le__(self, other: Real | float) -> Bool:
        return Bool.make("le", promoted(self, as_real(other)))

    def equals(self, other: Real | float) -> Bool:
        return Bool.make("eq", promoted(self, as_real(other)))

    def with_args(self, args: tuple[Any, ...]) -> Expr:
        return select_real(*args) if self.op == "select" else super().with_args(args)


class Single(Real):
    __slots__ = ()
    precision = Scalar.FLOAT32

    def _finish(self) -> None:
        self.digest = hash((self.digest, 32))


class Double(Real):
    __slots__ = ()
    precision = Scalar.FLOAT64

    def _finish(self) -> None:
        self.digest = hash((self.digest, 64))


def converted(value: Real, kind: type[Real]) -> Real:
    """Convert to the precision of `kind`, leaving out the casts that change nothing."""
    if type(value) is kind:
        return value
    if value.op == "cast" and (type(value) is Double or type(value.args[0]) is Single):
        return converted(value.args[0], kind)
    if value.op == "const" and kind is not Real:
        with np.errstate(over="ignore"):
            number = float(np.float32(value.value)) if type(value) is Single else value.value
        return kind.make("const", data=number.hex())
    if value.op in ("var", "parameter") and type(value) is Double and kind is Single:
        value = Real.make(value.op, value.args, value.data)  # so it needs no double precision
    return kind.make("cast", (value,))


def promoted(*values: Real) -> tuple[Real, ...]:
    """Convert the values to the widest of their precisions. A plain constant has none."""
    kinds = set(map(type, values))
    if len(kinds) == 1:
        return values
    is_single = all(type(value) is Single or value.op == "const" for value in values)
    kind = Double if Double in kinds else Single if is_single else Real
    return tuple(converted(value, kind) for value in values)


def operation(op: str, *args: Real, data: Any = None) -> Real:
    """Build the node with no simplification, in the widest precision of `args`."""
    args = promoted(*args)
    return args[0].make(op, args, data)


def as_real(value: Real | Int | float) -> Real:
    if isinstance(value, Real):
        return value
    if isinstance(value, Int):
        return Real.make("convert", (value,))
    return Real.make("const", data=float(value).hex())


def _signed(value: Real | float) -> Real:
    """Pull the sign out of a constant, so that `c * x` and `-c * x` share one product."""
    if isinstance(value, Real):
        return value
    return -as_real(-value) if value < 0 else as_real(abs(value))


def real_variable(name: str) -> Real:
    return Real.make("var", data=name)


def select_real(condition: Bool, then: Real | float, otherwise: Real | float) -> Real:
    then, otherwise = promoted(as_real(then), as_real(otherwise))
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else then.make("select", (condition, then, otherwise))


def call(function: str, *args: Real) -> Real:
    """Call one of FUNCTIONS."""
    if FUNCTIONS[function] != len(args):
        raise TypeError(f"{function} takes {FUNCTIONS[function]} arguments")
    return operation("call", *args, data=function)


ZERO = as_real(0.0)
ONE = as_real(1.0)
