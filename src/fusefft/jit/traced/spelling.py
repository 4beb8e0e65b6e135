"""Finds out whether a function is spelled in NumPy or in PyTorch, by trying them in that order."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fusefft.arrays.operands import parts_of
from fusefft.jit.traced.array import TracedArray
from fusefft.jit.traced.trace import PyTorchCalledError, current_trace, is_users


def call_as_spelled(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Run a function on stand-ins, and return stand-ins of the kind that the caller has."""
    trace = current_trace()
    if not (outer := trace.torch_function):
        return _call_on_arrays(function, args, kwargs)
    from fusefft.jit.traced.torch_tensor import as_arrays, as_tensors

    trace.torch_function = None
    try:
        return as_tensors(_call_on_arrays(function, *as_arrays((args, kwargs))))
    finally:
        trace.torch_function = outer


def _call_on_arrays(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    trace = current_trace()
    before = [(x.memory, x.memory.node) for x in _arrays_in([args, kwargs])]
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if TracedArray.__name__ in str(error) and "jax" in str(error).lower():
            error.add_note("Spell a fused function in NumPy, not jax.numpy; it runs under jit too.")
        if not (trace.has_tensors or isinstance(error, PyTorchCalledError)):
            raise
        in_numpy = error
    from fusefft.jit.traced.torch_tensor import call_on_tensors

    for memory, node in before:
        if memory.node is not node:
            memory.write(node)
    try:
        return call_on_tensors(function, *args, **kwargs)
    except Exception as error:
        if _progress(error) > _progress(in_numpy):
            raise
    raise in_numpy


def _progress(error: Exception) -> tuple[list[int], bool]:
    """Rank an error by how far the user's code had come, and then by how much it says."""
    places, entry = [], error.__traceback__
    while entry:
        places += [entry.tb_lasti] if is_users(entry.tb_frame) else []
        entry = entry.tb_next
    # One that PyTorch's operators swallowed has none of the user's frames, and is the true cause.
    return places or [sys.maxsize], not isinstance(error, PyTorchCalledError)


def _arrays_in(value: Any) -> Iterator[TracedArray]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(each)
    else:
        yield from (part for part in parts_of(value) if isinstance(part, TracedArray))
