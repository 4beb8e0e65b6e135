"""The values in `params`: their types for the tracer, and their names in the kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from fusefft.api.arrays.operands import Operand, operand_of
from fusefft.api.views import Table
from fusefft.ir.integer import HIGHEST, LOWEST
from fusefft.ir.names import parameter_name
from fusefft.ir.scalar import Scalar
from fusefft.ir.tracing import Binding, ParameterType
from fusefft.runtime.device import Stream

_BOOL, _INTEGER = ParameterType(Scalar.BOOL), ParameterType(Scalar.INT64)
_REAL, _COMPLEX = ParameterType(Scalar.FLOAT64), ParameterType(Scalar.FLOAT64, is_complex=True)
_NARROWEST_FIRST = (_BOOL, _INTEGER, _REAL, _COMPLEX)


class Parameter(NamedTuple):
    """`value` is a Python number for a scalar, and otherwise an Operand."""

    type: ParameterType
    value: Any


def parameters_of(params: Any, stream: Stream = None) -> dict[str, Parameter]:
    if params is None:
        return {}
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map names to values, not be a {type(params).__name__}")
    return {name: _parameter(name, value, stream) for name, value in params.items()}


def _scalar(value: Any) -> Parameter | None:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool | np.bool_):
        return Parameter(_BOOL, bool(value))
    if isinstance(value, int | np.integer) and LOWEST <= int(value) <= HIGHEST:
        return Parameter(_INTEGER, int(value))
    if isinstance(value, int | float | np.integer | np.floating):
        return Parameter(_REAL, float(value))
    if isinstance(value, complex | np.complexfloating):
        return Parameter(_COMPLEX, complex(value))
    return None


def _parameter(name: str, value: Any, stream: Stream) -> Parameter:
    scalar = _scalar(value)
    if scalar is not None:
        return scalar
    if value is None or isinstance(value, str | bytes | Mapping) or callable(value):
        raise TypeError(
            f"the parameter {name!r} must be a number, an array or a Table, "
            f"not {type(value).__name__}"
        )
    is_table = isinstance(value, Table)
    operand = operand_of(value.array if is_table else value, stream)
    layout = operand.form.layout
    return Parameter(
        ParameterType(layout.scalar, layout.is_complex, layout.shape, is_table), operand
    )


def bind(
    bindings: tuple[Binding, ...], parameters: Mapping[str, Parameter]
) -> tuple[dict[int, Operand], dict[str, Any]]:
    """The arrays by slot, and the scalars as kernel arguments."""
    arrays, numbers = {}, {}
    for name, slot, kind, _ in bindings:
        value = parameters[name].value
        if kind.shape is not None:
            arrays[slot] = value
            continue
        numbers[parameter_name(slot)] = float(value.real)
        numbers[parameter_name(slot, imag=True)] = float(value.imag)
        if not kind.scalar.is_float:
            numbers[parameter_name(slot + 1)] = int(value)
    return arrays, numbers


def check_spelling(spare: Collection[str], left_out: Collection[str], fallback: str) -> None:
    """A spare name is ignored, so that one mapping can serve several calls.

    But where an argument is left out as well, the name may have been meant for that.
    """
    if spare and left_out:
        raise ValueError(
            f"no callback takes the parameter {min(map(repr, spare))}, while {min(left_out)!r} "
            f"would keep {fallback}; correct the name or leave it out of params"
        )


class ExampleParameters:
    """What a plan keeps of the `params` that it was made with: the names, and the scalars."""

    def __init__(self, bindings: tuple[Binding, ...], example: Mapping[str, Parameter]) -> None:
        self._bindings, self._names = bindings, frozenset(example)
        self._scalars = {name: value for name, value in example.items() if value.type.shape is None}

    def completed(self, given: Mapping[str, Parameter]) -> dict[str, Parameter]:
        """A call's parameters, with the example's scalars for those that it leaves out."""
        left_out = [
            name for name, _, _, _ in self._bindings if name in self._scalars.keys() - given
        ]
        check_spelling(given.keys() - self._names, left_out, "the example's value")
        parameters = {**self._scalars, **given}
        for name, _, expected, _ in self._bindings:
            if name not in parameters:
                raise ValueError(
                    f"the parameter {name!r} is missing: arrays come with every call of a plan"
                )
            if not _can_stand_for(found := parameters[name].type, expected):
                raise ValueError(
                    f"the parameter {name!r} does not match the plan's example: "
                    f"it is {_kind(found)}, not {_kind(expected)}"
                )
        return parameters


def _can_stand_for(given: ParameterType, expected: ParameterType) -> bool:
    """Whether it is of a kind that the kernels take. An array's layout is for the plan to check."""
    if given.shape is None and expected.shape is None:
        return _NARROWEST_FIRST.index(given) <= _NARROWEST_FIRST.index(expected)
    return None not in (given.shape, expected.shape) and given.is_table == expected.is_table


def _kind(kind: ParameterType) -> str:
    if kind.shape is not None:
        return "a Table" if kind.is_table else "an array"
    return "a complex number" if kind.is_complex else f"a scalar of {kind.scalar}"
