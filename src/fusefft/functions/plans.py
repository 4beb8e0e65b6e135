"""A call made ahead of time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from sys import modules
from types import MethodType
from typing import Any

from fusefft.functions.array_code import static_names
from fusefft.functions.dispatch import TRANSFORMS, Example, refuse
from fusefft.functions.fusion import fuse
from fusefft.jit.handlers import UNDER_FUSE, Invocation
from fusefft.runtime.fork import delaying_forks
from fusefft.runtime.targets import TARGETS
from fusefft.sharded.arrays import DistributedArray


def plan(
    function: Callable[..., Any],
    /,
    *args: Any,
    effort: str = "estimate",
    target: Any = None,
    **kwargs: Any,
) -> Any:
    """Plan and compile the call ``function(*args, **kwargs)`` without running it.

    The arrays in the call (inputs, `out`, `params`) are only examples of shape, strides, dtype and
    device: they are neither read, written nor kept. Callbacks are traced now, once.

    Args:
        function: Any of the transforms and filters, or a function under `fuse`.
        *args: Its own arguments.
        effort: "estimate" chooses kernels by a cost model. "measure" times candidates on scratch
            data and records the winner, for every later plan and call of that problem.
        target: The name of a device that need not be present, such as "sm_90". Such a plan
            explains and exports itself but does not run. A value that is no string is the
            function's own.
        **kwargs: Its own keywords.

    Returns:
        An immutable plan ``p``, which any threads and streams may share:

        - ``p(x, out=None, params=None, stream=None, workspace=None)`` runs it, and
            ``p(in1, in2, ...)`` that of `fftconvolve`. Array parameters come with every call;
            scalars keep the example's values unless given. A fused function's plan takes that
            function's arguments, and then `out`, `stream` and `workspace`.
        - ``p.workspace_bytes`` is the scratch that a call needs.
        - ``p.passes`` counts its trips through the device's main memory.
        - ``p.traffic_bytes`` is what it expects to read from there and to write.
        - ``p.exchanges`` counts how often a distributed array's data is redistributed.
        - ``p.explain()`` describes each pass, and ``p.sources()`` lists the generated kernels.
        - ``p.export(folder, name)`` writes it as a library for C, C++ and Fortran.

    Examples:
        >>> x = np.ones((8, 4), np.float32)
        >>> p = fusefft.plan(fusefft.rfft, x, norm="ortho")
        >>> p.passes
        1
        >>> abs(p(x)[0])
        array([2., 0., 0.], dtype=float32)
    """
    if not isinstance(target, str | None):
        kwargs["target"], target = target, None
    if getattr(function, "__wrapped__", None) in UNDER_FUSE.values():
        static = static_names(function, args, kwargs)
        function = fuse(function, static=static, device=kwargs.pop("device", None))
    fused = _fused_call(function, args, kwargs)
    first = "in1" if "in1" in kwargs else "x"
    x = args[0] if args else kwargs.get(first)
    if not fused and TRANSFORMS.get(getattr(function, "__name__", "")) is not function:
        message = "plan takes one of fusefft's transforms or filters, or a fused function"
        refuse(x, TypeError(f"{message}, not {function!r}"))
    if effort not in ("estimate", "measure"):
        refuse(x, ValueError(f'effort must be "estimate" or "measure", not {effort!r}'))
    if target is not None and target not in TARGETS:
        refuse(x, ValueError(f"target must be one of {', '.join(TARGETS)}, not {target!r}"))
    if target and (effort == "measure" or isinstance(x, DistributedArray)):
        refuse(x, ValueError("a plan for a target can be neither measured nor distributed"))
    if fused:
        return fused(effort, target)
    if args:
        args = Example(x), *args[1:]
    elif first in kwargs:
        kwargs[first] = Example(x)
    invocation: Invocation = function(*args, **kwargs)
    with delaying_forks():
        from fusefft.jit.plan import ConvolutionPlan, TransformPlan

        if not isinstance(x, DistributedArray):
            kind = TransformPlan if len(invocation.inputs) == 1 else ConvolutionPlan
            return kind(invocation, effort, target)
        from fusefft.sharded.calls import DistributedPlan

    return DistributedPlan(invocation, effort)


def _fused_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If the call is a fused function's, give what plans it for an effort and a target."""
    if isinstance(function, MethodType):
        return _fused_call(function.__func__, (function.__self__, *args), kwargs)
    if isinstance(function, partial):
        return _fused_call(function.func, (*function.args, *args), function.keywords | kwargs)
    module = modules.get("fusefft.jit.fuse")  # nothing is fused before that is imported
    if module is None or not isinstance(function, module.Fused):
        return None
    return partial(module.plan_fused, function, args, kwargs)
