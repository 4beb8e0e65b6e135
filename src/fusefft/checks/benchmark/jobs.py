"""Times whole jobs, and the cost of one small call, beside CuPy, PyTorch or NumPy.

Each is written as its library's users would write it, with constants prepared ahead and products
taken in place. Both sides allocate their result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import fusefft
from fusefft.checks.benchmark import footprint, plain_calls
from fusefft.checks.benchmark.comparison import (
    OURS,
    Comparison,
    Implementation,
    TimingSettings,
    planned,
)
from fusefft.checks.benchmark.loops import InnerLoop
from fusefft.checks.benchmark.plain_calls import ChangingShapes, SingleArray
from fusefft.checks.benchmark.training_steps import Step
from fusefft.checks.benchmark.transforms import copier, disagreement
from fusefft.checks.device_buffers import array_library, device_ordinal
from fusefft.checks.installed import is_installed, own_version
from fusefft.runtime.device import Device


@dataclass(frozen=True)
class Job:
    """Names one of WORK, on input of the shape (batch, *lengths)."""

    kind: str
    lengths: tuple[int, ...]
    batch: int
    precision: str = "single"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, *self.lengths

    @property
    def uses_torch(self) -> bool:
        return self.kind in ("convolution", "tensor-call", "gradient-call")


@dataclass(frozen=True)
class _JobContext:
    """Makes a job's arrays and plans. `library` is NumPy, CuPy or PyTorch."""

    library: Any
    device: Device
    threads: int
    uses_torch: bool

    def noise(self, *shape: int) -> Any:
        if self.uses_torch:
            torch_device = (
                "cpu" if self.device.limits.is_cpu else f"cuda:{device_ordinal(self.device)}"
            )
            return self.library.rand(shape, device=torch_device) - 0.5
        return self.library.random.default_rng(shape[0]).random(shape, dtype=np.float32) - 0.5

    def complex_noise(self, *shape: int) -> Any:
        return self.noise(*shape[:-1], 2 * shape[-1]).view(self.library.complex64)

    def window(self, length: int) -> Any:
        return self.library.asarray(np.hanning(length).astype(np.float32))

    def plan(self, function: Callable[..., Any], operand: Any, **options: Any) -> Implementation:
        return planned(function, operand, self.device, self.threads, **options)

    def peer(self, run: Callable[[], Any]) -> Implementation:
        return Implementation(self.library.__name__, run, self.library.__version__)


JobSetup = tuple[Any, Callable[..., Implementation], Implementation]
"""The input, what makes our implementation of an `effort`, and the peer."""


def _radar(job: Job, context: _JobContext) -> JobSetup:
    """Turn frames, chirps, antennas and samples of int16 pairs into range-Doppler spectra."""
    library, (chirps, _, samples) = context.library, job.lengths
    pairs = (context.noise(*job.shape, 2) * 4096).astype(np.int16)
    windows = {"slow": context.window(chirps)[:, None, None], "fast": context.window(samples)}
    both = windows["slow"] * windows["fast"]

    def theirs() -> Any:
        values = pairs.astype(np.float32).view(np.complex64)[..., 0]
        values *= both
        return library.fft.fft2(values, axes=(1, 3))

    options = {"axes": (1, 3), "load": lambda v, slow, fast: v * (slow * fast), "params": windows}
    return (
        pairs,
        partial(context.plan, fusefft.fft2, fusefft.Pairs(pairs), **options),
        context.peer(theirs),
    )


def _ptychography(job: Job, context: _JobContext) -> JobSetup:
    """Multiply patches by a probe, transform them, and multiply by a propagator."""
    patches = context.complex_noise(*job.shape)
    probe, propagator = context.complex_noise(2, *job.lengths)

    def theirs() -> Any:
        waves = context.library.fft.fft2(patches * probe)
        waves *= propagator
        return waves

    options = {
        "load": lambda v, probe: v * probe,
        "store": lambda z, propagator: z * propagator,
        "params": {"probe": probe, "propagator": propagator},
    }
    return patches, partial(context.plan, fusefft.fft2, patches, **options), context.peer(theirs)


def _mri(job: Job, context: _JobContext) -> JobSetup:
    """Turn each coil's k-space into an image, with the origin at the centre of both."""
    coils, fft = context.complex_noise(*job.shape), context.library.fft

    def theirs() -> Any:
        return fft.fftshift(fft.ifft2(fft.ifftshift(coils, (1, 2)), norm="ortho"), (1, 2))

    make = partial(context.plan, fusefft.ifft2, coils, norm="ortho", center=True)
    return coils, make, context.peer(theirs)


