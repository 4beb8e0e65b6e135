"""Starts MPI programs, on this machine alone. The process of the tests never starts MPI itself."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fusefft.checks.benchmark.launcher import local_launch

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def mpiexec(need):
    """`mpiexec(ranks, program, *arguments, VARIABLE=value)` must succeed, and gives the output."""
    search = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    need("mpi", importlib.util.find_spec("mpi4py") and shutil.which("mpiexec", path=search))

    def run(ranks, *arguments, **variables):
        command, environment = local_launch(ranks, list(map(str, arguments)))
        paths = [str(TESTS), *filter(None, [environment.get("PYTHONPATH")])]
        environment |= {"PYTHONPATH": os.pathsep.join(paths), **variables}
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
            try:
                output, _ = process.communicate(timeout=400)
            except subprocess.TimeoutExpired:
                process.terminate()  # unlike kill, this lets it end its ranks
                pytest.fail(f"the ranks hang: {process.communicate(timeout=30)[0][-4000:]}")
        assert process.returncode == 0, output[-8000:]
        return output

    return run


@pytest.fixture
def gpu(accelerator):
    """The name of each CUDA or HIP device."""
    if accelerator.startswith("opencl"):
        pytest.skip("this is for CUDA and HIP")
    return accelerator
