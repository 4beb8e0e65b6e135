"""Turns a call's keywords into run-time arguments, and into a key for the cache."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fusefft.arrays.operands import DIRECT
from fusefft.arrays.wrappers import Table
from fusefft.graph.keywords import CALLBACKS, parse_scale
from fusefft.jit.arguments import (
    REAL,
    NumberArgument,
    TableArgument,
    as_number,
)
from fusefft.jit.fingerprints import fingerprint


def as_parameter(name: str, value: Any) -> Any:
    """Check a value in `params`, and mark it for `flatten` if it is a number or a Table."""
    if type(value) in DIRECT and value.shape:
        return value
    if number := as_number(value):
        return number
    if value is None or isinstance(value, str | bytes | Mapping) or callable(value):
        raise TypeError(
            f"the parameter {name!r} must be a number, an array or a Table, "
            f"not {type(value).__name__}"
        )
    return TableArgument(value.array) if isinstance(value, Table) else value


def check_params(params: Any) -> Mapping[str, Any]:
    if type(params) is not dict and params is not None and not isinstance(params, Mapping):
        raise TypeError(f"params must map names to values, not be a {type(params).__name__}")
    return params or {}


def factor_in(results: Sequence[Any]) -> float:
    """Pick the factor that scale="auto" applied out of what a compiled graph returned."""
    return results[-1] if results and type(results[-1]) is float else 1.0


def arguments_of(inputs: tuple[Any, ...], options: Mapping[str, Any]) -> list[Any]:
    """List the inputs, then the parameters, the scale and `out`, as far as there are any."""
    arguments = [*inputs]
    if "params" in options:
        params = check_params(options["params"])
        arguments += [as_parameter(name, value) for name, value in params.items()]
    if "scale" in options and (scale := parse_scale(options["scale"])) is not None:
        arguments.append(NumberArgument(REAL, (scale, 0.0, 0)))
    if (out := options.get("out")) is not None:
        arguments.append(out)
    return arguments


def key_of(options: Mapping[str, Any]) -> Hashable:
    """Return what stands for these options in a later call, or None if nothing quick can."""
    key: tuple[Any, ...] = ()
    for name, value in options.items():
        if value is None or type(value) is str:
            pass
        elif name == "out" or name == "scale":
            value = isinstance(value, str)
        elif name == "params":
            value = tuple(value)
        elif name in CALLBACKS:
            if (value := fingerprint(value)) is None:
                return None
        elif type(value).__hash__ is None:
            return None
        key += name, value
    return key
