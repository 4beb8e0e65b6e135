"""The MPI program of the tests: `on_ranks.py DEVICE SCENARIO...`, with DEVICE by rank if listed."""

import gc
import sys
from unittest import mock

import numpy as np
import pytest
import scenarios
from mpi4py import MPI
from support.worlds import World, in_rounds

import fusefft
from fusefft.distributed import mpi


def messages_in_pieces(world):
    with mock.patch.object(mpi, "LONGEST_MESSAGE", 1000):
        scenarios.gate_in_three_dimensions(world)


def small_in_rounds(world):
    with in_rounds():
        scenarios.filtering(world)


def the_users_messages_are_left_alone(world):
    inbox = np.zeros(1)
    waiting = world.comm.Irecv(inbox, MPI.ANY_SOURCE, MPI.ANY_TAG)
    scenarios.cosine_transform(world)
    assert not waiting.Test()
    world.comm.Barrier()
    world.comm.Send(np.full(1, 7.0), (world.rank + 1) % world.size)
    waiting.Wait()
    assert inbox[0] == 7


def part_of_the_world(world):
    half = world.comm.Split(world.rank % 2)
    scenarios.cosine_transform(World(world.devices, half))
    xd = fusefft.distribute(np.ones(4), comm=half)
    half.Free()
    if world.rank % 2 == 0:  # a rank on its own never uses it
        with pytest.raises(ValueError, match="freed"):
            xd.gather()


def plans_exhaust_nothing(world):
    """MPICH has about 2000 communicators to give."""
    x = np.ones((4, 4), np.complex64)
    first = fusefft.plan(fusefft.fftn, world.distribute(x))

    def make_and_drop(count):
        for _ in range(count):
            comm = world.comm.Dup()
            xd = fusefft.distribute(x, comm=comm)
            fusefft.plan(fusefft.fftn, xd)(xd)
            comm.Free()
        gc.collect()
        return len(gc.get_objects())

    before = make_and_drop(10)
    assert make_and_drop(3000) < before + 300
    assert first(world.distribute(x)).gather()[0, 0] == 16


def each_rank_picks_its_gpu(world):
    back_end = world.devices[0].partition(":")[0]
    names = [name for name in fusefft.devices() if name.startswith(back_end)]
    xd = fusefft.DistributedArray.empty((8, 8), "f4", world.comm, device=back_end)
    assert f" on {names[world.rank % len(names)]}:" in fusefft.plan(fusefft.fft, xd).explain()


if __name__ == "__main__":
    comm, devices = MPI.COMM_WORLD, sys.argv[1].split(",")
    for name in sys.argv[2:]:
        (globals().get(name) or getattr(scenarios, name))(
            World([devices[comm.rank % len(devices)]], comm)
        )
    if comm.allgather(True) and comm.rank == 0:
        print(f"{len(sys.argv) - 2} scenarios passed on {comm.size} ranks")
