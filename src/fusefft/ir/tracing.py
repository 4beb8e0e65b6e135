"""Runs a user's callback once on stand-ins, and keeps the expression that it computed."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, reduce
from types import CodeType, FunctionType
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from fusefft.ir import trace_values
from fusefft.ir.boolean import TRUE, Bool
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_int, parameter_real
from fusefft.ir.integer import HIGHEST, Int, as_int, int_variable
from fusefft.ir.names import parameter_name
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.pair import Complex
from fusefft.ir.precision import settled
from fusefft.ir.real import Double, Real, Single, real_variable
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import Value
from fusefft.ir.traced import Origin, Trace, Traced, check_size

Shape = tuple[int, ...]

INDEX = "index"


class ParameterType(NamedTuple):
    """All that a trace may know of a parameter.

    Attributes:
        shape: None for a scalar.
        is_numpy: A scalar is NumPy's and not Python's, so that `True + True` is true and not 2.
    """

    scalar: Scalar
    is_complex: bool = False
    shape: Shape | None = None
    is_table: bool = False
    is_numpy: bool = False


class Binding(NamedTuple):
    """A parameter that some callback names.

    A scalar takes two slots, for its value as a real or complex number and as an integer. An
    integer that is only ever used as a real so gives the same kernel as a real does, and its
    `type` then says that a real will do.

    Attributes:
        is_single: It is a scalar that is rounded, somewhere, to single precision or less.
    """

    name: str
    slot: int
    type: ParameterType
    is_single: bool = False


class Tracer:
    """Traces the callbacks of one transform, which share their parameters' slots."""

    def __init__(self, parameters: Mapping[str, ParameterType], precision: Scalar) -> None:
        if INDEX in parameters:
            raise ValueError(f"params cannot hold {INDEX!r}: that name is for the coordinates")
        self._parameters, self._precision = parameters, precision
        self._slots: dict[str, int] = {}
        self._as_real: dict[Expr, Real] = {}
        self._used: set[Expr] = set()
        self._rounded: set[Expr] = set()
        self.slot_count = 0
        self._traced: dict[str, tuple[Callback, list[str]]] = {}

    def again(self, parameters: Mapping[str, ParameterType]) -> Tracer:
        """Make a tracer that gives the same callbacks without running them, for other extents."""
        tracer = object.__new__(Tracer)
        vars(tracer).update(vars(self), _parameters=parameters)
        return tracer

    @cached_property
    def bindings(self) -> tuple[Binding, ...]:
        bindings = []
        for name, slot in self._slots.items():
            kind = self._parameters[name]
            is_integer = kind.shape is None and not kind.scalar.is_float
            if is_integer and _integer_variable(slot) not in self._used:
                kind = ParameterType(Scalar.FLOAT64)
            parts = (real_variable(parameter_name(slot, imag)) for imag in (False, True))
            bindings.append(Binding(name, slot, kind, not self._rounded.isdisjoint(parts)))
        return tuple(bindings)

    def trace(self, role: str, function: Any, shape: Shape, is_complex: bool) -> Callback:
        """Trace `function` of the elements of an array of `shape`; `role` names it in errors."""
        if role in self._traced:
            callback, names = self._traced[role]
            for name in names:
                _check_broadcast(name, self._parameters[name], role, shape)
            return callback
        vars(self).pop("bindings", None)
        if not callable(function):
            raise TypeError(f"{role} must be a function, not {type(function).__name__}")
        trace = Trace(self._precision)
        positional: list[Any] = [Traced(trace, ELEMENT if is_complex else ELEMENT.real)]
        named, arguments = {}, _later_arguments(function)
        for argument in arguments:
            if argument.name == INDEX:
                given: Any = Coordinates(
                    Traced(trace, coordinate(axis)) for axis in range(len(shape))
                )
            elif argument.name in self._parameters:
                given = self._stand_in(argument.name, trace, role, shape)
            elif argument.default is argument.empty:
                raise TypeError(
                    f"{role} takes {argument.name!r}, which is missing from params "
                    f"(there is {', '.join(map(repr, self._parameters)) or 'nothing'} in it)"
                )
            elif argument.kind is argument.POSITIONAL_ONLY:
                given = argument.default  # or the next would take its place
            else:
                continue
            if argument.kind is argument.POSITIONAL_ONLY:
                positional.append(given)
            else:
                named[argument.name] = given
        returned = function(*positional, **named)
        if returned is None or isinstance(returned, tuple | list):
            raise TypeError(f"{role} must return one value, not {type(returned).__name__}")
        callback = self._finished(trace_values.as_kind(trace.value_of(returned), Real))
        self._traced[role] = callback, [a.name for a in arguments if a.name in self._parameters]
        return callback

    def _finished(self, value: Real | Complex) -> Callback:
        roots = [value.real, value.imag] if isinstance(value, Complex) else [value]
        if any(isinstance(node, Single | Double) for node in walk(roots)):
            roots = settled(roots, self._precision)
        if self._as_real:
            roots = rewrite(roots, lambda node, _: self._as_real.get(node))
        nodes = list(walk(roots))
        check_size(sum(1 for node in nodes if node.args))
        if any(_overflows(node) for node in nodes if isinstance(node, Int)):
            raise OverflowError("an integer constant in a callback does not fit 64 bits")
        self._used.update(nodes)
        singles = [n for n in nodes if isinstance(n, Real) and self._is_single(n)]
        rounded = [*singles, *(arg for node in singles for arg in node.args)]
        self._rounded.update(real_variable(n.data) for n in rounded if n.op == "var")
        for number in sorted({node.value for node in singles if node.op == "const"}):
            _warn_unless_single(number)
        return Callback(roots[0], roots[1] if len(roots) > 1 else None)

    def _is_single(self, node: Real) -> bool:
        return (node.precision or self._precision) is Scalar.FLOAT32

    def _stand_in(self, name: str, trace: Trace, role: str, shape: Shape) -> Any:
        kind = self._parameters[name]
        if name not in self._slots:
            self._slots[name] = self.slot_count
            self.slot_count += 2 if kind.shape is None else 1
        slot = self._slots[name]
        if kind.shape is None:
            origin = Origin.NUMPY if kind.is_numpy else Origin.PYTHON
            return Traced(trace, self._scalar(slot, kind), origin)
        if kind.is_table:
            return TracedTable(trace, slot, kind, kind.shape)
        _check_broadcast(name, kind, role, shape)
        skipped = len(shape) - len(kind.shape)
        index = [coordinate(skipped + k) if n > 1 else as_int(0) for k, n in enumerate(kind.shape)]
        return Traced(trace, _element(slot, kind, index))

    def _scalar(self, slot: int, kind: ParameterType) -> Value:
        real = real_variable(parameter_name(slot))
        if kind.is_complex:
            return Complex(real, real_variable(parameter_name(slot, imag=True)))
        if kind.scalar.is_float:
            return real
        integer = _integer_variable(slot)
        if kind.scalar is Scalar.BOOL:
            return ~integer.equals(0)
        self._as_real[Real.make("convert", (integer,))] = real
        self._as_real[Double.make("convert", (integer,))] = Double.make("var", data=real.data)
        return integer


