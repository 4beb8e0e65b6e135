"""Runs the library's own functions that are written as array code under `fuse`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from sys import modules
from typing import Any, TypeVar, cast

import numpy as np

from fusefft.arrays.autograd import is_compiling, outside_graph
from fusefft.arrays.wrappers import Pairs, Planar
from fusefft.functions.complex_transforms import fftn
from fusefft.functions.fusion import fuse
from fusefft.graph.keywords import parse_device
from fusefft.jit.handlers import FRAMEWORKS, HANDLERS, TRACE, UNDER_FUSE
from fusefft.jit.trees import is_array

Function = TypeVar("Function", bound=Callable[..., Any])


def public(function: Function) -> Function:
    """Let `plan` and `torch.compile` take whole a public function that runs ArrayCode."""
    UNDER_FUSE[name := function.__name__] = function

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in modules and is_compiling():
            if (calls := FRAMEWORKS["torch"]()).is_plain((args, kwargs)):
                return calls.call_by_name(name, args, kwargs)
            return outside_graph(partial(function, *args, **kwargs))
        return function(*args, **kwargs)

    return cast(Function, call)


def static_names(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """Name the arguments of such a function from which the host computes a table."""
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    names = "window", "dln", "mu", "offset", "bias"
    return [name for name in names if name in given and not is_array(given[name])]


class ArrayCode:
    """Decorates a function like `fuse`, but lets each call choose its `device`.

    It does not warn of many static values, as a caller has no other way to pass them.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._fused: dict[tuple[Any, bool], Any] = {}

    def __call__(self, *args: Any, device: Any) -> Any:
        if TRACE.get() is not None:
            args = tuple(map(_as_traced, args))
        is_narrow = "jax" in modules and any(map(_lacks_double, args))
        key = device if device is None else parse_device(device), is_narrow
        if key not in self._fused:
            function = partial(_in_32_bits, self._function) if is_narrow else self._function
            self._fused[key] = fuse(function, device=key[0])
            self._fused[key]._traced_for = None
        result = self._fused[key](*args)
        return result[()] if type(result) is np.ndarray and not result.ndim else result


def _as_traced(x: Any) -> Any:
    """Read an array that a fused function has captured, whatever its library."""
    from fusefft.jit.traced.array import traced

    return traced(x) if is_array(x) and not is_traced(x) else x


def is_traced(x: Any) -> bool:
    return isinstance(x, tuple(HANDLERS))


def _lacks_double(x: Any) -> bool:
    return isinstance(x, modules["jax"].Array) and not modules["jax"].config.jax_enable_x64


def _in_32_bits(function: Callable[..., Any], *args: Any) -> Any:
    result = function(*args)
    return result.astype(modules["jax"].dtypes.canonicalize_dtype(result.dtype))


def as_array(x: Any) -> Any:
    """Leave an array of any library as it is, and convert anything else as SciPy would."""
    is_kept = type(x) is np.ndarray or is_array(x) or isinstance(x, (Pairs, Planar, *HANDLERS))
    return x if is_kept else np.asarray(x)


def as_float(number: Any) -> Any:
    """Convert a number, so that a new value of it compiles nothing. It may be a traced one."""
    if TRACE.get() is None:
        return float(number)
    from fusefft.jit.traced.array import TracedArray
    from fusefft.jit.traced.host_scalars import TracedScalar, on_host

    if isinstance(number, TracedScalar):
        return on_host(float, number)
    return number if isinstance(number, TracedArray) else float(number)


def shape_of(x: Any) -> tuple[int, ...]:
    """Give the shape in plain integers, also where PyTorch keeps it symbolic."""
    shape = (
        x.array.shape[:-1]
        if isinstance(x, Pairs)
        else (x.real if isinstance(x, Planar) else x).shape
    )
    return tuple(map(int, shape))


def is_complex(x: Any) -> bool:
    if isinstance(x, Pairs | Planar):
        return True
    return bool(x.dtype.kind == "c" if isinstance(x.dtype, np.dtype) else x.dtype.is_complex)


def joined(x: Any) -> Any:
    """In array code, turn Pairs or Planar into a complex array."""
    return fftn(x, axes=()) if isinstance(x, Pairs | Planar) else x


def inexact(x: Any) -> Any:
    """In array code, convert an array to the type that `scipy.fft` would transform it in."""
    x = joined(x)
    return x.astype(np.float64 if x.dtype.kind in "biu" else np.promote_types(x.dtype, np.float32))
