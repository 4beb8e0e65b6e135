"""Writes one element of a node as an expression, with NumPy's types.

Every float has its width spelled out, so an expression means the same in a kernel of either
precision. Integers have 64 bits, and wrap to their type after each operation. A uint64 is held as
the int64 that has the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from fusefft.graph.dtypes import DType, numpy_dtype, precision_of
from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import substitute
from fusefft.graph.operations import computed_as
from fusefft.ir import trace_values
from fusefft.ir.boolean import Bool
from fusefft.ir.callback import parameter_int, parameter_real
from fusefft.ir.integer import LOWEST, Int, as_int, select_int, weighted, wrapped
from fusefft.ir.node import walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import Real
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_real import bitwise
from fusefft.ir.trace_values import Value, apply_ufunc, parts_of, where

_ORDERING = {"less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "fmax", "fmin"}
_IGNORING_SIGN = {
    *("add", "subtract", "multiply", "square", "negative", "positive", "equal", "not_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
}
_MERGED = "add", "sub", "mul", "div", "neg", "call", "cast", "parameter"
_STRUCTURAL: dict[str, Callable[..., Any]] = {
    "where": where,
    "real": trace_values.real_part,
    "imag": trace_values.imaginary_part,
    "complex": Complex,
    "detach": lambda value: value,
}


def size_of(value: Value) -> int:
    return sum(1 for node in walk(parts_of(value)) if node.args)


def from_parts(parts: Sequence[Any]) -> Value:
    return Complex(*parts) if len(parts) == 2 else parts[0]


def value_at(value: Value, shape: Shape, index: Sequence[Int]) -> Value:
    """Move a value, which is in terms of the positions of `shape`, to another index."""
    return from_parts(substitute(parts_of(value), shape, index))


def either(condition: Bool, then: Value, otherwise: Value) -> Value:
    """Choose between two values. Where they compute alike, choose what they read instead.

    So the components of a cross product, or the pieces of a concatenation, cost one, not all.
    """

    @cache
    def merged(a: Any, b: Any) -> Any:
        is_alike = (type(a), a.op, a.data, len(a.args)) == (type(b), b.op, b.data, len(b.args))
        if a is b or not (is_alike and isinstance(a, Real) and a.op in _MERGED):
            return a if a is b else where(condition, a, b)
        if any(type(x) is not type(y) for x, y in zip(a.args, b.args, strict=True)):
            return where(condition, a, b)
        return a.make(a.op, tuple(map(merged, a.args, b.args)), a.data)

    if type(then) is not type(otherwise) or condition.op == "const":
        return where(condition, then, otherwise)
    return from_parts(list(map(merged, parts_of(then), parts_of(otherwise))))


def read(slot: int, index: Sequence[Int], dtype: DType) -> Value:
    """Read an element of the parameter in a slot."""
    if dtype.is_complex and not dtype.scalar.is_float:
        dtype = DType(precision_of(dtype), True)  # pairs of integers are read as floats
    if not dtype.scalar.is_float:
        integer = parameter_int(slot, index)
        return ~integer.equals(0) if dtype.scalar is Scalar.BOOL else integer
    real, imag = parameter_real(slot, index), parameter_real(slot, index, imag=True)
    return convert(Complex(real, imag) if dtype.is_complex else real, computed_as(dtype))


def constant(number: Any, dtype: DType) -> Value:
    """Write a number that the type holds exactly."""
    if dtype.scalar.is_float or dtype.scalar is Scalar.BOOL:
        return convert(trace_values.constant(number), dtype)
    return as_int(wrapped(number))


def convert(value: Value, dtype: DType) -> Value:
    if isinstance(value, Int) and not dtype.scalar.is_float:
        value = _wrapped(value)
    if dtype.scalar is Scalar.UINT64 and trace_values.rank(value) <= 1:
        integer: Int = trace_values.as_kind(value, Int)
        return integer
    if dtype.is_complex and dtype.scalar.is_narrow:  # NumPy has no such type
        parts = parts_of(trace_values.as_kind(value, Complex))
        return from_parts([convert(each, DType(dtype.scalar, False)) for each in parts])
    return trace_values.cast(value, numpy_dtype(dtype))


def apply(name: str, values: Sequence[Any], types: Sequence[DType], dtype: DType) -> Value:
    """Compute an Elementwise operation. It is a TypeError if kernels cannot do that one."""
    is_unsigned = [each.scalar is Scalar.UINT64 for each in types]
    if name in _STRUCTURAL:
        result: Value = _STRUCTURAL[name](*values)
        return result
    if name in ("cast", "narrow"):
        result = convert(values[0], dtype)
        if is_unsigned[0] and dtype.scalar.is_float:
            high = convert(bitwise("and", bitwise("shr", values[0], 1), 2**63 - 1), dtype)
            return where(values[0] < 0, apply_ufunc("add", high, high), result)
        return result
    if all(is_unsigned) and name in _ORDERING:
        result = apply_ufunc(name, *(bitwise("xor", value, LOWEST) for value in values))
        return bitwise("xor", result, LOWEST) if isinstance(result, Int) else result
    if any(is_unsigned) and not (all(is_unsigned) and name in _IGNORING_SIGN):
        raise TypeError(f"{name} of uint64")
    if name == "power" and not dtype.scalar.is_float:
        return convert(_power(values[0], values[1], 8 * dtype.size), dtype)
    return convert(apply_ufunc(name, *values), dtype)


@lru_cache(maxsize=1024)
def is_supported(name: str, types: tuple[DType, ...], dtype: DType) -> bool:
    try:
        apply(name, [read(slot, [], each) for slot, each in enumerate(types)], types, dtype)
    except TypeError:
        return False
    return True


def _power(base: Int, exponent: Int, bits: int) -> Int:
    """Square and multiply, modulo 2**64. The tracer has refused negative exponents."""
    power = as_int(1)
    for bit in range(min(bits, 63, exponent.high.bit_length())):
        is_set = (exponent // 2**bit % 2).equals(1)
        power, base = _wrapped(power * select_int(is_set, base, 1)), _wrapped(base * base)
    return power


def _wrapped(value: Int) -> Int:
    """Bring the constants in a sum back to 64 bits."""
    return weighted([(atom, wrapped(n)) for atom, n in value.terms], wrapped(value.offset))
