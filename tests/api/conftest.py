"""Fixtures that count compiles, and that find a GPU with its array libraries."""

import importlib.util

import pytest

from fusefft.api.cache import CALLS
from fusefft.engine import build
from fusefft.runtime import discovery


@pytest.fixture
def builds(monkeypatch):
    """The problems that are planned and compiled during the test, from an empty plan cache."""
    problems, original = [], build.build

    def counted(problem, *arguments):
        problems.append(problem)
        return original(problem, *arguments)

    CALLS.drop()
    monkeypatch.setattr(build, "build", counted)
    return problems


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
