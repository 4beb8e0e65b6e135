"""Measures the memory that an implementation takes beyond its operands."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from typing import Any

from fusefft.checks.benchmark.comparison import OURS, Implementation
from fusefft.checks.device_buffers import array_library
from fusefft.runtime.device import Device


def settled_free_bytes(device: Device) -> int:
    """Empty CuPy's pool, so that all it holds later is a peak, and return the free bytes."""
    if not device.limits.is_cpu and (cupy := array_library(device)):
        cupy.get_default_memory_pool().free_all_blocks()
    return _unpooled_bytes(device)


def _unpooled_bytes(device: Device) -> int:
    """Return the free bytes without those idle in a pool, where a call's temporaries end up."""
    return device.free_bytes() - sum(pool.idle_bytes() for pool in getattr(device, "pools", ()))


def first_run(implementation: Implementation, device: Device, free_before: int) -> Any:
    """Run once, and note the peak: on a GPU, the drop in free memory since before the plan.

    On the CPU only Python's and NumPy's allocations can be seen, which leaves out the peers'.
    """
    if not device.limits.is_cpu:
        result = implementation.run()
        device.synchronize()
        implementation.peak_bytes = max(
            free_before - _unpooled_bytes(device), implementation.workspace_bytes or 0
        )
        return result
    if implementation.library != OURS:
        return implementation.run()
    result, peak = traced(implementation.run)
    implementation.peak_bytes = peak + (implementation.workspace_bytes or 0)
    return result


def traced(run: Callable[[], Any]) -> tuple[Any, int]:
    """Return the result, and the most that Python and NumPy held for it."""
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
