"""A call made ahead of time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusefft.functions.dispatch import TRANSFORMS, Example, refuse
from fusefft.jit.calls import Invocation
from fusefft.runtime.fork import delaying_forks
from fusefft.sharded.arrays import DistributedArray


def plan(
    function: Callable[..., Any], /, *args: Any, effort: str = "estimate", **kwargs: Any
) -> Any:
    """Plan and compile the call ``function(*args, **kwargs)`` without running it.

    The arrays in the call (inputs, `out`, `params`) are only examples of shape, strides, dtype and
    device: they are neither read, written nor kept. Callbacks are traced now, once.

    Args:
        function: Any of the transforms and filters.
        *args: Its own arguments.
        effort: "estimate" chooses kernels by a cost model. "measure" times candidates on scratch
            data and records the winner, for every later plan and call of that problem.
        **kwargs: Its own keywords.

    Returns:
        An immutable plan ``p``, which any threads and streams may share:

        - ``p(x, out=None, params=None, stream=None, workspace=None)`` runs it, and
            ``p(in1, in2, ...)`` that of `fftconvolve`. Array parameters come with every call;
            scalars keep the example's values unless given.
        - ``p.workspace_bytes`` is the scratch that a call needs.
        - ``p.passes`` counts its trips through the device's main memory.
        - ``p.exchanges`` counts how often a distributed array's data is redistributed.
        - ``p.explain()`` describes each pass, and ``p.sources()`` lists the generated kernels.

    Examples:
        >>> x = np.ones((8, 4), np.float32)
        >>> p = fusefft.plan(fusefft.rfft, x, norm="ortho")
        >>> p.passes
        1
        >>> abs(p(x)[0])
        array([2., 0., 0.], dtype=float32)
    """
    first = "in1" if "in1" in kwargs else "x"
    x = args[0] if args else kwargs.get(first)
    if TRANSFORMS.get(getattr(function, "__name__", "")) is not function:
        refuse(x, TypeError(f"plan takes one of fusefft's transforms or filters, not {function!r}"))
    if effort not in ("estimate", "measure"):
        refuse(x, ValueError(f'effort must be "estimate" or "measure", not {effort!r}'))
    if args:
        args = Example(x), *args[1:]
    elif first in kwargs:
        kwargs[first] = Example(x)
    invocation: Invocation = function(*args, **kwargs)
    with delaying_forks():
        from fusefft.jit.plan import ConvolutionPlan, TransformPlan

        if not isinstance(x, DistributedArray):
            kind = TransformPlan if len(invocation.inputs) == 1 else ConvolutionPlan
            return kind(invocation, effort)
        from fusefft.sharded.plans import DistributedPlan

    return DistributedPlan(invocation, effort)
