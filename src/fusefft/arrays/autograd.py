"""Asks PyTorch whether it has to see a call. Nothing here imports it if the user has not."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from sys import modules
from typing import Any

from fusefft.runtime.fork import delaying_forks


def is_compiling() -> bool:
    """Tell whether `torch.compile` is reading this code, rather than Python running it."""
    return "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling()


def outside_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function in a break of the graph that `torch.compile` is making."""
    from fusefft.arrays import graph_break

    return graph_break.call(function, *arguments)


def refuse_gradients(what: str, values: Iterable[Any]) -> None:
    """Raise if using these arrays without telling PyTorch would drop a gradient silently."""
    if "torch" in modules and watching().is_watched(values):
        watching().refuse_loss(what, values)


@cache
def watching() -> Any:
    """Import the module that asks PyTorch."""
    with delaying_forks():
        from fusefft.arrays import torch_watching

    return torch_watching
