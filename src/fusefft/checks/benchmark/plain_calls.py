"""Times the functions as a program calls them: on one array at a time, or on shapes that change.

Nothing is planned ahead, and both sides allocate their results.
"""

from __future__ import annotations

import importlib
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import fusefft
from fusefft.checks.benchmark.comparison import OURS, Comparison, Implementation, TimingSettings
from fusefft.checks.benchmark.transforms import copier, disagreement
from fusefft.checks.device_buffers import array_library
from fusefft.checks.installed import is_installed, own_version
from fusefft.runtime.device import Device

_AGREEMENT = {"single": 1e-5, "double": 1e-13}
_FUNCTIONS = {"c2c": "fftn", "r2c": "rfftn", "c2r": "irfftn"}
_CAPTURED_CALLS = 20
_FRAME, _HOP, _TAPS = 400, 160, 255


@dataclass(frozen=True)
class SingleArray:
    """One unbatched transform. If it is captured in a CUDA graph, only the device's time counts."""

    kind: str
    lengths: tuple[int, ...]
    precision: str
    is_captured: bool = False
    batch: int = 1


@dataclass(frozen=True)
class ChangingShapes:
    """`batch` calls from an empty kernel cache, each of a size drawn between the two `lengths`.

    The figure is their mean time, compiling included, or else their median.
    """

    kind: str
    lengths: tuple[int, int]
    is_median: bool = False
    batch: int = 300
    precision: str = "single"
    seed: int = 0


CHANGING = {
    "rfft": (16_000, 160_000),
    "fftconvolve": (16_000, 160_000),
    "spectrogram": (16_000, 160_000),
    "dct": (2, 2000),
    "rows": (100, 1000),
    "fused-rows": (100, 1000),
}
"""The kinds of ChangingShapes, each with its range of lengths or of rows."""


def can_run(work: SingleArray | ChangingShapes, device: Device) -> bool:
    if device.limits.is_cpu and not is_installed("scipy"):
        return False
    if isinstance(work, SingleArray):
        return device.dialect == "cuda" or not work.is_captured
    return device.limits.is_cpu or work.kind not in ("rfft", "fftconvolve", "dct")


def _scipy(device: Device, name: str) -> Any:
    """Import a part of SciPy, or on a GPU of CuPy's copy of it."""
    return importlib.import_module(f"{'' if device.limits.is_cpu else 'cupyx.'}scipy.{name}")


def _noise(library: Any, shape: Sequence[int], precision: str) -> Any:
    return (library.random.default_rng(0).random(shape) - 0.5).astype(precision)


def _check(own: Implementation, library: Any, pairs: Any, precision: str) -> None:
    share = max(disagreement(library, *pair) for pair in pairs)
    if not share <= _AGREEMENT[precision]:
        own.failure = f"it differs from its peer by {share:.2e} of the peak"


def single_array(work: SingleArray, device: Device, settings: TimingSettings) -> Comparison:
    """Make our first call and the peers', and check that the results agree."""
    library, name = array_library(device), _FUNCTIONS[work.kind]
    x, axes = _noise(library, work.lengths, work.precision), tuple(range(len(work.lengths)))
    x = x if work.kind == "r2c" else library.fft.rfftn(x) if work.kind == "c2r" else x + 1j * x
    given: tuple[Any, ...] = (work.lengths, axes) if work.kind == "c2r" else ()
    if len(axes) == 1:
        name, given = name[:-1], work.lengths if given else ()
    threads = {"workers": settings.threads} if device.limits.is_cpu else {}
    fft = _scipy(device, "fft") if device.limits.is_cpu else library.fft
    libraries = {OURS: (fusefft, x), fft.__name__.partition(".")[0]: (fft, x)}
    if not device.limits.is_cpu and is_installed("torch"):
        import torch.utils.dlpack

        libraries["torch"] = torch.fft, torch.utils.dlpack.from_dlpack(x)
    started = []
    for label, (module, array) in libraries.items():
        run, start = partial(getattr(module, name), array, *given, **threads), time.perf_counter()
        run()
        device.synchronize()
        started.append(Implementation(label, run, plan_seconds=time.perf_counter() - start))
    own, *peers = started
    own.version, wanted = own_version(), peers[0].run()
    _check(own, library, [(own.run(), wanted)], work.precision)
    copy = copier(device, x.nbytes + wanted.nbytes)
    if not work.is_captured:
        return Comparison({"estimate": own}, peers if settings.compare else [], copy)
    peers = [_bare_cufft(work, x, wanted)] if settings.compare else []
    for each in (own, *peers):
        each.run, each.plan_seconds = _captured(library, each.run), None
    return Comparison({"estimate": own}, peers, copy, _CAPTURED_CALLS)


