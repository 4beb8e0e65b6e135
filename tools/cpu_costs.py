"""Measures what the CPU costs apart from one thread's speed, for docs/cpu.md.

python tools/cpu_costs.py [start] [memory] [growth] [threads]
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import scipy.fft

import fusefft
from fusefft.checks.benchmark.comparison import TimingSettings, interleaved_seconds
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
        seconds = interleaved_seconds(runs, cpu_device(), TimingSettings(seconds=3, trials=21))
        for (length, share), pair in zip(sizes, np.reshape(seconds, (-1, 2)), strict=True):
            ours, theirs = pair * 1e9 / (length * np.log2(length))
            print(f"{name} {length}: {ours:.2f} ns per N log2 N, SciPy {theirs:.2f}; ", end="")
            print(f"workspace {share:.2f} of the input")


def seconds_of(run):
    run()
    return timeit.timeit(run, number=3)


def share_a_cache(pool, halves):
    """Return whether two threads can trade data for little more than keeping their own costs."""

    def negate(order):
        for own in order:
            other = pool.submit(np.negative, halves[1 - own], halves[1 - own])
            np.negative(halves[own], halves[own])
            other.result()

    orders = (0, 1) * 2, (0, 0) * 2
    trading, keeping = (min(timeit.repeat(partial(negate, o), number=1)) for o in orders)
    return trading < 1.5 * keeping


def threads():
    """Time the transforms on several threads.

    A virtual machine's cores move about the host, so each sample is filed by where they lay.
    """
    cases, ratios = {}, defaultdict(list)
    for function, shape, dtype in THREADED:
        x = np.ones(shape, dtype)
        cases[f"{function.__name__} {shape} {x.dtype}"] = partial(function, x, out=function(x))
    with ThreadPoolExecutor(1) as pool:
        halves = np.ones((2, 1 << 19))
        for name, run in list(cases.items()) * 300:
            is_shared = share_a_cache(pool, halves)
            one, two = (seconds_of(partial(run, workers=count)) for count in (1, 2))
            ratios[name, "one cache" if is_shared else "two caches"].append(one / two)
    for (name, place), samples in sorted(ratios.items()):
        print(f"{name}, {place}: {np.median(samples):.2f} times, of {len(samples)} samples")


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (start, memory, growth, threads)}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
