"""Builds and simplifies expressions that are true or false.

Operations: `const`, `and`, `or`, `not`; `negative` and `zero` of one integer; `lt`, `le` and `eq`
of two reals (false on NaN); `ilt` and `ieq` of two integers whose difference could overflow.
"""

from __future__ import annotations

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
        result: Expr
        match self.op:
            case "and":
                result = args[0] & args[1]
            case "or":
                result = args[0] | args[1]
            case "not":
                result = ~args[0]
            case "negative":
                result = args[0] < 0
            case "zero":
                result = args[0].equals(0)
            case "ilt":
                result = args[0] < args[1]
            case "ieq":
                result = args[0].equals(args[1])
            case _:
                result = super().with_args(args)
        return result


TRUE = Bool.make("const", data=True)
FALSE = Bool.make("const", data=False)
