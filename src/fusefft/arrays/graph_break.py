"""A function that `torch.compile` does not look into. Importing this imports its compiler."""

from __future__ import annotations

from typing import Any

import torch

_REASON = (
    'fusefft runs plans, callbacks, scale="auto" and arrays other than tensors outside the graph; '
    "apply the callback with PyTorch's own operations, or leave out fullgraph=True"
)


@torch.compiler.disable(reason=_REASON)  # type: ignore[untyped-decorator, no-untyped-call]
def call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)
