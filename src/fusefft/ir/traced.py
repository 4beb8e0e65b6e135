"""The stand-in for an element: it answers Python's operators and NumPy's protocols."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusefft.ir import trace_complex, trace_values
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import Value

MOST_OPERATIONS = 2048
"""The size of a callback, which a kernel repeats for each element that a thread holds."""


class Trace:
    """One run of a callback. It counts operations, so that a runaway loop is soon refused."""

    def __init__(self, precision: Scalar) -> None:
        self.precision = precision
        self._operations = 0

    def record(self, value: Value) -> Traced:
        self._operations += 1
        check_size(self._operations)
        return Traced(self, value)

    def value_of(self, item: Any) -> Value:
        if not isinstance(item, Traced):
            return trace_values.constant(item)
        if item.trace is not self:
            raise TypeError("a callback used a value that was kept from another callback's run")
        return item.value

    def run(self, function: Callable[..., Value], *items: Any) -> Traced:
        return self.record(function(*map(self.value_of, items)))


def check_size(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise ValueError(f"a callback may take at most {MOST_OPERATIONS} operations")


class Traced(NDArrayOperatorsMixin):
    """A value that is known only when the kernel runs."""

    __slots__ = ("trace", "value")

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value = trace, value

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__.lower()} value in a callback>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *items: Any, **keywords: Any) -> Any:
        name = ufunc.__name__
        if method != "__call__":
            _refuse(f"np.{name}.{method}")
        # `v *= 2` arrives with out=(v,). It gives a new value, as it would for a NumPy scalar.
        if keywords.keys() - {"out"} or keywords.get("out", items)[0] is not items[0]:
            _refuse(f"np.{name} with {min(keywords)}=")
        if name == "divmod":
            return np.floor_divide(*items), np.remainder(*items)
        return self.trace.record(trace_values.apply_ufunc(name, *map(self.trace.value_of, items)))

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if function is np.where and len(arguments) == 3:
            return self.trace.run(trace_values.where, *arguments)
        if function not in FUNCTIONS:
            _refuse(f"np.{function.__name__}")
        return FUNCTIONS[function](*arguments, **keywords)

    @property
    def dtype(self) -> np.dtype[Any]:
        if isinstance(self.value, Bool | Int):
            return np.dtype(bool if isinstance(self.value, Bool) else np.int64)
        narrowest = np.complex64 if isinstance(self.value, Complex) else np.float32
        return np.promote_types(self.trace.precision.value, narrowest)

    @property
    def real(self) -> Traced:
        return self.trace.run(trace_values.real_part, self)

    @property
    def imag(self) -> Traced:
        return self.trace.run(trace_values.imaginary_part, self)

    def conjugate(self) -> Any:
        return np.conjugate(self)

    conj = conjugate

    def astype(self, dtype: Any) -> Traced:
        return self.trace.record(trace_values.cast(self.value, np.dtype(dtype)))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return _clip(self, min, max)

    def round(self, decimals: int = 0) -> Any:
        return _round(self, decimals)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a callback cannot branch on an element with if, and, or, not, min or max; "
            "use np.where(condition, a, b), the operators & | ~, or np.minimum and np.maximum"
        )

    def _no_number(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "an element in a callback is not a Python number or an array: use NumPy's functions "
            "in place of math's, .astype() to convert it, and a fusefft.Table to index with it"
        )

    __float__ = __int__ = __index__ = __complex__ = __round__ = __array__ = _no_number

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError(
            "a callback gets single elements, which cannot be indexed; "
            "wrap a parameter in fusefft.Table to get it whole"
        )

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            _refuse(f".{name}()")
        raise AttributeError(
            f"an element in a callback has no attribute {name!r}; "
            "callbacks use NumPy's functions, whatever the kind of array"
        )


def _refuse(what: str) -> NoReturn:
    raise TypeError(f"a callback is a function of one element, and does not support {what}")


def _angle(z: Traced, deg: bool = False) -> Any:
    radians = z.trace.record(trace_complex.angle(trace_values.as_kind(z.value, Complex)))
    return np.rad2deg(radians) if deg else radians


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _round(a: Any, decimals: int = 0) -> Any:
    if isinstance(a.value, Int | Bool) and decimals >= 0:
        return a
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


def _sinc(x: Any) -> Any:
    return np.where(x == 0, 1.0, np.sin(math.pi * x) / (math.pi * x))


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if isinstance(x.value, Complex):
        real, imag = (_nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag))
        return x.trace.record(Complex(real.value, imag.value))
    if isinstance(x.value, Int | Bool):
        return x
    largest = np.finfo(x.dtype).max
    above, below = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return _select([np.isnan(x), x == math.inf, x == -math.inf], [nan, above, below], x)


def _polyval(p: Sequence[Any], x: Any) -> Any:
    return reduce(lambda value, coefficient: value * x + coefficient, p, np.zeros_like(x))


def _full_like(a: Traced, fill_value: Any) -> Traced:
    return a.trace.run(trace_values.filled, a, fill_value)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.real: lambda val: val.real,
    np.imag: lambda val: val.imag,
    np.angle: _angle,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.sinc: _sinc,
    np.select: _select,
    np.nan_to_num: _nan_to_num,
    np.polyval: _polyval,
    np.full_like: _full_like,
    np.zeros_like: lambda a: _full_like(a, False),
    np.ones_like: lambda a: _full_like(a, True),
    np.iscomplexobj: lambda x: isinstance(x.value, Complex),
    np.isrealobj: lambda x: not isinstance(x.value, Complex),
}
"""NumPy's functions other than ufuncs and `where`."""
