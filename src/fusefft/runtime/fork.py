"""Makes forking safe. A fork waits for other threads' compiles, and a child refuses GPU drivers."""

from __future__ import annotations

# These two take locks of their own before a fork, and a compile needs those locks. Hooks run in
# reverse order of registration, so importing them first lets ours wait before they are taken.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fusefft.errors import DeviceError

REMEDY = 'start worker processes with multiprocessing\'s "spawn" method, or use device="cpu"'

_LONGEST_WAIT = 60
"""Seconds. A thread may be waiting for the one that forks, so a fork does not wait for ever."""

_busy_threads: list[int] = []
_changed = threading.Condition()


@contextmanager
def delaying_forks() -> Iterator[None]:
    """Hold up other threads' forks for a while, so that no child inherits a lock that is taken.

    Imports, tracing and compiling run inside this, as they take locks that we cannot reset.
    """
    with _changed:
        _busy_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy_threads.remove(threading.get_ident())
            _changed.notify_all()


def _wait_for_busy_threads() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy_threads) <= {threading.get_ident()}, _LONGEST_WAIT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_busy_threads,
        after_in_parent=_changed.release,
        after_in_child=_changed.release,
    )


class ForkGuard:
    """Remembers that a driver was started, so that a forked child refuses to call it."""

    def __init__(self, driver: str) -> None:
        self.forked = False
        self._driver = driver
        self._started = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._enter_child)

    def _enter_child(self) -> None:
        self.forked = self._started

    def check(self) -> None:
        """Call before the driver is called."""
        if self.forked:
            raise DeviceError(
                f"{self._driver} was started before a fork and cannot run in the child; {REMEDY}"
            )
        self._started = True
