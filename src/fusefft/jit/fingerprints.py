"""Tells, without running it, that a callback would trace just as it did before.

That is so if its code is the same and so is all that it reads from outside: globals, closure cells
and defaults. Only values that cannot change unseen are accepted. A callback that reads anything
else, such as an object's attribute or a list, has no fingerprint and is traced at every call.
"""

from __future__ import annotations

import builtins
import cmath
import dis
import math
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from fusefft.runtime.fork import delaying_forks

_PURE_BUILTINS = "abs bool complex divmod enumerate float int len max min pow range sum tuple zip"
_CONSTANTS = (np, math, cmath, None, *(vars(builtins)[name] for name in _PURE_BUILTINS.split()))
_BY_IDENTITY = {id(value) for value in _CONSTANTS}
_NUMBERS = frozenset((int, float, complex, bool, np.float32, np.float64, np.int64, np.complex128))
_DEEPEST = 4


class _UnknownError(Exception):
    """The callback reads something that could have changed."""


def fingerprint(callback: Any) -> Any:
    """Return something hashable that stands for the callback, or None if nothing can."""
    try:
        return _of_value(callback, _DEEPEST)
    except (_UnknownError, KeyError, ValueError):  # the last two: a name that is not yet bound
        return None


def _of_value(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is FunctionType and depth and not value.__dict__ and not value.__kwdefaults__:
        names = _globals_read(value.__code__)
        if names is None:
            raise _UnknownError
        scope, fallback = value.__globals__, value.__builtins__
        read = [scope[name] if name in scope else fallback[name] for name in names]
        if value.__closure__:
            read += [cell.cell_contents for cell in value.__closure__]
        read += value.__defaults__ or ()
        return value.__code__, *[_of_value(each, depth - 1) for each in read]
    if kind in _NUMBERS:  # equality would confuse the two zeros, and never match a NaN
        return kind, repr(value) if value == 0 or value.imag or value != value else value
    if kind is tuple:
        return kind, *[_of_value(each, depth) for each in value]
    if kind is np.ufunc or id(value) in _BY_IDENTITY:
        return value
    raise _UnknownError


@lru_cache(maxsize=256)
@delaying_forks()
def _globals_read(code: CodeType) -> tuple[str, ...] | None:
    """List the globals that the code reads, or return None if it reaches out in any other way."""
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        operation, argument = instruction.opname, instruction.argval
        if operation.startswith(("IMPORT", "STORE_GLOBAL", "STORE_ATTR", "LOAD_NAME")):
            return None
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and not _is_steady(argument):
            return None
        if operation == "LOAD_GLOBAL":
            names.append(argument)
        elif isinstance(argument, CodeType):
            inner = _globals_read(argument)
            if inner is None:
                return None
            names += inner
    return tuple(names)


def _is_steady(attribute: str) -> bool:
    """Accept, of NumPy's names, only constants and the functions that a traced value answers."""
    from fusefft.ir.traced import FUNCTIONS, Traced

    if attribute[0] == "_":
        return False
    found = vars(np).get(attribute)
    is_numpys = isinstance(found, np.ufunc | float | type) or any(found is f for f in FUNCTIONS)
    is_ours = attribute in ("where", "shape") or hasattr(Traced, attribute)
    return is_numpys or is_ours or hasattr(math, attribute) or hasattr(cmath, attribute)
