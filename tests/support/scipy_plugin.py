"""A pytest plugin that runs SciPy's own tests with fusefft as the back end.

    pytest -p support.scipy_plugin --pyargs scipy.fft

The tests of SciPy's private layer import its functions directly, past any back end, so those
names are pointed at the public functions. `--every N` runs only each Nth test, and `--tally FILE`
writes down which calls fusefft served and which it declined.
"""

import collections
import json
import multiprocessing
import re

import numpy as np
import pytest
import scipy.fft

import fusefft

TALLY = collections.Counter()

OWN_ROUNDING = re.compile(r"TestSingleIFFT::test_djbfft|py::test_definition\[\d+-3-float32\]")
"""Left out. Their references are other libraries' single-precision results, whose own errors take
up to nine tenths of the tolerance, so a result nearer the truth can fail. test_scipy_suite.py holds
the same inputs to the gate, against a reference in higher precision."""


class Counting:
    __ua_domain__ = fusefft.__ua_domain__

    @staticmethod
    def __ua_function__(method, args, kwargs):
        result = fusefft.__ua_function__(method, args, kwargs)
        outcome = "served"
        if result is NotImplemented:
            dtype = np.asarray(args[0]).dtype
            outcome = "long double" if dtype.char in "gG" else method.__name__
        TALLY[outcome] += 1
        return result


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1)
    parser.addoption("--tally")


def pytest_configure(config):
    scipy.fft.register_backend("scipy")
    scipy.fft.set_global_backend(Counting)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A module's names are replaced as it is imported, since parametrised tests keep them."""
    with pytest.MonkeyPatch.context() as patch:
        for module in private_modules():
            for name in fusefft.__all__:
                if hasattr(module, name) and hasattr(scipy.fft, name):
                    patch.setattr(module, name, getattr(scipy.fft, name))
        return (yield)


def private_modules():
    package = next(vars(scipy.fft)[n] for n in ("_duccfft", "_pocketfft") if n in vars(scipy.fft))
    return [package, package.realtransforms]


def pytest_collection_modifyitems(config, items):
    # SciPy's conftest chooses "forkserver", whose children would not have this back end.
    multiprocessing.set_start_method("fork", force=True)
    left_out = [item for item in items if OWN_ROUNDING.search(item.nodeid)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out][:: config.getoption("every")]


def pytest_sessionfinish(session):
    if path := session.config.getoption("tally"):
        with open(path, "w") as file:
            json.dump(TALLY, file)
