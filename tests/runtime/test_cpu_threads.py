"""Threads: the same bits from any number, and what happens at a fork, a signal and an exit."""

import ctypes
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.accuracy import random_array

import fusefft
from fusefft.runtime.cpu import threads

PRELUDE = """
import os, signal, threading, time
import numpy as np
import fusefft

x = np.random.default_rng(0).random((512, 1024)).astype(np.complex64)
def helpers():
    return sum(thread.name == "fusefft" for thread in threading.enumerate())
"""


@pytest.mark.parametrize(
    ("name", "shape"), [("fft", (1 << 19,)), ("fft2", (601, 750)), ("rfft", (999, 1024))]
)
def test_the_bits_do_not_depend_on_workers(name, shape):
    x, function = random_array(shape, np.float32), getattr(fusefft, name)
    serial = function(x, workers=1)
    for workers in (2, 3, 7):
        assert function(x, workers=workers).tobytes() == serial.tobytes()


def test_callers_share_the_pool():
    arrays = [random_array((512, 1024), np.complex64, seed) for seed in range(4)]
    serial = [fusefft.fft(x, workers=1) for x in arrays]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: fusefft.fft(x, workers=3), arrays * 5))
    assert all(map(np.array_equal, results, serial * 5))


def test_threads_start_only_when_the_work_pays(python):
    script = """
fusefft.fft(x[:4], workers=4), fusefft.fft(x, workers=1)
assert helpers() == 0
fusefft.fft(x, workers=3)
assert helpers() == 2
"""
    python("-c", PRELUDE + script)


def test_a_forked_child_has_threads_of_its_own_even_during_a_compile(python):
    script = """
expected = fusefft.fft(x, workers=2)
compiling = threading.Thread(target=lambda: [fusefft.dct(x.real, n=n) for n in (30, 77, 1001)])
compiling.start()
time.sleep(0.3)
for _ in range(3):
    time.sleep(0.03)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        is_same = np.array_equal(fusefft.fft(x, workers=2), expected)
        is_right = np.allclose(fusefft.rfft(np.ones(18)), [18] + [0] * 9)
        os._exit(0 if is_same and is_right and helpers() == 1 else 1)
    assert os.waitpid(child, 0)[1] == 0
"""
    python("-c", PRELUDE + script, FUSEFFT_CACHE_DIR="")


@pytest.mark.parametrize("workers", [1, 3])
def test_ctrl_c_ends_a_transform_and_all_its_threads(python, workers):
    script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
frames = np.broadcast_to(x.ravel()[:127 * 127], (20_000, 127 * 127))
out = np.zeros((20_000, 127 * 127), np.complex64)  # pages that are never written cost nothing
def interrupt():
    while not out[0, 0]:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    fusefft.fft(frames, out=out, workers={workers})
except KeyboardInterrupt:
    written = np.count_nonzero(out[:, 0])
    time.sleep(0.1)
    assert written == np.count_nonzero(out[:, 0]) < len(out) // 2, written
    assert np.allclose(fusefft.fft(x, workers={workers}), np.fft.fft(x), atol=1e-3)
else:
    raise AssertionError("it ran to its end")
"""
    python("-c", PRELUDE + script)


def test_a_failing_caller_waits_for_its_helpers(monkeypatch):
    helping, ended = threading.Event(), []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
    def driver(run):
        helping.set()
        while ctypes.c_int64.from_address(run[3]).value == 0:
            pass
        time.sleep(0.05)
        ended.append(True)
        return 0

    def fail(run):
        assert helping.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(threads, "_TileLoop", lambda address: fail)
    address = ctypes.cast(driver, ctypes.c_void_p).value
    with pytest.raises(KeyboardInterrupt):
        threads.share(address, lambda *words: struct.pack("5q", 0, 2, *words, 1), 64, 2)
    assert ended


def test_passes_in_quick_succession_with_more_and_more_scratch():
    arrays = [random_array((1 << 18 >> n, 100 << n >> 7), np.complex64) for n in range(7, 17)]
    serial = [fusefft.fft(x, workers=1) for x in arrays]
    for turn in range(200):
        x, expected = arrays[turn % 10], serial[turn % 10]
        assert np.array_equal(fusefft.fft(x, workers=2 + turn % 5), expected)


def test_idle_threads_go_to_sleep():
    fusefft.fft(random_array((512, 1024), np.complex64), workers=3)
    deadline = time.monotonic() + 60
    while threads._pool._sleeping < threads._pool._size:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_transform_at_exit_works_and_is_silent(python):
    script = """
import atexit
@atexit.register
def transform():
    from fusefft.runtime.cpu import threads
    threads._SOURCE = threads._SOURCE.replace(f", {threads._SPINS}\\n", ", -1\\n")  # spin for ever
    print(abs(fusefft.fft(np.ones_like(x), workers=2)[-1, 0]))
"""
    done = python("-c", PRELUDE + script)
    assert (done.stdout, done.stderr) == ("1024.0\n", "")
