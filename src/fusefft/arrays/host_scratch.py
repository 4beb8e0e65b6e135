"""Lends workspaces on the host, and keeps one, as fresh pages can cost as much as the FFT."""

from __future__ import annotations

from collections import deque

from fusefft.runtime.host import HostMemory

LARGEST_KEPT = 64 << 20

_idle: deque[HostMemory] = deque(maxlen=1)


class Loan:
    """Memory that is nobody else's while this lives, not even a signal handler's on this thread."""

    __slots__ = ("address", "memory")

    def __init__(self, memory: HostMemory) -> None:
        self.memory, self.address = memory, memory.address

    def __del__(self, idle: deque[HostMemory] = _idle) -> None:
        idle.append(self.memory)


def borrow(nbytes: int) -> Loan | HostMemory:
    if nbytes > LARGEST_KEPT:
        return HostMemory(nbytes)
    try:
        memory = _idle.pop()
    except IndexError:
        return Loan(HostMemory(nbytes))
    return Loan(memory if len(memory.bytes) >= nbytes else HostMemory(nbytes))
