"""CUDA kernels compile, and report their registers, with no driver."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import pytest

from fusefft.errors import DeviceError

HUNGRY = """
extern "C" __global__ void __launch_bounds__(1024, %d) k(float* x) {
  float v[48];
  _Pragma("unroll") for (int i = 0; i < 48; i++) v[i] = x[threadIdx.x + 1024 * i];
  __syncthreads();
  _Pragma("unroll") for (int i = 0; i < 48; i++) x[threadIdx.x + 1024 * i] = v[47 - i];
}"""


@pytest.fixture
def compile_for(need):
    need("nvrtc", importlib.util.find_spec("cuda"))
    from fusefft.runtime.nvrtc import compile_for

    return compile_for


@pytest.mark.parametrize("cached", [False, True])
def test_registers_and_spills_are_reported_every_time(compile_for, monkeypatch, tmp_path, cached):
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path) if cached else "")
    for _ in range(2):
        with ThreadPoolExecutor(2) as pool:
            roomy, capped = pool.map(lambda blocks: compile_for(HUNGRY % blocks, "sm_90"), [1, 2])
        assert roomy.code.startswith(b"\x7fELF")
        assert 48 < roomy.registers <= 64 and roomy.spilled_bytes == 0
        assert capped.registers == 32 and capped.spilled_bytes > 0


def test_an_error_shows_the_log(compile_for):
    with pytest.raises(DeviceError, match="no_such_type"):
        compile_for("no_such_type x;", "sm_80")
