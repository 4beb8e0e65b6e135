"""Tells whether PyTorch has to see a call, or the tensors can go straight to the kernels.

Every plain call on a tensor asks, so this reads PyTorch's own flags, which it does not make public.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.autograd import forward_ad

from fusefft.api.arrays.operands import parts_of
from fusefft.api.views import Pairs, Planar, Table

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_VIEWS = (Pairs, Planar, Table)

_in_function_transform = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_in_function_mode = torch._C._is_torch_function_mode_enabled
in_jit_trace = torch._C._is_tracing


def is_watched(values: Iterable[Any], out: Any = None, params: Any = None) -> bool:
    """Whether to use the memory of a tensor among these could be to go behind PyTorch's back."""
    if params is not None:
        values = _tensors(values, None, params)
    for value in values if out is None else (*values, out):
        kind = type(value)
        if kind in _PLAIN_TYPES:
            if (value.requires_grad and torch.is_grad_enabled()) or value.is_meta:
                return True
            if is_transformed() or _dispatch_modes() or in_jit_trace():
                return True
        elif issubclass(kind, torch.Tensor) or (kind in _VIEWS and is_watched(_tensors([value]))):
            return True
    return False


def is_transformed() -> bool:
    """Whether `torch.vmap`, another of `torch.func` or forward-mode differentiation is running."""
    return _in_function_transform() or forward_ad._current_level >= 0


def is_eager(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether these tensors are just their memory, and nothing traces or intercepts calls."""
    if torch.compiler.is_compiling() or _dispatch_modes() or _in_function_mode():
        return False
    return all(
        type(tensor) in _PLAIN_TYPES
        and torch._C._has_storage(tensor)  # a batch of gradients has none
        and not (tensor.is_meta or tensor._is_zerotensor() or torch._is_functional_tensor(tensor))
        for tensor in tensors
    )


def refuse_loss(what: str, values: Iterable[Any], out: Any = None, params: Any = None) -> None:
    """Raises if to use these tensors' memory would lose a gradient, a batch or part of a graph."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    refuse_gradient(what, values, out, params)
    for tensor in _tensors(values, out, params):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise RuntimeError(f"{what} cannot run under torch.vmap or the rest of torch.func")
        if forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise RuntimeError(f"{what} cannot carry a forward-mode gradient; detach the tensor")
        if in_jit_trace() or get_proxy_mode() is not None:
            raise RuntimeError(f"{what} cannot be traced or exported")


def refuse_gradient(what: str, values: Iterable[Any], out: Any = None, params: Any = None) -> None:
    if torch.is_grad_enabled() and any(x.requires_grad for x in _tensors(values, out, params)):
        raise RuntimeError(
            f"{what} cannot pass a gradient to a tensor that requires one; call the function "
            "without it, or else detach the tensor or use torch.no_grad()"
        )


def _tensors(values: Iterable[Any], out: Any = None, params: Any = None) -> Iterator[torch.Tensor]:
    for value in (*values, out, *(params.values() if isinstance(params, Mapping) else ())):
        for part in parts_of(value.array if isinstance(value, Table) else value):
            if isinstance(part, torch.Tensor):
                yield part
