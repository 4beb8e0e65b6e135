"""Applies a function to tensors, by the cheapest road on which PyTorch sees all that it must.

The operator ``fusefft::run`` is for whatever traces or intercepts calls. Its formula serves
`backward`, but neither `torch.func` nor forward mode, which would silently take the derivative for
zero: under those it runs inside an `autograd.Function`. A plain eager call skips the operator,
whose Python wrappers take many times as long as a small transform.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import torch

from fusefft.arrays import torch_internals as internals
from fusefft.arrays.torch_watching import is_eager
from fusefft.frameworks.torch.graphs import (
    SOURCES,
    Function,
    Source,
    SymbolicFunction,
    TensorFunction,
    TensorType,
)
from fusefft.frameworks.torch.transforms import described_source

Tensor = torch.Tensor


def apply(
    function: Function, tensors: Sequence[Tensor], scalars: Sequence[Any]
) -> Sequence[Tensor]:
    """Compute a function's results, so that they have gradients, batches and tracers' nodes."""
    if internals.is_transformed():
        return _Transformed.apply(function, scalars, *tensors)  # type: ignore[no-any-return, no-untyped-call]
    if any(map(internals.is_old_batch, tensors)):
        return _through_plain_schema(function, tensors, scalars)
    count, wrt = len(function.results), needing_gradients(tensors)
    if wrt:
        function = function.then("save", wrt, "values")
    if isinstance(function, SymbolicFunction) or not is_eager(tensors):
        return _operate(function, tensors, scalars)[:count]
    return record(function, scalars, *tensors)[:count] if wrt else function.run(tensors, scalars)


def needing_gradients(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    return tuple([n for n, x in enumerate(tensors) if x.requires_grad] * torch.is_grad_enabled())


def _remember(
    ctx: Any, function: Function, scalars: Any, tensors: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    """Keep what the backward pass needs. PyTorch notices if one of those tensors then changes."""
    ctx.call = function, scalars
    values = *tensors, *results
    ctx.save_for_backward(*[values[n] for n in function.residuals])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, gradients: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
    function, scalars = ctx.call
    present = tuple([n for n, each in enumerate(gradients) if each is not None])
    wanted = tuple([n for n in function.wrt if needed[n]])
    found: list[Any] = [None] * len(needed)
    if present and wanted:
        given = [*ctx.saved_tensors, *[gradients[n] for n in present]]
        results = apply(function.then("backward", present, wanted), given, scalars)
        for n, result in zip(wanted, results, strict=True):
            found[n] = result
    return found


def _saving(function: Function, tensors: Sequence[Tensor]) -> Function:
    """Prepare a backward pass for a call that has been made, and so can save only its inputs."""
    if function.wrt and all(n in function.wrt for n, x in enumerate(tensors) if x.requires_grad):
        return function
    floats = tuple(n for n, x in enumerate(tensors) if x.is_floating_point() or x.is_complex())
    return function.then("save", floats, "needed")


class _Eager(torch.autograd.Function):
    """Takes a function whose last step is "save"."""

    @staticmethod
    def forward(ctx: Any, function: TensorFunction, scalars: Any, *tensors: Tensor) -> Any:
        results = function.run(tensors, scalars)
        if function.residuals or len(results) > 1:
            _remember(ctx, function, scalars, tensors, results)
        else:
            ctx.call = function, scalars
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, None, *_gradients(ctx, gradients, ctx.needs_input_grad[2:])


record = internals.quick_apply(_Eager)


class _Transformed(_Eager):
    @staticmethod
    def forward(function: Function, scalars: Any, *tensors: Tensor) -> Any:  # type: ignore[override]
        if any(map(internals.is_old_batch, tensors)):
            return tuple(_through_plain_schema(function, tensors, scalars))
        return tuple(_operate(function, tensors, scalars))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.function, scalars, *tensors = inputs
        _remember(ctx, _saving(ctx.function, tensors), scalars, tensors, output)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def jvp(ctx: Any, *given: Any) -> Any:
        wrt = tuple(n for n, tangent in enumerate(given[2:]) if tangent is not None)
        tensors = [*ctx.saved_tensors, *(given[2 + n] for n in wrt)]
        results = apply(ctx.function.then("jvp", wrt), tensors, ctx.call[1])
        return tuple(y if y.is_floating_point() or y.is_complex() else None for y in results)

    @staticmethod
    def vmap(info: Any, axes: Any, function: Function, scalars: Any, *tensors: Tensor) -> Any:
        results = apply(function.then("vmap", axes[2:], int(info.batch_size)), tensors, scalars)
        return tuple(results), (0,) * len(results)


def _arguments(function: Function, scalars: Sequence[Any]) -> tuple[str, list[Any], list[Any]]:
    """Spell a call as the operator's arguments. The last lists the extents of all the results."""

    def plain(value: Any) -> Any:
        return [value.real, value.imag] if isinstance(value, complex) else value.item()

    types = [(str(y.dtype).removeprefix("torch."), len(y.shape)) for y in function.results]
    call = json.dumps([function.name, function.steps, list(scalars), types], default=plain)
    return call, list(function.sizes), [n for y in function.results for n in y.shape]


