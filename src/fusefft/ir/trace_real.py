"""Builds NumPy's functions of real numbers, integers and truth values as expressions.

Nothing is simplified here, so a callback treats zeros, infinities and NaN as NumPy does.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import Int, as_int, select_int
from fusefft.ir.real import Real, as_real, call, operation, select_real
from fusefft.ir.scalar import Scalar

Number = Real | float


def _binary(op: str, a: Number, b: Number) -> Real:
    return operation(op, as_real(a), as_real(b))


add, subtract = partial(_binary, "add"), partial(_binary, "sub")
multiply, divide = partial(_binary, "mul"), partial(_binary, "div")


def negative(x: Real) -> Real:
    return operation("neg", x)


def apply(function: str, *args: Number) -> Real:
    return call(function, *map(as_real, args))


def is_nan(x: Real) -> Bool:
    return ~x.equals(x)


def is_infinite(x: Real) -> Bool:
    return apply("fabs", x).equals(math.inf)


def is_finite(x: Real) -> Bool:
    return apply("fabs", x) < math.inf


def sign_bit(x: Real) -> Bool:
    return apply("copysign", 1.0, x) < 0.0


def _sign(x: Real) -> Real:
    return select_real(x < 0.0, -1.0, select_real(as_real(0.0) < x, 1.0, apply("fabs", x)))


def _power(base: Real, exponent: Real) -> Real:
    if exponent.op == "const" and exponent.value == 0.5:
        return apply("sqrt", base)
    if exponent.op == "const" and exponent.value in (-1, 1, 2, 3, 4):
        power = repeated(multiply, base, abs(int(exponent.value)))
        return divide(1.0, base) if exponent.value < 0 else power
    return apply("pow", base, exponent)


def repeated(times: Callable[[Any, Any], Any], base: Any, count: int) -> Any:
    """Multiply `count` equal factors, at least one, by squaring."""
    if count == 1:
        return base
    square = repeated(times, times(base, base), count // 2)
    return times(square, base) if count % 2 else square


def _wraps(a: Real, b: Real) -> Bool:
    """Whether C's remainder, which has the sign of `a`, must be moved to the side of `b`."""
    rest, zero = apply("fmod", a, b), as_real(0.0)
    return ((rest < 0.0) & (zero < b)) | ((zero < rest) & (b < 0.0))


def _remainder(a: Real, b: Real) -> Real:
    rest = apply("fmod", a, b)
    return select_real(_wraps(a, b), add(rest, b), apply("copysign", rest, b))


def _floor_divide(a: Real, b: Real) -> Real:
    whole = apply("rint", divide(subtract(a, apply("fmod", a, b)), b))
    floored = select_real(_wraps(a, b), subtract(whole, 1.0), whole)
    return select_real(b.equals(0.0), divide(a, b), floored)


def _maximum(a: Real, b: Real) -> Real:
    return select_real((b <= a) | is_nan(a), a, b)


def _log_add(exponential: str, a: Real, b: Real) -> Real:
    unit = 1.0 if exponential == "exp" else 1 / math.log(2)
    ratio = apply(exponential, negative(apply("fabs", subtract(a, b))))
    excess = select_real(a.equals(b), math.log(2) * unit, multiply(apply("log1p", ratio), unit))
    return add(_maximum(a, b), excess)


_SAME_NAME = (
    *("fabs", "sqrt", "cbrt", "floor", "ceil", "trunc", "rint"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "fmod", "fmin", "fmax", "copysign"),
)
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")

REAL: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in _SAME_NAME},
    **{f"arc{name}": partial(apply, f"a{name}") for name in _INVERSES},
    **dict.fromkeys(("deg2rad", "radians"), lambda x: multiply(x, math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: multiply(x, 180 / math.pi)),
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("power", "float_power"), _power),
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "negative": negative,
    "absolute": partial(apply, "fabs"),
    "square": lambda x: multiply(x, x),
    "reciprocal": partial(divide, 1.0),
    "expit": lambda x: divide(1.0, add(1.0, apply("exp", negative(x)))),
    "sign": _sign,
    "heaviside": lambda x, at_zero: select_real(
        x.equals(0.0), at_zero, select_real(x < 0.0, 0.0, _sign(x))
    ),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "maximum": _maximum,
    "minimum": lambda a, b: select_real((a <= b) | is_nan(a), a, b),
    "logaddexp": partial(_log_add, "exp"),
    "logaddexp2": partial(_log_add, "exp2"),
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "equal": lambda a, b: a.equals(b),
    "not_equal": lambda a, b: ~a.equals(b),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isfinite": is_finite,
    "signbit": sign_bit,
}
"""By the name of the ufunc, which is NumPy's, or SciPy's for erf and expit."""


