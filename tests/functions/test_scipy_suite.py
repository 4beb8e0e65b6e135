"""SciPy's own installed tests: of `scipy.fft` with our back end, and of `scipy.signal` on ours."""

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


def run_suite(plugin, packages, every, folder):
    """Return how many of SciPy's tests passed, and the plugin's tally of calls."""
    settings, tally = folder / "pytest.ini", folder / "tally.json"
    settings.write_text("[pytest]\n")
    command = [sys.executable, "-m", "pytest", "-q", "-c", settings, "-p", "no:cacheprovider"]
    command += ["-p", f"support.{plugin}", f"--every={every}", f"--tally={tally}"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
    }
    done = subprocess.run(
        [*command, "--pyargs", *packages], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    calls = json.loads(tally.read_text())
    print(done.stdout.splitlines()[-1], calls)
    return int(re.findall(r"(\d+) passed", done.stdout)[-1]), calls


@pytest.mark.full
@pytest.mark.parametrize(
    ("module", "least", "functions"),
    [
        ("spectral", 100, "coherence csd istft periodogram spectrogram stft welch"),
        ("czt", 150, "czt zoom_fft"),
        ("signaltools", 10000, "correlate fftconvolve hilbert oaconvolve resample"),
    ],
)
def test_scipy_signal_suite(module, least, functions, tmp_path):
    tests = [f"scipy.signal.tests.test_{module}"]
    passed, calls = run_suite("scipy_signal_plugin", tests, 1, tmp_path)
    assert passed > least and calls.keys() >= set(functions.split())


@pytest.mark.parametrize("every", [41, pytest.param(1, marks=pytest.mark.full)])
def test_scipy_suite(every, tmp_path):
    passed, calls = run_suite("scipy_plugin", ["scipy.fft"], every, tmp_path)
    assert passed > 4000 // every
    assert calls.pop("served") > 5000 // every
    assert calls.keys() <= {"long double"}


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
