"""Tells whether PyTorch has to see a call, or the tensors can go straight to the kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from fusefft.arrays import torch_internals as internals
from fusefft.arrays.operands import UNWATCHED, parts_of
from fusefft.arrays.torch_internals import (
    has_storage,
    in_dispatch_mode,
    in_function_mode,
    in_jit_trace,
    is_transformed,
)
from fusefft.arrays.wrappers import Pairs, Planar, Table

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SPECIAL_TYPES = (torch.Tensor, torch.fx.Proxy)
_SCALAR_TYPES = (bool, int, float, complex, np.float32, np.float64)
_WRAPPERS = (Pairs, Planar, Table)


def is_watched(values: Iterable[Any]) -> bool:
    """Tell whether using the memory of a tensor among these could go behind PyTorch's back."""
    for value in values:
        kind = type(value)
        if kind in PLAIN_TYPES:
            if (value.requires_grad and torch.is_grad_enabled()) or value.is_meta:
                return True
            if is_transformed() or in_dispatch_mode() or in_jit_trace():
                return True
        elif kind in UNWATCHED:
            continue
        elif issubclass(kind, _SPECIAL_TYPES) or (
            kind in _WRAPPERS and is_watched(parts_of(value))
        ):
            return True
    return False


def is_intercepted() -> bool:
    """Tell whether anything but autograd has to see the calls that are made now."""
    return is_transformed() or in_dispatch_mode() or in_function_mode() or in_jit_trace()


def eager_call(values: Iterable[Any]) -> tuple[Any, list[Any], list[Any]]:
    """Split watched values, quickly, into a key, their tensors and their scalars.

    The key is None unless they are plain, and all that PyTorch does is to record a gradient.
    """
    key: list[Any] = []
    tensors: list[Any] = []
    scalars: list[Any] = []
    if is_intercepted():
        return None, tensors, scalars
    for x in values:
        if (kind := type(x)) in PLAIN_TYPES and has_storage(x):
            key += x.shape, x.stride(), x.dtype, x.device, x.requires_grad
            tensors.append(x)
        elif kind in _SCALAR_TYPES and abs(x) < 2**63:
            key.append(kind)
            scalars.append(x)
        else:
            return None, tensors, scalars
    return tuple(key), tensors, scalars


def is_eager(tensors: Iterable[torch.Tensor]) -> bool:
    """Tell whether these tensors are just their memory, and nothing traces or intercepts calls."""
    if torch.compiler.is_compiling() or in_dispatch_mode() or in_function_mode():
        return False
    return all(
        type(tensor) in PLAIN_TYPES
        and has_storage(tensor)  # a batch of gradients has none
        and not (
            tensor.is_meta or internals.is_zero_tensor(tensor) or internals.is_functional(tensor)
        )
        for tensor in tensors
    )


def refuse_loss(what: str, values: Iterable[Any]) -> None:
    """Raise if using these tensors' memory would lose a gradient, a batch or part of a graph."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    refuse_gradient(what, values)
    for tensor in _tensors(values):
        if internals.is_wrapped_by_func(tensor):
            raise RuntimeError(f"{what} cannot run under torch.vmap or the rest of torch.func")
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise RuntimeError(f"{what} cannot carry a forward-mode gradient; detach the tensor")
        if in_jit_trace() or get_proxy_mode() is not None:
            raise RuntimeError(f"{what} cannot be traced or exported")


def refuse_gradient(what: str, values: Iterable[Any]) -> None:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in _tensors(values)):
        raise RuntimeError(
            f"{what} cannot pass a gradient to a tensor that requires one; call the function "
            "without it, or else detach the tensor or use torch.no_grad()"
        )


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    return (part for value in values for part in parts_of(value) if isinstance(part, torch.Tensor))