_TRUNCATED = {
    None: (-(2.0**62), 2.0**62),
    Scalar.FLOAT32: (-(2.0**63), 2.0**63 - 2**39),
    Scalar.FLOAT64: (-(2.0**63), 2.0**63 - 2**10),
}


def truncate(x: Real) -> Int:
    """Round toward zero, clamped first, NaN included, because the result may index a table."""
    low, high = _TRUNCATED[x.precision]
    return Int.make("truncate", (apply("fmin", apply("fmax", x, low), high),))


def bitwise(op: str, a: Int, b: Int | int) -> Int:
    return Int.make(op, (a, as_int(b)))


def _shift_left(a: Int, count: Int) -> Int:
    return select_int((count >= 0) & (count < 64), bitwise("shl", a, count.clamp(64)), 0)


def _shift_right(a: Int, count: Int) -> Int:
    return bitwise("shr", a, select_int(count < 0, 63, count.clamp(64)))


def _integer_power(base: Int, exponent: Int) -> Int | Real:
    """Raise to a power. As in Python, the result is real if the exponent might be negative."""
    if base is as_int(-1):
        return 1 - exponent % 2 * 2
    if exponent.low < 0:
        return apply("pow", as_real(base), as_real(exponent))
    if exponent.op == "const":
        count = min(exponent.offset, 62 + exponent.offset % 2)  # beyond, only 0, 1 and -1 fit
        power: Int = repeated(Int.__mul__, base, count) if count else as_int(1)
        return power
    count_now = exponent.at_most(exponent % 2 + 62)
    power, square = as_int(1), base
    for bit in range(6):
        power *= select_int(bitwise("and", count_now, 1 << bit).equals(0), 1, square)
        square = Int.make("mul", (square, square))
    return power


def _absolute(x: Int) -> Int:
    return select_int(x < 0, -x, x).at_least(0)  # so that its bounds say so


INTEGER: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("positive", "conjugate", "floor", "ceil", "trunc"), lambda x: x),
    **dict.fromkeys(("maximum", "fmax"), Int.at_least),
    **dict.fromkeys(("minimum", "fmin"), Int.at_most),
    **{f"bitwise_{op}": partial(bitwise, op) for op in ("and", "or", "xor")},
    "add": Int.__add__,
    "subtract": Int.__sub__,
    "multiply": Int.__mul__,
    "negative": Int.__neg__,
    "absolute": _absolute,
    "square": lambda x: x * x,
    "reciprocal": lambda x: select_int(_absolute(x).equals(1), x, 0),
    "sign": lambda x: x.at_least(-1).at_most(1),
    "power": _integer_power,
    "floor_divide": Int.__floordiv__,
    "remainder": Int.__mod__,
    "fmod": lambda a, b: select_int(a < 0, -1, 1) * (_absolute(a) % _absolute(b)),
    "invert": lambda x: -1 - x,
    "left_shift": _shift_left,
    "right_shift": _shift_right,
    "less": Int.__lt__,
    "less_equal": Int.__le__,
    "greater": Int.__gt__,
    "greater_equal": Int.__ge__,
    "equal": Int.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "isnan": lambda x: FALSE,
    "isinf": lambda x: FALSE,
    "isfinite": lambda x: TRUE,
}
"""What is not here is done on reals."""


def _differ(a: Bool, b: Bool) -> Bool:
    return (a & ~b) | (~a & b)


LOGICAL: dict[str, Callable[..., Any]] = {
    "logical_and": Bool.__and__,
    "logical_or": Bool.__or__,
    "logical_xor": _differ,
    "logical_not": Bool.__invert__,
}
"""These take the truth of any value."""

BOOLEAN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("bitwise_and", "multiply", "minimum"), Bool.__and__),
    **dict.fromkeys(("bitwise_or", "add", "maximum"), Bool.__or__),
    "bitwise_xor": _differ,
    "invert": Bool.__invert__,
    "absolute": lambda x: x,
}
"""What is not here is done on integers."""
