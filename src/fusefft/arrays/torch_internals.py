"""All that is asked of PyTorch by private names, because a small call cannot afford public ones.

Each is looked up once. Where a release lacks one, a slower or more cautious answer stands in: if
it is unknown whether PyTorch is watching, the call goes through its operators.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch.autograd import forward_ad


def _private(name: str, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    try:
        found: Callable[..., Any] = attrgetter(name)(torch)
    except AttributeError:
        return otherwise
    return found


def _perhaps(*arguments: Any) -> bool:
    return True


current_stream = _private(
    "_C._cuda_getCurrentRawStream", lambda ordinal: torch.cuda.current_stream(ordinal).cuda_stream
)
current_device = _private("_C._cuda_getDevice", torch.cuda.current_device)
in_jit_trace = _private("_C._is_tracing", torch.jit.is_tracing)  # type: ignore[attr-defined]
in_dispatch_mode = _private("_C._len_torch_dispatch_stack", _perhaps)
in_function_mode = _private("_C._is_torch_function_mode_enabled", _perhaps)
has_storage = _private("_C._has_storage", lambda tensor: False)
is_zero_tensor = _private("Tensor._is_zerotensor", _perhaps)
is_functional = _private("_is_functional_tensor", _perhaps)
is_wrapped_by_func = _private(
    "_C._functorch.is_functorch_wrapped_tensor",
    lambda tensor: torch.func.debug_unwrap(tensor) is not tensor,
)
is_old_batch = _private("_C._functorch.is_legacy_batchedtensor", lambda tensor: False)
_in_func_transform = _private("_C._are_functorch_transforms_active", _perhaps)
_forward_mode = vars(forward_ad)


def is_transformed() -> bool:
    """Tell whether `torch.vmap`, another of `torch.func` or forward mode is running."""
    return bool(_in_func_transform() or _forward_mode.get("_current_level", 0) >= 0)


def empty_strided(device: str) -> Callable[..., Any]:
    """Give what takes a shape, strides and a dtype, and allocates on the current such device."""
    return _private(
        f"_C._dynamo.guards._empty_strided_{device}",
        lambda shape, strides, dtype: torch.empty(shape, dtype=dtype, device=device),
    )


def guard_for(tensor: torch.Tensor) -> Callable[[Any], bool]:
    """Give what tells whether another has its type, shape, strides, dtype, device and flags."""
    guards = _private("_C._dynamo.guards.TensorGuards", lambda *_, **__: None)
    guard = guards(tensor, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guard.check if guard else lambda other: False


def quick_apply(function: Any) -> Callable[..., Any]:
    """Give an `autograd.Function`'s `apply` without the part that only `torch.func` needs."""
    apply: Callable[..., Any] = getattr(
        super(torch.autograd.Function, function), "apply", function.apply
    )
    return apply