def _check_broadcast(name: str, kind: ParameterType, role: str, shape: Shape) -> None:
    if kind.shape is None or kind.is_table:
        return
    skipped = len(shape) - len(kind.shape)
    if skipped < 0 or any(n not in (1, shape[skipped + k]) for k, n in enumerate(kind.shape)):
        raise ValueError(
            f"the parameter {name!r} of shape {kind.shape} does not broadcast to the shape "
            f"{shape} that {role} sees"
        )


def _integer_variable(slot: int) -> Int:
    return int_variable(parameter_name(slot + 1))


def _warn_unless_single(number: float) -> None:
    with np.errstate(over="ignore"):
        single = float(np.float32(number))
    if math.isfinite(number) and not math.isclose(single, number, rel_tol=2**-20):
        warnings.warn(
            f"the constant {number:g} in a callback becomes {single:g} in single precision; "
            "rescale it, or cast what it meets with .astype(np.float64)",
            RuntimeWarning,
            stacklevel=4,
        )


def _overflows(node: Int) -> bool:
    return any(abs(n) > HIGHEST + 1 for n in (node.offset, *(weight for _, weight in node.terms)))


def _element(slot: int, kind: ParameterType, index: Sequence[Int]) -> Value:
    if kind.is_complex:
        return Complex(parameter_real(slot, index), parameter_real(slot, index, imag=True))
    if kind.scalar.is_float or kind.scalar is Scalar.UINT64:  # which a signed integer cannot hold
        return parameter_real(slot, index)
    integer = parameter_int(slot, index)
    return ~integer.equals(0) if kind.scalar is Scalar.BOOL else integer


class Coordinates(tuple[Traced, ...]):
    """The argument `index`. A plain tuple would pass for a number in `2 * index`, silently."""

    __array_ufunc__ = None

    def _no_number(self, other: Any) -> NoReturn:
        raise TypeError("index is a tuple with a coordinate for each axis; use index[0] and so on")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = _no_number
    __sub__ = __rsub__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _no_number


class TracedTable:
    """The stand-in for a Table."""

    __iter__ = None

    def __init__(self, trace: Trace, slot: int, kind: ParameterType, shape: Shape) -> None:
        self._trace, self._slot, self._kind, self.shape = trace, slot, kind, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError("a Table in a callback must be indexed before it is computed with")

    def __getitem__(self, key: Any) -> Traced:
        items = key if isinstance(key, tuple) else (key,)
        if len(items) != len(self.shape):
            raise IndexError(f"this table takes {len(self.shape)} indices, not {len(items)}")
        if any(isinstance(item, slice) for item in items):
            raise TypeError("a Table is indexed with integers, not with slices")
        return self._trace.run(self._lookup, *items)

    def _lookup(self, *values: Value) -> Value:
        positions = [value for value in values if isinstance(value, Int)]
        if len(positions) < len(values):
            raise TypeError("a Table is indexed with integers; use // or .astype(int)")
        pairs = list(zip(positions, self.shape, strict=True))
        inside = reduce(Bool.__and__, [(at >= 0) & (at < extent) for at, extent in pairs], TRUE)
        found = _element(self._slot, self._kind, [at.clamp(extent) for at, extent in pairs])
        return trace_values.where(~TRUE if 0 in self.shape else inside, found, ~TRUE)


_arguments_by_code: WeakKeyDictionary[CodeType, list[inspect.Parameter]] = WeakKeyDictionary()


def _later_arguments(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """List the arguments after the element. A lambda made anew is inspected only once."""
    is_plain = isinstance(function, FunctionType) and not (
        function.__dict__ or function.__defaults__ or function.__kwdefaults__
    )
    if is_plain and function.__code__ in _arguments_by_code:
        return _arguments_by_code[function.__code__]
    try:
        arguments = list(inspect.signature(function).parameters.values())[1:]
    except ValueError:  # a built-in that does not say
        return []
    arguments = [a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]
    if is_plain:
        _arguments_by_code[function.__code__] = arguments
    return arguments
