"""Runs a loop in fusefft and in its peers, and notes each one's first call and peak memory."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import fusefft
from fusefft.checks.benchmark import footprint
from fusefft.checks.benchmark.comparison import OURS, Implementation, tuning_records
from fusefft.checks.benchmark.loops import InnerLoop
from fusefft.checks.device_buffers import array_library, device_ordinal
from fusefft.checks.installed import is_installed, own_version
from fusefft.runtime.device import Device


def parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def wait(result: Any, device: Device) -> None:
    """Wait for the default stream, and for JAX, which has a stream of its own."""
    for part in parts(result):
        if hasattr(part, "block_until_ready"):
            part.block_until_ready()
    device.synchronize()


def namespace(library: Any, **own: Any) -> Any:
    """Return the `xp` of NumPy or CuPy, or of another library given its `own` functions."""

    def frames(x: Any, length: int, hop: int) -> Any:
        if library is np:
            return np.lib.stride_tricks.sliding_window_view(x, length, axis=1)[:, ::hop]
        shape = len(x), (x.shape[1] - length) // hop + 1, length
        strides = x.strides[0], hop * x.itemsize, x.itemsize  # CuPy's sliding view would wait
        return library.lib.stride_tricks.as_strided(x, shape, strides)

    added = {"fft": library.fft, "frames": frames, "astype": lambda x, dtype: x.astype(dtype)}
    return SimpleNamespace(**vars(library) | added | own)


def fused(loop: InnerLoop, **options: Any) -> Any:
    return fusefft.fuse(partial(loop.function, namespace(np)), **options)


def first_call(name: str, version: str, run: Callable[[], Any], device: Device) -> Implementation:
    device.synchronize()
    start = time.perf_counter()
    wait(run(), device)
    return Implementation(name, run, version, plan_seconds=time.perf_counter() - start)


def _pooled(name: str, version: str, run: Callable[[], Any], device: Device) -> Implementation:
    """Start a library that takes its memory from NumPy or CuPy."""
    if device.limits.is_cpu:
        implementation = first_call(name, version, run, device)
        implementation.peak_bytes = footprint.traced(run)[1]
        return implementation
    cupy = array_library(device)
    cupy.fft.config.get_plan_cache().clear()  # so that cuFFT's work areas count
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        implementation = first_call(name, version, run, device)
    implementation.peak_bytes = pool.total_bytes()
    return implementation


def ours(
    loop: InnerLoop, arguments: Sequence[Any], device: Device, effort: str, threads: int
) -> Implementation:
    function = fused(loop, effort=effort, workers=threads if device.limits.is_cpu else None)
    with tuning_records(effort):
        own = _pooled(OURS, own_version(), partial(function, *arguments), device)
        plan = fusefft.plan(function, *arguments)
    own.passes, own.workspace_bytes = plan.passes, plan.workspace_bytes
    if device.limits.is_cpu:  # the host's scratch outlives a call, and so was not traced
        own.peak_bytes = plan.workspace_bytes + sum(part.nbytes for part in parts(own.run()))
    return own


def _plain(loop: InnerLoop, arguments: Sequence[Any], device: Device) -> Implementation:
    library = array_library(device)
    run = partial(loop.function, namespace(library), *arguments)
    return _pooled(library.__name__, library.__version__, run, device)


def torch_namespace() -> Any:
    import torch

    return namespace(torch, astype=lambda x, to: x.to(to), frames=lambda x, *by: x.unfold(1, *by))


def with_tensors(name: str, run: Callable[[], Any], device: Device) -> Implementation:
    """Start a library that takes its memory from PyTorch."""
    import torch

    implementation = first_call(name, str(torch.__version__), run, device)
    if not device.limits.is_cpu:
        place = device_ordinal(device)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(place)
        before = torch.cuda.memory_allocated(place)
        run()
        implementation.peak_bytes = torch.cuda.max_memory_allocated(place) - before
    return implementation


def _torch(
    loop: InnerLoop, arguments: Sequence[Any], device: Device, compiled: bool
) -> Implementation:
    import torch.utils.dlpack

    function: Callable[..., Any] = partial(loop.function, torch_namespace())
    if compiled:
        torch.compiler.reset()  # past eight functions, it would fall back to eager mode
        function = torch.compile(function, dynamic=False)
    run = partial(function, *map(torch.utils.dlpack.from_dlpack, arguments))
    return with_tensors("torch.compile" if compiled else "torch", run, device)


def _jax(loop: InnerLoop, arguments: Sequence[Any], device: Device) -> Implementation:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    def frames(x: Any, length: int, hop: int) -> Any:
        """JAX has no strided views, and this is faster than a gather."""
        hops, count = x.reshape(len(x), -1, hop), (x.shape[1] - length) // hop + 1
        pieces = [hops[:, n : n + count, : length - n * hop] for n in range(-(-length // hop))]
        return jax.numpy.concatenate(pieces, axis=2)

    jax.config.update("jax_enable_x64", loop.precision == "double")
    arrays = [jax.numpy.from_dlpack(array) for array in arguments]
    function = jax.jit(partial(loop.function, namespace(jax.numpy, frames=frames)))
    implementation = first_call("jax.jit", jax.__version__, partial(function, *arrays), device)
    if memory := function.lower(*arrays).compile().memory_analysis():
        implementation.peak_bytes = memory.temp_size_in_bytes + memory.output_size_in_bytes
    return implementation


PEERS: dict[str, Callable[[InnerLoop, Sequence[Any], Device], Implementation]] = {
    "numpy": _plain,
    "cupy": _plain,
    "torch": partial(_torch, compiled=False),
    "torch.compile": partial(_torch, compiled=True),
    "jax.jit": _jax,
}


def peers(loop: InnerLoop, arguments: Sequence[Any], device: Device) -> list[Implementation]:
    on_gpus = "cupy", "torch", "torch.compile", "jax.jit"
    names = ("numpy", "jax.jit") if device.limits.is_cpu else on_gpus
    return started({name: partial(PEERS[name], loop, arguments, device) for name in names})


def started(starters: Mapping[str, Callable[[], Implementation]]) -> list[Implementation]:
    """Start each peer that is installed. One that raises is listed as failed."""
    running = []
    for name, start in starters.items():
        try:
            if is_installed(name.partition(".")[0]):
                running.append(start())
        except Exception as error:
            running.append(Implementation(name, lambda: None, failure=f"{error!r:.300}"))
    return running
