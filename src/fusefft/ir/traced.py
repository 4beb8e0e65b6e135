"""Stands in for an element while a callback runs, and answers Python's operators and NumPy."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusefft.ir import trace_complex, trace_values
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int
from fusefft.ir.pair import Complex
from fusefft.ir.precision import settled
from fusefft.ir.real import Double, Real, Single
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import Value, common_precision, in_precision, parts_of

MOST_OPERATIONS = 2048
"""The size of a callback, which a kernel repeats for each element that a thread holds."""


class Origin(IntEnum):
    """What a value would be if the callback ran on plain arrays. Only an array can be updated."""

    PYTHON = 0
    NUMPY = 1
    ARRAY = 2


def _origin(item: Any) -> Origin:
    if isinstance(item, Traced):
        return item.origin
    return Origin.NUMPY if isinstance(item, np.generic | np.ndarray) else Origin.PYTHON


class Trace:
    """One run of a callback. It counts operations, so that a runaway loop is soon refused."""

    def __init__(self, precision: Scalar) -> None:
        self.precision = precision
        self._operations = 0

    def value_of(self, item: Any) -> Value:
        if not isinstance(item, Traced):
            return trace_values.constant(item)
        if item.trace is not self:
            raise TypeError("a callback used a value that was kept from another callback's run")
        return item.value

    def run(self, function: Callable[..., Value], *items: Any) -> Traced:
        """Apply a function of values to stand-ins and numbers, as a NumPy function would."""
        self._operations += 1
        check_size(self._operations)
        values = [self.value_of(item) for item in items]
        has_single = any(isinstance(part, Single) for value in values for part in parts_of(value))
        if has_single and self.precision is Scalar.FLOAT64:  # which NumPy's doubles do not yield to
            values = [
                in_precision(value, Double) if _is_numpy_double(item) else value
                for item, value in zip(items, values, strict=True)
            ]
        return Traced(self, function(*values), max(Origin.NUMPY, *map(_origin, items)))


def _is_numpy_double(item: Any) -> bool:
    return _origin(item) is Origin.NUMPY and item.dtype in (np.float64, np.complex128)


def check_size(operations: int) -> None:
    if operations > MOST_OPERATIONS:
        raise ValueError(f"a callback may take at most {MOST_OPERATIONS} operations")


class Traced(NDArrayOperatorsMixin):
    """A value that is known only when the kernel runs."""

    __slots__ = ("_value", "origin", "trace")

    def __init__(self, trace: Trace, value: Value, origin: Origin = Origin.ARRAY) -> None:
        self.trace, self._value, self.origin = trace, value, origin

    @property
    def value(self) -> Value:
        return self._value

    def assign(self, value: Value) -> None:
        """Overwrite it, for every name that it has. It keeps its type."""
        self._value = trace_values.filled(self.value, value)

    def __repr__(self) -> str:
        return f"<{type(self.value).__name__.lower()} value in a callback>"

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *items: Any, out: Any = None, **keywords: Any
    ) -> Any:
        name, dtype = ufunc.__name__, keywords.pop("dtype", None)
        if not any(getattr(m, name, None) is ufunc for m in (np, sys.modules.get("scipy.special"))):
            _refuse(f"the ufunc {name!r}, which is not NumPy's")
        if method != "__call__":
            _refuse(f"np.{name}.{method}")
        if keywords:
            _refuse(f"np.{name} with {min(keywords)}=")
        if out and (ufunc.nout > 1 or _origin(out[0]) is not Origin.ARRAY):
            _refuse(f"np.{name} with this out=")
        if dtype is not None:
            items = tuple(self.trace.run(_caster(dtype), item) for item in items)
        if name == "divmod":
            return np.floor_divide(*items), np.remainder(*items)
        result = self.trace.run(partial(trace_values.apply_ufunc, name), *items)
        # NumPy would refuse `v *= 1j` for a real v, so no other name can expect to see it.
        if not out or trace_values.rank(result.value) > trace_values.rank(out[0].value):
            return result
        out[0].assign(result.value)
        return out[0]

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if function is np.where and len(arguments) == 3:
            return self.trace.run(trace_values.where, *arguments)
        if function not in FUNCTIONS:
            _refuse(f"np.{function.__name__}")
        ours = FUNCTIONS[function]
        if unknown := keywords and keywords.keys() - inspect.signature(ours).parameters:
            _refuse(f"np.{function.__name__} with {min(unknown)}=")
        return ours(*arguments, **keywords)

    @property
    def dtype(self) -> np.dtype[Any]:
        value = self.value
        if isinstance(value, Bool | Int):
            return np.dtype(bool if isinstance(value, Bool) else np.int64)
        if isinstance(value, Real) and value.op == "round":
            return np.dtype(str(value.data))
        narrowest = np.complex64 if isinstance(value, Complex) else np.float32
        precision = common_precision(value).precision or self.trace.precision
        return np.promote_types(precision.value, narrowest)

    @property
    def real(self) -> Traced:
        return TracedPart(self, 0) if isinstance(self.value, Complex) else self

    @real.setter
    def real(self, item: Any) -> None:
        self.real.assign(self.trace.value_of(item))

    @property
    def imag(self) -> Traced:
        if isinstance(self.value, Complex):
            return TracedPart(self, 1)
        return self.trace.run(trace_values.imaginary_part, self)

    @imag.setter
    def imag(self, item: Any) -> None:
        if not isinstance(self.value, Complex):
            raise TypeError("a real value has no imaginary part to set")
        self.imag.assign(self.trace.value_of(item))

    def conjugate(self) -> Any:
        return np.conjugate(self) if isinstance(self.value, Complex) else self

    conj = conjugate

    def copy(self) -> Traced:
        return Traced(self.trace, self.value, self.origin)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Traced:
        return self.copy()

    def astype(self, dtype: Any, *, copy: bool = True) -> Traced:
        if not copy and self.dtype == dtype:
            return self
        source = self
        if isinstance(self.value, Real) and np.dtype(dtype).kind in "iu":
            # A cast to the transform's own precision must leave no trace in the expression.
            source = Traced(self.trace, settled([self.value], self.trace.precision)[0], self.origin)
        return self.trace.run(_caster(dtype), source)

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


class TracedPart(Traced):
    """The real or the imaginary part of a complex value. Each follows the other's updates."""

    __slots__ = ("_part", "_whole")

    def __init__(self, whole: Traced, part: int) -> None:
        self.trace, self.origin, self._whole, self._part = whole.trace, whole.origin, whole, part

    @property
    def value(self) -> Value:
        part: Real = parts_of(self._whole.value)[self._part]
        return part

    def assign(self, value: Value) -> None:
        if isinstance(value, Complex):
            raise TypeError("a part of a complex value cannot be set to a complex value")
        parts = parts_of(self._whole.value)
        parts[self._part] = trace_values.filled(self.value, value)
        self._whole.assign(Complex(*parts))


