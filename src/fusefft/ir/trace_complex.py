"""Builds NumPy's functions of complex numbers from the real ones.

Branch cuts and the signs of zero are C's. A real factor or divisor acts on each part alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fusefft.ir import trace_real
from fusefft.ir.boolean import Bool
from fusefft.ir.pair import Complex, select
from fusefft.ir.real import Real, as_real, select_real
from fusefft.ir.trace_real import Number, add, apply, divide, multiply, negative, subtract

_ONE = Complex(as_real(1.0))


def scaled(z: Complex, factor: Number) -> Complex:
    return Complex(multiply(z.real, factor), multiply(z.imag, factor))


def divided(z: Complex, divisor: Number) -> Complex:
    return Complex(divide(z.real, divisor), divide(z.imag, divisor))


def magnitude(z: Complex) -> Real:
    return apply("hypot", z.real, z.imag)


def angle(z: Complex) -> Real:
    return apply("atan2", z.imag, z.real)


def is_zero(z: Complex) -> Bool:
    return z.real.equals(0.0) & z.imag.equals(0.0)


def _equal(a: Complex, b: Complex) -> Bool:
    return a.real.equals(b.real) & a.imag.equals(b.imag)


def _negative(z: Complex) -> Complex:
    return Complex(negative(z.real), negative(z.imag))


def _times(a: Complex, b: Complex) -> Complex:
    return Complex(
        subtract(multiply(a.real, b.real), multiply(a.imag, b.imag)),
        add(multiply(a.real, b.imag), multiply(a.imag, b.real)),
    )


def _over(a: Complex, b: Complex) -> Complex:
    """Divide by Smith's method, in which no square can overflow."""
    is_flat = apply("fabs", b.imag) <= apply("fabs", b.real)
    a, b = (select(is_flat, z, Complex(z.imag, negative(z.real))) for z in (a, b))
    ratio = select_real(b.real.equals(0.0), 0.0, divide(b.imag, b.real))
    turned = Complex(
        add(a.real, multiply(a.imag, ratio)), subtract(a.imag, multiply(a.real, ratio))
    )
    return divided(turned, add(b.real, multiply(b.imag, ratio)))


def _polar(radius: Real, phase: Real) -> Complex:
    sine = select_real(phase.equals(0.0), phase, multiply(radius, apply("sin", phase)))
    return Complex(multiply(radius, apply("cos", phase)), sine)


def _exp(z: Complex) -> Complex:
    return _polar(apply("exp", z.real), z.imag)


def _expm1(z: Complex) -> Complex:
    half_sine = apply("sin", multiply(z.imag, 0.5))
    grown = multiply(apply("expm1", z.real), apply("cos", z.imag))
    return Complex(subtract(grown, multiply(multiply(half_sine, half_sine), 2.0)), _exp(z).imag)


def _log(z: Complex) -> Complex:
    return Complex(apply("log", magnitude(z)), angle(z))


def _log1p(z: Complex) -> Complex:
    plain = _log(Complex(add(z.real, 1.0), z.imag))
    excess = add(multiply(z.real, add(z.real, 2.0)), multiply(z.imag, z.imag))
    near = multiply(apply("log1p", excess), 0.5)
    return Complex(select_real(magnitude(z) < 0.5, near, plain.real), plain.imag)


def _sqrt(z: Complex) -> Complex:
    larger = apply("sqrt", add(apply("fabs", multiply(z.real, 0.5)), magnitude(scaled(z, 0.5))))
    quotient = divide(apply("fabs", z.imag), multiply(larger, 2.0))
    smaller = select_real(larger.equals(0.0), 0.0, quotient)
    root = select(z.real < 0.0, Complex(smaller, larger), Complex(larger, smaller))
    return Complex(root.real, apply("copysign", root.imag, z.imag))


def _power(base: Complex, exponent: Complex) -> Complex:
    if exponent.real.op == exponent.imag.op == "const" and exponent.imag.value == 0:
        count = exponent.real.value
        if count == 0.5:
            return _sqrt(base)
        if count.is_integer() and 0 < abs(count) < 100:
            power: Complex = trace_real.repeated(_times, base, int(abs(count)))
            return power if count > 0 else _over(_ONE, power)
    at_zero = select_real(as_real(0.0) < exponent.real, 0.0, math.nan)
    general = select(is_zero(base), Complex(at_zero, at_zero), _exp(_times(exponent, _log(base))))
    return select(is_zero(exponent), _ONE, general)


