"""Tests a device, its driver and its compiler with one small kernel, before their first use.

A pass is remembered in the disk cache. A failure is not, since its cause may go away.
"""

from __future__ import annotations

import json
import weakref
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from fusefft.engine.fingerprint import generator_digest
from fusefft.ir.integer import int_variable
from fusefft.ir.memory import Buffer, Space, Write, load_real
from fusefft.ir.names import SOURCE, TARGET
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import BLOCK, THREAD, TILE, Barrier, Evaluate, Kernel, Statement, Store
from fusefft.model.limits import Limits
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary, Device, Entry, WrongResultError, with_allowed_threads

_THREADS = 64

_CPU_ROUTINE = """
declare {v} @llvm.fmuladd.v{lanes}f32({v}, {v}, {v})
declare double @atan2(double, double)
define void @self_test(i64 %block, ptr %vector, ptr %angle) {{
  %x = load {v}, ptr %vector, align 4
  %reversed = shufflevector {v} %x, {v} poison, <{lanes} x i32> <{backwards}>
  %y = call {v} @llvm.fmuladd.v{lanes}f32({v} %x, {v} %x, {v} %reversed)
  store {v} %y, ptr %vector, align 4
  %slope = load double, ptr %angle
  %result = call double @atan2(double %slope, double 1.0)
  store double %result, ptr %angle
  ret void
}}"""


class Capabilities(NamedTuple):
    """What the self-test found out.

    Attributes:
        needs_safe_code: The compiler gets ordinary kernels wrong, and their safe form right.
        most_threads: The most threads that the driver allows even a small kernel, if that is
            fewer than the device claims.
        can_run: Whether it is there to be tried at all.
    """

    needs_safe_code: bool = False
    most_threads: int | None = None
    can_run: bool = True


_passed: weakref.WeakKeyDictionary[Device, Capabilities] = weakref.WeakKeyDictionary()


def driver_key(device: Device) -> list[str]:
    """Identify a device with its driver and compiler, for what is remembered about them."""
    return [generator_digest(), device.dialect, device.model, *device.facts().values()]


def assume(device: Any, capabilities: Capabilities) -> None:
    """Take a device for tested, since it is not present."""
    _passed[device] = capabilities


def require(device: Device) -> Capabilities:
    """Run the self-test unless it has passed before, and raise DeviceError if it fails."""
    found = _passed.get(device)
    if found is None:
        key = ["self-test", *driver_key(device)]
        kept = disk_cache.fetch(key, lambda: Binary(json.dumps(run(device)).encode()))
        found = Capabilities(*json.loads(kept.code))
        if found.most_threads and found.most_threads < device.limits.block_threads:
            cast(Any, device).limits = replace(device.limits, block_threads=found.most_threads)
        _passed[device] = found
    return found


def run(device: Device) -> Capabilities:
    """Run the self-test now, whatever is remembered of it."""
    return _test_cpu(device) if device.limits.is_cpu else _test_gpu(device)


def _test_cpu(device: Device) -> Capabilities:
    """Try the widest vectors, and a call into the C library."""
    lanes = device.limits.vector_bytes // 4
    backwards = ", ".join(f"i32 {lane}" for lane in reversed(range(lanes)))
    source = _CPU_ROUTINE.format(v=f"<{lanes} x float>", lanes=lanes, backwards=backwards)
    vector, angle = np.arange(lanes, dtype=np.float32), np.ones(1)
    wanted = vector * vector + vector[::-1]
    launch = device.load(device.compile(source), Entry("self_test", "PP"))
    launch(1, [vector.ctypes.data, angle.ctypes.data], None)
    if not (np.array_equal(vector, wanted) and abs(angle[0] - np.pi / 4) < 1e-15):
        raise WrongResultError(str(device), "the self-test gets simple arithmetic wrong")
    return Capabilities()


def _test_gpu(device: Device) -> Capabilities:
    from fusefft.engine import kernel_check  # a first CPU call need not wait for it

    claimed = device.limits

    def test(limits: Limits) -> Capabilities:
        kernel = _exchange_kernel(min(_THREADS, limits.block_threads))
        sample = kernel_check.Sample(blocks=2)
        safe = kernel_check.needs_safe_code(kernel, b"", sample, device, "the self-test")
        return Capabilities(safe, None if limits is claimed else limits.block_threads)

    return with_allowed_threads(claimed, test)


def _exchange_kernel(threads: int) -> Kernel:
    """Make a kernel whose threads rotate complex numbers, and swap them through the tile."""
    thread = int_variable(THREAD, 0, threads - 1)
    place = (int_variable(BLOCK, 0, 1) * threads + thread) * 2
    source, target = (Buffer(name, Scalar.FLOAT32, 8) for name in (SOURCE, TARGET))
    tile = Buffer(TILE, Scalar.FLOAT32, 8, Space.SHARED)
    real, imag = load_real(source, place), load_real(source, place + 1)
    body: list[Statement] = []
    for epoch, other in enumerate([threads - 1 - thread, (thread + 37) % threads] * 2, 1):
        real, imag = real * 0.6 - imag * 0.8, real * 0.8 + imag * 0.6
        body += [Store([Write(tile, thread * 2, real), Write(tile, thread * 2 + 1, imag)])]
        real, imag = load_real(tile, other * 2, epoch), load_real(tile, other * 2 + 1, epoch)
        body += [Barrier(), Evaluate([real, imag]), Barrier()]
    body.append(Store([Write(target, place, real), Write(target, place + 1, imag)]))
    return Kernel("self_test", body, Scalar.FLOAT32, threads, shared_bytes=8 * threads)
