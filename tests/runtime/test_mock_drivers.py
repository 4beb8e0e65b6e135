"""The CUDA and HIP devices, through the real bindings and compilers, over a mock driver."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.skipif(sys.platform != "linux", reason="the mock is a Linux library")
@pytest.mark.parametrize("back_end", ["cuda", "hip"])
def test_the_device_protocol(back_end, tmp_path, need, python, request):
    need("cc", shutil.which("cc"))
    if back_end == "cuda":
        need("nvrtc", importlib.util.find_spec("cuda"))
        library, search = "libcuda.so.1", tmp_path
    else:
        library, search = "libamdhip64.so", f"{tmp_path}:{request.getfixturevalue('rocm')}"
    options = ["-shared", "-fPIC", "-w", "-std=gnu11", f"-Wl,-Bsymbolic,-soname,{library}"]
    subprocess.run(["cc", *options, "-o", tmp_path / library, HERE / "mock_driver.c"], check=True)
    done = python(
        *["-m", "pytest", "-q", "-k", "not captured", "-W", "error", "-p", "no:cacheprovider"],
        HERE / "test_accelerators.py",
        HERE / "on_mock_driver.py",
        LD_LIBRARY_PATH=search,
        ROCM_PATH=tmp_path,
        FUSEFFT_TEST_DEVICES=f"{back_end}:1",
        FUSEFFT_TEST_REQUIRE="",
    )
    assert " passed" in done.stdout and not done.stderr
