"""What a call takes from its surroundings, such as the default device and number of threads."""

from __future__ import annotations

import operator
import os
from contextvars import ContextVar
from typing import Any

from fusefft.jit.cpython_internals import variable_reader
from fusefft.runtime.host import allowed_cores

_CORES = os.cpu_count() or 1

host_device = variable_reader("FUSEFFT_DEVICE", "cpu")
"""Names the device on which host arrays are transformed, unless the call says."""

WORKERS: ContextVar[int | None] = ContextVar("workers", default=None)
"""The count of threads that `set_workers` chose."""

_thread_cap = variable_reader("OMP_NUM_THREADS", "")


def is_checking() -> bool:
    """Tell whether the first run of each plan is to be compared with a plain evaluation."""
    return os.environ.get("FUSEFFT_CHECK", "") not in ("", "0")


def parse_workers(workers: Any) -> int:
    """Convert `workers` to a count. A negative one counts back from the number of cores."""
    count = operator.index(workers)
    if count > 0:
        return count
    if count == 0:
        raise ValueError("workers must not be zero")
    if count < -_CORES:
        raise ValueError(
            f"workers value out of range; got {count}, must not be less than {-_CORES}"
        )
    return _CORES + 1 + count


def default_workers() -> int:
    """Give WORKERS, or else count the cores that the process may use, up to OMP_NUM_THREADS."""
    if chosen := WORKERS.get():
        return chosen
    cores = len(allowed_cores())
    cap = _thread_cap().partition(",")[0].strip()
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) else cores
