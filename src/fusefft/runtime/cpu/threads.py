"""Shares a pass among threads, which start when first needed and run outside the GIL."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from fusefft.runtime.host import HostMemory

Work = Callable[[int, int, int], int]
"""`work(scratch, counter, enough)` takes tiles from the counter at that address until it has had
`enough`, and says whether some may be left."""

UNLIMITED = -1
_PAST_EVERY_TILE = 1 << 62


class _Scratch(threading.local):
    """Each thread's own tile. It holds nothing between two calls of a Work."""

    memory = HostMemory(0)
    place = 0, memory.address
    """Its bytes and its address, which a small call reads at one go."""

    def reserve(self, nbytes: int) -> HostMemory:
        if nbytes > self.place[0]:
            memory = HostMemory(nbytes)
            memory.bytes.fill(0)  # idle lanes compute on it, and subnormals are slow
            self.memory, self.place = memory, (nbytes, memory.address)
        return self.memory


THREAD_SCRATCH = _Scratch()
scratch = THREAD_SCRATCH.reserve


class _Pool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start over with no threads, as a forked child must."""
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0
        self._growing = threading.Lock()

    def grow(self, size: int) -> int:
        """Start threads until there are `size`, and return how many of those there are."""
        with self._growing:
            while self.size < size:
                try:
                    threading.Thread(target=self._serve, name="fusefft", daemon=True).start()
                except RuntimeError:  # the system has no more, or the interpreter is exiting
                    break
                self.size += 1
        return min(size, self.size)

    def _serve(self) -> None:
        while True:
            self.requests.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget)


def share(work: Work, scratch_bytes: int, threads: int, tiles_between_signals: int) -> None:
    """Run `work` to its end, here and on up to `threads - 1` other threads.

    The caller comes back to Python now and then, so that Ctrl-C is heard. However this returns,
    no thread touches the arrays afterwards.
    """
    counter = (ctypes.c_int64 * 16)()  # used in the middle, so that it has a cache line to itself
    address = ctypes.addressof(counter) + 64
    # Whoever holds a seat may work. The caller ends by taking them all, so it never waits for a
    # thread that is busy elsewhere. They are re-entrant, so that taking them can start over.
    seats = [threading.RLock() for _ in range(_pool.grow(threads - 1))]
    offered = iter(seats)

    def assist() -> None:
        seat = next(offered)
        if seat.acquire(blocking=False):
            try:
                if counter[8] < _PAST_EVERY_TILE:
                    work(scratch(scratch_bytes).address, address, UNLIMITED)
            except MemoryError:
                pass  # the others do its share
            finally:
                seat.release()

    try:
        for _ in seats:
            _pool.requests.put(assist)
        memory = scratch(scratch_bytes)
        while work(memory.address, address, tiles_between_signals):
            pass
    finally:
        interruption = None
        while True:
            try:
                counter[8] = _PAST_EVERY_TILE
                for seat in seats:
                    seat.acquire()
                break
            except BaseException as error:  # from a signal's handler
                interruption = error
        if interruption:
            raise interruption
