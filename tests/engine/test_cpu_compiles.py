"""Counts: what a new length compiles, what stays loaded, and what the next process is spared."""

import gc
import weakref

import numpy as np
import pytest
from support.problems import make_case, relative_error, run
from support.processors import Counting, processor

from fusefft.engine import cpu, cpu_blueprint
from fusefft.engine.build import build, describe
from fusefft.planning.planner import plan_problem
from fusefft.runtime.cpu import cpu_device


def problem_of(name, shape, axes=None):
    return make_case(name, shape, axes, dtype=np.float32).problem


@pytest.mark.parametrize(
    ("name", "shape_of"), [("fft", lambda n: (1000 + n,)), ("rfft", lambda n: (40 + n, 90 + n))]
)
@pytest.mark.parametrize(("width", "most"), [(32, 10), (64, 15)])  # AVX-512 has more radices
def test_most_new_shapes_need_no_new_routine(name, shape_of, width, most):
    known, compiling, limits = set(), [], processor(width).limits
    for number in range(100):
        sources = set(describe(problem_of(name, shape_of(number)), limits, "llvm")[1])
        compiling.append(not sources <= known)
        known |= sources
    assert sum(compiling[50:]) <= most


def test_plans_share_their_routines():
    device = Counting()
    build(problem_of("fft", (1009,)), device)
    count = len(device.sources)
    build(problem_of("fft", (1013,)), device)
    assert len(device.sources) == count == len(set(device.sources))


@pytest.mark.parametrize("name", ["fft", "ifft"])
@pytest.mark.parametrize("shape", [(64, 64), (33, 1000), (100, 50, 30), (1 << 20,)])
def test_plain_transforms_neither_gather_nor_scatter(name, shape):
    sources = describe(problem_of(name, shape), processor(32).limits, "llvm")[1]
    assert not any("llvm.masked" in source for source in sources)


def test_code_lives_as_long_as_a_plan_or_the_bounded_cache_holds_it():
    case = make_case("rfft", (40, 30))
    executable = build(case.problem, processor())
    assert cpu._loaded.cache_info().maxsize == cpu.IDLE_ROUTINES
    device = Counting()
    other = build(case.problem, device)
    code = [weakref.ref(cpu._loaded(source, device)[1]) for source in other.sources()]
    cpu._loaded.cache_clear()
    gc.collect()
    assert all(each() for each in code)
    assert relative_error(run(executable, case), case.expected) < 1e-15
    del other
    gc.collect()
    assert not any(each() for each in code)


def test_a_stored_blueprint_is_used_and_runs(tmp_path, monkeypatch):
    case = make_case("dct2", (3, 1009), (1,))
    monkeypatch.setenv("FUSEFFT_CACHE_DIR", str(tmp_path))
    first = run(build(case.problem, cpu_device()), case)
    monkeypatch.delattr(cpu_blueprint, "generate")
    assert np.array_equal(run(build(case.problem, cpu_device()), case), first)
    assert relative_error(first, case.expected) < 1e-15


@pytest.mark.parametrize(
    "shape", [(1 << 20,), (10**6 + 3,), (1 << 17, 16), (1 << 15, 9), (1000, 1000)]
)
def test_a_threads_scratch_is_a_few_tiles(shape):
    limits = processor().limits
    for pass_ in plan_problem(problem_of("fft", shape), limits).passes:
        assert cpu_blueprint.generate(pass_, limits).scratch_bytes <= 3 * limits.tile_bytes
