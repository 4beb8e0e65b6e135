"""The four kinds of value in a callback, and NumPy's rules for mixing them.

A truth value widens to an integer, that to a real, and that to a complex number. Integers have 64
bits, and reals the precision of the kernel, so no kind has widths of its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fusefft.ir import trace_complex, trace_real
from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import HIGHEST, LOWEST, Int, as_int, select_int
from fusefft.ir.pair import Complex, select
from fusefft.ir.real import Real, as_real, select_real

Value = Bool | Int | Real | Complex

_KINDS: tuple[type, ...] = (Bool, Int, Real, Complex)
_UFUNCS = (trace_real.BOOLEAN, trace_real.INTEGER, trace_real.REAL, trace_complex.COMPLEX)
_KIND_NAMES = ("truth values", "integers", "real numbers", "complex numbers")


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
    """Widened to `kind`, or left as it is if it is wider."""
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


def _rank(*values: Value) -> int:
    return max(_KINDS.index(type(value)) for value in values)


def apply_ufunc(name: str, *values: Value) -> Value:
    """In the narrowest kind that has the function and holds the arguments."""
    if name in trace_real.LOGICAL:
        truth_value: Bool = trace_real.LOGICAL[name](*map(truth, values))
        return truth_value
    rank = _rank(*values)
    if _KINDS[rank] is Complex and name in ("multiply", "divide"):
        first, second = (as_kind(value, Real) for value in values)
        if isinstance(second, Real):
            by_parts = trace_complex.scaled if name == "multiply" else trace_complex.divided
            return by_parts(first, second)
        if isinstance(first, Real) and name == "multiply":
            return trace_complex.scaled(second, first)
    for kind, functions in zip(_KINDS[rank:], _UFUNCS[rank:], strict=True):
        if name in functions:
            result: Value = functions[name](*[as_kind(value, kind) for value in values])
            return result
    raise TypeError(f"a callback does not support np.{name} of {_KIND_NAMES[rank]}")


def where(condition: Value, then: Value, otherwise: Value) -> Value:
    holds, kind = truth(condition), _KINDS[_rank(then, otherwise)]
    first, second = as_kind(then, kind), as_kind(otherwise, kind)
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
    """`value`, in at least the kind of `like`."""
    widened: Value = as_kind(value, type(like))
    return widened


def cast(value: Value, dtype: np.dtype[Any]) -> Value:
    """As `astype`, but that every floating type means the kernel's precision."""
    if dtype.kind == "b":
        return truth(value)
    if isinstance(value, Complex) and dtype.kind != "c":
        raise TypeError(f"a complex value cannot be cast to {dtype}; take .real or abs()")
    if dtype.kind == "c" or (dtype.kind == "f" and dtype.itemsize > 2):
        widened: Value = as_kind(value, Complex if dtype.kind == "c" else Real)
        return widened
    if dtype.kind not in "iu" or dtype == np.uint64:
        raise TypeError(f"a callback cannot cast to {dtype}")
    whole: Int = trace_real.truncate(value) if isinstance(value, Real) else as_kind(value, Int)
    if dtype.itemsize == 8:
        return whole
    lowest = int(np.iinfo(dtype).min)
    return trace_real.bitwise("and", whole - lowest, 256**dtype.itemsize - 1) + lowest
