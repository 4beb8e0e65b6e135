"""Writes a call's scalars in C, with the arithmetic that the host does on them at each call."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fusefft.jit.traced.trace import Formula, ScalarAt

_TYPES = {
    "b1": "_Bool",
    "f4": "float",
    "f8": "double",
    "c8": "float complex",
    "c16": "double complex",
}

_IN_RESULT_TYPE = {
    **dict.fromkeys(("identity", "parse_scale", "pos", "positive"), "{0}"),
    **dict.fromkeys(("neg", "negative"), "-{0}"),
    **dict.fromkeys(("sub", "subtract"), "{0} - {1}"),
    **dict.fromkeys(("mul", "multiply"), "{0} * {1}"),
    **dict.fromkeys(("truediv", "divide"), "{0} / {1}"),
    **dict.fromkeys(("pow", "power", "float_power"), "pow({0}, {1})"),
    **dict.fromkeys(("and_", "bitwise_and", "logical_and"), "{0} & {1}"),
    **dict.fromkeys(("or_", "bitwise_or", "logical_or"), "{0} | {1}"),
    **dict.fromkeys(("deg2rad", "radians"), f"{{0}} * {math.pi / 180!r}"),
    **dict.fromkeys(("rad2deg", "degrees"), f"{{0}} * {180 / math.pi!r}"),
    **{f: f"{f}({{0}})" for f in ("sqrt", "cbrt", "exp", "exp2", "expm1", "erf")},
    **{
        f: f"{f}({{0}})"
        for f in ("log", "log2", "log10", "log1p", "floor", "ceil", "trunc", "rint")
    },
    **{f: f"{f}({{0}})" for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{f}": f"a{f}({{0}})" for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f: f"{f}({{0}}, {{1}})" for f in ("hypot", "fmin", "fmax", "fmod", "copysign")},
    "add": "{0} + {1}",
    "arctan2": "atan2({0}, {1})",
    "square": "{0} * {0}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
}
"""By a function's name, its C for operands that have been converted to the type of its result."""

_IN_OWN_TYPE = {
    **dict.fromkeys(("abs", "absolute", "fabs"), "fabs({0})"),
    **dict.fromkeys(("lt", "less"), "{0} < {1}"),
    **dict.fromkeys(("le", "less_equal"), "{0} <= {1}"),
    **dict.fromkeys(("gt", "greater"), "{0} > {1}"),
    **dict.fromkeys(("ge", "greater_equal"), "{0} >= {1}"),
    **dict.fromkeys(("eq", "equal"), "{0} == {1}"),
    **dict.fromkeys(("ne", "not_equal"), "{0} != {1}"),
    "real": "creal({0})",
    "imag": "cimag({0})",
    "conjugate": "conj({0})",
}


def literal(number: Any) -> str:
    """Write a number exactly."""
    if isinstance(number, complex | np.complexfloating):
        return f"({literal(number.real)} + {literal(number.imag)} * I)"
    if not isinstance(number, float | np.floating) and abs(int(number)) < 2**63:
        return f"({int(number)}LL)" if number < 0 else str(int(number))
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "(-INFINITY)"
    return f"({float(number)!r})" if math.copysign(1, number) < 0 else repr(float(number))


def declaration(variable: str, formula: Formula, scalars: Mapping[int, str]) -> str:
    """Declare a variable with a formula's value. `scalars` has the C for those before it."""
    function, dtype = formula.function, np.dtype(formula.type)
    kind = f"{dtype.name}_t" if dtype.kind in "iu" else _TYPES.get(dtype.str[1:])
    name = "identity" if isinstance(function, type) else function.__name__
    if kind is None or name not in _IN_RESULT_TYPE | _IN_OWN_TYPE:
        raise TypeError(
            f"export cannot write {function.__name__} of run-time scalars, giving {dtype}, in C; "
            "pass its result as an argument, or name the scalars in static="
        )
    operands = [scalars[x[0]] if type(x) is ScalarAt else literal(x) for x in formula.operands]
    if name in _IN_OWN_TYPE:
        return f"const {kind} {variable} = {_IN_OWN_TYPE[name].format(*operands)};"
    value = _IN_RESULT_TYPE[name].format(*(f"({kind}){x}" for x in operands))
    return f"const {kind} {variable} = {value};"
