"""CUDA kernels compile, and report their registers, with no driver."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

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


def test_a_card_that_is_too_old_or_too_new_is_told_what_to_install(compile_for):
    from fusefft.runtime.nvrtc import version

    with pytest.raises(DeviceError, match=r"sm_990.*upgrade fusefft\[cuda13\]"):
        compile_for("", "sm_990")
    if version()[0] > 12:
        with pytest.raises(DeviceError, match=r"sm_70.*install fusefft\[cuda12\]"):
            compile_for("", "sm_70")


def test_a_patched_compiler_shares_no_cached_kernel(compile_for, monkeypatch, tmp_path):
    from fusefft.runtime import nvrtc

    library = tmp_path / "library"
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(nvrtc, "build_name", nvrtc.build_name.__wrapped__)
    monkeypatch.setattr(nvrtc, "load_nvidia_dynamic_lib", lambda _: Mock(abs_path=library))
    for count, release in enumerate(["first", "patched"], 1):
        library.write_text(release)
        for _ in range(2):
            compile_for("__global__ void k() {}", "sm_90")
        assert len(list(tmp_path.glob("cache/*/*/*"))) == count
