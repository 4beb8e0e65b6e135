"""SciPy's own installed FFT tests, with fusefft as the back end."""

import json
import re
from pathlib import Path

import pytest

SHARES = [pytest.param(first, 8, marks=pytest.mark.full) for first in range(8)]


@pytest.mark.parametrize(("first", "every"), [(0, 13), *SHARES])
def test_scipy_suite(first, every, python, tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    tally = tmp_path / "tally.json"
    done = python(
        *("-m", "pytest", "-q", "-c", tmp_path / "pytest.ini", "-p", "no:cacheprovider"),
        *("-p", "support.scipy_plugin", f"--first={first}", f"--every={every}", f"--tally={tally}"),
        *("--pyargs", "scipy.fft"),
        PYTHONPATH=Path(__file__).parents[1],
    )
    calls = json.loads(tally.read_text())
    print(done.stdout.splitlines()[-1], calls)
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) > 4000 // every
    assert calls.pop("served") > 5000 // every
    assert calls.keys() <= {"long double", "fht", "ifht"}
