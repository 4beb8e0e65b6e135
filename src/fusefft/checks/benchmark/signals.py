"""Times `fusefft.signal` beside `scipy.signal`, or beside `cupyx.scipy.signal` and PyTorch.

Each call takes the module as `signal`. PyTorch has none, so `torch_signal` stands in for it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import fusefft
from fusefft.checks.benchmark import footprint
from fusefft.checks.benchmark.comparison import (
    OURS,
    Comparison,
    Implementation,
    TimingSettings,
    tuning_records,
)
from fusefft.checks.benchmark.loop_comparison import GATE, arguments_of, error_of
from fusefft.checks.benchmark.loop_libraries import first_call
from fusefft.checks.benchmark.loops import InnerLoop, Noise
from fusefft.checks.benchmark.transforms import copier
from fusefft.checks.device_buffers import array_library
from fusefft.checks.installed import is_installed, own_version
from fusefft.runtime.device import Device

_PEER_GATE = 1e-3
"""A peer whose error is larger has not done the same work."""


@dataclass(frozen=True)
class SignalCall(InnerLoop):
    """A call of the function `name`, whose last result counts."""

    name: str = ""

    @property
    def kind(self) -> str:
        return self.name


@dataclass(frozen=True)
class _LastResult:
    name: str
    keywords: tuple[tuple[str, Any], ...]

    def __call__(self, signal: Any, *arrays: Any) -> Any:
        results = getattr(signal, self.name)(*arrays, **dict(self.keywords))
        return results[-1] if isinstance(results, tuple) else results


def _call(name: str, *shapes: tuple[int, ...], dtype: str = "f4", **keywords: Any) -> SignalCall:
    arguments = tuple(Noise(dtype, shape) for shape in shapes)
    return SignalCall(_LastResult(name, tuple(keywords.items())), arguments, name)


def calls(is_small: bool) -> list[SignalCall]:
    """List the suite, for a GPU or at a thirty-second of that size for one core."""
    rows, side = (1, 768) if is_small else (32, 4096)
    sound, half = (2 * rows, 2**20), (rows, 2**20)
    return [
        _call("stft", sound, nperseg=1024),
        _call("stft", (8 * rows, 160000), nperseg=400, noverlap=240, nfft=512),
        _call("istft", (2 * rows, 513, 2049), dtype="c8"),
        _call("spectrogram", sound),
        _call("spectrogram", (rows * 2**20,), dtype="c8", nperseg=4096, return_onesided=False),
        _call("periodogram", (200 * rows, 10000)),
        _call("welch", sound, nperseg=1024),
        _call("csd", half, half, nperseg=2048),
        _call("coherence", half, half),
        _call("oaconvolve", (16, rows * 2**17), (1, 513), axes=1),
        _call("fftconvolve", (side, side), (31, 31), mode="same"),
        _call("correlate", (rows * 2**19,), (30000,), mode="valid", method="fft"),
        _call("hilbert", (256 * rows, 4096)),
        _call("resample", (16 * rows, 96000), num=88200, axis=1),
        _call("czt", (128 * rows, 1000), dtype="c16"),
        _call("zoom_fft", (128 * rows, 3000), dtype="f8", fn=(0.1, 0.2), m=1000),
    ]


def _reference_module(device: Device) -> Any:
    return import_module("scipy.signal" if device.limits.is_cpu else "cupyx.scipy.signal")


def _exact(call: SignalCall, arguments: list[Any], signal: Any) -> Any:
    return call.function(signal, *(x.astype(np.promote_types(x.dtype, "f8")) for x in arguments))


def ours(
    call: SignalCall, device: Device, threads: int, effort: str, arguments: Any = None
) -> Implementation:
    """Make our first call, which is a plain one whatever the effort."""
    arguments = arguments or arguments_of(call, array_library(device))

    def run() -> Any:
        with fusefft.set_workers(threads):
            return call.function(fusefft.signal, *arguments)

    with tuning_records(effort):
        return first_call(OURS, own_version(), run, device)


def comparison(call: SignalCall, device: Device, settings: TimingSettings) -> Comparison:
    """Start every library on the same arguments, and check each against double precision."""
    footprint.settled_free_bytes(device)
    library, reference = array_library(device), _reference_module(device)
    arguments = arguments_of(call, library)
    if call.kind == "istft":  # cuFFT mixes in the imaginary parts that a real signal cannot have
        arguments[0].imag[:, :: call.lengths[0] - 1] = 0
    exact = _exact(call, arguments, reference)

    def checked(each: Implementation, gate: float) -> Implementation:
        each.error = error_of(library.from_dlpack(each.run()), exact)
        if not each.error <= gate:
            each.failure = f"the error is {each.error:.2e}, and may be {gate:.2e}"
        return each

    # In double precision the reference is no better than we are, and a chirp's phases are large.
    gate = GATE["single"] if call.precision == "single" else 1e-10
    own = {
        e: checked(ours(call, device, settings.threads, e, arguments), gate)
        for e in settings.efforts
    }
    peers: dict[str, Callable[[], Any]] = {}
    if settings.compare:
        name = "scipy" if device.limits.is_cpu else "cupy"
        peers[name] = partial(call.function, reference, *arguments)
    if settings.compare and not device.limits.is_cpu and is_installed("torch"):
        from fusefft.checks.benchmark import torch_signal

        peers["torch"] = partial(call.function, torch_signal, *map(torch_signal.tensor, arguments))
    started = [
        checked(first_call(name, str(import_module(name).__version__), run, device), _PEER_GATE)
        for name, run in peers.items()
    ]
    nbytes = sum(x.nbytes for x in (*arguments, own[settings.efforts[0]].run()))
    return Comparison(own, started, copier(device, nbytes))
