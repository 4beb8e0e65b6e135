"""What the public transforms share: the checks on SciPy's arguments, and who takes the call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from operator import index
from sys import modules
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from numpy import asarray, ndarray

from fusefft.arrays.autograd import is_compiling, outside_graph, watching
from fusefft.arrays.operands import DIRECT, UNWATCHED, has_jax_tracer
from fusefft.graph.geometry import Request, integer, integers
from fusefft.graph.keywords import DEFAULTS
from fusefft.jit.calls import call
from fusefft.jit.environment import parse_workers
from fusefft.jit.handlers import (
    FRAMEWORKS,
    HANDLERS,
    REPEATERS,
    TRACE,
    Invocation,
    stand_in_among,
    watched_arrays,
)
from fusefft.runtime.fork import delaying_forks
from fusefft.sharded.bricks import Bricks, spec_of

Function = TypeVar("Function", bound=Callable[..., Any])
Norm = Literal["backward", "ortho", "forward"] | None

TRANSFORMS: dict[str, Callable[..., Any]] = {}
"""The public transforms and filters by name."""

_NO_PLANS = "Passing a precomputed plan is not supported; call the plan that fusefft.plan made"


class Example(NamedTuple):
    """Stands for a first input in `plan`. A function that is given one returns its Invocation."""

    array: Any


HANDLERS[Example] = lambda request, inputs, workers, options: Invocation(
    Request(*request), (inputs[0].array, *inputs[1:]), workers, options
)


def dispatch(request: tuple[Any, ...], inputs: tuple[Any, ...], workers: Any, options: Any) -> Any:
    """Hand a call to PyTorch's operators, to the handler of its input's type, or to `call`."""
    x = inputs[0]
    if workers is not None and not (type(workers) is int and workers > 0):
        try:
            workers = parse_workers(workers)
        except (TypeError, ValueError) as error:
            refuse(x, error)
    if "torch._dynamo" in modules and is_compiling():
        from fusefft.frameworks.torch import calls

        if calls.is_traceable(inputs, options):
            return calls.operate(request, inputs, workers, options)
        return outside_graph(dispatch, request, inputs, workers, options)
    if not options and len(inputs) == 1:
        if type(x) is ndarray:  # nothing below can apply
            return call(request, inputs, workers, options)
        if (repeat := REPEATERS.get(type(x))) and (y := repeat(request, x, workers)) is not None:
            return y
    if TRACE.get() is not None and (stand_in := stand_in_among(inputs, options)) is not None:
        x = stand_in
    if type(x) is list:
        inputs = (x := asarray(x)), *inputs[1:]
    elif type(x) not in DIRECT:
        for kind, handle in HANDLERS.items():
            if isinstance(x, kind):
                return handle(request, inputs, workers, options)
    if "torch" in modules and (type(x) not in UNWATCHED or options or len(inputs) > 1):
        used = inputs
        if options:
            used = watched_arrays(inputs, options.get("out"), options.get("params"))
        if watching().is_watched(used):
            return _torch_calls().handle(request, inputs, workers, options)
    try:
        return call(request, inputs, workers, options)
    except (TypeError, ValueError):  # JAX's tracers always fail, so other calls need not look
        used = watched_arrays(inputs, options.get("out"), options.get("params"))
        if not has_jax_tracer([*used, options.get("scale")]):
            raise
    return _jax_calls().call_transform(request, inputs, workers, options)


def _jax_calls() -> Any:
    with delaying_forks():
        from fusefft.frameworks.jax import calls

    return calls


@cache
def _torch_calls() -> Any:
    with delaying_forks():
        from fusefft.frameworks.torch import calls

    return calls


def _torch_calls_anywhere() -> Any:
    """`torch.compile` can read an import, but neither a cache nor a lock."""
    if not is_compiling():
        return _torch_calls()
    from fusefft.frameworks.torch import calls

    return calls


FRAMEWORKS.update(torch=_torch_calls_anywhere, jax=_jax_calls)


def refuse(x: Any, error: Exception) -> NoReturn:
    """Raise for a bad argument. If `x` is distributed, the other ranks raise too, and not wait."""
    x = x.array if isinstance(x, Example) else x
    if isinstance(x, Bricks):
        with spec_of(x).group.agreement("a transform"):
            raise error
    raise error


def public_transform(options: Any) -> Callable[[Function], Function]:
    """Register a function, and spell out its `**options` in the signature that help shows."""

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
    return dispatch(request, (x,), workers, options)


def along_many(
    function: str, x: Any, s: Any, axes: Any, norm: Any, workers: Any, plan: Any, options: Any
) -> Any:
    if plan is not None:
        refuse(x, NotImplementedError(_NO_PLANS))
    try:
        request = function, integers(s, "shape"), integers(axes, "axes"), norm
    except (TypeError, ValueError) as error:
        refuse(x, error)
    return dispatch(request, (x,), workers, options)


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
    return dispatch(request, (x,), workers, options)
