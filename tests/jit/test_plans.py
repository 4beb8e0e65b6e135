"""Plans, their passes, and the cache behind the functions."""

import copy
import pickle
import weakref

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference
from support.functions import ALL, with_types
from support.resident import to_device, to_host, view

import fusefft
from fusefft.arrays.operands import library_of
from fusefft.jit import cache
from fusefft.runtime import discovery


@pytest.mark.parametrize("name", ALL)
def test_a_plan_is_the_call_made_ahead_of_time(name, counts):
    function, x = getattr(fusefft, name), random_array((4, 6), "f4")
    planned = fusefft.plan(function, np.empty_like(x), norm="ortho", scale=2)
    compiled = counts.compiles
    expected = function(x, norm="ortho", scale=2)
    assert np.array_equal(planned(x), expected) and np.array_equal(planned(x), expected)
    assert counts.compiles == compiled <= 1
    assert_close(expected, 2 * reference(name, x, norm="ortho"))


def test_planning_touches_no_example(device):
    x, out = (to_device(np.full((4, 8), value, "c8"), device) for value in (1, 7))
    planned = fusefft.plan(fusefft.fft, x, 8, out=out)
    assert (to_host(out) == 7).all()
    assert planned.passes == 1 and "pass 1" in planned.explain()
    assert planned.sources() and all(isinstance(text, str) for text in planned.sources())
    assert planned(x, out) is out and to_host(out)[0, 0] == 8
    with pytest.raises(AttributeError):
        planned.passes = 2


def test_without_out_the_result_is_contiguous_and_of_the_examples_type():
    x = random_array((4, 6), "c16")
    planned = fusefft.plan(fusefft.fft, x, out=np.empty((6, 4), "c8").T)
    assert planned(x).flags.c_contiguous and planned(x).dtype == np.complex64
    assert_close(planned(x), reference("fft", x))


def test_the_examples_fix_neither_alignment_nor_overlap(device):
    values = random_array(2 * 64 * 48 + 1, "f4")
    shape, strides = (64, 48), (384, 8)
    planned = fusefft.plan(fusefft.fft2, to_device(np.empty(shape, "c8"), device))
    for offset, in_place in ((0, False), (0, True), (1, True), (1, False), (0, True)):
        block = to_device(values, device)
        x = view(block, shape, "c8", strides, 4 * offset)
        expected = reference("fft2", view(values, shape, "c8", strides, 4 * offset))
        result = planned(x, out=x if in_place else None)
        written = view(to_host(block), shape, "c8", strides, 4 * offset)
        assert_close(written if in_place else to_host(result), expected)


def test_arrays_must_match_the_examples():
    x, window = np.ones((4, 6), "f4"), np.ones(6, "f4")
    params = {"w": window, "k": 2}
    planned = fusefft.plan(fusefft.rfft, x, load=lambda v, w, k: v * w * k, params=params)
    for keywords in (
        {"x": x[:3]},
        {"x": x.astype("f8")},
        {"x": np.asfortranarray(x)},
        {"out": np.empty((4, 4), "c16")},
        {"out": np.empty((4, 4), "c8").T},
        {"params": {"w": window[:1]}},
        {"params": {"w": window.astype("f8")}},
        {"params": {"w": 1.0}},
        {"params": {"w": fusefft.Table(window)}},
        {"params": {"w": window, "k": 1j}},
        {"params": {"w": window, "k": window}},
    ):
        with pytest.raises(ValueError, match="does not match the plan's example"):
            planned(**{"x": x, "params": params, **keywords})
    with pytest.raises(ValueError, match="'w' is missing"):
        planned(x)
    assert planned(x, params={"w": window})[0, 0] == 12
    assert planned(x, params={"w": window, "k": 0.5})[0, 0] == 3


def test_a_plan_keeps_its_device_and_its_trace(monkeypatch):
    gain, x = 2, np.ones(4)
    planned = fusefft.plan(fusefft.fft, x, store=lambda z: z * gain)
    gain = 3
    monkeypatch.setenv("FUSEFFT_DEVICE", "abacus")
    assert planned(x)[0] == planned(x)[0] == 8


def test_bad_requests_for_plans():
    with pytest.raises(TypeError, match="transforms or filters"):
        fusefft.plan(np.fft.fft, np.ones(4))
    with pytest.raises(ValueError, match="effort"):
        fusefft.plan(fusefft.fft, np.ones(4), effort="patient")
    with pytest.raises(ValueError, match="takes no stream"):
        fusefft.plan(fusefft.fft, np.ones(4))(np.ones(4), stream=object())


def test_a_plan_is_its_own_copy():
    planned = fusefft.plan(fusefft.fft, np.ones(4))
    assert copy.copy(planned) is planned is copy.deepcopy([planned])[0]
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(planned)


def test_an_empty_plan():
    planned = fusefft.plan(fusefft.fft, np.ones((0, 4)))
    assert (planned.passes, planned.workspace_bytes, planned.sources()) == (0, 0, [])
    assert planned(np.ones((0, 4))).shape == (0, 4)


def needing_workspace(device):
    x, kernel = (to_device(random_array(n, "f4"), device) for n in (50, 9))
    return fusefft.plan(fusefft.fftconvolve, x, kernel), x, kernel