def _operate(function: Function, tensors: Sequence[Tensor], scalars: Sequence[Any]) -> list[Tensor]:
    return _run(list(tensors), *_arguments(function, scalars))  # type: ignore[no-any-return]


@lru_cache(1024)
def _parsed(call: str) -> tuple[Source, Any, Any, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    name, steps, scalars, types = frozen(json.loads(call))
    source = SOURCES.get(name) or described_source(name)
    return source, steps, [complex(*x) if type(x) is tuple else x for x in scalars], types


def _result_types(call: str, extents: Sequence[Any]) -> list[TensorType]:
    each, types = iter(extents), _parsed(call)[3]
    return [TensorType(tuple(islice(each, rank)), getattr(torch, dtype)) for dtype, rank in types]


def _found(tensors: Any, call: str, sizes: Any, extents: Any) -> tuple[Function, Any]:
    """Undo `_arguments`."""
    source, steps, scalars, _ = _parsed(call)
    if any(type(n) is not int for n in sizes):
        inputs = [TensorType(x.shape, x.dtype) for x in tensors]
        return SymbolicFunction(source, sizes, steps, inputs, _result_types(call, extents)), scalars
    function = source.at(tuple(sizes))
    for step in steps:
        function = function.then(*step)
    return function, scalars


@torch.library.custom_op(
    "fusefft::run",
    mutates_args=(),
    schema="(Tensor[] tensors, str call, SymInt[] sizes, SymInt[] extents) -> Tensor[]",
    tags=[torch.Tag.flexible_layout],  # any strides will do, so no copy is made for their sake
)
def _run(tensors: list[Tensor], call: str, sizes: list[int], extents: list[int]) -> list[Tensor]:
    function, scalars = _found(tensors, call, sizes, extents)
    assert isinstance(function, TensorFunction)
    if function.results != (promised := _result_types(call, extents)):
        raise RuntimeError(
            f"{function.source.label} now gives {function.results}, where PyTorch was told to "
            f"expect {promised}; compile the model again, with dynamic=False"
        )
    return function.run(tensors, scalars)


@_run.register_fake
def _(tensors: list[Tensor], call: str, sizes: list[int], extents: list[int]) -> list[Tensor]:
    return [tensors[0].new_empty(y.shape, dtype=y.dtype) for y in _result_types(call, extents)]


@_run.register_vmap
def _(info: Any, axes: Any, tensors: list[Tensor], *others: Any) -> Any:
    function, scalars = _found(tensors, *others)
    results = _operate(
        function.then("vmap", tuple(axes[0]), int(info.batch_size)), tensors, scalars
    )
    return results, [0] * len(results)


def _setup(ctx: Any, inputs: Any, output: Any) -> None:
    function, scalars = _found(*inputs)
    _remember(ctx, _saving(function, inputs[0]), scalars, inputs[0], output)


def _backward(ctx: Any, gradients: Any) -> Any:
    needed, *others = ctx.needs_input_grad
    return _gradients(ctx, gradients, needed), *[[] if each == [] else None for each in others]


_run.register_autograd(_backward, setup_context=_setup)


def _through_plain_schema(function: Function, tensors: Any, scalars: Any) -> Sequence[Tensor]:
    """Serve `is_grads_batched`, whose loop over a batch cannot call an operator that has lists."""
    operator = _without_lists(len(tensors), len(function.results))
    results = operator(*tensors, *_arguments(function, scalars))
    return [results] if isinstance(results, Tensor) else results


@cache
def _without_lists(count: int, result_count: int) -> Any:
    def each(*arguments: Any) -> Any:
        function, scalars = _found(arguments[:count], *arguments[count:])
        results = apply(function, arguments[:count], scalars)
        return results[0] if result_count == 1 else tuple(results)

    name, results = f"run_{count}_to_{result_count}", ", ".join(["Tensor"] * result_count)
    tensors = "".join(f"Tensor x{n}, " for n in range(count))
    schema = f"({tensors}str call, int[] sizes, int[] extents) -> ({results})"
    torch.library.define(f"fusefft::{name}", schema)
    torch.library.impl(f"fusefft::{name}", "CompositeImplicitAutograd", each)
    return getattr(torch.ops.fusefft, name)
