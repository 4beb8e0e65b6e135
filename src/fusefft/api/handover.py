"""Decides whether a call belongs to something other than the plain path for arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from fusefft.api.arrays.operands import parts_of
from fusefft.api.views import Table

Receiver = Callable[[tuple[Any, ...], tuple[Any, ...], int | None, dict[str, Any]], Any]
"""`receive(request, inputs, workers, options)` returns what the user's call returns."""


def receiver_of(inputs: tuple[Any, ...], options: Mapping[str, Any]) -> Receiver | None:
    """None for the plain path. Every call asks, but one on a NumPy array without options."""
    refuse_gradients(inputs, options.get("out"), options.get("params"))
    return None


def refuse_gradients(inputs: tuple[Any, ...], out: Any, params: Any) -> None:
    """The plain path records nothing for autograd, and must not drop a gradient silently."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return
    for value in (*inputs, out, *(params.values() if isinstance(params, Mapping) else ())):
        for part in parts_of(value.array if isinstance(value, Table) else value):
            if getattr(part, "requires_grad", False):
                raise RuntimeError(
                    "this call cannot pass a gradient to a tensor that requires one; "
                    "detach it, or use torch.no_grad()"
                )
