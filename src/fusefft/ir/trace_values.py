"""Applies ufuncs and casts to expressions, by NumPy's rules for mixing types.

A truth value widens to an integer, that to a real, and that to a complex number. Integers have 64
bits. A real has the kernel's precision until `cast` gives it one, and an operation takes the widest
precision of its operands. Constants and scalar parameters do not count in that, as Python's
numbers do not in NumPy.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusefft.ir import trace_complex, trace_real
from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.callback import AXIS_OF, ELEMENT
from fusefft.ir.integer import HIGHEST, LOWEST, Int, as_int, select_int
from fusefft.ir.node import walk
from fusefft.ir.pair import Complex, select
from fusefft.ir.precision import rounded, widened
from fusefft.ir.real import Double, Real, Single, as_real, converted, select_real

Value = Bool | Int | Real | Complex

_KINDS: tuple[type, ...] = (Bool, Int, Real, Complex)
_UFUNCS = (trace_real.BOOLEAN, trace_real.INTEGER, trace_real.REAL, trace_complex.COMPLEX)
_KIND_NAMES = ("truth values", "integers", "real numbers", "complex numbers")
_ELEMENT_PARTS = (ELEMENT.real, ELEMENT.imag)
_PRECISIONS = {"float32": Single, "complex64": Single, "float64": Double, "complex128": Double}


def constant(number: Any) -> Value:
    if isinstance(number, np.ndarray) and number.ndim == 0:
        number = number[()]
    if isinstance(number, bool | np.bool_):
        return TRUE if number else FALSE
    if isinstance(number, int | np.integer):
        return as_int(int(number)) if LOWEST <= int(number) <= HIGHEST else as_real(float(number))
    if isinstance(number, float | np.floating):
        return as_real(float(number))
    if isinstance(number, complex | np.complexfloating):
        return Complex(as_real(float(number.real)), as_real(float(number.imag)))
    raise TypeError(
        f"a callback cannot compute with {type(number).__name__}, only with its arguments and "
        "plain numbers; pass an array through params="
    )


def as_kind(value: Any, kind: type) -> Any:
    """Widen to `kind`. A wider value stays as it is."""
    if isinstance(value, Bool) and kind is not Bool:
        if kind is not Int:
            return as_kind(select_real(value, 1.0, 0.0), kind)
        value = select_int(value, 1, 0)
    if isinstance(value, Int) and kind in (Real, Complex):
        value = as_real(float(value.offset) if value.op == "const" else value)
    return Complex(value) if isinstance(value, Real) and kind is Complex else value


def truth(value: Value) -> Bool:
    if isinstance(value, Bool):
        return value
    return ~(trace_complex.is_zero(value) if isinstance(value, Complex) else value.equals(0))


def rank(*values: Value) -> int:
    """Number the widest kind among the values, from 0 for truth values to 3 for complex."""
    return max(n for value in values for n, kind in enumerate(_KINDS) if isinstance(value, kind))


def parts_of(value: Value) -> list[Any]:
    return [value.real, value.imag] if isinstance(value, Complex) else [value]


def _is_weak(value: Real | Int) -> bool:
    """Whether it is made of constants and scalar parameters alone, and was never cast."""
    return not any(
        isinstance(node, Single | Double)
        or node.op == "parameter"
        or node in AXIS_OF
        or node in _ELEMENT_PARTS
        for node in walk([value])
    )


def common_precision(*values: Value) -> type[Real]:
    """Find the class of real in which an operation on the values is done."""
    parts = [part for value in values for part in parts_of(value) if not isinstance(part, Bool)]
    kinds = set(map(type, parts))
    if Double in kinds:
        return Double
    is_single = Single in kinds and all(type(part) is Single or _is_weak(part) for part in parts)
    return Single if is_single else Real


def in_precision(value: Value, precision: type[Real]) -> Any:
    """Convert to a real of that class, or to a complex number with such parts."""
    if isinstance(value, Complex):
        return Complex(*(in_precision(part, precision) for part in parts_of(value)))
    real = as_kind(value, Real)
    if precision is Double:
        return widened(real, _ELEMENT_PARTS)
    if real.op == "convert" and type(real) is Real:
        return precision.make("convert", real.args)
    return converted(real, precision)


def _operands(kind: type, values: Sequence[Value]) -> list[Any]:
    """Convert the values to at least `kind`, and to one precision if that kind has any."""
    operands = [as_kind(value, kind) for value in values]
    if kind in (Bool, Int):
        return operands
    precision = common_precision(*values)
    return [in_precision(operand, precision) for operand in operands]


def apply_ufunc(name: str, *values: Value) -> Value:
    """Apply a ufunc, in the narrowest kind that has it and holds the arguments."""
    if name in trace_real.LOGICAL:
        truth_value: Bool = trace_real.LOGICAL[name](*map(truth, values))
        return truth_value
    widest = rank(*values)
    if _KINDS[widest] is Complex and name in ("multiply", "divide"):
        first, second = _operands(Real, values)
        if isinstance(second, Real):
            by_parts = trace_complex.scaled if name == "multiply" else trace_complex.divided
            return by_parts(first, second)
        if isinstance(first, Real) and name == "multiply":
            return trace_complex.scaled(second, first)
    for kind, functions in zip(_KINDS[widest:], _UFUNCS[widest:], strict=True):
        if name in functions:
            result: Value = functions[name](*_operands(kind, values))
            if isinstance(result, Real | Complex):  # a constant may have come out
                result = in_precision(result, common_precision(*values))
            return result
    raise TypeError(f"a callback does not support np.{name} of {_KIND_NAMES[widest]}")


def where(condition: Value, then: Value, otherwise: Value) -> Value:
    holds, kind = truth(condition), _KINDS[rank(then, otherwise)]
    first, second = _operands(kind, (then, otherwise))
    if kind is Bool:
        either: Bool = (holds & first) | (~holds & second)
        return either
    if kind is Complex:
        return select(holds, first, second)
    return select_int(holds, first, second) if kind is Int else select_real(holds, first, second)


def real_part(value: Value) -> Value:
    return value.real if isinstance(value, Complex) else value


def imaginary_part(value: Value) -> Value:
    return value.imag if isinstance(value, Complex) else filled(value, FALSE)


def filled(like: Value, value: Value) -> Value:
    """Convert `value` to the type of `like`, as `np.full_like` does."""
    if isinstance(like, Bool | Int):
        return cast(value, np.dtype(bool if isinstance(like, Bool) else np.int64))
    result: Value = as_kind(value, _KINDS[rank(like)])
    return in_precision(result, common_precision(like))  # type: ignore[no-any-return]


def cast(value: Value, dtype: np.dtype[Any]) -> Value:
    """Convert as `astype` does. A 16-bit float is then held in single precision."""
    if dtype.kind == "b":
        return truth(value)
    if isinstance(value, Complex) and dtype.kind != "c":
        raise TypeError(f"a complex value cannot be cast to {dtype}; take .real or abs()")
    if dtype.name in _PRECISIONS:
        value = as_kind(value, Complex if dtype.kind == "c" else Real)
        return in_precision(value, _PRECISIONS[dtype.name])  # type: ignore[no-any-return]
    if dtype.name in ("float16", "bfloat16"):
        return rounded(as_kind(value, Real), dtype)
    if dtype.kind not in "iu" or dtype == np.uint64:
        raise TypeError(f"a callback cannot cast to {dtype}")
    whole: Int = trace_real.truncate(value) if isinstance(value, Real) else as_kind(value, Int)
    if dtype.itemsize == 8:
        return whole
    lowest = int(np.iinfo(dtype).min)
    return trace_real.bitwise("and", whole - lowest, 256**dtype.itemsize - 1) + lowest
