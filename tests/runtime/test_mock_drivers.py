"""The CUDA and HIP devices, through the real bindings and compilers, over a mock driver."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mock is a Linux library")


@pytest.fixture
def mock_driver(tmp_path, need, request):
    """Builds a back end's driver, and gives the variables under which a process loads it."""

    def build(back_end):
        need("cc", shutil.which("cc"))
        if back_end == "cuda":
            need("nvrtc", importlib.util.find_spec("cuda"))
            library, search = "libcuda.so.1", tmp_path
        else:
            library, search = "libamdhip64.so", f"{tmp_path}:{request.getfixturevalue('rocm')}"
        options = ["-shared", "-fPIC", "-w", "-std=gnu11", f"-Wl,-Bsymbolic,-soname,{library}"]
        source = HERE / "mock_driver.c"
        subprocess.run(["cc", *options, "-o", tmp_path / library, source], check=True)
        return {"LD_LIBRARY_PATH": search, "ROCM_PATH": tmp_path}

    return build


@pytest.mark.parametrize(
    ("start", "timeout", "line"),
    [("hang", 3, "no answer in 3 s"), ("999", 600, "CUDA failed with CUDA_ERROR_UNKNOWN")],
)
def test_the_doctor_reports_a_driver_that_does_not_start(mock_driver, python, start, timeout, line):
    words = ["doctor", "--device", "cuda", "--timeout", str(timeout)]
    program = f"from fusefft.cli.main import main; assert main({words}) == 1"
    done = python("-c", program, MOCK_START=start, **mock_driver("cuda"))
    assert done.stdout.endswith(f"BROKEN: cuda: {line}\nhealthy: none\n")


@pytest.mark.parametrize("back_end", ["cuda", "hip"])
def test_the_device_protocol(back_end, mock_driver, python):
    done = python(
        *["-m", "pytest", "-q", "-k", "not captured", "-W", "error", "-p", "no:cacheprovider"],
        HERE / "test_accelerators.py",
        HERE / "on_mock_driver.py",
        **mock_driver(back_end),
        FUSEFFT_TEST_DEVICES=f"{back_end}:1",
        FUSEFFT_TEST_REQUIRE="",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1,  # a warning from someone's plugin would be an error too
    )
    assert " passed" in done.stdout and not done.stderr
