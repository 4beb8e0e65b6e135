"""No AMD card runs here, so the plans made for their limits run on OpenCL instead."""

import dataclasses

import pytest
from spread import SMALL

from fusefft.runtime.targets import TARGETS


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("gfx90a", list(SMALL)[0::3]),
        ("gfx942", list(SMALL)[1::3]),
        ("gfx1100", list(SMALL)[2::3]),
        *[pytest.param(t, SMALL, marks=pytest.mark.full) for t in TARGETS if t.startswith("gfx")],
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_the_plans_give_right_answers(new_opencl, target, names):
    _, limits = TARGETS[target]
    if new_opencl.limits.tile_bytes < limits.tile_bytes:
        pytest.skip("the OpenCL device has less on-chip memory than the target")
    new_opencl.limits = dataclasses.replace(limits, shuffles=False)  # OpenCL 1.2 has none
    for name in names:
        SMALL[name].check(new_opencl)
