"""The keywords that every transform adds to SciPy's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from fusefft.api.environment import host_device
from fusefft.graph.dtypes import DType, parse_dtype
from fusefft.ir.scalar import Scalar


class ConvolutionOptions(TypedDict, total=False):
    out: Any
    out_dtype: Any
    device: Any
    scale: float | Literal["auto"] | None
    store: Callable[..., Any] | None
    params: Mapping[str, Any] | None
    on_overflow: Literal["raise", "ignore"]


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
}

_ACCEPTED = {
    "fftconvolve": ConvolutionOptions.__optional_keys__,
    "fftfilter": FilterOptions.__optional_keys__ | {"spectral"},
}


class Settings(NamedTuple):
    """The options that choose a kernel, other than arrays and callbacks.

    Attributes:
        device: As the user gave it.
        host_device: Where host arrays are transformed if `device` is None.
        scaled: Whether there is a `scale`; its value chooses nothing.
    """

    device: Any
    host_device: str
    stored: DType | None
    center: bool
    scaled: bool
    auto_scale: bool
    raises: bool


def settle_options(function: str, options: Mapping[str, Any]) -> tuple[Settings, float]:
    """The settings, and the factor that `scale` adds."""
    unknown = options.keys() - _ACCEPTED.get(function, Options.__optional_keys__)
    if unknown:
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    if options.get("out_layout") not in (None, "transposed"):
        raise TypeError("out_layout is for a DistributedArray; see fusefft.distribute")
    on_overflow = options.get("on_overflow", "raise")
    if on_overflow not in ("raise", "ignore"):
        raise ValueError(f'on_overflow must be "raise" or "ignore", not {on_overflow!r}')
    scale, out_dtype = options.get("scale"), options.get("out_dtype")
    is_auto = isinstance(scale, str)
    if is_auto and scale != "auto":
        raise ValueError(f'scale must be a real number or "auto", not {scale!r}')
    factor = 1.0 if scale is None or is_auto else _real_number(scale)
    settings = Settings(
        device=_device(options.get("device")),
        host_device=host_device(),
        stored=None if out_dtype is None else parse_dtype(out_dtype),
        center=bool(options.get("center")),
        scaled=scale is not None and not is_auto,
        auto_scale=is_auto,
        raises=on_overflow == "raise",
    )
    return settings, factor


def check_scale(factor: float, precision: Scalar) -> None:
    """That `scale` times the norm would not turn into zero or infinity on its way to a kernel."""
    if precision is Scalar.FLOAT32 and 0 < abs(factor) < math.inf:
        single = np.finfo(np.float32)
        if not float(single.smallest_normal) <= abs(factor) <= float(single.max):
            raise ValueError(
                f"scale times the norm is {factor:.3g}, which single precision cannot hold; "
                "use double precision, or move part of it into a load callback"
            )


def _device(device: Any) -> Any:
    """PyTorch's device objects have names like ours."""
    if isinstance(device, list | tuple):
        raise TypeError("device takes one device; to use several, see fusefft.distribute")
    return str(device).replace("cpu:0", "cpu") if type(device).__module__ == "torch" else device


def _real_number(scale: Any) -> float:
    if isinstance(scale, np.ndarray):
        scale = scale[()]
    if not isinstance(scale, float | Real):
        raise TypeError(f'scale must be a real number or "auto", not {type(scale).__name__}')
    return float(scale)