def test_with_out_and_workspace_a_call_allocates_nothing(device, monkeypatch):
    planned, x, kernel = needing_workspace(device)
    expected = to_host(planned(x, kernel))
    out = to_device(np.zeros_like(expected), device)
    block = to_device(np.full(planned.workspace_bytes + 64, 255, "u1"), device)
    workspace = view(block, [planned.workspace_bytes], "u1", [1])
    monkeypatch.setattr(type(library_of(x)), "scratch", None)
    monkeypatch.setattr(type(discovery.find(device)), "allocate", None)
    assert np.array_equal(to_host(planned(x, kernel, out, workspace=workspace)), expected)
    assert (to_host(block)[-64:] == 255).all()


def test_bad_workspaces(accelerator):
    planned, x, kernel = needing_workspace("cpu")
    block = np.zeros(2 * planned.workspace_bytes, "u1")
    for workspace, phrase in (
        (block[: planned.workspace_bytes - 1], "this call needs"),
        (block[1 : planned.workspace_bytes + 1], "aligned address"),
        (block[::2], "contiguous"),
        (np.broadcast_to(block, block.shape), "read-only"),
        (to_device(block, accelerator), "but the plan on cpu"),
    ):
        with pytest.raises(ValueError, match=phrase):
            planned(x, kernel, workspace=workspace)
    with pytest.raises(ValueError, match="overlaps"):
        planned(x, kernel, out=block.view("f4")[:58], workspace=block)
    assert np.array_equal(planned(x, kernel, workspace=block[1:]), planned(x, kernel))


def test_a_repeated_call_still_checks_its_workspace():
    block = random_array(2**14, "c8")
    x, out = block[:2400].reshape(40, 60), block[4096:6456].view("f4").reshape(40, 118)
    planned = fusefft.plan(fusefft.irfft2, x, scale=2)
    count, expected = planned.workspace_bytes // 8, 2 * reference("irfft2", x)
    for start in (8192, 8192, 8194):
        out[...] = 0
        assert_close(planned(x, out, workspace=block[start : start + count]), expected)
    for start in (2398, 6454):
        with pytest.raises(ValueError, match="overlaps"):
            planned(x, out, workspace=block[start : start + count])


def passes(name, shape, device, **keywords):
    x = np.empty(shape, "c8" if name.startswith(("irfft", "hfft")) else "f4")
    return fusefft.plan(getattr(fusefft, name), x, device=device, **keywords).passes


@pytest.mark.parametrize(("name", "keywords"), with_types(["rfft", "irfft", "dct", "dst"]))
def test_a_real_transform_that_fits_on_chip_takes_one_pass(name, keywords, device):
    odd = keywords.get("type", 0) % 2 == name.startswith("d")
    for length in (400, 1001, 1024, 127) if device == "cpu" else [1001 if odd else 400]:
        assert passes(name, (8, 300), device, n=length, norm="ortho", **keywords) == 1


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn", "dctn", "idstn"])
def test_several_axes_take_at_most_a_pass_each(name, device):
    assert passes(name, (200, 200), device, s=(256, 375)) <= 2
    if device == "cpu":
        assert passes(name, (60, 64, 81), device) <= 3


def test_a_repeated_call_is_neither_traced_nor_compiled_again(counts, device):
    x, out = (to_device(np.ones((3, 10), "c8"), device) for _ in range(2))
    fusefft.fft(x), fusefft.fft(x, out=out), fusefft.fft(x, scale=2)
    counts.restart()
    assert to_host(fusefft.fft(x, scale=0.5))[0, 0] == 5
    assert to_host(fusefft.fft(x))[0, 0] == to_host(fusefft.fft(x, out=out))[0, 0] == 10
    assert (counts.traces, counts.compiles, counts.launches) == (0, 0, 3)


def test_all_of_a_calls_kernels_take_one_native_call(counts, device):
    planned, x, kernel = needing_workspace(device)
    counts.restart()
    result = to_host(planned(x, kernel))
    assert counts.launches == planned.passes > 1
    assert counts.native_calls == (discovery.find(device).dialect != "opencl")
    assert_close(result, np.convolve(to_host(x).astype("f8"), to_host(kernel)), "f4")


def test_the_cache_is_bounded_by_count_and_keeps_what_is_used(counts, monkeypatch):
    monkeypatch.setattr(cache.CALLS, "most_entries", 6)
    for length in range(3, 12):
        fusefft.fft(np.ones((7, 2))), fusefft.fft(np.ones((7, length)))
        if length == 3:
            evicted = weakref.ref([*cache.CALLS.entries.values()][-1].executables[0])
    assert len(cache.CALLS.entries) == 6 and evicted() is None
    assert counts.compiles == 10


def test_the_cache_is_bounded_by_the_bytes_of_its_tables(counts, monkeypatch):
    fusefft.fft(np.ones(1024))
    first = cache.CALLS.table_bytes
    assert first > 0
    monkeypatch.setattr(cache, "MOST_TABLE_BYTES", first)
    fusefft.fft(np.ones(4096)), fusefft.fft(np.ones(4096))
    assert counts.traces == 2, "the newest call stays, whatever its size"
    fusefft.fft(np.ones(1024))
    assert counts.traces == 3


def test_a_measured_plan_replaces_what_plain_calls_had(counts, device, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path))
    x = random_array((9, 20), "c8")
    fusefft.fft(x, device=device, norm="ortho")
    measured = fusefft.plan(fusefft.fft, x, device=device, effort="measure")
    assert counts.compiles == 2 and not cache.CALLS.entries
    assert fusefft.plan(fusefft.fft, x, device=device).sources() == measured.sources()
    assert_close(measured(x), reference("fft", x))
