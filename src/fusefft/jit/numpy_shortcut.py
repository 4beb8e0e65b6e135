"""Repeats a plan's call from one NumPy array into another, with only the checks that this needs.

The general road takes as long as transforming thousands of points that are in the cache.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusefft.arrays.numpy_internals import ADDRESSES, HAS_ADDRESSES, WORD
from fusefft.jit.compiled import CompiledGraph
from fusefft.jit.environment import default_workers
from fusefft.jit.overlaps import near_pairs
from fusefft.model.layout import WIDEST_ACCESS

Shortcut = Callable[[Any, Any], bool]
"""Runs on two NumPy arrays and returns True, or returns False and leaves them untouched."""


def shortcut(compiled: CompiledGraph, x: Any, out: Any, workers: int | None) -> Shortcut:
    """Make the shortcut for arrays like these, on whose own memory `compiled` has just run."""
    signature, at = compiled.signature, [x.ctypes.data, out.ctypes.data]
    linked = compiled.program_for(at)
    if not (HAS_ADDRESSES and signature.is_direct) or linked.workspace_bytes or linked.watched:
        return lambda x, out: False
    _, _, lowest, end = next(iter(near_pairs(signature)), (0, 1, 0, 0))
    run, workers = linked.program.run, 1 if linked.program.is_serial else workers
    layouts = x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype
    distance = at[1] - at[0] if lowest <= at[1] - at[0] < end else None
    places = distance, at[0] % WIDEST_ACCESS, at[1] % WIDEST_ACCESS

    def again(x: Any, out: Any) -> bool:
        if (x.shape, x.strides, x.dtype, out.shape, out.strides, out.dtype) != layouts:
            return False
        source, target = addresses = [ADDRESSES[id(x) // WORD], ADDRESSES[id(out) // WORD]]
        if addresses != at:
            near = target - source if lowest <= target - source < end else None
            if (near, source % WIDEST_ACCESS, target % WIDEST_ACCESS) != places:
                return False
        if not out.flags.writeable:
            return False
        run(addresses, None, workers or default_workers())
        return True

    return again
