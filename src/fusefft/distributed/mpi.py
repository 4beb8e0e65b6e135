"""Implements the process group for MPI ranks, through mpi4py.

It talks on one duplicate of the user's communicator, so that no message of theirs can be taken for
one of ours. That is kept as an attribute of the original: all arrays and plans share it, and MPI
frees it with the original.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from fusefft.distributed.group import ProcessGroup, Terms
from fusefft.runtime.device import Accelerator, Device
from fusefft.runtime.host import allowed_cores

LONGEST_MESSAGE = 1 << 30
"""Bytes. Before MPI 4 a count is a 32-bit integer."""

GPU_AWARE_VARIABLE = "FUSEFFT_GPU_AWARE_MPI"
_SUPPORT_QUERIES = {
    "cuda": ("MPIX_Query_cuda_support",),
    "hip": ("MPIX_Query_hip_support", "MPIX_Query_rocm_support"),
}


def group_of(comm: Any) -> MpiGroup:
    """Return a communicator's group. The first call must be made on all its ranks."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"comm must be an mpi4py intracommunicator, not {type(comm).__name__}")
    group: MpiGroup | None = comm.Get_attr(_attribute_key())  # type: ignore[assignment]
    if group is None:
        group = MpiGroup(comm.Dup())
        comm.Set_attr(_attribute_key(), group)
    return group


@cache
def _attribute_key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, group: group.close())


@cache
def _claims_support(dialect: str) -> bool:
    library = ctypes.CDLL(MPI.__file__)  # a symbol is sought in the libraries it needs too
    names = _SUPPORT_QUERIES[dialect]
    return any(getattr(library, name)() == 1 for name in names if hasattr(library, name))


class MpiGroup(ProcessGroup):
    """The group of a communicator's ranks."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._open_comm: MPI.Intracomm | None = comm
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        neighbours = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = neighbours.Get_rank()
        own = allowed_cores()
        self._cores = len(own) // sum(bool(own & cores) for cores in neighbours.allgather(own))
        neighbours.Free()
        self._staging: np.ndarray[Any, Any] = np.empty(0, np.uint8)

    def close(self) -> None:
        comm, self._open_comm, self._staging = self._comm, None, np.empty(0, np.uint8)
        if not MPI.Is_finalized():
            comm.Free()

    @property
    def _comm(self) -> MPI.Intracomm:
        if self._open_comm is None:
            raise ValueError("the communicator of this distributed array has been freed")
        return self._open_comm

    def share_of_cores(self, cores: int) -> int:
        """Return this rank's share of the cores that several ranks may run on."""
        return max(1, min(cores, self._cores))

    def allgather(self, value: Any) -> list[Any]:
        return self._comm.allgather(value)

    def is_unanimous(self, terms: Terms | None) -> bool:
        digest = hashlib.blake2b(repr(terms).encode(), digest_size=7).digest()
        number = int.from_bytes(digest, "little")
        extremes = np.array([terms is None, number, -number], np.int64)
        self._comm.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
        return bool(not extremes[0] and extremes[1] == -extremes[2])

    def can_send_from(self, device: Device) -> bool:
        if device.dialect not in _SUPPORT_QUERIES:
            return device.limits.is_cpu
        told = os.environ.get(GPU_AWARE_VARIABLE)
        return told != "0" if told else _claims_support(device.dialect)

    def staging(self, device: Accelerator, nbytes: int) -> np.ndarray[Any, Any]:
        """Return page-locked memory, of which the largest is kept, since locking is slow.

        Calls on one communicator take turns.
        """
        if len(self._staging) < nbytes:
            self._staging = np.empty(0, np.uint8)
            self._staging = device.allocate_host(nbytes)
        return self._staging[:nbytes]

    def send(self, address: int, nbytes: int, rank: int) -> list[Any]:
        return _post_in_chunks(self._comm.Isend, address, nbytes, rank)

    def receive(self, address: int, nbytes: int, rank: int) -> list[Any]:
        return _post_in_chunks(self._comm.Irecv, address, nbytes, rank)

    def wait(self, requests: Sequence[Any]) -> None:
        MPI.Request.Waitall(requests)


def _post_in_chunks(post: Callable[..., Any], address: int, nbytes: int, rank: int) -> list[Any]:
    buffers = [
        MPI.buffer.fromaddress(address + at, min(LONGEST_MESSAGE, nbytes - at))
        for at in range(0, nbytes, LONGEST_MESSAGE)
    ]
    return [post([buffer, MPI.BYTE], rank, 0) for buffer in buffers]
