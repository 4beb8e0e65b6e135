"""Records the gradient of an eager transform without options, in as few steps as can be.

Such a call saves nothing, so it runs as any plain call does, and its graph waits for `backward`.
A small one is then repeated on like tensors, with only the checks that this needs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch

from fusefft.arrays import torch_internals as internals
from fusefft.arrays.torch_tensors import LIBRARY
from fusefft.arrays.torch_watching import PLAIN_TYPES, is_intercepted
from fusefft.frameworks.torch import operator
from fusefft.frameworks.torch.graphs import Function, TensorType
from fusefft.frameworks.torch.transforms import argument_for, transform_function
from fusefft.graph.geometry import Request
from fusefft.jit.cache import CALLS, MOST_ENTRIES
from fusefft.jit.calls import call
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import default_workers, host_device
from fusefft.jit.handlers import REPEATERS
from fusefft.model.layout import WIDEST_ACCESS

_LARGEST_REPEATED = 1 << 20
"""In bytes. A shortcut keeps its tables, and beyond this size saves nothing worth having."""

_shortcuts: dict[Any, tuple[Callable[[Any], bool], Any]] = {}
"""By a request and a shape, a test for like tensors, and the second argument of `_Recorded`."""


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, functions: Any) -> Any:
        run, ctx.adjoint = functions
        return run(x)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return operator.apply(_adjoint(*ctx.adjoint), gradients, ())[0], None


_record = internals.quick_apply(_Recorded)


@lru_cache(MOST_ENTRIES)
def _adjoint(request: Any, workers: Any, like: TensorType) -> Function:
    function = transform_function(Request(*request), [argument_for(like)], [like], workers, {})
    return function.then("save", (0,), "needed").then("backward", (0,), (0,))


def recorded(request: Any, x: Any, workers: Any) -> Any:
    """Make a call on a watched value, or return None unless that merely needs a gradient."""
    if type(x) not in PLAIN_TYPES or is_intercepted() or x.is_meta or not internals.has_storage(x):
        return None

    def run(x: torch.Tensor) -> Any:
        return call(request, (x,), workers, {})

    adjoint = request, workers, TensorType(x.shape, x.dtype)
    result = _record(x, (run, adjoint))
    if x.nbytes <= _LARGEST_REPEATED:
        if len(_shortcuts) >= MOST_ENTRIES:
            _shortcuts.clear()
        quick = _shortcut(request, x, workers, run) or run
        _shortcuts[request, workers, x.shape] = internals.guard_for(x), (quick, adjoint)
    return result


def _repeated(request: Any, x: Any, workers: Any) -> Any:
    if x.requires_grad and (found := _shortcuts.get((request, workers, x.shape))):
        is_like, functions = found
        if is_like(x) and not is_intercepted():
            return _record(x, functions)
    return None


REPEATERS.update(dict.fromkeys(PLAIN_TYPES, _repeated))


def _shortcut(request: Any, x: torch.Tensor, workers: Any, otherwise: Any) -> Any:
    """Make what launches the program that has just run on `x`, if that needs only a result."""
    spec, address = LIBRARY.inspect(x)
    compiled = CALLS.get((request, (), (spec,)))
    if type(compiled) is not CompiledGraph or not compiled.signature.is_direct:
        return None
    linked, (allocate,) = compiled.program_for([address]), compiled.signature.allocators
    if linked.workspace_bytes or linked.watched:
        return None
    launch, default_device, is_cpu = linked.program.run, host_device(), x.is_cpu
    workers = 1 if linked.program.is_serial else workers
    alignment, span, itemsize = address % WIDEST_ACCESS, spec.planes[0].high, x.itemsize

    def run(x: torch.Tensor) -> Any:
        if (
            (source := x.data_ptr()) % WIDEST_ACCESS != alignment
            or x.untyped_storage().nbytes() < x.storage_offset() * itemsize + span
            or host_device() != default_device
        ):
            return otherwise(x)
        result, target = allocate(x, None)
        stream = None if is_cpu else LIBRARY.stream(x)
        launch([source, target], stream, workers or default_workers())
        return result

    return run
