"""Registers an operator with its derivatives, and defines the options that both operators take.

The operator itself is for whatever traces or intercepts calls. Its formula serves `backward`, but
neither `torch.func` nor forward mode, which would silently take the derivative for zero: under
those it runs inside an `autograd.Function`. A plain eager call skips the operator, whose Python
wrappers take many times as long as a small transform.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from fusefft.arrays.torch_internals import is_transformed
from fusefft.arrays.torch_watching import is_eager
from fusefft.jit.fingerprints import FrozenCallback

OPTIONS_SCHEMA = (
    "float scale, ScalarType dtype, str on_overflow, str? device, int? workers, str? precision=None"
)

Ends = tuple[tuple[int, tuple[int, ...]], ...]
"""For some axes, the positions that count once where the others count twice."""


class RunOptions(NamedTuple):
    """The last arguments of both operators. A real `dtype` keeps the real part of the result."""

    scale: float
    dtype: torch.dtype
    on_overflow: str
    device: str | None
    workers: int | None
    precision: str | None = None

    def derivative(self, dtype: torch.dtype) -> RunOptions:
        """Adapt them to a gradient, which must overflow to infinity for loss scaling to notice."""
        return self._replace(dtype=dtype, on_overflow="ignore")


@dataclass(frozen=True)
class WeighEnds(FrozenCallback):
    """A callback that multiplies the `ends` by `weight`, and may drop the imaginary part."""

    ends: Ends
    weight: float
    drops_imag: bool

    def __call__(self, value: Any, index: tuple[Any, ...]) -> Any:
        value = value.real if self.drops_imag else value
        for axis, positions in self.ends:
            for position in positions:
                value = value * np.where(index[axis] == position, self.weight, 1.0)
        return value


def weigh(ends: Ends, weight: float, drops_imag: bool) -> WeighEnds | None:
    return WeighEnds(ends, weight, drops_imag) if ends or drops_imag else None


def options_of(run: RunOptions, **others: Any) -> dict[str, Any]:
    """Spell them as the keywords of a plain call, leaving out those that have their defaults."""
    options = {"out_dtype": run.dtype, "on_overflow": run.on_overflow, "device": run.device}
    options |= {"precision": run.precision, "scale": None if run.scale == 1 else run.scale}
    return {name: value for name, value in (options | others).items() if value is not None}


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
