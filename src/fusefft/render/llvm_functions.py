"""The functions that callbacks call, on vectors.

The C library takes one number at a time, and longer over it than a whole transform does. So the
usual ones are reduced to a short interval and summed there as series. Lanes outside the plain
range, such as infinities, subnormals and huge angles, still get the library's answer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fusefft.render.llvm_builder import Builder, literal, typed
from fusefft.render.llvm_storage import real_literal

_INTRINSICS = {
    **{name: name for name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "fmin": "minnum",
    "fmax": "maxnum",
}
_HALF_PI = Fraction(0x1_921FB544_42D18469_898CC517_01B839A2, 1 << 128)
_LOG_TWO = Fraction(0xB17217F7_D1CF79AB_C9E3B398_03F2F6AF, 1 << 128)
_PER_NEPER = {"log": 1.0, "log2": math.log2(math.e), "log10": math.log10(math.e)}


def call(out: Builder, function: str, real: str, width: int, operands: Sequence[str]) -> str:
    """Call one of ir.real.FUNCTIONS, on `width` numbers of the type `real`."""
    if function in _INTRINSICS:
        return out.intrinsic(_INTRINSICS[function], real, width, *operands)
    if width == 1:
        name = function + "f" * (real == "float")
        return out.pure(out.calling(real, name, [(real, v) for v in operands]), *operands)
    vectors = _Vectors(out, real)
    match function:
        case "exp":
            value, is_plain = vectors.exponential(*operands)
        case "log" | "log2" | "log10":
            value, is_plain = vectors.logarithm(operands[0], _PER_NEPER[function])
        case "sin" | "cos":
            value, is_plain = vectors.sine(operands[0], int(function == "cos"))
        case "hypot":
            value, is_plain = vectors.hypotenuse(*operands)
        case _:
            return _lane_by_lane(out, function, real, operands)
    with out.scope() as careful:
        # Copies, which keep the calls inside the branch.
        copies = [out.here(f"freeze {vectors.kind} {operand}") for operand in operands]
        by_library = _lane_by_lane(out, function, real, copies)
        mended = out.select(real, width, is_plain, value, by_library)
    plain, rare = out.branch(out.in_all_lanes(is_plain), [], careful)
    return out.here(f"phi {vectors.kind} [{value}, %{plain}], [{mended}, %{rare}]")


def _lane_by_lane(out: Builder, function: str, real: str, operands: Sequence[str]) -> str:
    by_lane = [[out.extract(real, v, lane) for v in operands] for lane in range(out.lanes)]
    return out.assemble(real, [call(out, function, real, 1, each) for each in by_lane])


def _in_parts(constant: Fraction, bits: int, count: int) -> list[float]:
    """All but the last are so short that their multiples are exact."""
    parts = []
    for place in range(1, count):
        parts.append(Fraction(math.floor(constant * 2 ** (bits * place)), 2 ** (bits * place)))
        constant -= parts[-1]
    return [*map(float, parts), float(constant)]


class _Vectors:
    """Each function gives its value, and the lanes in which that is right."""

    def __init__(self, out: Builder, element: str) -> None:
        self.out, self.element, self.is_single = out, element, element == "float"
        self.format = np.finfo("f4" if self.is_single else "f8")
        self.word = f"i{self.format.bits}"
        self.kind, self.words = typed(element, out.lanes), typed(self.word, out.lanes)

    def number(self, value: str | float) -> str:
        if isinstance(value, str):
            return value
        rounded = float(self.format.dtype.type(value))
        return literal(self.element, self.out.lanes, real_literal(rounded))

    def do(self, operation: str, left: str | float, right: str | float) -> str:
        return self.out.binary(operation, self.kind, self.number(left), self.number(right))

    def do_bits(self, operation: str, left: str, right: str | int) -> str:
        right = right if isinstance(right, str) else literal(self.word, self.out.lanes, right)
        return self.out.binary(operation, self.words, left, right)

    def intrinsic(self, name: str, *operands: str | float) -> str:
        return self.out.intrinsic(name, self.element, self.out.lanes, *map(self.number, operands))

    def bits(self, value: str | float) -> str:
        return self.out.cast("bitcast", self.kind, self.number(value), self.words)

    def from_bits(self, bits: str) -> str:
        return self.out.cast("bitcast", self.words, bits, self.kind)

    def within(self, value: str, low: float, high: float) -> str:
        ends = self.do("fcmp oge", value, low), self.do("fcmp ole", value, high)
        return self.out.binary("and", typed("i1", self.out.lanes), *ends)

    def series(self, x: str, coefficients: Sequence[float]) -> str:
        total = self.number(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = self.intrinsic("fmuladd", total, x, coefficient)
        return total

    def reduced(self, x: str, period: Fraction, bits: int, parts: int) -> tuple[str, str]:
        """x less the nearest multiple of `period`, and words that end in that multiple's bits."""
        shift = 1.5 * 2.0**self.format.nmant
        shifted = self.intrinsic("fmuladd", x, float(1 / period), shift)
        multiple = self.do("fsub", shifted, shift)
        for part in _in_parts(period, bits, parts):
            x = self.intrinsic("fmuladd", multiple, -part, x)
        return x, self.bits(shifted)

    def exponential(self, x: str) -> tuple[str, str]:
        rest, doublings = self.reduced(x, _LOG_TWO, self.format.nmant // 2 + 4, 2)
        terms = range(8 if self.is_single else 14)
        near_one = self.bits(self.series(rest, [1 / math.factorial(n) for n in terms]))
        bits = self.do_bits("add", near_one, self.do_bits("shl", doublings, self.format.nmant))
        reach = (self.format.maxexp - 4) * math.log(2)
        return self.from_bits(bits), self.within(x, -reach, reach)

    def logarithm(self, x: str, factor: float) -> tuple[str, str]:
        """With x = m 2^e and m near one, log m = 2 artanh((m - 1) / (m + 1))."""
        out, places = self.out, self.format.nmant
        excess = self.do_bits("sub", self.bits(x), self.bits(math.sqrt(0.5)))
        exponent = self.do_bits("ashr", excess, places)
        m = self.from_bits(self.do_bits("sub", self.bits(x), self.do_bits("shl", exponent, places)))
        ratio = self.do("fdiv", self.do("fsub", m, 1.0), self.do("fadd", m, 1.0))
        terms = [2 * factor / (2 * n + 1) for n in range(5 if self.is_single else 11)]
        fine = self.do("fmul", ratio, self.series(self.do("fmul", ratio, ratio), terms))
        short = typed("i32", out.lanes)
        exponent = exponent if self.is_single else out.cast("trunc", self.words, exponent, short)
        whole = out.cast("sitofp", short, exponent, self.kind)
        value = self.intrinsic("fmuladd", whole, float(_LOG_TWO * Fraction(factor)), fine)
        return value, self.within(x, float(self.format.tiny), float(self.format.max))

    def sine(self, x: str, quarter_turns: int) -> tuple[str, str]:
        """Of x and so many quarter turns more. The angle is reduced in double precision."""
        out, wide = self.out, _Vectors(self.out, "double")
        angle = out.cast("fpext", self.kind, x, wide.kind) if self.is_single else x
        rest, quarters = wide.reduced(angle, _HALF_PI, 32, 2 if self.is_single else 3)
        if self.is_single:
            rest = out.cast("fptrunc", wide.kind, rest, self.kind)
            quarters = out.cast("trunc", wide.words, quarters, self.words)
        square, powers = self.do("fmul", rest, rest), range(11 if self.is_single else 18)
        terms = [(-1) ** (n // 2) / math.factorial(n) for n in powers]
        odd = self.do("fmul", rest, self.series(square, terms[1::2]))
        quarters = self.do_bits("add", quarters, quarter_turns)
        is_even = self.do_bits("icmp ne", self.do_bits("and", quarters, 1), 0)
        value = out.select(self.element, out.lanes, is_even, self.series(square, terms[::2]), odd)
        sign = self.do_bits("shl", self.do_bits("and", quarters, 2), self.format.bits - 2)
        signed = self.from_bits(self.do_bits("xor", self.bits(value), sign))
        return signed, self.within(x, -1e6, 1e6)

    def hypotenuse(self, x: str, y: str) -> tuple[str, str]:
        square = self.intrinsic("fmuladd", x, x, self.do("fmul", y, y))
        smallest, largest = float(self.format.tiny / self.format.eps), float(self.format.max)
        fits = self.within(square, smallest, largest)
        either = self.from_bits(self.do_bits("or", self.bits(x), self.bits(y)))
        is_zero = self.do("fcmp oeq", either, 0.0)
        is_plain = self.out.binary("or", typed("i1", self.out.lanes), fits, is_zero)
        return self.intrinsic("sqrt", square), is_plain
