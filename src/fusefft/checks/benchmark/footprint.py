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
    return device.free_bytes()


def first_run(implementation: Implementation, device: Device, free_before: int) -> Any:
    """Run once, and note the peak: on a GPU, the drop in free memory since before the plan.

    On the CPU only Python's and NumPy's allocations can be seen, which leaves out the peers'.
    """
    if not device.limits.is_cpu:
        result = implementation.run()
        device.synchronize()
        implementation.peak_bytes = max(
            free_before - device.free_bytes(), implementation.workspace_bytes or 0
        )
        return result
    if implementation.library != OURS:
        return implementation.run()
    result, peak = _traced(implementation.run)
    implementation.peak_bytes = peak + (implementation.workspace_bytes or 0)
    return result


def _traced(run: Callable[[], Any]) -> tuple[Any, int]:
    tracemalloc.start()
    try:
        return run(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
