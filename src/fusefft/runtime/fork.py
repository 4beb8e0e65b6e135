"""GPU drivers do not survive a fork: in the child they fail obscurely, or hang."""

from __future__ import annotations

import os

from fusefft.errors import DeviceError

REMEDY = 'start worker processes with multiprocessing\'s "spawn" method, or use device="cpu"'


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
