"""Converts between stored types and the types that an LLVM routine computes in.

LLVM turns a 16-bit conversion that the processor lacks into a call to a C compiler's support
library, which a Python process need not have. So those are done on the bits.
"""

from __future__ import annotations

import struct
from functools import cache

from fusefft.ir.scalar import Scalar
from fusefft.render.llvm_builder import Builder, literal, typed

_HAS_HALF_FROM_BYTES = 32  # every processor with vectors this wide converts float16 itself


@cache
def stored_type(scalar: Scalar) -> str:
    return {Scalar.FLOAT32: "float", Scalar.FLOAT64: "double"}.get(scalar, f"i{8 * scalar.size}")


def real_literal(value: float) -> str:
    """Spell a constant. LLVM takes a float as the double of equal value."""
    return f"0x{struct.unpack('<Q', struct.pack('<d', value))[0]:016X}"


def from_stored(out: Builder, scalar: Scalar, width: int, value: str, element: str) -> str:
    """Convert what was loaded as `scalar` to `element`: "float", "double", or an integer type."""
    kind, result = typed(stored_type(scalar), width), typed(element, width)
    if scalar.is_narrow:
        return cast_real(out, "float", width, _Bits(out, width).widen(scalar, value), element)
    if scalar.is_float:
        return cast_real(out, stored_type(scalar), width, value, element)
    if kind == result:
        return value
    signed, unsigned = ("sext", "zext") if element[0] == "i" else ("sitofp", "uitofp")
    return out.cast(signed if scalar.is_signed_integer else unsigned, kind, value, result)


def to_stored(out: Builder, scalar: Scalar, width: int, value: str, element: str) -> str:
    """Convert an `element` for a store as `scalar`. An integer wraps."""
    stored = stored_type(scalar)
    if scalar.is_narrow:
        bits = _Bits(out, width)
        return bits.narrow(scalar, value if element == "float" else bits.round_to_odd(value))
    if scalar.is_float:
        return cast_real(out, element, width, value, stored)
    if stored == element:
        return value
    return out.cast("trunc", typed(element, width), value, typed(stored, width))


def cast_real(out: Builder, element: str, width: int, value: str, to: str) -> str:
    if element == to:
        return value
    operation = "fpext" if to == "double" else "fptrunc"
    return out.cast(operation, typed(element, width), value, typed(to, width))


class _Bits:
    """Arithmetic on the representation of floats."""

    def __init__(self, out: Builder, width: int) -> None:
        self.out, self.width = out, width
        self.words, self.floats = typed("i32", width), typed("float", width)
        self.shorts, self.halves = typed("i16", width), typed("half", width)
        self.has_half = out.lanes * out.precision.size >= _HAS_HALF_FROM_BYTES

    def do(self, operation: str, left: str, right: str | int) -> str:
        return self.out.binary(operation, self.words, left, self.word(right))

    def word(self, value: str | int) -> str:
        return value if isinstance(value, str) else literal("i32", self.width, value)

    def choose(self, condition: str, then: str | int, otherwise: str | int) -> str:
        return self.out.select("i32", self.width, condition, self.word(then), self.word(otherwise))

    def as_bits(self, value: str) -> str:
        return self.out.cast("bitcast", self.floats, value, self.words)

    def as_float(self, bits: str) -> str:
        return self.out.cast("bitcast", self.words, bits, self.floats)

    def as_if_float(self, operation: str, bits: str, constant: float) -> str:
        number = literal("float", self.width, real_literal(constant))
        return self.as_bits(self.out.binary(operation, self.floats, self.as_float(bits), number))

    def widen(self, scalar: Scalar, value: str) -> str:
        out, do = self.out, self.do
        if scalar is Scalar.FLOAT16 and self.has_half:
            halves = out.cast("bitcast", self.shorts, value, self.halves)
            return out.cast("fpext", self.halves, halves, self.floats)
        bits = out.cast("zext", self.shorts, value, self.words)
        if scalar is Scalar.BFLOAT16:
            return self.as_float(do("shl", bits, 16))
        magnitude = do("and", bits, 0x7FFF)
        finite = self.as_if_float("fmul", do("shl", magnitude, 13), 2.0**112)
        exponent = self.choose(do("icmp sge", magnitude, 0x7C00), 0x7F80_0000, 0)
        sign = do("shl", do("and", bits, 0x8000), 16)
        return self.as_float(do("or", do("or", finite, exponent), sign))

    def narrow(self, scalar: Scalar, value: str) -> str:
        """Round a float to 16 bits: to nearest, and ties to even."""
        out, do = self.out, self.do
        if scalar is Scalar.FLOAT16 and self.has_half:
            halves = out.cast("fptrunc", self.floats, value, self.halves)
            return out.cast("bitcast", self.halves, halves, self.shorts)
        bits = self.as_bits(value)
        magnitude = do("and", bits, 0x7FFF_FFFF)
        if scalar is Scalar.BFLOAT16:
            result = self.rounded(magnitude, 16)
        else:
            normal = self.rounded(do("sub", magnitude, 112 << 23), 13)
            # Adding a half leaves the multiples of 2^-24 in the low bits.
            subnormal = do("sub", self.as_if_float("fadd", magnitude, 0.5), 0x3F00_0000)
            result = self.choose(do("icmp slt", magnitude, 113 << 23), subnormal, normal)
            result = self.choose(do("icmp sge", magnitude, 143 << 23), 0x7C00, result)
        result = self.choose(do("icmp sgt", magnitude, 0x7F80_0000), 0x7FC0, result)
        result = do("or", result, do("and", do("lshr", bits, 16), 0x8000))
        return out.cast("trunc", self.words, result, self.shorts)

    def rounded(self, bits: str, dropped: int) -> str:
        odd = self.do("and", self.do("lshr", bits, dropped), 1)
        raised = self.do("add", self.do("add", bits, (1 << dropped - 1) - 1), odd)
        return self.do("lshr", raised, dropped)

    def round_to_odd(self, value: str) -> str:
        """Convert a double to a float that rounds to 16 bits just as the double would."""
        out, doubles = self.out, typed("double", self.width)
        nearest = out.cast("fptrunc", doubles, value, self.floats)
        exact, rounded = (
            out.intrinsic("fabs", "double", self.width, each)
            for each in (value, out.cast("fpext", self.floats, nearest, doubles))
        )
        excess = self.choose(out.binary("fcmp ogt", doubles, rounded, exact), 1, 0)
        inexact = self.choose(out.binary("fcmp one", doubles, rounded, exact), 1, 0)
        return self.as_float(self.do("or", self.do("sub", self.as_bits(nearest), excess), inexact))