def _bare_cufft(work: SingleArray, x: Any, y: Any) -> Implementation:
    """Run cuFFT's plan alone, without the copy and the scaling that CuPy adds to an inverse."""
    from cupy.cuda import cufft

    source, sides = x.copy(), [(None, 1, each.size, each.dtype.char) for each in (x, y)]
    arithmetic = x.dtype.char.upper()
    plan = cufft.XtPlanNd(
        work.lengths, *sides[0], *sides[1], 1, arithmetic, order="C", last_axis=-1, last_size=None
    )
    direction = cufft.CUFFT_INVERSE if work.kind == "c2r" else cufft.CUFFT_FORWARD
    return Implementation("cufft", partial(plan.fft, source, y, direction), str(cufft.getVersion()))


def _captured(cupy: Any, run: Callable[[], Any]) -> Callable[[], Any]:
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(pool.malloc):
        run()
        stream.begin_capture()
        for _ in range(_CAPTURED_CALLS):
            run()
        graph = stream.end_capture()
    return lambda alive=(pool, run): graph.launch()  # type: ignore[misc]


def _both_ways(work: ChangingShapes, device: Device) -> list[Callable[[Any], Any]]:
    """Return the job on one input as our users write it, and as SciPy's do."""
    library, fft = array_library(device), _scipy(device, "fft")
    window = library.asarray(np.hanning(_FRAME).astype(work.precision))

    def frames(x: Any) -> Any:
        shape, strides = ((len(x) - _FRAME) // _HOP + 1, _FRAME), (_HOP * x.itemsize, x.itemsize)
        return library.lib.stride_tricks.as_strided(x, shape, strides)

    def power(z: Any) -> Any:
        return z.real**2 + z.imag**2

    def whiten(fft: Any, x: Any) -> Any:
        z = fft.rfft(x)
        return fft.irfft(z / (abs(z) + 1))

    if work.kind == "fftconvolve":
        both = fusefft.fftconvolve, _scipy(device, "signal").fftconvolve
        return [partial(each, in2=window[:_TAPS]) for each in both]
    if work.kind == "spectrogram":
        fused: Any = {"load": lambda v, w: v * w, "store": power, "params": {"w": window}}
        return [
            lambda x: fusefft.rfft(frames(x), **fused),
            lambda x: power(fft.rfft(frames(x) * window)),
        ]
    if work.kind == "fused-rows":
        return [fusefft.fuse(partial(whiten, np.fft)), partial(whiten, fft)]
    return [getattr(each, "dct" if work.kind == "dct" else "rfft") for each in (fusefft, fft)]


def changing_shapes(work: ChangingShapes, device: Device, settings: TimingSettings) -> Comparison:
    """Prepare each side's calls. They are checked as they are timed, since no size may be known."""
    library, row = array_library(device), (64,) if work.kind.endswith("rows") else ()
    lowest, highest = work.lengths
    noise = _noise(library, (highest, *row), work.precision)
    sizes = random.Random(work.seed).sample(range(lowest, highest + 1), work.batch)
    ours, theirs = _both_ways(work, device)

    def each_size(function: Callable[[Any], Any]) -> float:
        seconds = []
        for size in sizes:
            x, start = noise[:size], time.perf_counter()
            function(x)
            device.synchronize()
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds) * len(seconds) if work.is_median else sum(seconds)

    def check() -> None:
        pairs = ((ours(noise[:size]), theirs(noise[:size])) for size in sizes)
        _check(own, library, pairs, work.precision)

    own = Implementation(OURS, partial(each_size, ours), own_version())
    peer = Implementation("scipy" if device.limits.is_cpu else "cupy", partial(each_size, theirs))
    copy = copier(device, (lowest + highest) * math.prod(row) * noise.itemsize)
    return Comparison(
        {"estimate": own}, [peer] if settings.compare else [], copy, len(sizes), check
    )


def seconds_once(
    runs: Sequence[Callable[[], Any]], device: Device, settings: TimingSettings
) -> list[float]:
    """Time the copy, and have each of the other runs time itself, once."""
    return [device.time(runs[0]), *(run() for run in runs[1:])]
