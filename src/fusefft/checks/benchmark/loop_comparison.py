"""Checks a fused loop's results, and times it beside its peers by the wall clock."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fusefft.checks import reference
from fusefft.checks.benchmark import footprint, loop_libraries
from fusefft.checks.benchmark.comparison import (
    Comparison,
    Implementation,
    TimingSettings,
    tuning_records,
)
from fusefft.checks.benchmark.loop_libraries import fused, namespace, parts, wait
from fusefft.checks.benchmark.loops import SMALL, InnerLoop
from fusefft.checks.benchmark.transforms import copier
from fusefft.checks.device_buffers import array_library
from fusefft.runtime.device import Device

CALLS_IN_FLIGHT = 10

GATE = {"single": 1e-5, "double": 1e-13}
"""The largest relative L2 error of any result. Cancellation costs `vorticity` a digit."""


def arguments_of(loop: InnerLoop, library: Any) -> list[Any]:
    """Draw the arguments with NumPy or CuPy, the same on every run."""
    generator, arrays = library.random.default_rng(0), []
    for dtype, shape, centre, reach, is_mask in loop.arguments:
        is_complex = np.dtype(dtype).kind == "c"
        x = generator.random(math.prod(shape) * (1 + is_complex), dtype=np.float32) - 0.5
        x = x > 0 if is_mask else x * (2 * reach) + centre
        arrays.append((x.view(np.complex64) if is_complex else x).astype(dtype).reshape(shape))
    return arrays


def exact_results(loop: InnerLoop, arguments: Sequence[Any], library: Any) -> Any:
    """Run the loop one precision up in NumPy, or in double precision in CuPy."""

    def real_inverse(z: Any, s: Any, axes: Any = (-2, -1), norm: Any = None) -> Any:
        """Drop the imaginary parts that NumPy ignores, and that cuFFT would mix in."""
        z = library.fft.ifftn(z, s[:-1], axes[:-1], norm)
        z.imag[..., :: s[-1] // 2] = 0
        return library.fft.irfft(z, s[-1], norm=norm)

    xp = namespace(library)
    wide = np.longdouble if library is np and loop.precision == "double" else np.float64
    if library is not np:
        inverses = {"irfft2": real_inverse, "irfftn": real_inverse}
        xp.fft = SimpleNamespace(**vars(library.fft) | inverses)
    return loop.function(xp, *(x.astype(np.promote_types(x.dtype, wide)) for x in arguments))


def error_of(results: Any, exact: Any) -> float:
    """Return the worst result's relative L2 error. Shapes and integers must be equal."""
    errors = []
    for found, right in zip(parts(results), parts(exact), strict=True):
        if found.shape != right.shape or (right.dtype.kind == "i" and (found != right).any()):
            return math.inf
        norms = (math.sqrt(float((abs(x) ** 2).sum())) for x in (found - right, right))
        errors.append(reference.ratio(*norms))
    return max(errors)


def _small_error(loop: InnerLoop, device: Device, effort: str) -> float:
    """Compare with NumPy, which would take minutes over all the loops at full size."""
    small = SMALL[loop.kind]
    arguments = arguments_of(small, np)
    with tuning_records(effort):
        results = fused(small, device=str(device))(*arguments)
    return error_of(results, exact_results(small, arguments, np))


def ours(loop: InnerLoop, device: Device, threads: int, effort: str) -> Implementation:
    """Make our first call. On a GPU, also compile what the checks and CuPy will need."""
    library, small = array_library(device), SMALL[loop.kind]
    own = loop_libraries.ours(loop, arguments_of(loop, library), device, effort, threads)
    if not device.limits.is_cpu:
        _small_error(loop, device, effort)
        few = arguments_of(small, library)
        error_of(small.function(namespace(library), *few), exact_results(small, few, library))
    return own


def comparison(loop: InnerLoop, device: Device, settings: TimingSettings) -> Comparison:
    """Start every library on the same arguments, and check our results."""
    footprint.settled_free_bytes(device)
    library, own = array_library(device), {}
    arguments = arguments_of(loop, library)
    exact = exact_results(loop, arguments, library)
    for effort in settings.efforts:
        own[effort] = each = loop_libraries.ours(loop, arguments, device, effort, settings.threads)
        results = each.run()
        errors = {library.__name__: error_of(results, exact)}
        if not device.limits.is_cpu:
            errors["numpy at the small size"] = _small_error(loop, device, effort)
        each.error = max(errors.values())
        if each.error > GATE[loop.precision]:
            found = " and ".join(f"{error:.2e} against {name}" for name, error in errors.items())
            each.failure = f"the error is {found}, and may be {GATE[loop.precision]:.2e}"
    peers = loop_libraries.peers(loop, arguments, device) if settings.compare else []
    nbytes = sum(array.nbytes for array in (*arguments, *parts(results)))
    return Comparison(own, peers, copier(device, nbytes))


def seconds_in_flight(
    runs: Sequence[Callable[[], object]], device: Device, settings: TimingSettings
) -> list[float]:
    """Return the median time of one call of each run, where several are queued before a wait."""

    def sample(run: Callable[[], object]) -> float:
        device.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS_IN_FLIGHT - 1):
            run()
        wait(run(), device)
        return (time.perf_counter() - start) / CALLS_IN_FLIGHT

    rounds = [list(map(sample, runs)) for _ in range(settings.trials)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]
