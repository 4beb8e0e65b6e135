"""Measures what new lengths cost on the CPU, for docs/cpu.md.

python tools/cpu_costs.py [start] [memory]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import fusefft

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


if __name__ == "__main__":
    measurements = {each.__name__: each for each in (start, memory)}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
