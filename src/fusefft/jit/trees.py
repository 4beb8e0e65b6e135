"""Splits a fused function's nested arguments or results into run-time values and a structure."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from enum import Enum
from types import EllipsisType, ModuleType, NoneType
from typing import Any

import numpy as np

from fusefft.arrays.operands import DIRECT, imported_libraries, parts_of
from fusefft.arrays.wrappers import Pairs, Planar, Table

Structure = tuple[Any, ...]
"""(ARRAY,), (NUMBER, type), (STATIC, value's key), or (container's type, keys, *children)."""

ARRAY, NUMBER, STATIC = "array", "number", "static"

SCALARS = (int, float, complex, np.generic)

_AN_ARRAY = (ARRAY,)
_NUMBERS = (float, complex, np.number, np.bool_)
_ALWAYS_STATIC = (int, str, bytes, NoneType, EllipsisType, np.dtype, Enum, slice, range, ModuleType)
_WRAPPERS = (Pairs, Planar, Table)


class UnknownLeafError(TypeError):
    """Its argument is a value that is neither an array, a number, nor surely constant."""


class Key:
    """Holds a static value. Two are equal only if a function must trace alike for both."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        key: Hashable = value
        if isinstance(value, (*_NUMBERS, slice)):
            key = repr(value)  # equality would confuse the two zeros, and never match a NaN
        else:
            try:
                hash(value)
            except TypeError:
                key = id(value)
        self._key = type(value), key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._key == other._key


def is_array(value: Any) -> bool:
    """Tell whether it is an array that computes as NumPy's do, which a masked one does not."""
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap)
    is_shared = hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return is_shared or isinstance(value, tuple(imported_libraries()))


def split(value: Any, leaves: list[Any], is_static: bool = False, traced: Any = ()) -> Structure:
    """Append the arrays and numbers in `value` to `leaves`, and return all the rest.

    Args:
        is_static: Whether even arrays and numbers stay in the structure.
        traced: For results, the type of the stand-ins. Plain numbers are then static.
    """
    kind, keys = type(value), None
    if kind in DIRECT and not is_static:
        leaves.append(value)
        return _AN_ARRAY
    if kind is dict or kind is OrderedDict:
        keys, children = tuple(map(Key, value)), value.values()
    elif kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_make")):
        children = value
    elif kind in _WRAPPERS:
        children = parts_of(value) if kind is Planar else [value.array]
    elif is_static or isinstance(value, _ALWAYS_STATIC) or callable(value):
        return STATIC, Key(value)
    elif isinstance(value, _NUMBERS):
        if traced:
            return STATIC, Key(value)
        leaves.append(value)
        return NUMBER, kind
    elif isinstance(value, traced) or is_array(value):
        leaves.append(value)
        return _AN_ARRAY
    elif kind.__name__ == "SymInt":  # an integer that PyTorch keeps symbolic
        return STATIC, Key(value)
    else:
        raise UnknownLeafError(value)
    return kind, keys, *[split(child, leaves, is_static, traced) for child in children]


def join(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Undo `split`, with other leaves."""
    kind = structure[0]
    if kind is ARRAY or kind is NUMBER:
        return next(leaves)
    if kind is STATIC:
        return structure[1].value
    children = [join(child, leaves) for child in structure[2:]]
    if structure[1] is not None:
        return kind(zip([key.value for key in structure[1]], children, strict=True))
    return kind(children) if kind is tuple or kind is list else kind(*children)


def static_values(structure: Structure) -> list[Any]:
    if structure[0] is STATIC:
        return [structure[1].value]
    return [value for child in structure[2:] for value in static_values(child)]
