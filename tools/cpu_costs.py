"""Measures what the CPU costs apart from one thread's speed, for docs/cpu.md.

python tools/cpu_costs.py [start] [memory] [growth] [threads]
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import fusefft

STARTING = """
import time
import numpy as np
arrays = [np.ones(length, complex) for length in range(1000, 1200)]
clocks = lambda: np.array([time.perf_counter(), time.thread_time()])
start = clocks()
import fusefft
imported = clocks()
for x in arrays:
    fusefft.fft(x)
print("import {:.2f} s ({:.2f} s of processor), ".format(*imported - start), end="")
print("200 lengths {:.2f} s ({:.2f} s of processor)".format(*clocks() - imported))
"""

THREADED = [
    (fusefft.fft, (1024, 1024), np.complex64),
    (fusefft.fft, (520, 1009), np.complex128),
    (fusefft.fft, (1 << 20,), np.complex64),
    (fusefft.rfft, (1 << 20,), np.float64),
    (fusefft.fft2, (1024, 1024), np.complex64),
    (fusefft.fftn, (96, 96, 120), np.complex64),
    (fusefft.dctn, (1024, 1024), np.float64),
]


def least_seconds(runs, clock=time.perf_counter, seconds=3):
    """The shortest of many turns each."""
    least, end = [np.inf] * len(runs), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for number, run in enumerate(runs):
            run()
            start = clock()
            run()
            least[number] = min(least[number], clock() - start or np.inf)
    return least


def start():
    with tempfile.TemporaryDirectory() as folder:
        for title in ("empty cache", "next process"):
            print(f"{title}: ", end="", flush=True)
            environment = os.environ | {"FUSEFFT_CACHE_DIR": folder}
            subprocess.run([sys.executable, "-c", STARTING], env=environment, check=True)


def memory():
    def resident():
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return f"{pages * os.sysconf('SC_PAGE_SIZE') >> 20} MiB"

    for count, length in enumerate(np.random.default_rng(0).permutation(2000) + 1000, 1):
        fusefft.fft(np.ones(length, complex))
        if count % 500 == 0:
            print(f"{count} lengths: {resident()}")
    for count in range(1, 100_001):
        fusefft.fft(np.ones(64, complex))
        if count % 25_000 == 0:
            print(f"{count} calls: {resident()}")


def growth():
    for length in (10**4, 10**5, 10**6, 10**7):
        x, y = np.ones((2, length), np.complex64)
        plan = fusefft.plan(fusefft.fft, x, out=y, workers=1)
        (seconds,) = least_seconds([partial(plan, x, out=y)], time.thread_time)
        each = seconds * 1e9 / (length * np.log2(length))
        print(f"{length}: {each:.3f} ns per N log2 N, workspace {plan.workspace_bytes} B")


def threads():
    for function, shape, dtype in THREADED:
        x = np.ones(shape, dtype)
        y = function(x)
        one, two = least_seconds([partial(function, x, out=y, workers=n) for n in (1, 2)])
        print(f"{function.__name__} {shape} {x.dtype}: {one * 1e3:.2f} ms, {one / two:.2f} times")


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (start, memory, growth, threads)}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