def _operator(name: str, is_arithmetic: bool) -> Callable[..., Any]:
    """Make an operator that follows Python's rules among Python's numbers, and else NumPy's."""
    numpys = getattr(NDArrayOperatorsMixin, name)

    def operator(self: Traced, *others: Any) -> Any:
        if self.origin is not Origin.PYTHON or any(map(_origin, others)):
            return numpys(self, *others)
        if isinstance(self.value, Bool) and is_arithmetic:
            self = Traced(self.trace, trace_values.as_kind(self.value, Int), Origin.PYTHON)
        elif isinstance(self.value, Bool) and name == "__invert__":
            message = "in a callback ~ of a Python bool means not, though ~True is -2 in Python"
            warnings.warn(f"{message}; use np.logical_not", RuntimeWarning, stacklevel=2)
        result = numpys(self, *others)
        if isinstance(result, Traced):
            result.origin = Origin.PYTHON
        return result

    return operator


def _in_place_operator(name: str) -> Callable[..., Any]:
    """Make an operator that updates an array. For a scalar Python then makes a new one."""
    numpys = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: (
        numpys(self, other) if self.origin is Origin.ARRAY else NotImplemented
    )


def _define_operators() -> None:
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")
    for op in (*arithmetic, "and", "or", "xor"):
        setattr(Traced, f"__i{op}__", _in_place_operator(f"__i{op}__"))
        for name in (f"__{op}__", f"__r{op}__"):
            setattr(Traced, name, _operator(name, op in arithmetic))
    for op in ("lt", "le", "gt", "ge", "eq", "ne", "invert", "neg", "pos", "abs"):
        setattr(Traced, f"__{op}__", _operator(f"__{op}__", op in ("neg", "pos", "abs")))


_define_operators()


def _refuse(what: str) -> NoReturn:
    raise TypeError(f"a callback is a function of one element, and does not support {what}")


def _caster(dtype: Any) -> Callable[[Value], Value]:
    return partial(trace_values.cast, dtype=np.dtype(dtype))


def _angle(z: Traced, deg: bool = False) -> Any:
    radians = z.trace.run(
        lambda value: trace_complex.angle(trace_values.as_kind(value, Complex)), z
    )
    return np.rad2deg(radians) if deg else radians


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if low is None and high is None:
        return a.copy()
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _round(a: Any, decimals: int = 0) -> Any:
    if isinstance(a.value, Int | Bool) and decimals >= 0:
        return a.copy()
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
    result = x.copy() if copy else x
    if isinstance(x.value, Complex):
        for part in (result.real, result.imag):
            _nan_to_num(part, False, nan, posinf, neginf)
    elif isinstance(x.value, Real):
        largest = np.finfo(x.dtype).max
        above, below = largest if posinf is None else posinf, -largest if neginf is None else neginf
        cases = [np.isnan(x), x == math.inf, x == -math.inf]
        result.assign(_select(cases, [nan, above, below], x).value)
    return result


def _polyval(p: Sequence[Any], x: Any) -> Any:
    return reduce(lambda value, coefficient: value * x + coefficient, p, np.zeros_like(x))


def _full_like(a: Traced, fill_value: Any, dtype: Any = None) -> Traced:
    if dtype is None:
        return a.trace.run(trace_values.filled, a, fill_value)
    return a.trace.run(lambda _, value: _caster(dtype)(value), a, fill_value)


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
    np.zeros_like: lambda a, dtype=None: _full_like(a, False, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, True, dtype),
    np.astype: lambda x, dtype, copy=True: x.astype(dtype, copy=copy),
    np.copy: lambda a: a.copy(),
    np.iscomplexobj: lambda x: isinstance(x.value, Complex),
    np.isrealobj: lambda x: not isinstance(x.value, Complex),
}
"""NumPy's functions other than ufuncs and `where`."""
