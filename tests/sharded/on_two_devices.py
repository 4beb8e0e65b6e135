"""What needs two PoCL devices. test_devices.py runs this in a process of its own."""

from unittest import mock

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
import scenarios
from support.accuracy import assert_close, random_array, reference
from support.worlds import World, in_rounds

import fusefft
from fusefft.runtime import discovery
from fusefft.runtime.opencl import OpenCLDevice

FIRST, SECOND = [device for device in discovery.devices() if "Portable Computing" in device.model]
ONE, TWO = str(FIRST), str(SECOND)


@pytest.mark.parametrize("devices", [[TWO, ONE], [ONE, "cpu", TWO], [TWO, "cpu", ONE, TWO]])
def test_in_any_order(devices):
    x = random_array((72, 72), np.complex64)
    result = scenarios.check("fftn", World(devices).distribute(x), x)
    for brick, name in zip(result.bricks, devices, strict=True):
        if name == "cpu":
            assert type(brick.array) is np.ndarray
        else:
            assert brick.array.queue.device == (FIRST if name == ONE else SECOND).handle


def test_scale_and_both_callbacks():
    scenarios.scale_and_both_callbacks(World([TWO, "cpu", ONE]))


def test_devices_of_one_context_copy_as_peers():
    context = cl.Context([FIRST.handle, SECOND.handle])
    queues = [cl.CommandQueue(context, handle) for handle in context.devices]
    x = random_array((16, 16), np.complex64)
    halves = [
        pyopencl.array.to_device(q, half) for q, half in zip(queues, (x[:8], x[8:]), strict=True)
    ]
    xd = fusefft.DistributedArray(x.shape, map(fusefft.Brick, [(0, 0), (8, 0)], halves))
    with in_rounds():
        fusefft.fftn(xd)  # the check of each new kernel downloads its own result
        with mock.patch.object(OpenCLDevice, "download", side_effect=AssertionError):
            result = fusefft.fftn(xd)
    assert [brick.array.queue for brick in result.bricks] == queues
    assert_close(result.gather(), reference("fftn", x))
