"""Decides whether a call belongs to something other than the plain path for arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

from fusefft.api.distributed.arrays import DistributedArray

Receiver = Callable[[tuple[Any, ...], tuple[Any, ...], int | None, dict[str, Any]], Any]
"""`receive(request, inputs, workers, options)` returns what the user's call returns."""


def receiver_of(inputs: tuple[Any, ...], options: Mapping[str, Any]) -> Receiver | None:
    """None for the plain path. A bare call on a NumPy array asks only if it could be compiled."""
    if isinstance(inputs[0], DistributedArray) and not is_compiling():
        from fusefft.api.distributed import calls

        return calls.receive
    if "torch" not in sys.modules:
        return None
    if is_compiling() or _watching().is_watched(inputs, options.get("out"), options.get("params")):
        from fusefft.api.autograd.calls import receive

        return receive
    return None


def refuse(x: Any, error: Exception) -> NoReturn:
    """Raises for a bad argument. If `x` is distributed, the other ranks raise too, and not wait."""
    if isinstance(x, DistributedArray):
        from fusefft.api.distributed.spreads import spread_of

        with spread_of(x).team.agreement("a transform"):
            raise error
    raise error


def is_compiling() -> bool:
    """Whether `torch.compile` is reading this code rather than Python running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def outside_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a break of the graph that `torch.compile` is making."""
    from fusefft.api.autograd import calls

    return calls.outside_graph(function, *arguments)


def refuse_gradients(inputs: tuple[Any, ...], out: Any, params: Any, what: str = "a plan") -> None:
    """A plan tells PyTorch nothing, and must not drop a gradient silently."""
    if "torch" in sys.modules and _watching().is_watched(inputs, out, params):
        _watching().refuse_loss(what, inputs, out, params)


@cache
def _watching() -> Any:
    return import_module("fusefft.api.autograd.watching")
