"""Fixtures that count the library's work, and that find a GPU with its array libraries."""

import copy
import importlib.util

import pytest

from fusefft.counters import COUNTERS
from fusefft.jit.cache import CALLS
from fusefft.runtime import discovery


class Counts:
    """How much each of the library's counters has grown since this was made."""

    def __init__(self):
        self.restart()

    def restart(self):
        self._start = copy.copy(COUNTERS)

    def __getattr__(self, name):
        return getattr(COUNTERS, name) - getattr(self._start, name)


@pytest.fixture
def counts():
    """What is done during the test, from an empty cache of calls."""
    CALLS.drop()
    return Counts()


@pytest.fixture(scope="session")
def gpu():
    """The name of the first CUDA or HIP device."""
    names = [str(device) for device in discovery.devices() if device.dialect in ("cuda", "hip")]
    if not names:
        pytest.skip("there is no CUDA or HIP device")
    return names[0]


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(need):
    need("torch", importlib.util.find_spec("torch"))
    return importlib.import_module("torch")


@pytest.fixture(params=["cpu", "cuda"])
def torch_device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return request.param


@pytest.fixture
def cuda_torch(torch, gpu):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return torch
