"""What tracing a function in PyTorch's spelling needs of PyTorch by private names.

They are those by which PyTorch's manual extends its dispatcher, and have no public counterparts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table as DECOMPOSITIONS
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

__all__ = [
    "DECOMPOSITIONS",
    "FakeTensor",
    "HigherOrderOperator",
    "TorchDispatchMode",
    "no_dispatch",
    "tree_leaves",
    "tree_map_only",
]

_C: Any = torch._C

has_storage = _C._has_storage


def was_written(x: torch.Tensor) -> bool:
    return not x.is_inference() and x._version > 0


def inductor(mode: str | None, options: Any) -> Any:
    """Make the compiler that `torch.compile` would use by default."""
    return torch._TorchCompileInductorWrapper(mode, options, None)  # type: ignore[no-untyped-call]


def size_from(symbols: dict[Any, Any], size: Any) -> Any:
    """Compute a symbolic size again, from these values of its symbols."""
    if not isinstance(size, torch.SymInt):
        return size
    return sympy_interp(PythonReferenceAnalysis, symbols, size.node.expr)


def tensor_without_memory(kind: Any, like: torch.Tensor) -> Any:
    return kind._make_wrapper_subclass(
        kind, like.shape, like.stride(), dtype=like.dtype, device="cpu"
    )


@contextmanager
def undisturbed() -> Iterator[None]:
    """Set aside whatever traces, batches or casts the caller's own operations."""
    with _disable_current_modes(), _C._DisableFuncTorch(), _C._DisableAutocast():
        yield