def _sinh(z: Complex) -> Complex:
    return Complex(
        multiply(apply("sinh", z.real), apply("cos", z.imag)),
        multiply(apply("cosh", z.real), apply("sin", z.imag)),
    )


def _cosh(z: Complex) -> Complex:
    return Complex(
        multiply(apply("cosh", z.real), apply("cos", z.imag)),
        multiply(apply("sinh", z.real), apply("sin", z.imag)),
    )


def _tanh(z: Complex) -> Complex:
    """Use the addition theorem, whose terms stay finite far from the imaginary axis."""
    along, across, cosh = apply("tanh", z.real), apply("tan", z.imag), apply("cosh", z.real)
    both = multiply(along, across)
    numerator = Complex(
        multiply(along, add(multiply(across, across), 1.0)), divide(across, multiply(cosh, cosh))
    )
    return divided(numerator, add(multiply(both, both), 1.0))


def _roots_about(z: Complex) -> tuple[Complex, Complex]:
    """Compute sqrt(1 - z) and sqrt(1 + z), for Kahan's inverse functions on every branch."""
    below = _sqrt(Complex(subtract(1.0, z.real), negative(z.imag)))
    return below, _sqrt(Complex(add(1.0, z.real), z.imag))


def _arcsin(z: Complex) -> Complex:
    below, above = _roots_about(z)
    cross = subtract(multiply(below.real, above.imag), multiply(below.imag, above.real))
    return Complex(apply("atan2", z.real, _times(below, above).real), apply("asinh", cross))


def _arccos(z: Complex) -> Complex:
    below, above = _roots_about(z)
    return Complex(multiply(apply("atan2", below.real, above.real), 2.0), negative(_arcsin(z).imag))


def _arccosh(z: Complex) -> Complex:
    inverse = _arccos(z)
    return Complex(apply("fabs", inverse.imag), apply("copysign", inverse.real, z.imag))


def _arctanh(z: Complex) -> Complex:
    above, below = _log1p(z), _log1p(_negative(z))
    return scaled(Complex(subtract(above.real, below.real), subtract(above.imag, below.imag)), 0.5)


def _mirrored(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """Make the odd function that is to the imaginary axis what `function` is to the real one."""

    def mirrored(z: Complex) -> Complex:
        value = function(Complex(z.imag, z.real))
        return Complex(value.imag, value.real)

    return mirrored


COMPLEX: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("power", "float_power"), _power),
    "add": lambda a, b: Complex(add(a.real, b.real), add(a.imag, b.imag)),
    "subtract": lambda a, b: Complex(subtract(a.real, b.real), subtract(a.imag, b.imag)),
    "multiply": _times,
    "divide": _over,
    "negative": _negative,
    "positive": lambda z: z,
    "conjugate": lambda z: Complex(z.real, negative(z.imag)),
    "absolute": magnitude,
    "square": lambda z: _times(z, z),
    "reciprocal": lambda z: _over(_ONE, z),
    "sign": lambda z: select(is_zero(z), z, divided(z, magnitude(z))),
    "rint": lambda z: Complex(apply("rint", z.real), apply("rint", z.imag)),
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _polar(apply("exp2", z.real), multiply(z.imag, math.log(2))),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: scaled(_log(z), 1 / math.log(2)),
    "log10": lambda z: scaled(_log(z), 1 / math.log(10)),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _mirrored(_sinh),
    "cos": lambda z: _cosh(Complex(negative(z.imag), z.real)),
    "tan": _mirrored(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _mirrored(_arctanh),
    "arcsinh": _mirrored(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "isnan": lambda z: trace_real.is_nan(z.real) | trace_real.is_nan(z.imag),
    "isinf": lambda z: trace_real.is_infinite(z.real) | trace_real.is_infinite(z.imag),
    "isfinite": lambda z: trace_real.is_finite(z.real) & trace_real.is_finite(z.imag),
}
"""By the name of NumPy's ufunc."""
