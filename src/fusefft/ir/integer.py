"""Builds integer expressions as sums of multiples of atoms, each with proven bounds.

The bounds do three jobs. They fold away guards and divisions, so that a butterfly's addresses
differ by constants. They prove alignment. And they let a printer use 32 bits exactly where 32
bits suffice: an `Int` has no width of its own. What cannot be bounded is a 64-bit integer.

Operations, with `data` in brackets:

    const [value]    var [name, low, high]    sum [coefficients, constant]
    div, mod [positive divisor] of a non-negative argument
    mul, min, max, select    floordiv, floormod: as in NumPy, and 0 for a zero divisor
    and, or, xor, shl, shr (arithmetic; counts are 0 to 63)    truncate: of a real
    load [see ir.memory]    parameter [see ir.callback]
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.node import Expr

LOWEST, HIGHEST = -(2**63), 2**63 - 1

Terms = list[tuple["Int", int]]


class Int(Expr):
    __slots__ = ("high", "low")
    low: int
    high: int

    def _finish(self) -> None:
        low, high = _bounds(self)
        fits = low >= LOWEST and high <= HIGHEST
        self.low, self.high = (low, high) if fits else (LOWEST, HIGHEST)

    @property
    def terms(self) -> Terms:
        """The atoms and their coefficients."""
        if self.op == "sum":
            return list(zip(self.args, self.data[0], strict=True))
        return [] if self.op == "const" else [(self, 1)]

    @property
    def offset(self) -> int:
        """The constant part."""
        return int(self.data[1] if self.op == "sum" else self.data if self.op == "const" else 0)

    @property
    def base(self) -> Int:
        """All but the constant part."""
        return linear(self.terms) if self.offset else self

    def is_multiple_of(self, factor: int) -> bool:
        """Whether every value is provably a multiple."""
        return math.gcd(self.offset, *(weight for _, weight in self.terms)) % factor == 0

    def __add__(self, other: Int | int) -> Int:
        if isinstance(other, int):
            return linear(self.terms, self.offset + other) if other else self
        return weighted(((self, 1), (other, 1)))

    __radd__ = __add__

    def __sub__(self, other: Int | int) -> Int:
        return self + -other

    def __rsub__(self, other: int) -> Int:
        return -self + other

    def __neg__(self) -> Int:
        return self * -1

    def __mul__(self, other: Int | int) -> Int:
        if isinstance(other, int):
            return self if other == 1 else weighted(((self, other),))
        if other.op == "const":
            return self * other.offset
        if self.op == "const":
            return other * self.offset
        return Int.make("mul", (self, other))

    __rmul__ = __mul__

    def __divmod__(self, divisor: Int | int) -> tuple[Int, Int]:
        divisor = as_int(divisor)
        if divisor.op == "const" and divisor.offset > 0 and self.low > LOWEST // 2:
            return _divide(self, divisor.offset)
        return Int.make("floordiv", (self, divisor)), Int.make("floormod", (self, divisor))

    def __floordiv__(self, divisor: Int | int) -> Int:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Int | int) -> Int:
        if isinstance(divisor, int) and len(self.terms) == 1:
            ((atom, weight),) = self.terms
            if atom.op == "mod" and atom.data == divisor and self.offset:  # two rolls are one
                return divmod(weighted([(atom.args[0], weight)], self.offset), divisor)[1]
        return divmod(self, divisor)[1]

    def __lt__(self, other: Int | int) -> Bool:
        other = as_int(other)
        difference = self - other
        if difference.high < 0 or difference.low >= 0:
            return TRUE if difference.high < 0 else FALSE
        if difference.low == LOWEST:
            return Bool.make("ilt", (self, other))
        return Bool.make("negative", (difference,))

    def __gt__(self, other: Int | int) -> Bool:
        return as_int(other) < self

    def __le__(self, other: Int | int) -> Bool:
        return ~(self > other)

    def __ge__(self, other: Int | int) -> Bool:
        return ~(self < other)

    def equals(self, other: Int | int) -> Bool:
        other = as_int(other)
        difference = self - other
        if difference.low > 0 or difference.high < 0:
            return FALSE
        if difference.low == difference.high:
            return TRUE
        if difference.low == LOWEST:
            return Bool.make("ieq", (self, other))
        return Bool.make("zero", (difference,))

    def at_most(self, other: Int | int) -> Int:
        other = as_int(other)
        if self.high <= other.low or other.high <= self.low:
            return self if self.high <= other.low else other
        return Int.make("min", (self, other))

    def at_least(self, other: Int | int) -> Int:
        other = as_int(other)
        if self.low >= other.high or other.low >= self.high:
            return self if self.low >= other.high else other
        return Int.make("max", (self, other))

    def reflect(self, total: int) -> Int:
        """Take the smaller of this and `total` minus this."""
        if self.high * 2 <= total or self.low * 2 >= total:
            return self if self.high * 2 <= total else total - self
        return Int.make("min", (self, total - self))

    def clamp(self, count: int) -> Int:
        """Move to the nearest valid index into `count` elements."""
        return self.at_least(0).at_most(count - 1)

    def with_args(self, args: tuple[Any, ...]) -> Expr:
        result: Expr
        match self.op:
            case "sum":
                result = weighted(zip(args, self.data[0], strict=True), self.data[1])
            case "div":
                result = args[0] // self.data
            case "mod":
                result = args[0] % self.data
            case "floordiv" | "floormod":
                result = divmod(args[0], args[1])[self.op == "floormod"]
            case "mul":
                result = args[0] * args[1]
            case "min":
                result = args[0].at_most(args[1])
            case "max":
                result = args[0].at_least(args[1])
            case "select":
                result = select_int(*args)
            case _:
                result = super().with_args(args)
        return result


def as_int(value: Int | int) -> Int:
    return value if isinstance(value, Int) else Int.make("const", data=int(value))


def int_variable(name: str, low: int = LOWEST, high: int = HIGHEST) -> Int:
    """Make a run-time value that lies between `low` and `high`, both included."""
    return as_int(low) if low == high else Int.make("var", data=(name, low, high))


def select_int(condition: Bool, then: Int | int, otherwise: Int | int) -> Int:
    then, otherwise = as_int(then), as_int(otherwise)
    if condition is TRUE or then is otherwise:
        return then
    return otherwise if condition is FALSE else Int.make("select", (condition, then, otherwise))


def weighted(parts: Iterable[tuple[Int, int]], constant: int = 0) -> Int:
    """Sum `value * weight` over `parts`, plus `constant`."""
    weights: dict[Int, int] = {}
    for value, weight in parts:
        constant += value.offset * weight
        for atom, coefficient in value.terms:
            weights[atom] = weights.get(atom, 0) + coefficient * weight
    for atom, weight in weights.items():
        if atom.op == "mod" and weight:
            whole, divisor = atom.args[0], atom.data
            quotient = Int.make("div", (whole,), divisor)
            if weights.get(quotient) == weight * divisor:  # (x // d) * d + x % d is x
                weights[atom] = weights[quotient] = 0
                return weighted([*weights.items(), (whole, weight)], constant)
    terms = sorted((term for term in weights.items() if term[1]), key=lambda term: term[0].digest)
    return linear(terms, constant)


def linear(terms: Terms, constant: int = 0) -> Int:
    """Build the sum of terms that are distinct atoms in canonical order already."""
    if not terms:
        return as_int(constant)
    if len(terms) == 1 and terms[0][1] == 1 and constant == 0:
        return terms[0][0]
    atoms, coefficients = zip(*terms, strict=True)
    return Int.make("sum", atoms, (coefficients, constant))


def wrapped(number: int) -> int:
    """Reduce a number modulo 2**64, to the range of a signed integer."""
    return (number - LOWEST) % 2**64 + LOWEST


def digits(value: Int, extents: Iterable[Int | int]) -> list[Int]:
    """Split `value` in mixed radix, fastest digit first. The last digit takes all that remains."""
    result = []
    for extent in list(extents)[:-1]:
        value, digit = divmod(value, extent)
        result.append(digit)
    return [*result, value]


def group_start(group: Int, width: int, length: int) -> Int:
    """Find where a group of `width` neighbours starts. The last steps back, to end at `length`."""
    return (group * width).at_most(length - width) if length % width else group * width


def _divide(value: Int, divisor: int) -> tuple[Int, Int]:
    """Find quotient and remainder, taking out first all that is provably a multiple."""
    rest = linear([term for term in value.terms if term[1] % divisor], value.offset)
    carried = rest.low // divisor
    rest -= carried * divisor
    whole = linear([(a, c // divisor) for a, c in value.terms if c % divisor == 0], carried)
    if rest.high < divisor:
        return whole, rest
    common = divisor
    for _, coefficient in sorted(rest.terms, key=lambda term: -abs(term[1])):
        common = math.gcd(common, coefficient)
        if common == 1:
            break
        fine = linear([term for term in rest.terms if term[1] % common], rest.offset)
        if fine.low // common == fine.high // common:  # the fine part never carries
            coarse, below = _divide(rest, common)
            quotient, remainder = _divide(coarse, divisor // common)
            return whole + quotient, remainder * common + below
    return whole + Int.make("div", (rest,), divisor), Int.make("mod", (rest,), divisor)


def _bounds(node: Int) -> tuple[int, int]:
    args, data = node.args, node.data
    match node.op:
        case "const":
            return data, data
        case "var":
            return data[1], data[2]
        case "sum":
            low = high = data[1]
            for atom, weight in zip(args, data[0], strict=True):
                low += weight * (atom.low if weight > 0 else atom.high)
                high += weight * (atom.high if weight > 0 else atom.low)
            return low, high
        case "div":
            return args[0].low // data, args[0].high // data
        case "mod":
            return 0, data - 1
        case "floordiv" if args[0].low >= 0 and args[1].low > 0:
            return 0, args[0].high // args[1].low
        case "floormod" if args[1].low > 0:
            return 0, args[1].high - 1
        case "mul":
            first, second = args
            corners = [a * b for a in (first.low, first.high) for b in (second.low, second.high)]
            return min(corners), max(corners)
        case "min":
            mean = (args[0] + args[1]).high // 2  # tighter than either, for a reflection
            high = min(args[0].high, args[1].high)
            return min(args[0].low, args[1].low), min(high, mean) if mean < HIGHEST // 2 else high
        case "max":
            return max(args[0].low, args[1].low), max(args[0].high, args[1].high)
        case "select":
            return min(args[1].low, args[2].low), max(args[1].high, args[2].high)
        case "load":
            bounds: tuple[int, int] = data[0].bounds
            return bounds
    return LOWEST, HIGHEST
