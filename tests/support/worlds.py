"""Where a scenario runs: on the devices of one process, on MPI ranks, or on threads as ranks."""

import collections
import contextlib
import ctypes
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import fusefft
from fusefft.distributed import moves
from fusefft.distributed.group import ProcessGroup
from fusefft.jit import cache
from fusefft.sharded import creation
from support.resident import to_device

PATIENCE = 120


class World:
    """`devices` are this rank's. `allgather(value)` lists the values of all ranks."""

    def __init__(self, devices, comm=None):
        self.devices, self.comm = list(devices), comm
        self.rank, self.size = (comm.rank, comm.size) if comm else (0, 1)
        self.allgather = comm.allgather if comm else lambda value: [value]
        self.sites = self.size * len(self.devices)

    def distribute(self, x, layout="slab"):
        return fusefft.distribute(x, self.devices, self.comm, layout)

    def empty(self, shape, dtype, layout="slab"):
        return fusefft.DistributedArray.empty(shape, dtype, self.comm, layout, devices=self.devices)

    def in_boxes(self, x, boxes, make=to_device):
        """`boxes` has a site and slices for each."""
        bricks = []
        for site, slices in boxes:
            rank, device = divmod(site, len(self.devices))
            if rank == self.rank:
                lower = [part.start for part in slices]
                bricks.append(fusefft.Brick(lower, make(x[slices], self.devices[device])))
        return fusefft.DistributedArray(x.shape, bricks, self.comm)


def random_boxes(shape, sites, generator, cuts=5):
    """A tiling by random cuts, with empty boxes, and with none or many on a site."""
    boxes = [tuple(slice(0, extent) for extent in shape)]
    for _ in range(cuts):
        box, axis = boxes.pop(generator.integers(len(boxes))), generator.integers(len(shape))
        start, stop = box[axis].start, box[axis].stop
        at = int(generator.integers(start, stop + 1))
        boxes += [
            (*box[:axis], part, *box[axis + 1 :]) for part in (slice(start, at), slice(at, stop))
        ]
    return [(int(generator.integers(sites)), box) for box in boxes]


def indices(shape, dtype=np.float64):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@contextlib.contextmanager
def in_rounds():
    """Even the smallest exchange goes in rounds, as large ones do."""
    cache.CALLS.drop()
    with mock.patch.multiple(moves, SMALLEST_CHUNK=0, SMALLEST_MESSAGE=0, FEWEST_CHUNKS=2):
        yield
    cache.CALLS.drop()


class ThreadGroup(ProcessGroup):
    """As lazy as MPI may be: a message is read and delivered only when its receiver waits.

    It is also its own communicator.
    """

    def __init__(self, rank, size, shared):
        self.rank, self.size = rank, size
        self._barrier, self._values, self._mail = shared
        self.sent = []

    def allgather(self, value):
        self._values[self.rank] = value
        self._barrier.wait(PATIENCE)
        values = list(self._values)
        self._barrier.wait(PATIENCE)
        return values

    def is_unanimous(self, terms):
        return all([terms is not None, *(other == terms for other in self.allgather(terms))])

    def staging(self, device, nbytes):
        return device.allocate_host(nbytes)

    def send(self, address, nbytes, rank):
        taken = threading.Event()
        self._mail[self.rank, rank].put((address, nbytes, taken))
        self.sent.append(nbytes)
        return [taken]

    def receive(self, address, nbytes, rank):
        ctypes.memset(address, 0xFF, nbytes)
        return [(address, nbytes, rank)]

    def wait(self, requests):
        for address, nbytes, rank in (r for r in requests if isinstance(r, tuple)):
            source, offered, taken = self._mail[rank, self.rank].get(timeout=PATIENCE)
            assert offered == nbytes
            ctypes.memmove(address, source, nbytes)
            taken.set()
        assert all(r.wait(PATIENCE) for r in requests if not isinstance(r, tuple))


def on_threads(size, scenario, devices=("cpu",)):
    """What `scenario(world)` returns on each rank."""
    mail = {(a, b): queue.SimpleQueue() for a in range(size) for b in range(size)}
    shared = threading.Barrier(size), [None] * size, mail
    failures = collections.deque()

    def rank_main(rank):
        try:
            return scenario(World(devices, ThreadGroup(rank, size, shared)))
        except BaseException as error:
            failures.append(error)
            shared[0].abort()

    with (
        mock.patch.object(creation, "_group_of", lambda comm: comm),
        ThreadPoolExecutor(size) as pool,
    ):
        results = list(pool.map(rank_main, range(size)))
    if failures:
        raise failures[0]
    return results
