"""The operator ``fusefft::convolve``.

The gradient of one operand is the result's, padded to the full convolution, correlated with the
other operand in mode "valid", and summed along the axes on which the operand was broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from fusefft.frameworks.torch import operators
from fusefft.frameworks.torch.operators import RunOptions
from fusefft.frameworks.torch.transforms import window
from fusefft.graph.convolution import convolved_shape
from fusefft.graph.geometry import Request
from fusefft.jit.calls import call

_SCHEMA = f"Tensor in1, Tensor in2, str mode, int[] axes, {operators.OPTIONS_SCHEMA}"

Tensor = torch.Tensor


def apply(in1: Tensor, in2: Tensor, mode: str, axes: Sequence[int], run: RunOptions) -> Tensor:
    """Call the operator. There must be at least one axis, and none may be negative."""
    return _operator(in1, in2, mode, axes, *run)


def _request(mode: str, axes: Sequence[int]) -> Request:
    return Request("fftconvolve", None, tuple(axes), mode=mode)


def _kernel(in1: Tensor, in2: Tensor, mode: str, axes: Sequence[int], *arguments: Any) -> Any:
    run = RunOptions(*arguments)
    drops_imag = (in1.is_complex() or in2.is_complex()) and not run.dtype.is_complex
    options = operators.options_of(run, store=operators.weigh((), 1.0, drops_imag))
    return call(_request(mode, axes), (in1, in2), run.workers, options)


def _fake(in1: Tensor, in2: Tensor, mode: str, axes: Sequence[int], *arguments: Any) -> Tensor:
    shapes = tuple(in1.shape), tuple(in2.shape)
    _, shape = convolved_shape(_request(mode, axes), shapes)
    return in1.new_empty(shape, dtype=RunOptions(*arguments).dtype)


def _batched(info: Any, batch_axes: Sequence[Any], *inputs: Any) -> Any:
    in1, in2, mode, axes, *arguments = inputs
    in1, in2 = (
        operand.unsqueeze(0) if axis is None else operand.movedim(axis, 0)
        for operand, axis in zip((in1, in2), batch_axes, strict=False)
    )
    run = RunOptions(*arguments)
    if not info.batch_size:  # a convolution of nothing has the shape (0,), whatever its operands'
        _, shape = convolved_shape(_request(mode, axes), (in1.shape[1:], in2.shape[1:]))
        return (in1.sum() + in2.sum()).to(run.dtype).expand(0, *shape), 0
    return apply(in1, in2, mode, [axis + 1 for axis in axes], run), 0


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    in1, in2, ctx.mode, ctx.axes, *arguments = inputs
    ctx.run = RunOptions(*arguments)
    ctx.save_for_backward(in1, in2)
    ctx.save_for_forward(in1, in2)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    in1, in2 = ctx.saved_tensors
    for axis, (first, second) in enumerate(zip(in1.shape, in2.shape, strict=True)):
        full = first + second - 1 if axis in ctx.axes or first == 1 else first
        gradient = window(gradient, axis, -((full - gradient.shape[axis]) // 2), full)
    gradients = [
        _correlated(gradient, own, other, ctx.axes, ctx.run) if is_needed else None
        for own, other, is_needed in zip((in1, in2), (in2, in1), ctx.needs_input_grad, strict=False)
    ]
    return *gradients, None, None, *[None] * (len(ctx.needs_input_grad) - 4)


def _correlated(
    gradient: Tensor, own: Tensor, other: Tensor, axes: Sequence[int], run: RunOptions
) -> Tensor:
    """Compute the gradient of the operand `own`. A sum is narrowed only once it is complete."""
    spread = [a for a in range(own.ndim) if a not in axes and own.shape[a] != gradient.shape[a]]
    dtype = _widened(own.dtype) if spread else own.dtype
    if other.dtype == torch.complex32:  # PyTorch cannot flip it
        other = other.to(torch.complex64)
    mirrored = other.flip(tuple(axes)).conj_physical()
    result = apply(gradient, mirrored, "valid", axes, run.derivative(dtype))
    return result.sum(spread, keepdim=True).to(own.dtype) if spread else result


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _forward(ctx: Any, tangent1: Tensor | None, tangent2: Tensor | None, *_: None) -> Tensor:
    in1, in2 = ctx.saved_tensors
    dtype = ctx.run.dtype
    terms = [
        apply(first, second, ctx.mode, ctx.axes, ctx.run.derivative(_widened(dtype)))
        for first, second in ((tangent1, in2), (in1, tangent2))
        if first is not None and second is not None
    ]
    return sum(terms[1:], terms[0]).to(dtype)


_operator = operators.define(
    "convolve",
    _SCHEMA,
    kernel=_kernel,
    fake=_fake,
    batched=_batched,
    remember=_remember,
    backward=_backward,
    forward=_forward,
)
