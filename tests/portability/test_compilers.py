"""Every kind of kernel compiles for NVIDIA's and AMD's cards, none of which need be present."""

import importlib.util

import absent
import pytest


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_nvrtc(target, need):
    need("nvrtc", importlib.util.find_spec("cuda"))
    text = "".join(absent.compile_spread(target))
    assert ("__cluster_dims__" in text) == (target == "sm_90")
    assert "await_count" in text


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])
def test_hiprtc(target, rocm, python):
    python(absent.__file__, target, LD_LIBRARY_PATH=rocm)
