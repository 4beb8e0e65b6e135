"""What a call takes from its surroundings: the default device, and the number of threads."""

from __future__ import annotations

import operator
import os
from typing import Any

_CORES = os.cpu_count() or 1

# The variables may change between calls. `os.environ` raises inside itself when asked for one that
# is not set, which takes a fifth of a small call, so its own dictionary is asked first.
_VARIABLES = vars(os.environ)["_data"]
_DEVICE, _THREADS = map(os.environ.encodekey, ("FUSEFFT_DEVICE", "OMP_NUM_THREADS"))


def host_device() -> str:
    """Where host arrays are transformed, unless the call says."""
    return (_DEVICE in _VARIABLES and os.environ.get("FUSEFFT_DEVICE")) or "cpu"


def settle_workers(workers: Any) -> int:
    """A count of threads; negative ones count back from the number of cores."""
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
    """Every core that the process may use, capped by OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _CORES
    if _THREADS not in _VARIABLES:
        return cores
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(cap)) if cap.isdecimal() and int(cap) else cores
