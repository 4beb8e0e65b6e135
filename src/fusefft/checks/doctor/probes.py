"""The doctor's tests. Each prepares once, and gives a function that can be run again and again."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusefft
from fusefft.checks import reference
from fusefft.checks.device_buffers import DeviceBuffer, to_device
from fusefft.checks.kinds import TransformKind
from fusefft.checks.operands import Operands
from fusefft.checks.transform import TransformSpec
from fusefft.checks.verify.trial import Trial, library_call, noise
from fusefft.engine import self_test
from fusefft.ir.integer import int_variable
from fusefft.ir.memory import Buffer, Space, Write, load_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import BLOCK, THREAD, TILE, Barrier, Evaluate, Kernel, Statement, Store
from fusefft.model.limits import Limits
from fusefft.render.c import render
from fusefft.runtime import discovery
from fusefft.runtime.device import Device, Entry


@dataclass(frozen=True)
class ProbeResult:
    """One run: a digest of every bit that came back, what was wrong, and what else to tell."""

    digest: bytes
    fault: str = ""
    note: str = ""


Probe = Callable[[], ProbeResult]


def _digest(array: NDArray[Any]) -> bytes:
    return hashlib.sha256(array.data).digest()


def _matched(found: NDArray[Any], wanted: NDArray[Any], what: str) -> ProbeResult:
    wrong = np.count_nonzero((found != wanted) & ~(np.isnan(found) & np.isnan(wanted)))
    return ProbeResult(_digest(found), f"{wrong} of {found.size} {what} are wrong" if wrong else "")


def first_use(device: Device) -> Probe:
    """Run the self-test that every device passes before its first transform."""

    def run() -> ProbeResult:
        found = self_test.run(device)
        note = "the compiler gets ordinary kernels wrong, so their safe form is used"
        return ProbeResult(b"", note=note if found.needs_safe_code else "")

    return run


def memory(device: Device, nbytes: int) -> Probe:
    """Write, copy and read a pattern and its complement, so that every bit takes both values."""
    host = discovery.find("cpu")  # which holds the pattern, its complement and what comes back
    room = min(device.free_bytes() // 4, host.free_bytes() // 8, device.limits.largest_buffer)
    count = min(nbytes // 2, room) // 8
    if not count:
        raise MemoryError("no memory is free to be tested")
    first, second = DeviceBuffer(device, 8 * count), DeviceBuffer(device, 8 * count)
    pattern = np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)

    def run() -> ProbeResult:
        found, wrong = np.empty_like(pattern), 0
        for words in (pattern, ~pattern):
            first.write(words)
            second.copy_from(first, first.nbytes)
            second.read(found)
            wrong += int(np.count_nonzero(found != words))
        return ProbeResult(_digest(found), f"{wrong} words came back changed" if wrong else "")

    return run


def transform(device: Device, lengths: tuple[int, int], in_place: bool, ones: bool) -> Probe:
    """Transform noise, or ones, whose answer is exactly one peak. Outputs start as NaN."""
    case = TransformSpec(TransformKind.FORWARD, lengths, in_place=in_place)
    operands = Operands(case, device)
    work = library_call(case, operands, device)
    trial = Trial(case, operands, (lambda shape: 1) if ones else noise(case, 0))
    known: dict[bytes, ProbeResult] = {}

    def judged(outputs: list[Any]) -> str:
        if faults := trial.memory_faults(outputs):
            return faults[0]
        if ones:
            parts = operands.targets[0].storage.parts(outputs[0].view(np.float32))
            peak = math.prod(lengths)
            is_right = all(p[0, 0, 0] == peak and np.count_nonzero(p) == 1 for p in parts)
            return "" if is_right else "the result is not exactly one peak"
        deviation = reference.Deviation()
        trial.compare(outputs, deviation, np.fft)
        error = deviation.relative_l2
        return f"the error is {error:.3g}" if error > reference.gate(case) else ""

    def run() -> ProbeResult:
        outputs = trial.run(work)
        if (digest := _digest(outputs[0])) not in known:
            known[digest] = ProbeResult(digest, judged(outputs))
        return known[digest]

    return run


def _converted(device: Device, values: NDArray[Any], dtype: type[np.floating[Any]]) -> NDArray[Any]:
    """Convert on the device, by a transform along no axis."""
    result = np.zeros(values.shape, dtype)
    block = DeviceBuffer(device, result.nbytes)
    block.write(result)
    out = block.view(result.shape, dtype, result.strides)
    fusefft.dctn(to_device(values, device), axes=(), out=out, on_overflow="ignore")
    block.read(result)
    return result


def half_conversions(device: Device) -> Probe:
    """Widen every float16, and narrow every tie between two with its two neighbours."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    steps = np.append(halves[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (steps[:-1] + steps[1:]) / 2
    singles = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    singles = np.concatenate([singles, -singles])
    with np.errstate(over="ignore", invalid="ignore"):
        wanted = np.concatenate([halves, singles.astype(np.float16)]).astype(np.float32)

    def run() -> ProbeResult:
        found = _converted(device, halves, np.float32), _converted(device, singles, np.float16)
        return _matched(np.concatenate(found), wanted, "conversions")

    return run


