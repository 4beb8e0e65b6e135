"""Runs an operator on real tensors, by the path of a plain call but with nobody watching."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import torch

from fusefft.api import replay, shortcut
from fusefft.api.arrays.torch_tensors import LIBRARY
from fusefft.api.cache import CALLS
from fusefft.api.long_way import the_long_way
from fusefft.graph.geometry import Request

EXECUTION_SCHEMA = "float scale, ScalarType dtype, str on_overflow, str? device, int? workers"


class Execution(NamedTuple):
    """The last arguments of both operators. A real `dtype` keeps the real part of the result."""

    scale: float
    dtype: torch.dtype
    on_overflow: str
    device: str | None
    workers: int | None

    def derivative(self, dtype: torch.dtype) -> Execution:
        """A gradient that overflows must become infinite: that is how loss scaling notices."""
        return self._replace(dtype=dtype, on_overflow="ignore")


def real_part(value: Any) -> Any:
    return value.real


def run(
    request: Request,
    inputs: tuple[torch.Tensor, ...],
    execution: Execution,
    options: Callable[[], dict[str, Any]],
    tag: Hashable,
) -> torch.Tensor:
    """The `tag` stands for all the arguments, so that a later call need not trace the callbacks."""
    scale, dtype, on_overflow, device, workers = execution
    if len(inputs) == 1:
        result = shortcut.attempt(CALLS.entries, tag, LIBRARY, inputs[0], None, workers, scale)
    else:
        result = replay.attempt(CALLS.entries, tag, inputs, None, None, workers, scale)
    if result is None:
        chosen = {"out_dtype": dtype, "on_overflow": on_overflow, "device": device, **options()}
        if scale != 1:
            chosen["scale"] = scale
        result = the_long_way(request, inputs, workers, chosen, tag)
    return cast(torch.Tensor, result)
