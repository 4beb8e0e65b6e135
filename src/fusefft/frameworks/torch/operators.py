"""Registers an operator with its derivatives, in the three specs that PyTorch needs.

The operator itself is for whatever traces or intercepts calls. Its formula serves `backward`, but
neither `torch.func` nor forward mode, which would silently take the derivative for zero: under
those it runs inside an `autograd.Function`. A plain eager call skips the operator, whose Python
wrappers take many times as long as a small transform.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from fusefft.arrays.torch_internals import is_transformed
from fusefft.arrays.torch_watching import is_eager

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
    """Define ``torch.ops.fusefft.<name>``, and return the function that calls it.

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
    transformed = _function(name, **rules)

    def run_eagerly(ctx: Any, *arguments: Any) -> Any:
        result = kernel(*arguments)
        remember(ctx, arguments, result)
        return result

    eager = _function(name, forward=run_eagerly, backward=backward)
    tensor_count = schema.count("Tensor")

    def call(*arguments: Any) -> torch.Tensor:
        tensors = arguments[:tensor_count]
        if is_transformed():
            function = transformed
        elif not is_eager(tensors):
            function = operator
        elif torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            function = eager
        else:
            function = kernel
        result: torch.Tensor = function(*arguments)
        return result

    return call


def _function(name: str, **rules: Rule) -> Rule:
    """Make an `autograd.Function` with these methods, and return its `apply`."""
    methods = {key: staticmethod(rule) for key, rule in rules.items()}
    function: Any = type(name.title(), (torch.autograd.Function,), methods)
    apply: Rule = function.apply
    return apply
