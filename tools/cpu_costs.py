"""Measures what the CPU costs apart from one thread's speed, for docs/cpu.md.

python tools/cpu_costs.py [start] [memory] [growth] [threads]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.fft

import fusefft
from fusefft.checks.benchmark.contest import Settings, interleaved_seconds
from fusefft.runtime.cpu import cpu_device

STARTING = """
import time
import numpy as np
arrays = [np.ones(length, complex) for length in range(1000, 1200)]
start = time.perf_counter()
import fusefft
imported = time.perf_counter()
for x in arrays:
    fusefft.fft(x)
print(f"import {imported - start:.3f} s, 200 lengths {time.perf_counter() - imported:.2f} s")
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


def start():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"FUSEFFT_CACHE_DIR": folder}
        for title in ("empty cache", "next process"):
            print(f"{title}: ", end="", flush=True)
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
    for name, dtype in (("fft", np.complex64), ("rfft", np.float64)):
        runs, sizes = [], []
        for length in (10**4, 10**5, 10**6, 10**7):
            x = np.ones(length, dtype)
            plan = fusefft.plan(getattr(fusefft, name), x, workers=1)
            runs += partial(plan, x, out=plan(x)), partial(getattr(scipy.fft, name), x)
            sizes.append((length, plan.workspace_bytes / x.nbytes))
        seconds = interleaved_seconds(runs, cpu_device(), Settings(seconds=3, trials=21))
        for (length, share), pair in zip(sizes, np.reshape(seconds, (-1, 2)), strict=True):
            ours, theirs = pair * 1e9 / (length * np.log2(length))
            print(f"{name} {length}: {ours:.2f} ns per N log2 N, SciPy {theirs:.2f}; ", end="")
            print(f"workspace {share:.2f} of the input")


def threads():
    """All cases take turns for a minute, as a shared host changes its pace every few seconds."""
    runs = []
    for function, shape, dtype in THREADED:
        x = np.ones(shape, dtype)
        runs += [partial(function, x, out=function(x), workers=count) for count in (1, 2)]
    seconds = interleaved_seconds(runs, cpu_device(), Settings(seconds=60, trials=201))
    pairs = np.reshape(seconds, (-1, 2))
    for (function, shape, dtype), (one, two) in zip(THREADED, pairs, strict=True):
        name = f"{function.__name__} {shape} {np.dtype(dtype)}"
        print(f"{name}: {one * 1e3:.2f} ms, {one / two:.2f} times")


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (start, memory, growth, threads)}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
