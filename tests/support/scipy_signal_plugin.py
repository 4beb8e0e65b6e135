"""A pytest plugin that runs SciPy's own tests of `scipy.signal` against `fusefft.signal`.

    pytest -p support.scipy_signal_plugin --pyargs scipy.signal.tests.test_spectral

Our functions take the place of SciPy's before the tests are imported. `--every N` runs only each
Nth test, and `--tally FILE` writes down how often each of ours was called.
"""

import collections
import functools
import json
import re

import pytest
import scipy.signal
from scipy._lib._array_api import xp_capabilities_table

import fusefft

TALLY = collections.Counter()

OURS = re.compile(
    r"test_spectral.py::Test(?!Lombscargle)|test_czt.py::|test_signaltools.py::"
    r"Test(FFTConvolve|OAConvolve|AllFreqConvolves|Resample|Correlate(Real|Complex)?|Hilbert)::"
)

EXCEPTIONS = {
    "TestSTFT::test_roundtrip_(nola_not_cola|float32)": (
        "It wants two inverses to agree to a few roundoffs of 1, on signals of size 10 and more. "
        "That holds only where both use one FFT, and SciPy itself asks for less on Arm and i686."
    ),
    "TestSTFT::test_roundtrip_scaling": (
        "It wants a cosine's zeros to come back from a round trip as exact zeros; ours are 2e-16."
    ),
}
"""The tests that may fail, with the reasons. tests/signal checks the same in higher precision."""


def counted(name):
    @functools.wraps(function := getattr(fusefft.signal, name))
    def call(*args, **kwargs):
        TALLY[name] += 1
        return function(*args, **kwargs)

    return call


def name_of(item):
    return f"{item.path.name}::{item.nodeid.partition('::')[2]}"


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1)
    parser.addoption("--tally")


def pytest_configure(config):
    for name in fusefft.signal.__all__:
        ours, theirs = counted(name), getattr(scipy.signal, name)
        if theirs in xp_capabilities_table:
            xp_capabilities_table[ours] = xp_capabilities_table[theirs]
        setattr(scipy.signal, name, ours)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if OURS.search(name_of(item))][:: config.getoption("every")]
    for item in items:
        for pattern, reason in EXCEPTIONS.items():
            if re.search(pattern, name_of(item)):
                item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError))


def pytest_sessionfinish(session):
    if path := session.config.getoption("tally"):
        with open(path, "w") as file:
            json.dump(TALLY, file)
