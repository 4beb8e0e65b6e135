"""Every kind of kernel under Oclgrind, which sees races, bad addresses and undefined values.

Oclgrind reads its options once and reports only to its log, so each run is a process of its own.
"""

import os
from pathlib import Path

import pytest

EVERY_KIND = """
import numpy as np, fusefft
from support.kernel_kinds import SMALL
from fusefft.checks.device_buffers import to_device
from fusefft.runtime import discovery
device = discovery.find("opencl:oclgrind")
# Oclgrind does not count a fill as defining memory, though it does an upload.
device.zero = lambda at, nbytes, stream: device.upload(at, np.zeros(nbytes, np.uint8), stream)
# Nor does it forget a freed buffer's state when the address is used again, so none is freed.
allocate, kept = device.allocate, []
device.allocate = lambda *request: kept.append(allocate(*request)) or kept[-1]
{prelude}
for name, call in SMALL.items():
    if {wanted}:
        print(name, flush=True)
        call.check(device)
assert fusefft.value_range(to_device(np.arange(2, 35, dtype=np.float16), device)) == (2, 34)
"""
SMALL_DEVICE = """
import dataclasses
assert (device.limits.tile_bytes, device.limits.block_threads) == (16384, 64)
device.limits = dataclasses.replace(device.limits, fp64=False)
compile_ = device.compile
device.compile = lambda source: compile_("#define double no_double_here\\n" + source)
"""
UNCHECKED = """
from fusefft.engine import compiling
compiling.CHECKED_DIALECTS = ()  # or each kernel would be simulated twice
"""
NO_BARRIERS = """
import contextlib, re
compile_ = device.compile
device.compile = lambda source: compile_(re.sub(r"barrier\\(CLK.*;", "", source))
with contextlib.suppress(fusefft.DeviceError):
    fusefft.fft(SMALL["rows"].x, device=device)
raise SystemExit
"""


@pytest.fixture
def oclgrind(need, python, tmp_path):
    """Run every kind of kernel, and return the log."""
    folder = Path(os.environ.get("FUSEFFT_TEST_OCLGRIND", tmp_path))
    libraries = list(folder.resolve().rglob("liboclgrind-rt-icd*"))
    need("oclgrind", libraries)
    (tmp_path / "oclgrind.icd").write_text(f"{libraries[0]}\n")
    log = tmp_path / "log"

    def run(prelude="", wanted="True", **options):
        python(
            "-c",
            EVERY_KIND.format(prelude=prelude, wanted=wanted),
            OCL_ICD_VENDORS=tmp_path,
            OCLGRIND_LOG=log,
            OCLGRIND_DATA_RACES=1,
            OCLGRIND_MAX_ERRORS=5,
            **{f"OCLGRIND_{name.upper()}": value for name, value in options.items()},
        )
        return log.read_text()

    return run


def test_no_race_no_bad_address_and_no_undefined_value(oclgrind):
    assert oclgrind(UNCHECKED, uninitialized=1, build_options="-cl-opt-disable") == ""


def test_on_a_small_device(oclgrind):
    assert oclgrind(SMALL_DEVICE, "not call.is_double", local_mem_size=16384, max_wgsize=64) == ""


def test_a_missing_barrier_is_seen(oclgrind):
    assert "data race" in oclgrind(NO_BARRIERS)
