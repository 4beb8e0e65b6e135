"""Serves the protocol by which `scipy.fft` hands its calls to a back end."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from sys import modules
from typing import Any

import numpy as np

from fusefft.arrays.numpy_arrays import LIBRARY as NUMPY
from fusefft.arrays.operands import library_of
from fusefft.arrays.wrappers import Pairs, Planar
from fusefft.functions.dispatch import TRANSFORMS
from fusefft.functions.workers import set_workers
from fusefft.graph.dtypes import is_long_double
from fusefft.jit.handlers import HANDLERS

DOMAIN = "numpy.scipy.fft"

WITHOUT_WORKERS: dict[str, Callable[..., Any]] = {}
"""The functions that are served beside TRANSFORMS, which take no `workers`."""


def serve(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run SciPy's function `method`. What fusefft cannot do, such as long double, is declined."""
    function = TRANSFORMS.get(method.__name__) or WITHOUT_WORKERS.get(method.__name__)
    if function is None:
        return NotImplemented
    if not args and (first := _parameters(function)[0]) in kwargs:
        kwargs = dict(kwargs)
        args = (kwargs.pop(first),)
    is_array_like = args and not isinstance(args[0], (Pairs, Planar, *HANDLERS))
    library = library_of(args[0]) if is_array_like else None
    if library and not library.can_transform(args[0]):
        return NotImplemented
    if library is NUMPY:
        args = (np.asarray(args[0]), *args[1:])
        if is_long_double(args[0].dtype):
            return NotImplemented
    if method.__name__ in WITHOUT_WORKERS:
        with set_workers(_scipy_workers()):
            return function(*args, **kwargs)
    place = _parameters(function).index("workers")
    if len(args) > place:
        if args[place] is None:
            args = (*args[:place], _scipy_workers(), *args[place + 1 :])
    elif kwargs.get("workers") is None:
        kwargs = {**kwargs, "workers": _scipy_workers()}
    return function(*args, **kwargs)


def serving_stand_ins() -> AbstractContextManager[Any]:
    """Have SciPy hand over the calls on traced arrays, for a while, and keep all others."""
    scipy_fft = modules.get("scipy.fft")
    return nullcontext() if scipy_fft is None else scipy_fft.set_backend(_StandInBackend)


class _StandInBackend:
    __ua_domain__ = DOMAIN

    @staticmethod
    def __ua_function__(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_traced = any(isinstance(x, tuple(HANDLERS)) for x in args[:1] or kwargs.values())
        return serve(method, args, kwargs) if is_traced else NotImplemented


def _scipy_workers() -> Any:
    return modules["scipy.fft"].get_workers()


@cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)
