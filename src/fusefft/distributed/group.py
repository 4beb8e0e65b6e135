"""Defines the group of processes that share an array, and makes them fail together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusefft.errors import DeviceError
from fusefft.runtime.device import Accelerator, Device

Terms = dict[str, str]
"""What the ranks must have alike, each under the words that name it in an error."""

_SHARED_ERRORS = (
    MemoryError,
    DeviceError,
    IndexError,
    OverflowError,
    NotImplementedError,
    TypeError,
    ValueError,
    RuntimeError,
)


class ProcessGroup:
    """A group of one process. `mpi.MpiGroup` is one of several."""

    rank = 0
    size = 1
    local_rank = 0
    """Among the ranks on this machine."""

    def share_of_cores(self, cores: int) -> int:
        """Return how many threads to use by default, where a process alone would use `cores`."""
        return cores

    def allgather(self, value: Any) -> list[Any]:
        return [value]

    def is_unanimous(self, terms: Terms | None) -> bool:
        """Return whether all ranks have the same terms. None, for a failure, is like no other."""
        return terms is not None

    def can_send_from(self, device: Device) -> bool:
        return device.limits.is_cpu

    def staging(self, device: Accelerator, nbytes: int) -> np.ndarray[Any, Any]:
        """Return page-locked memory for the messages of the call that is under way."""
        raise NotImplementedError

    def send(self, address: int, nbytes: int, rank: int) -> list[Any]:
        """Start a send, and return its requests. Messages between two ranks keep their order."""
        raise NotImplementedError

    def receive(self, address: int, nbytes: int, rank: int) -> list[Any]:
        raise NotImplementedError

    def wait(self, requests: Sequence[Any]) -> None:
        pass

    @contextmanager
    def agreement(self, call: str) -> Iterator[Terms]:
        """Make all ranks raise if the body fails on any, or if their terms differ.

        The body adds the terms to agree on.
        """
        terms = {"the call": call}
        failure = None
        try:
            yield terms
        except Exception as error:
            if self.size == 1:
                raise
            failure = error
        if self.size == 1 or self.is_unanimous(None if failure else terms):
            return
        reports = self.allgather(_report(failure) if failure else terms)
        if failure and reports.count(reports[0]) == len(reports):
            raise failure
        raise _shared_error(reports) from failure


def _report(error: Exception) -> tuple[type[Exception], str]:
    """Return an error's class and text. A user's own class goes by name, as others may lack it."""
    for kind in _SHARED_ERRORS:
        if isinstance(error, kind):
            return kind, str(error)
    return RuntimeError, f"{type(error).__name__}: {error}"


def _shared_error(reports: Sequence[Any]) -> Exception:
    for rank, report in enumerate(reports):
        if not isinstance(report, Mapping):
            kind, message = report
            error: Exception = kind(f"on rank {rank}: {message}")
            return error
    first = reports[0]
    rank, other = next((rank, terms) for rank, terms in enumerate(reports) if terms != first)
    name = next(name for name in {**first, **other} if first.get(name) != other.get(name))
    return ValueError(
        f"the ranks disagree on {name}: rank 0 has {first.get(name)}, "
        f"and rank {rank} has {other.get(name)}"
    )


SINGLE_PROCESS = ProcessGroup()
