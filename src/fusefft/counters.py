"""Counts the work that this process has done, so that tests need not patch anything to see it."""

from __future__ import annotations

import ctypes


class Counters(ctypes.Structure):
    """Running totals. They are a C structure because compiled code adds to the first two.

    Attributes:
        native_calls: Calls from Python to the native launcher.
        launches: Kernels launched, by that launcher or from Python.
        traces: Calls whose arguments were turned into a graph.
        compiles: Problems that were planned and compiled, or loaded from the disk cache.
    """

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("native_calls", "launches", "traces", "compiles")
    )


COUNTERS = Counters()
