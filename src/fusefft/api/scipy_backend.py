"""The protocol by which `scipy.fft` hands its calls to a back end."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fusefft.api.arrays import numpy_arrays
from fusefft.api.arrays.operands import library_of
from fusefft.api.elements import is_long_double
from fusefft.api.entries import TRANSFORMS
from fusefft.api.views import Pairs, Planar

DOMAIN = "numpy.scipy.fft"


def serve(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run SciPy's function `method`. Long double and the Hankel transforms are left to SciPy."""
    from scipy.fft import get_workers

    function = TRANSFORMS.get(method.__name__)
    if function is None:
        return NotImplemented
    names = _positional_names(function)
    named = dict(zip(names, args, strict=False))
    if len(named) < len(args) or named.keys() & kwargs.keys() or "x" not in named | kwargs:
        return function(*args, **kwargs)  # for Python's own words on what is wrong
    named.update(kwargs)
    x = named["x"]
    if not isinstance(x, Pairs | Planar) and library_of(x) is numpy_arrays.LIBRARY:
        x = named["x"] = np.asarray(x)
        if is_long_double(x.dtype):
            return NotImplemented
    if named.get("workers") is None:
        named["workers"] = get_workers()
    return function(**named)


@cache
def _positional_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
