"""Runs cases in worker processes, so that a crash or a wrecked GPU context costs one case."""

from __future__ import annotations

import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TypeVar

from fusefft.errors import DeviceError
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

Case = TypeVar("Case")
Result = TypeVar("Result")

MOST_WORKERS = 16
_WORKER_BYTES = 1 << 30
"""A generous figure for an idle worker, on the host and on a GPU."""


@dataclass(frozen=True)
class Failure:
    """Stands in for the result of a case that raised, or took its process with it."""

    message: str
    out_of_memory: bool = False


def affordable_workers(device: Device, case_bytes: int) -> int:
    host = discovery.find("cpu")
    room = min(host.free_bytes(), device.free_bytes()) // (case_bytes + _WORKER_BYTES)
    return max(1, min(host.limits.cores, MOST_WORKERS, room))


def attempt(
    function: Callable[[Case, Device], Result], case: Case, device: Device
) -> Result | Failure:
    try:
        return function(case, device)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return Failure(f"{type(error).__name__}: {first_line}", isinstance(error, MemoryError))


def run_each(
    function: Callable[[Case, Device], Result],
    cases: Sequence[Case],
    device: Device,
    workers: int,
    environment: Mapping[str, str] | None = None,
) -> Iterator[tuple[Case, Result | Failure]]:
    """Each case with its result, as they finish. With no workers they run in this process.

    Args:
        environment: Variables to set in the workers.
    """
    if workers == 0:
        for case in cases:
            yield case, attempt(function, case, device)
        return
    waiting: queue.SimpleQueue[Case] = queue.SimpleQueue()
    finished: queue.SimpleQueue[tuple[Case, Result | Failure]] = queue.SimpleQueue()
    for case in cases:
        waiting.put(case)
    setup = (function, str(device), dict(environment or {}))
    stopping = threading.Event()
    shared = setup, threading.Lock(), waiting, finished, stopping
    threads = [
        threading.Thread(target=_supervise, args=shared, daemon=True)
        for _ in range(min(workers, len(cases)))
    ]
    for thread in threads:
        thread.start()
    try:
        for _ in cases:
            yield finished.get()
    finally:
        stopping.set()
    for thread in threads:  # so that their memory is free for whatever comes next
        thread.join()


def _supervise(
    setup: tuple[object, ...],
    timing: threading.Lock,
    waiting: queue.SimpleQueue[Case],
    finished: queue.SimpleQueue[tuple[Case, object]],
    stopping: threading.Event,
) -> None:
    """Feed one worker, and replace it whenever it is lost."""
    context = multiprocessing.get_context("spawn")
    while not waiting.empty() and not stopping.is_set():
        ours, theirs = context.Pipe()
        worker = context.Process(target=_serve, args=(theirs, *setup), daemon=True)
        worker.start()
        theirs.close()
        usable = True
        with ours, suppress(queue.Empty):
            while usable and not stopping.is_set():
                case = waiting.get_nowait()
                try:
                    result, usable = _ask(ours, case, timing)
                except (EOFError, OSError):
                    worker.join()
                    result, usable = (
                        Failure(f"the process died with status {worker.exitcode}"),
                        False,
                    )
                finished.put((case, result))
        worker.join()


def _ask(pipe: Connection, case: object, timing: threading.Lock) -> tuple[object, bool]:
    """The worker's result, and whether it can take another case."""
    pipe.send(case)
    while (answer := pipe.recv()) is None:
        with timing:
            pipe.send(None)
            pipe.recv()
    return answer[0], answer[1]


@dataclass(frozen=True)
class _TimingLock:
    """Gives one worker at a time the device. Its parent holds the lock, so a crash frees it."""

    pipe: Connection

    def __enter__(self) -> None:
        self.pipe.send(None)
        self.pipe.recv()

    def __exit__(self, *error: object) -> None:
        self.pipe.send(None)


def _serve(
    pipe: Connection,
    function: Callable[[Case, Device], Result],
    name: str,
    environment: dict[str, str],
) -> None:
    from fusefft.engine import tuning

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers as it exits
    os.environ.update(environment)
    tuning.timing_lock = _TimingLock(pipe)
    device, usable = discovery.find(name), True
    with suppress(EOFError):
        while usable:
            result = attempt(function, pipe.recv(), device)
            try:
                device.synchronize()
            except DeviceError:
                usable = False
            pipe.send((result, usable))