def reductions(device: Device) -> Probe:
    """Find the extremes of rows of one sign, where a zero from an idle lane would show."""
    ramps = [np.arange(2, count + 2, dtype=np.float16) for count in (1, 31, 33, 63, 65)]
    rows = [sign * ramp for ramp in ramps for sign in (1, -1)]
    rows.append(np.append(rows[-1][1:], np.float16("nan")))
    wanted = np.array([(row.min(), row.max()) for row in rows], float)
    arrays = [to_device(row, device) for row in rows]
    return lambda: _matched(np.array(list(map(fusefft.value_range, arrays))), wanted, "extremes")


def barriers(device: Device) -> Probe:
    """Have the threads of many blocks pass values round through on-chip memory."""
    safe = self_test.require(device).needs_safe_code
    threads, blocks, rounds = min(device.limits.block_threads, 256), 8 * device.limits.cores, 8
    thread = int_variable(THREAD, 0, threads - 1)
    place = int_variable(BLOCK, 0, blocks - 1) * threads + thread
    data, tile = Buffer("data", Scalar.FLOAT32, 4), Buffer(TILE, Scalar.FLOAT32, 4, Space.SHARED)
    start = np.arange(blocks * threads, dtype=np.float32).reshape(blocks, threads)
    value, wanted = load_real(data, place), start
    body: list[Statement] = []
    for turn in range(rounds):
        shift = 37 * (turn + 1)
        body += [Store([Write(tile, thread, value)]), Barrier()]
        value = load_real(tile, (thread + shift) % threads, epoch=turn + 1)
        body += [Evaluate([value]), Barrier()]
        wanted = np.roll(wanted, -shift, axis=1)
    body.append(Store([Write(data, place, value)]))
    kernel = Kernel("barriers", body, Scalar.FLOAT32, threads, shared_bytes=4 * threads)
    source = render(kernel, device.dialect, safe)
    entry = Entry(kernel.name, source.signature, threads, kernel.shared_bytes)
    launch = device.load(device.compile(source.text), entry)
    block = DeviceBuffer(device, start.nbytes)

    def run() -> ProbeResult:
        found = np.empty_like(start)
        block.write(start)
        launch(blocks, [block.address], None)
        block.read(found)
        # A lost barrier is a race, and wrong in a new way each time: all those count as one result.
        fault = _matched(found, wanted, "exchanged values").fault
        return ProbeResult(bytes(bool(fault)), fault)

    return run


def probes_for(
    limits: Limits, memory_bytes: int, side: int
) -> dict[str, Callable[[Device], Probe]]:
    """List by name what prepares each test that suits the device. `side` is a power of two."""
    square, oblong = (side, side), (side // 2, 3 * side // 2)
    probes: dict[str, Callable[[Device], Probe]] = {
        "memory": partial(memory, nbytes=memory_bytes),
        "self-test": first_use,
        "ones in place": partial(transform, lengths=square, in_place=True, ones=True),
        "noise in place": partial(transform, lengths=square, in_place=True, ones=False),
        "noise into poison": partial(transform, lengths=oblong, in_place=False, ones=False),
        "half conversions": half_conversions,
    }
    if not limits.is_cpu:  # the CPU's kernels have no subgroups and no barriers
        probes |= {"reductions": reductions, "barriers": barriers}
    return probes
