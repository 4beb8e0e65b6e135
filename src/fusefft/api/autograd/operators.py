"""Registers an operator with its derivatives, in the two forms that PyTorch needs.

An operator's own formula serves `backward`, but neither `torch.func` nor forward mode, which would
silently take the derivative for zero. Under those it runs inside an `autograd.Function`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from fusefft.api.autograd.watching import is_transformed

Rule = Callable[..., Any]


def define(
    name: str,
    schema: str,
    *,
    kernel: Rule,
    fake: Rule,
    batched: Rule,
    remember: Rule,
    backward: Rule,
    forward: Rule,
) -> Callable[..., torch.Tensor]:
    """Defines ``torch.ops.fusefft.<name>``, and returns the way to call it.

    Args:
        kernel, fake: Give the result of real tensors, and an empty one like it.
        batched: The rule for `torch.vmap`.
        remember: Keeps on a context what the derivatives need.
        backward, forward: The derivatives in reverse mode and in forward mode.
    """
    operator = torch.library.custom_op(
        f"fusefft::{name}",
        kernel,
        mutates_args=(),
        schema=f"({schema}) -> Tensor",
        tags=[torch.Tag.flexible_layout],  # any strides will do, so no copy is made for their sake
    )
    operator.register_fake(fake)
    operator.register_vmap(batched)
    operator.register_autograd(backward, setup_context=remember)
    rules = {
        "forward": lambda *arguments: operator(*arguments),
        "setup_context": remember,
        "backward": backward,
        "jvp": forward,
        "vmap": batched,
    }
    methods = {key: staticmethod(rule) for key, rule in rules.items()}
    function: Any = type(name.title(), (torch.autograd.Function,), methods)

    def call(*arguments: Any) -> torch.Tensor:
        result: torch.Tensor = (function.apply if is_transformed() else operator)(*arguments)
        return result

    return call
