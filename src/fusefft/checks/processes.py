"""Runs cases in worker processes, so that a crash, a hang or a wrecked context costs one case."""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from fusefft.errors import DeviceError
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

Case = TypeVar("Case")
Result = TypeVar("Result")

MOST_WORKERS = 16
_WORKER_BYTES = 1 << 30
"""A generous figure for an idle worker, on the host and on a GPU."""

_EXIT_SECONDS = 20
"""How long a worker may take to exit, which a sick driver can prevent."""


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a case that raised, hung, or took its process with it."""

    message: str
    out_of_memory: bool = False
    timed_out: bool = False


def affordable_workers(device: Device, case_bytes: int) -> int:
    """Return how many workers fit the cores, and the memory of the host and the device."""
    host = discovery.find("cpu")
    room = min(host.free_bytes(), device.free_bytes()) // (case_bytes + _WORKER_BYTES)
    return max(1, min(host.limits.cores, MOST_WORKERS, room))


def _failure(error: Exception) -> Failure:
    message = " ".join(str(error).split())
    return Failure(f"{type(error).__name__}: {message}", isinstance(error, MemoryError))


def _attempt(
    function: Callable[[Case, Device], Result], case: Case, device: Device | str
) -> Result | Failure:
    try:
        return function(case, discovery.find(device))
    except Exception as error:
        return _failure(error)


def run_each(
    function: Callable[[Case, Device], Result],
    cases: Sequence[Case],
    device: Device | str,
    workers: int,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Generator[tuple[Case, Result | Failure]]:
    """Yield each case with its result as it finishes. With no workers, run them here.

    Args:
        device: Given its name, this process need not start its driver.
        environment: Variables to set in the workers.
        timeout: The seconds after which a worker that has not answered is killed.
    """
    if workers == 0:
        for case in cases:
            yield case, _attempt(function, case, device)
        return
    pool = _WorkerPool(function, str(device), dict(environment or {}), timeout)
    for case in cases:
        pool.waiting.put(case)
    count = min(workers, len(cases))
    threads = [threading.Thread(target=pool.supervise, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        for _ in cases:
            yield pool.finished.get()
    finally:
        pool.stopping.set()
    for thread in threads:  # so that their memory is free for whatever comes next
        thread.join()


@dataclass(frozen=True)
class _WorkerPool:
    """Holds what the threads that supervise the workers share."""

    function: Callable[..., Any]
    device: str
    environment: dict[str, str]
    timeout: float | None
    waiting: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)
    finished: queue.SimpleQueue[Any] = field(default_factory=queue.SimpleQueue)
    stopping: threading.Event = field(default_factory=threading.Event)
    timing: threading.Lock = field(default_factory=threading.Lock)

    def supervise(self) -> None:
        """Feed one worker, and replace it whenever it is lost. Every case taken gets a result."""
        worker = None
        with suppress(queue.Empty):
            while not self.stopping.is_set():
                case = self.waiting.get_nowait()
                try:
                    worker = worker or _Worker(self)
                    result, is_usable = worker.ask(case)
                except Exception as error:  # such as a limit on processes
                    result, is_usable = _failure(error), False
                self.finished.put((case, result))
                if worker and not is_usable:
                    worker.close()
                    worker = None
        if worker:
            worker.close()


class _Worker:
    """Starts a worker process, and talks to it from the parent."""

    def __init__(self, pool: _WorkerPool) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = pool
        self._pipe, theirs = context.Pipe()
        arguments = theirs, pool.function, pool.device, pool.environment
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        with theirs:
            self._process.start()

    def ask(self, case: object) -> tuple[object, bool]:
        """Return the case's result, and whether the worker can take another."""
        try:
            self._pipe.send(case)
            while (answer := self._receive()) is None:
                with self._pool.timing:
                    self._pipe.send(None)
                    self._receive()
        except TimeoutError:
            self._process.kill()
            return Failure(f"no answer in {self._pool.timeout:g} s", timed_out=True), False
        except (EOFError, OSError):
            self._process.join(_EXIT_SECONDS)
            return Failure(f"the process died with status {self._process.exitcode}"), False
        return answer[0], answer[1]

    def _receive(self) -> Any:
        if not self._pipe.poll(self._pool.timeout):
            raise TimeoutError
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.close()
        self._process.join(_EXIT_SECONDS)
        self._process.kill()


@dataclass(frozen=True)
class _TimingLock:
    """Gives one worker at a time the device. Its parent holds the lock, so a crash frees it."""

    pipe: Connection

    def __enter__(self) -> None:
        self.pipe.send(None)
        self.pipe.recv()

    def __exit__(self, *error: object) -> None:
        self.pipe.send(None)


def _is_usable(device: str) -> bool:
    try:
        discovery.find(device).synchronize()
    except (DeviceError, MemoryError):
        return False
    return True


def _serve(
    pipe: Connection,
    function: Callable[[Case, Device], Result],
    device: str,
    environment: dict[str, str],
) -> None:
    from fusefft.engine import tuning

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers as it exits
    os.environ.update(environment)
    tuning.timing_lock = _TimingLock(pipe)
    with suppress(EOFError, ConnectionError):  # the parent has no more cases, or has gone
        while True:
            result = _attempt(function, pipe.recv(), device)
            pipe.send((result, _is_usable(device)))
