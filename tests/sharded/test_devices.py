"""The scenarios on the devices of one process, and on threads that stand in for ranks."""

from pathlib import Path

import numpy as np
import pytest
import scenarios
from support.accuracy import assert_close, random_array, reference
from support.worlds import World, in_rounds, on_threads

import fusefft
from fusefft.runtime import discovery


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("scenario", scenarios.RESULTS)
def test_bricks_on_the_cpu(scenario, count):
    scenario(World(["cpu"] * count))


@pytest.mark.parametrize("scenario", [scenarios.scale_and_both_callbacks, scenarios.long_line])
def test_in_rounds(scenario):
    with in_rounds():
        on_threads(2, scenario, ["cpu", "cpu"])


def test_rounds_are_staged_for_a_team_that_cannot_reach_the_device(accelerator):
    with in_rounds():
        on_threads(2, scenarios.cosine_transform, [accelerator])


def test_host_bricks_are_transformed_on_another_device(accelerator):
    x = random_array((12, 12), np.float32)
    plan = fusefft.plan(fusefft.dctn, xd := fusefft.distribute(x, ["cpu"] * 2), device=accelerator)
    assert f"on {accelerator}:" in plan.explain() and "on cpu" not in plan.explain()
    assert_close(plan(xd).gather(), reference("dctn", x))
    with pytest.raises(ValueError, match="only host arrays are copied"):
        fusefft.dctn(fusefft.distribute(x, [accelerator]), device="cpu")


def test_two_opencl_devices_and_the_cpu(python, need):
    need("opencl", any("Portable Computing" in device.model for device in discovery.devices()))
    program = Path(__file__).with_name("on_two_devices.py")
    options = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
    assert " passed" in python(*options, program, POCL_DEVICES="pthread pthread").stdout
