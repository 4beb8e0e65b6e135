"""The keywords that every transform adds to SciPy's, and their normalised form."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from fusefft.graph.dtypes import DType, parse_dtype
from fusefft.ir.scalar import Scalar
from fusefft.model.problem import Overflow


class ConvolutionOptions(TypedDict, total=False):
    out: Any
    out_dtype: Any
    device: Any
    scale: float | Literal["auto"] | None
    store: Callable[..., Any] | None
    params: Mapping[str, Any] | None
    on_overflow: Literal["raise", "ignore"]
    precision: Literal["single", "double"] | None


class FilterOptions(ConvolutionOptions, total=False):
    load: Callable[..., Any] | None
    out_layout: Literal["transposed", "same", "slab", "pencil"]


class Options(FilterOptions, total=False):
    center: bool


DEFAULTS: dict[str, Any] = {
    "out": None,
    "out_dtype": None,
    "device": None,
    "scale": None,
    "center": False,
    "load": None,
    "store": None,
    "params": None,
    "on_overflow": "raise",
    "out_layout": "transposed",
    "precision": None,
}

CALLBACKS = ("load", "spectral", "store")

_ACCEPTED = {
    "fftconvolve": ConvolutionOptions.__optional_keys__,
    "fftfilter": FilterOptions.__optional_keys__ | {"spectral"},
}
_PRECISIONS = {"single": Scalar.FLOAT32, "double": Scalar.FLOAT64}


class Keywords(NamedTuple):
    """The options other than `out`, `params` and the value of `scale`.

    Attributes:
        overflow: What the user wants done about overflow, if the result can overflow.
        device: As the user named it.
    """

    out_dtype: DType | None
    precision: Scalar | None
    center: bool
    overflow: Overflow
    device: Any
    callbacks: Mapping[str, Callable[..., Any]]


def parse_keywords(function: str, options: Mapping[str, Any]) -> Keywords:
    unknown = options.keys() - _ACCEPTED.get(function, Options.__optional_keys__)
    if unknown:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    if options.get("out_layout") not in (None, "transposed"):
        raise TypeError("out_layout is for a DistributedArray; see fusefft.distribute")
    on_overflow, precision = options.get("on_overflow", "raise"), options.get("precision")
    if on_overflow not in ("raise", "ignore"):
        raise ValueError(f'on_overflow must be "raise" or "ignore", not {on_overflow!r}')
    if precision is not None and not (isinstance(precision, str) and precision in _PRECISIONS):
        raise ValueError(f'precision must be "single" or "double", not {precision!r}')
    out_dtype = options.get("out_dtype")
    return Keywords(
        None if out_dtype is None else parse_dtype(out_dtype),
        None if precision is None else _PRECISIONS[precision],
        bool(options.get("center")),
        Overflow.RESCALE if isinstance(options.get("scale"), str) else Overflow(on_overflow),
        parse_device(options.get("device")),
        {role: options[role] for role in CALLBACKS if options.get(role) is not None},
    )


def parse_scale(scale: Any) -> float | None:
    """Return the factor that `scale` gives. There is none for None and for "auto"."""
    if type(scale) is float:
        return scale
    if isinstance(scale, str) and scale != "auto":
        raise ValueError(f'scale must be a real number or "auto", not {scale!r}')
    if scale is None or isinstance(scale, str):
        return None
    if isinstance(scale, np.ndarray):
        scale = scale[()]
    if not isinstance(scale, float | Real):
        raise TypeError(f'scale must be a real number or "auto", not {type(scale).__name__}')
    return float(scale)


def parse_device(device: Any) -> Any:
    """Turn PyTorch's device objects into names, which are like ours."""
    if isinstance(device, list | tuple):
        raise TypeError("device takes one device; to use several, see fusefft.distribute")
    return str(device).replace("cpu:0", "cpu") if type(device).__module__ == "torch" else device
