"""Builds and simplifies expressions that are true or false.

Operations: `const`, `and`, `or`, `not`; `negative` and `zero` of one integer; `lt`, `le` and `eq`
of two reals (false on NaN); `ilt` and `ieq` of two integers whose difference could overflow.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from fusefft.ir.node import Expr


class Bool(Expr):
    __slots__ = ()

    def __and__(self, other: Bool) -> Bool:
        if self is FALSE or other is TRUE or self is other:
            return self
        if other is FALSE or self is TRUE:
            return other
        return Bool.make("and", (self, other))

    def __or__(self, other: Bool) -> Bool:
        if self is TRUE or other is FALSE or self is other:
            return self
        if other is TRUE or self is FALSE:
            return other
        return Bool.make("or", (self, other))

    def __invert__(self) -> Bool:
        if self.op == "const":
            return FALSE if self.data else TRUE
        if self.op == "not":
            inner: Bool = self.args[0]
            return inner
        return Bool.make("not", (self,))

    def with_args(self, args: tuple[Any, ...]) -> Expr:
        return _SIMPLIFIERS[self.op](*args) if self.op in _SIMPLIFIERS else super().with_args(args)


_SIMPLIFIERS: dict[str, Callable[..., Bool]] = {
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "negative": lambda number: number < 0,
    "zero": lambda number: number.equals(0),
    "ilt": operator.lt,
    "ieq": lambda first, second: first.equals(second),
}

TRUE = Bool.make("const", data=True)
FALSE = Bool.make("const", data=False)
