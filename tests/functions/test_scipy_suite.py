"""SciPy's own installed FFT tests, with fusefft as the back end."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.accuracy import assert_within, gate, reference

import fusefft


@pytest.mark.parametrize("every", [13, pytest.param(1, marks=pytest.mark.full)])
def test_scipy_suite(every, tmp_path):
    settings, tally = tmp_path / "pytest.ini", tmp_path / "tally.json"
    settings.write_text("[pytest]\n")
    command = [sys.executable, "-m", "pytest", "-q", "-c", settings, "-p", "no:cacheprovider"]
    command += ["-p", "support.scipy_plugin", f"--every={every}", f"--tally={tally}"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
    }
    done = subprocess.run(
        [*command, "--pyargs", "scipy.fft"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    calls = json.loads(tally.read_text())
    print(done.stdout.splitlines()[-1], calls)
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) > 4000 // every
    assert calls.pop("served") > 5000 // every
    assert calls.keys() <= {"long double", "fht", "ifht"}


@pytest.mark.parametrize(
    ("name", "dtype", "keywords", "lengths"),
    [
        ("ifft", np.complex64, {}, [2**power for power in range(2, 14)]),
        ("dst", np.float32, {"type": 3}, [3, 12, 15, 17, *(2**power for power in range(1, 11))]),
    ],
)
def test_the_ramps_that_the_plugin_leaves_out(name, dtype, keywords, lengths):
    for length in lengths:
        ramp = np.arange(length).astype(dtype)
        result = getattr(fusefft, name)(ramp, **keywords)
        assert result.dtype == dtype
        assert_within(result, reference(name, ramp, **keywords), gate(np.float32, [length]))
