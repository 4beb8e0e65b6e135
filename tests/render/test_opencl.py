"""Every kind of kernel runs on OpenCL: as planned for the device, for AMD's cards, and on Mesa."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
from support.kernel_kinds import SMALL, complex_, real, widened

import fusefft
from fusefft.checks.device_buffers import DeviceBuffer
from fusefft.runtime import discovery
from fusefft.runtime.targets import TARGETS

ON_RUSTICL = """
import numpy as np, pytest, fusefft
from fusefft.cli.main import main
from fusefft.runtime import discovery
from support.kernel_kinds import SMALL
device = discovery.find("opencl:rusticl")
assert not device.limits.fp64
for name in "short rows", "columns", "volume", "rader", "real, odd", "table", "half", "rescaled":
    SMALL[name].check(device)
with pytest.raises(fusefft.DeviceError, match="no double precision"):
    SMALL["double"].check(device)
doctor = "doctor --device opencl:rusticl --side 64 --mebibytes 1 --repeats 2 --in-process"
assert main(doctor.split()) == 0
"""


@pytest.mark.parametrize("name", SMALL)
def test_each_kind_of_kernel(accelerator, name):
    if SMALL[name].is_double and not discovery.find(accelerator).limits.fp64:
        pytest.skip("the device has no double precision")
    SMALL[name].check(accelerator)


@pytest.mark.parametrize(
    ("function", "shape", "axis"),
    [("dct", (37, 3), 1), ("fft", (4, 33), 0), ("fft", (5, 120), 1), ("fft", (40000, 1), 0)],
)
def test_in_place(accelerator, function, shape, axis):
    """In the first two, spare threads read what others overwrite after a barrier."""
    x = real(*shape) if function == "dct" else complex_(*shape)
    buffer = DeviceBuffer(discovery.find(accelerator), x.nbytes)
    buffer.write(x)
    array, found = buffer.view(x.shape, x.dtype, x.strides), np.empty_like(x)
    getattr(fusefft, function)(array, axis=axis, out=array)
    buffer.read(found)
    wanted = getattr(scipy.fft, function)(widened(x), axis=axis)
    assert np.linalg.norm(found - wanted) <= 1e-6 * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("gfx90a", ["rows", "volume", "real image"]),
        ("gfx942", ["columns", "bluestein", "half"]),
        ("gfx1100", ["four-step", "rader", "rescaled"]),
        *[pytest.param(t, SMALL, marks=pytest.mark.full) for t in TARGETS if t.startswith("gfx")],
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_the_plans_for_amds_cards(new_opencl, target, names):
    _, limits = TARGETS[target]
    if new_opencl.limits.tile_bytes < limits.tile_bytes:
        pytest.skip("the OpenCL device has less on-chip memory than the target")
    new_opencl.limits = dataclasses.replace(limits, shuffles=False)  # OpenCL 1.2 has none
    for name in names:
        SMALL[name].check(new_opencl)


def test_a_driver_with_small_work_groups_and_no_double_precision(need, python, tmp_path):
    driver = Path(os.environ.get("FUSEFFT_TEST_RUSTICL", tmp_path / "absent"))
    need("rusticl", driver.is_file())
    python("-c", ON_RUSTICL, OCL_ICD_VENDORS=driver, RUSTICL_ENABLE="llvmpipe", LP_CL=1)
