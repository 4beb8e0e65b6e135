"""What the public functions share: the checks on SciPy's arguments, and the added keywords."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from operator import index
from typing import Any, Literal, TypeVar

from fusefft.api.dispatch import transform
from fusefft.api.handover import refuse
from fusefft.api.options import DEFAULTS
from fusefft.graph.geometry import integer, integers

Function = TypeVar("Function", bound=Callable[..., Any])
Norm = Literal["backward", "ortho", "forward"] | None

TRANSFORMS: dict[str, Callable[..., Any]] = {}
"""The public transforms and filters by name."""

_NO_PLANS = "Passing a precomputed plan is not supported; call the plan that fusefft.plan made"


def public_transform(options: Any) -> Callable[[Function], Function]:
    """Registers a function, and spells out its `**options` in the signature that help shows."""

    def register(function: Function) -> Function:
        signature = inspect.signature(function)
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in DEFAULTS.items()
            if name in options.__optional_keys__
        ]
        own = list(signature.parameters.values())[:-1]
        vars(function)["__signature__"] = signature.replace(parameters=own + added)
        TRANSFORMS[function.__name__] = function
        return function

    return register


def along_one(
    function: str, x: Any, n: Any, axis: Any, norm: Any, workers: Any, plan: Any, options: Any
) -> Any:
    if plan is not None:
        refuse(x, NotImplementedError(_NO_PLANS))
    try:
        request = function, n if n is None else integer(n), index(axis), norm
    except (TypeError, ValueError) as error:
        refuse(x, error)
    return transform(request, (x,), workers, options)


def along_many(
    function: str, x: Any, s: Any, axes: Any, norm: Any, workers: Any, plan: Any, options: Any
) -> Any:
    if plan is not None:
        refuse(x, NotImplementedError(_NO_PLANS))
    try:
        request = function, integers(s, "shape"), integers(axes, "axes"), norm
    except (TypeError, ValueError) as error:
        refuse(x, error)
    return transform(request, (x,), workers, options)


def trigonometric(
    function: str,
    x: Any,
    trig_type: Any,
    lengths: Any,
    axes: Any,
    norm: Any,
    workers: Any,
    orthogonalize: Any,
    options: Any,
) -> Any:
    try:
        if function.endswith("n"):
            lengths, axes = integers(lengths, "shape"), integers(axes, "axes")
        else:
            lengths, axes = lengths if lengths is None else integer(lengths), index(axes)
        request = function, lengths, axes, norm, index(trig_type), orthogonalize
    except (TypeError, ValueError) as error:
        refuse(x, error)
    return transform(request, (x,), workers, options)
