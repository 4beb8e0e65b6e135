"""Inputs on which other FFT libraries have gone wrong, with their right values."""

import gc
import os
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support.accuracy import (
    assert_close,
    assert_within,
    check_gate,
    gate,
    random_array,
    reference,
)
from support.resident import to_device, to_host, view

import fusefft
from fusefft.arrays import host_scratch

BLOCK = random_array((3, 4, 5), "f4")
FLAT = BLOCK.reshape(-1)
VIEWS = {
    "Fortran order": np.asfortranarray(BLOCK),
    "stride 0 on an axis of length 1": as_strided(FLAT, (1, 8), (0, 4)),
    "odd offset": FLAT[1:49].reshape(6, 8),
    "reversed": BLOCK[::-1, :, ::-1],
    "broadcast": np.broadcast_to(FLAT[:4, None], (3, 4, 6)),
    "overlapping frames": sliding_window_view(FLAT, 16)[::3],
    "parts of complex numbers": FLAT.view("c8").reshape(5, 6).imag,
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_gives_what_its_copy_gives(name, device):
    x = VIEWS[name]
    assert_close(fusefft.rfft2(x, device=device), reference("rfft2", x.copy()))


def test_overlapping_frames_on_the_device_itself(device):
    frames = view(to_device(FLAT, device), (14, 16), "f4", (12, 4), offset=4)
    expected = reference("rfft", sliding_window_view(FLAT[1:], 16)[::3][:14])
    assert_close(to_host(fusefft.rfft(frames)), expected)


def test_a_cached_call_notices_another_alignment():
    for start in (0, 1, 2, 3, 4, 1, 0):
        x = FLAT[start : start + 32]
        assert_close(fusefft.rfft(x), reference("rfft", x))


@pytest.mark.parametrize(
    ("name", "lengths", "precision"),
    [
        ("fft", (3146,), np.float64),
        ("fft", (3718,), np.float64),
        ("fft", (7776,), np.float64),
        ("fft", (65537,), np.float32),
        ("rfftn", (98, 98, 98), np.float32),
        pytest.param("fft2", (1536, 1024), np.float32, marks=pytest.mark.full),
        pytest.param("fft", (65537,), np.float64, marks=pytest.mark.full),
        pytest.param("fft", (2**24 + 2**22,), np.float32, marks=pytest.mark.full),
    ],
)
def test_lengths_that_take_rare_paths(name, lengths, precision, device):
    check_gate(name, lengths, precision, device)


def test_a_batch_of_178958(device):
    x = random_array((178958, 6), "c8")
    assert_within(fusefft.fft(x, device=device), reference("fft", x), 4e-7, axis=-1)


def test_half_precision_whose_sum_passes_its_range(device):
    x = np.random.default_rng(0).random((64, 64, 64)).astype("f2")
    spectrum = fusefft.rfftn(x, device=device)
    assert spectrum[0, 0, 0].real > 65504
    assert_within(spectrum, reference("rfftn", x), gate("f4", x.shape))


@pytest.mark.parametrize(
    ("name", "shape", "keywords"),
    [
        ("rfftn", (4, 5), {"s": (3, 2), "axes": (1, 0)}),
        ("rfft", (2,), {"n": 4, "norm": "ortho"}),
        ("hfft", (3,), {"n": 1}),
        ("fft2", (1, 11), {}),
        ("irfftn", (1, 1, 1), {"s": (1, 1, 1)}),
    ],
)
def test_the_meaning_of_arguments(name, shape, keywords, device):
    x = random_array(shape, "f8")
    actual = getattr(fusefft, name)(x, device=device, **keywords)
    assert_close(actual, reference(name, x, **keywords))


@pytest.mark.parametrize("length", [8192, 30, 15])
def test_the_unused_imaginary_parts_of_half_a_spectrum_stay_unused(length, device):
    clean = random_array((3, length // 2 + 1), "c8")
    unused = [0] if length % 2 else [0, -1]
    clean.imag[:, unused] = 0
    dirty = clean.copy()
    dirty.imag[:, unused] = np.array([[100], [np.inf], [np.nan]])
    expected = fusefft.irfft(clean, length, device=device)
    assert np.array_equal(fusefft.irfft(dirty, length, device=device), expected)
    assert_close(expected, reference("irfft", clean, length))


def test_input_that_is_not_hermitian_is_defined_and_kept(device):
    values = random_array((4, 3), "c16")
    x = to_device(values, device)
    assert_close(to_host(fusefft.irfft2(x, overwrite_x=False)), reference("irfft2", values))
    assert np.array_equal(to_host(x), values)


@pytest.mark.parametrize(
    ("name", "length"), [("rfft", 64), ("rfft", 35), ("dct", 67), ("irfft", 9)]
)
def test_rows_do_not_hear_each_other(name, length, device):
    x = random_array((6, length), "f4")
    x[1] *= 1e6
    x[4, 3] = np.nan
    actual, quiet = getattr(fusefft, name)(x, device=device), [0, 1, 2, 3, 5]
    assert np.isnan(actual[4]).any()
    assert_within(actual[quiet], reference(name, x[quiet]), 6e-7, axis=-1)


def test_results_are_fresh_and_nothing_keeps_an_array(device):
    x, window = to_device(BLOCK, device), to_device(FLAT[:5], device)
    keywords = {"load": lambda v, w: v * w, "params": {"w": window}}
    first, second = fusefft.fft(x), fusefft.fft(x)
    planned = fusefft.plan(fusefft.fft, x, out=second, **keywords)
    planned(x, out=second, params=keywords["params"])
    fusefft.fft(x, out=second, **keywords)
    assert_close(to_host(first), reference("fft", BLOCK))
    alive = [weakref.ref(array) for array in (x, window, first, second)]
    del x, window, first, second, keywords
    gc.collect()
    assert [reference_to() for reference_to in alive] == [None] * 4


@pytest.mark.parametrize("planned", [False, True])
def test_four_threads_on_one_shape_give_the_serial_bits(planned, device):
    inputs = [to_device(random_array((40, 66, 30), "c8", seed), device) for seed in range(8)]
    function = fusefft.plan(fusefft.irfftn, inputs[0]) if planned else fusefft.irfftn
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: to_host(function(x)), inputs * 3))
    for x, result in zip(inputs * 3, together, strict=True):
        assert np.array_equal(result, to_host(function(x)))


def test_memory_is_level_over_many_calls():
    x = random_array(64, "c8")

    def work(count):
        for step in range(count):
            fusefft.fft(x), fusefft.fft(x, scale=step), fusefft.fft(x, store=lambda z: z * z)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    work(1)
    tracemalloc.start()
    try:
        before, after = work(50), work(500)
    finally:
        tracemalloc.stop()
    assert after - before < 20_000


def test_a_host_workspace_is_kept_for_the_next_call_but_never_lent_twice():
    first = host_scratch.borrow(1 << 20)
    memory, second = first.memory, host_scratch.borrow(1 << 20)
    assert second.memory is not memory
    del second, first
    assert host_scratch.borrow(1000).memory is memory
    host_scratch.borrow(host_scratch.LARGEST_KEPT + 1)
    assert host_scratch.borrow(1000).memory is memory
    assert len(host_scratch.borrow(host_scratch.LARGEST_KEPT).memory.bytes) == 64 << 20


def test_importing_starts_nothing(python):
    script = """
import sys, threading, fusefft
heavy = "llvmlite torch cupy jax pyopencl cuda hip scipy mpi4py rich".split()
ours = ("fusefft.engine", "fusefft.planning", "fusefft.codegen", "fusefft.runtime.cpu")
ours += ("fusefft.jit.compile", "fusefft.ir.node")
print([name for name in sys.modules if name in heavy or name.startswith(ours)])
print(threading.active_count())
"""
    assert python("-c", script).stdout.split() == ["[]", "1"]


def test_a_forked_child_works_and_exit_is_silent(python):
    script = """
import os, warnings, numpy as np, fusefft
warnings.simplefilter("ignore", DeprecationWarning)
x = np.ones((256, 1024), np.complex64)
kept = fusefft.plan(fusefft.fft, x, workers=2)
kept(x), fusefft.fft(x, workers=2)
if os.fork() == 0:
    os._exit(int(kept(x)[0, 0] != 1024 or fusefft.ifft(x, workers=2)[0, 0] != 1))
print(os.wait()[1])
"""
    done = python("-c", script)
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_a_transform_that_cannot_fit_is_refused_at_once(counts, device):
    x = to_device(np.ones((4096, 4), "c8"), device)
    with pytest.raises(MemoryError, match=r"needs \d{15} bytes on .*, and \d+ are free"):
        fusefft.fft(x, n=2**33)
    assert counts.compiles == 0
    assert to_host(fusefft.fft(x))[0, 0] == 4


def test_a_workspace_that_cannot_fit_is_refused_too(device):
    with pytest.raises(MemoryError, match=r"needs \d+ bytes on .*, and \d+ are free"):
        fusefft.fftfilter(np.ones(4, "c8"), lambda z: z, s=[2**39], device=device)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_fork_at_any_moment_of_another_threads_first_call(python):
    script = """
import os, signal, threading, time, warnings, numpy as np, fusefft
warnings.simplefilter("ignore", DeprecationWarning)

def attempt(delay):
    thread = threading.Thread(target=fusefft.fft, args=[np.ones(60)], kwargs={"store": abs})
    thread.start()
    time.sleep(delay)
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(int(fusefft.fft(np.ones(60), store=abs)[0] != 60))
    thread.join()
    return os.wait()[1]

for delay in (0, 0.003, 0.01, 0.03, 0.1, 0.2):
    if os.fork() == 0:  # so that each is the process's first call
        os._exit(bool(attempt(delay)))
    print(os.wait()[1])
"""
    done = python("-c", script)
    assert (done.stdout.split(), done.stderr) == (["0"] * 6, "")


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_environment_may_be_replaced_by_a_dictionary(when, python):
    replace, load = "os.environ = dict(os.environ)", "import fusefft"
    script = f"""
import os, pytest
{replace if when == "before" else load}
{load if when == "before" else replace}
assert fusefft.fft([1.0, 2.0])[0] == 3
os.environ["FUSEFFT_DEVICE"] = "abacus"
with pytest.raises(fusefft.DeviceError, match="abacus"):
    fusefft.fft([1.0, 2.0])
"""
    python("-c", script)
