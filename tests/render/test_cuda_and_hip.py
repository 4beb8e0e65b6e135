"""Every kind of kernel compiles for NVIDIA's and AMD's cards, none of which need be present."""

import dataclasses
import importlib.util
import re

import pytest
from support import absent_device

from fusefft.checks.kinds import TransformKind
from fusefft.checks.problems import problem_of
from fusefft.checks.transform import TransformSpec
from fusefft.engine.build import describe
from fusefft.render.c_conversions import CONVERSIONS
from fusefft.render.dialects import CUDA, DIALECTS, HELPER_CALLS
from fusefft.runtime.targets import TARGETS


@pytest.mark.parametrize("target", ["sm_75", "sm_90"])
def test_nvrtc(target, need):
    need("nvrtc", importlib.util.find_spec("cuda"))
    text = "".join(absent_device.compile_every_kind(target))
    assert ("__cluster_dims__" in text) == (target == "sm_90")
    assert "await_count" in text


def test_a_card_before_volta_gets_no_queue():
    problem = problem_of(TransformSpec(TransformKind.FORWARD, (1024, 1024), batch=64))
    for target, has_queue in ("sm_60", False), ("sm_70", True):
        dialect, limits = TARGETS[target]
        limits = dataclasses.replace(limits, cache_bytes=50 << 20)
        assert ("await_count" in "".join(describe(problem, limits, dialect)[1])) == has_queue


def test_a_float16_store_needs_no_double_before_ampere(need):
    need("nvrtc", importlib.util.find_spec("cuda"))
    from cuda.bindings import nvrtc

    helper = CUDA.helpers["float16_pair"]
    source = f"""typedef float real; __device__ {helper}
    __global__ void k(float* x, unsigned* y) {{ *y = float16_pair(x[0], x[1]); }}"""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"k.cu", 0, [], [])
    assert not nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=compute_75"])[0]
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    assert b"cvt.rn.f16.f32" in ptx and b"f64" not in ptx


@pytest.mark.parametrize(
    "target", ["gfx90a", pytest.param("gfx942", marks=pytest.mark.full), "gfx1100"]
)
def test_hiprtc(target, rocm, python):
    python("-m", "support.absent_device", target, LD_LIBRARY_PATH=rocm)


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_each_helper_lists_those_that_it_calls_and_follows_them(dialect):
    helpers = {**dialect.helpers, **CONVERSIONS}
    for number, (name, text) in enumerate(helpers.items()):
        called = set(re.findall(r"(\w+)\(", text)) & helpers.keys() - {name}
        assert called <= set(HELPER_CALLS.get(name, ())) & set(list(helpers)[:number]), name