def _spectrogram(job: Job, context: _JobContext) -> JobSetup:
    """Compute the power in windowed frames of 400 samples, 160 apart."""
    library, sound, window = context.library, context.noise(*job.shape), context.window(400)
    shape = (job.batch, (job.lengths[0] - 400) // 160 + 1, 400)
    frames = library.lib.stride_tricks.as_strided(sound, shape, (sound.strides[0], 160 * 4, 4))

    def theirs() -> Any:
        power = library.abs(library.fft.rfft(frames * window))
        power *= power
        return power

    options = {
        "load": lambda v, window: v * window,
        "store": lambda z: z.real**2 + z.imag**2,
        "params": {"window": window},
    }
    return sound, partial(context.plan, fusefft.rfft, frames, **options), context.peer(theirs)


def _convolution(job: Job, context: _JobContext) -> JobSetup:
    """Convolve bfloat16 sequences causally, with one long filter a channel."""
    torch, length = context.library, job.lengths[-1]
    sequences = context.noise(*job.shape).to(torch.bfloat16)
    response = torch.fft.rfft(context.noise(*job.lengths), 2 * length)

    def theirs() -> Any:
        spectrum = torch.fft.rfft(sequences.float(), 2 * length)
        spectrum *= response
        return torch.fft.irfft(spectrum, 2 * length)[..., :length].to(torch.bfloat16)

    options = {
        "spectral": lambda z, response: z * response,
        "s": (2 * length,),
        "axes": (-1,),
        "params": {"response": response},
        "out_dtype": torch.bfloat16,
        "on_overflow": "ignore",
    }
    return (
        sequences,
        partial(context.plan, fusefft.fftfilter, sequences, **options),
        context.peer(theirs),
    )


def _call(job: Job, context: _JobContext) -> JobSetup:
    """Call `fft` on one short row, beside the array library's own or, on the CPU, SciPy's."""
    x = context.complex_noise(*job.lengths)
    x = x.requires_grad_() if job.kind == "gradient-call" else x
    peer = context.peer(partial(context.library.fft.fft, x))
    if context.library is np and is_installed("scipy"):
        import scipy.fft

        peer = Implementation("scipy", partial(scipy.fft.fft, x), scipy.__version__)

    def make(effort: str) -> Implementation:
        fusefft.fft(x)
        return Implementation(OURS, partial(fusefft.fft, x), own_version())

    return x, make, peer


def _planned_call(job: Job, context: _JobContext) -> JobSetup:
    """Run a plan with `out=`, beside cuda.core's launch of a kernel that copies one number."""
    from cuda import core

    x = context.complex_noise(*job.lengths)
    y, device = context.library.empty_like(x), core.Device(x.device.id)
    device.set_current()
    source = 'extern "C" __global__ void bare(const float* x, float* y) { *y = *x; }'
    kernel = core.ObjectCode.from_cubin(context.device.compile(source).code).get_kernel("bare")
    shape, stream = core.LaunchConfig(grid=1, block=1), device.default_stream
    launch = partial(core.launch, stream, shape, kernel, x.data.ptr, y.data.ptr)
    return (
        x,
        partial(context.plan, fusefft.fft, x, out=y),
        Implementation("launch", launch, core.__version__),
    )


WORK: dict[str, Callable[[Job, _JobContext], JobSetup]] = {
    "radar": _radar,
    "ptychography": _ptychography,
    "mri": _mri,
    "spectrogram": _spectrogram,
    "convolution": _convolution,
    "call": _call,
    "tensor-call": _call,
    "gradient-call": _call,
    "planned-call": _planned_call,
}

JOBS = (
    Job("radar", (128, 12, 128), 300),
    Job("ptychography", (128, 128), 200),
    Job("mri", (640, 368), 15),
    Job("spectrogram", (480000,), 64),
    Job("convolution", (768, 1024), 64, "bfloat16"),
)
CALLS = tuple(Job(kind, (64,), 1) for kind in ("call", "tensor-call", "planned-call"))
GRADIENT_CALL = Job("gradient-call", (64,), 1)

AGREEMENT = {"single": 1e-5, "bfloat16": 2**-7}
"""How far the two results may differ, as a share of the peak: for bfloat16, one last place."""


def can_run(job: Job | InnerLoop | SingleArray | ChangingShapes, device: Device) -> bool:
    """Return whether the packages that a job needs on this device are installed."""
    uses_torch = isinstance(job, Step) or (isinstance(job, Job) and job.uses_torch)
    if array_library(device) is None or (uses_torch and not is_installed("torch")):
        return False
    if isinstance(job, SingleArray | ChangingShapes):
        return plain_calls.can_run(job, device)
    return job.kind != "planned-call" or (device.dialect == "cuda" and is_installed("cuda.core"))


def _set_up(job: Job, device: Device, threads: int) -> tuple[Any, JobSetup]:
    library = array_library(device)
    if job.uses_torch:
        import torch

        torch.manual_seed(0)
        torch.set_num_threads(threads)
        library = torch
    return library, WORK[job.kind](job, _JobContext(library, device, threads, job.uses_torch))


def ours(job: Job, device: Device, threads: int, effort: str) -> Implementation:
    """Plan our side of a job."""
    _, (_, make, _) = _set_up(job, device, threads)
    return make(effort=effort)


def comparison(job: Job, device: Device, settings: TimingSettings) -> Comparison:
    """Plan and run both sides of a job, and check that their results agree."""
    library, (source, make, peer) = _set_up(job, device, settings.threads)
    wanted = footprint.first_run(peer, device, footprint.settled_free_bytes(device))
    if wanted is None:  # a bare launch computes nothing
        wanted = library.fft.fft(source)
    own = {}
    for effort in settings.efforts:
        free = footprint.settled_free_bytes(device)
        own[effort] = implementation = make(effort=effort)
        share = disagreement(library, footprint.first_run(implementation, device, free), wanted)
        if share > AGREEMENT[job.precision]:
            implementation.failure = f"it differs from {peer.library} by {share:.2e} of the peak"
    return Comparison(own, [peer], copier(device, source.nbytes + wanted.nbytes))
