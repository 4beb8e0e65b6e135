"""Every kind of kernel compiles for NVIDIA's and AMD's cards, none of which need be present."""

import importlib.util

import pytest
from support import absent_device


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_nvrtc(target, need):
    need("nvrtc", importlib.util.find_spec("cuda"))
    text = "".join(absent_device.compile_every_kind(target))
    assert ("__cluster_dims__" in text) == (target == "sm_90")
    assert "await_count" in text


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])
def test_hiprtc(target, rocm, python):
    python("-m", "support.absent_device", target, LD_LIBRARY_PATH=rocm)
