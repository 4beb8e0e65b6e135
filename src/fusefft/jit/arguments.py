"""Flattens a call's arguments into specs, which choose the kernels, and values, which do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.operands import DIRECT, as_table, operand_of
from fusefft.graph.dtypes import BY_NAME, DType
from fusefft.runtime.device import Stream


class NumberSpec(NamedTuple):
    """All that a scalar is, but for its value.

    Attributes:
        dtype: One of NUMBER_TYPES.
        is_numpy: Whether it follows NumPy's rules for that type, and not Python's.
    """

    dtype: DType
    is_numpy: bool = False


Spec = ArraySpec | NumberSpec | None
"""That of an array, of a number, or of an argument that is left out."""

NUMBER_TYPES = tuple(BY_NAME[name] for name in ("bool", "int64", "float64", "complex128"))
"""Each can stand for those after it."""

BOOL, INTEGER, REAL, COMPLEX = map(NumberSpec, NUMBER_TYPES)

_NO_ARRAYS = (None,) * 3


@dataclass(slots=True)
class NumberArgument:
    """A scalar. Its parts are its real part, its imaginary part, and itself if it is whole."""

    spec: NumberSpec
    parts: tuple[float, float, int]


def number_from(parts: Sequence[Any], dtype: DType) -> Any:
    """Put a number's parts together again, as a type that can hold it."""
    real, imag, whole = parts
    return complex(real, imag) if dtype.is_complex else real if dtype.scalar.is_float else whole


class TableArgument(NamedTuple):
    """A Table in a place where one is allowed."""

    array: Any


class WrittenArgument(NamedTuple):
    """An array that is written to, wherever it stands among the arguments."""

    array: Any


def flatten(
    arguments: Sequence[Any], first_written: int | None = None, stream: Stream = None
) -> tuple[tuple[Spec, ...], list[Any], list[Any]]:
    """Return a spec for each argument, and then the arrays and the values, which go by slot.

    An array takes a slot for each plane, whose value is an address. A number takes three.

    Args:
        arguments: Arrays of any kind, what `as_parameter` returns, and None for those left out.
        first_written: The position from which on the arguments are to be written to.
        stream: The one that the user named.
    """
    specs, arrays, values = [], [], []
    for argument in arguments:
        if (kind := type(argument)) in DIRECT:
            spec, address = DIRECT[kind].inspect(argument)
            if spec is not None:
                specs.append(spec)
                arrays.append(argument)
                values.append(address)
                continue
        if kind is NumberArgument:
            specs.append(argument.spec)
            arrays += _NO_ARRAYS
            values += argument.parts
        elif argument is None and specs:
            specs.append(None)
        else:
            is_out = first_written is not None and len(specs) >= first_written
            array = argument.array if kind is TableArgument or kind is WrittenArgument else argument
            operand = operand_of(array, stream, is_out or kind is WrittenArgument)
            specs.append(as_table(operand.spec) if kind is TableArgument else operand.spec)
            arrays += operand.arrays
            values += operand.addresses
    return tuple(specs), arrays, values


def slots_of(specs: Sequence[Spec]) -> list[slice]:
    slots, start = [], 0
    for spec in specs:
        count = (
            1 + spec.layout.is_planar if isinstance(spec, ArraySpec) else 0 if spec is None else 3
        )
        slots.append(slice(start, start + count))
        start += count
    return slots


def as_number(value: Any) -> NumberArgument | None:
    """Convert a scalar of Python's or NumPy's, or return None for anything else."""
    if type(value) is float:
        return NumberArgument(REAL, (value, 0.0, 0))
    if isinstance(value, np.ndarray):
        return None if value.ndim else as_number(value[()])
    if isinstance(value, bool | np.bool_):
        spec, parts = BOOL, (float(value), 0.0, int(value))
    elif isinstance(value, int | np.integer) and -(2**63) <= int(value) < 2**63:
        spec, parts = INTEGER, (float(value), 0.0, int(value))
    elif isinstance(value, int | float | np.integer | np.floating):
        spec, parts = REAL, (float(value), 0.0, 0)
    elif isinstance(value, complex | np.complexfloating):
        spec, parts = COMPLEX, (float(value.real), float(value.imag), 0)
    else:
        return None
    is_numpy = type(value) in (np.bool_, np.float64, np.complex128)
    return NumberArgument(NumberSpec(spec.dtype, is_numpy), parts)
