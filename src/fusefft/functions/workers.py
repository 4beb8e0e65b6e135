"""The number of CPU threads for calls that name none."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fusefft.jit.environment import WORKERS, default_workers, parse_workers


@contextmanager
def set_workers(workers: int) -> Iterator[None]:
    """Set the default of `workers` within a `with` block, for this thread alone.

    Examples:
        >>> with fusefft.set_workers(3):
        ...     fusefft.get_workers()
        3
    """
    token = WORKERS.set(parse_workers(workers))
    try:
        yield
    finally:
        WORKERS.reset(token)


def get_workers() -> int:
    """The default of `workers`: that of `set_workers`, or else the cores that may be used.

    Examples:
        >>> fusefft.get_workers() >= 1
        True
    """
    return default_workers()
