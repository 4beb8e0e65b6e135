"""Looks for calls at which SciPy is faster on one thread, for docs/performance.md.

The benchmark times plans on large batches. This draws whole calls as programs make them: any kind,
rank, axis and batch, from a few points up, with both libraries allocating their result.

    python tools/beside_scipy.py [--count 900] [--seed 0]
"""

import argparse
import math
import random
import statistics
from functools import partial

import numpy as np
import scipy.fft

import fusefft
from fusefft.checks.benchmark.comparison import TimingSettings, interleaved_seconds
from fusefft.runtime.cpu import cpu_device

NAMES = ["fft", "fft", "ifft", "rfft", "rfft", "irfft", "irfft", "dct", "dct", "dst"]
LONGEST_BY_RANK = {1: 1_000_000, 2: 1000, 3: 100}
MOST_ELEMENTS = 1_500_000


def random_call(rng):
    """Return a function's name, the input's shape and dtype, and keywords."""

    def near(lowest, highest):
        return round(math.exp(rng.uniform(math.log(lowest), math.log(highest))))

    name, rank = rng.choice(NAMES), rng.choice((1, 1, 1, 2, 3))
    rounding = [int, int, scipy.fft.next_fast_len, partial(scipy.fft.next_fast_len, real=True)]
    lengths = [rng.choice(rounding)(near(4, LONGEST_BY_RANK[rank])) for _ in range(rank)]
    size = math.prod(lengths)
    batch = rng.choice((1, 1, near(2, 16), near(4000, 500_000) // size))
    batches = [batch] if 1 < batch <= MOST_ELEMENTS // size else []
    extents = [*lengths[:-1], lengths[-1] // 2 + 1] if name == "irfft" else lengths
    dtype = rng.choice("FD" if name in ("fft", "ifft", "irfft") else "fd")
    keywords = {"type": rng.choice((1, 2, 2, 2, 3, 3, 4))} if name in ("dct", "dst") else {}
    if rank > 1:
        keywords |= {"s": tuple(lengths), "axes": tuple(range(-rank, 0))}
        return f"{name}n", (*batches, *extents), dtype, keywords
    is_across = rng.random() < 0.3
    keywords |= {"n": lengths[0], "axis": 0 if is_across else -1}
    return name, (*extents, *batches) if is_across else (*batches, *extents), dtype, keywords


def speedup(name, shape, dtype, keywords):
    real, imag = np.random.default_rng(0).uniform(-1, 1, (2, *shape))
    x = (real + 1j * imag if dtype.isupper() else real).astype(dtype)
    runs = [partial(getattr(each, name), x, workers=1, **keywords) for each in (fusefft, scipy.fft)]
    ours, theirs = (run() for run in runs)
    assert np.linalg.norm(ours - theirs) < 10 * np.finfo(dtype).eps * np.linalg.norm(theirs)
    ours, theirs = interleaved_seconds(runs, cpu_device(), TimingSettings(seconds=0.04, trials=11))
    return theirs / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=900)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    calls = [random_call(rng) for _ in range(arguments.count)]
    results = sorted((speedup(*call), str(call)) for call in calls)
    for ratio, call in results[:10]:
        print(f"{ratio:.2f} {call}")
    ratios = [ratio for ratio, _ in results]
    slower = sum(ratio < 1 for ratio in ratios)
    print(f"mean {statistics.geometric_mean(ratios):.2f}; slower than SciPy in {slower} calls")
