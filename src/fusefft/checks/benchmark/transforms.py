"""Compares the libraries on one transform. Each gets its own copy of the same random input."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusefft.checks import reference
from fusefft.checks.benchmark import footprint, peers
from fusefft.checks.benchmark.comparison import (
    OURS,
    Comparison,
    Implementation,
    TimingSettings,
    planned,
)
from fusefft.checks.device_buffers import DeviceBuffer, array_library, to_device
from fusefft.checks.kinds import TransformKind
from fusefft.checks.operands import Operands, bare, storages
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

NOISE_VALUES = 4194301
"""The input repeats after so many numbers: a prime, so that no two rows are alike."""

LONGEST_CHECKED_ROW = 1 << 16
"""Where a peer can vouch for the whole result, longer rows get no reference on the host."""

AGREEMENT = 50
"""Accuracy gates by which two libraries' results may differ anywhere, as a share of the peak."""


@cache
def _noise(precision: Precision, amplitude: float, device: Any) -> DeviceBuffer:
    values = np.random.default_rng(0).random(NOISE_VALUES) - 0.5
    values = (amplitude * values).astype(precision.dtype)
    buffer = DeviceBuffer(device, values.nbytes)
    buffer.write(values)
    return buffer


def _fill_with_noise(buffer: DeviceBuffer, precision: Precision, amplitude: float = 1.0) -> None:
    noise = _noise(precision, amplitude, buffer.device)
    for start in range(0, buffer.nbytes, noise.nbytes):
        buffer.copy_from(noise, min(noise.nbytes, buffer.nbytes - start), start)


def _fill(transform: TransformSpec, operands: Operands, device: Device) -> None:
    """Fill the input with noise, and zero the output, so that an unwritten part cannot pass."""
    for brick in operands.targets:
        device.zero(brick.buffer.address, brick.buffer.nbytes // 4 * 4)
    for brick in operands.sources:
        _fill_with_noise(brick.buffer, transform.precision, transform.amplitude)
    if (
        transform.kind is TransformKind.REAL_INVERSE
        and transform == transform.packed
        and transform.lengths[-1] > 2  # or nothing would be left
        and array_library(device)
    ):
        # The peers need a Hermitian spectrum, and only these two planes can spoil one.
        for end in (0,) if transform.lengths[-1] % 2 else (0, -1):
            bare(operands.source)[(slice(None),) * len(transform.lengths) + (end,)] = 0


def ours(
    transform: TransformSpec, operands: Operands, device: Device, threads: int, effort: str
) -> Implementation:
    """Plan our side of a transform, through the public call."""
    function, options = transform.call()
    if arrays := transform.parameters():
        options["params"] = {name: to_device(array, device) for name, array in arrays.items()}
    if transform.precision is Precision.HALF:
        options["on_overflow"] = "ignore"
    return planned(
        function, operands.source, device, threads, effort, out=operands.target, **options
    )


def _rows(transform: TransformSpec) -> list[int]:
    """Pick rows from the first to the last, with enough values for the gate to apply."""
    wanted = -(-reference.FEWEST_VALUES // math.prod(transform.lengths))
    count = min(transform.batch, max(wanted, 2))
    return sorted({(transform.batch - 1) * step // max(1, count - 1) for step in range(count)})


def _error(
    transform: TransformSpec, inputs: dict[int, list[NDArray[Any]]], operands: Operands
) -> reference.Deviation:
    deviation = reference.Deviation()
    for row, parts in inputs.items():
        outputs = operands.targets[0].read_row(row)
        deviation.add(outputs, reference.expected(transform, parts, row))
    return deviation


def disagreement(library: Any, result: Any, other: Any) -> float:
    """Return the largest difference anywhere, as a share of the peak; infinite for a NaN."""
    largest, peak = library.abs(result - other).max(), library.abs(other).max()
    return reference.ratio(largest.item(), peak.item())


def _plan_and_check(
    transform: TransformSpec,
    make: Callable[[Operands], Implementation | None],
    device: Device,
    check_rows: bool,
) -> tuple[Implementation, Operands] | None:
    """Plan, run once, and check some rows against the reference."""
    operands = Operands(transform, device)
    _noise(transform.precision, transform.amplitude, device)  # made now, so as not to count
    free = footprint.settled_free_bytes(device)
    implementation = make(operands)
    if implementation is None:
        return None
    _fill(transform, operands, device)
    inputs = {row: operands.sources[0].read_row(row) for row in _rows(transform) if check_rows}
    result = footprint.first_run(implementation, device, free)
    if implementation.library != OURS:
        peers.deliver(result, bare(operands.target))
    if inputs:
        deviation = _error(transform, inputs, operands)
        implementation.error = deviation.relative_l2
        # The gate is our promise, and holds for many values. A peer need only do the same sums.
        strict = implementation.library == OURS and deviation.values >= reference.FEWEST_VALUES // 2
        allowed = reference.gate(transform) * (1 if strict else AGREEMENT)
        if implementation.error > allowed:
            implementation.failure = f"the error is {implementation.error:.2e}, over {allowed:.2e}"
    return implementation, operands


def _check_room(transform: TransformSpec, device: Device, implementations: int) -> None:
    """Refuse arrays too large for the host, which would promise them and then kill us."""
    each = sum(storage.nbytes for side in (False, True) for storage in storages(transform, side))
    needed, free = (implementations + 1) * each, discovery.find("cpu").free_bytes()
    if not discovery.is_gpu(device) and needed > free:
        raise MemoryError(f"the libraries' arrays need {needed} bytes; {free} are free")


def comparison(transform: TransformSpec, device: Device, settings: TimingSettings) -> Comparison:
    """Plan, run and check every library's side of a transform."""
    installed = peers.installed(device) if settings.compare else {}
    _check_room(transform, device, len(installed) + len(settings.efforts))
    packed, others, own = transform.packed, [], {}
    is_short = math.prod(transform.lengths) <= LONGEST_CHECKED_ROW
    trusted: Any = None
    for name, peer in installed.items():

        def make(operands: Operands, peer: peers.Peer = peer) -> Implementation | None:
            return peer(packed, bare(operands.source), bare(operands.target), settings.threads)

        try:
            entry = _plan_and_check(packed, make, device, is_short)
        except (RuntimeError, ValueError, MemoryError) as error:
            entry = None
            others.append(Implementation(name, lambda: None, failure=repr(error)))
        if entry:
            others.append(entry[0])
            if trusted is None and transform == packed and not entry[0].failure:
                trusted = name, bare(entry[1].target)

    for effort in settings.efforts:
        make_ours = partial(ours, transform, device=device, threads=settings.threads, effort=effort)
        entry = _plan_and_check(transform, make_ours, device, is_short or trusted is None)
        assert entry
        own[effort], operands = entry
        if trusted is not None:
            share = disagreement(array_library(device), bare(operands.target), trusted[1])
            if share > AGREEMENT * reference.gate(transform):
                own[effort].failure = f"it differs from {trusted[0]} by {share:.2e} of the peak"
    return Comparison(own, others, copier(device, transform.nbytes(False) + transform.nbytes(True)))


def copier(device: Device, nbytes: int) -> Callable[[], object]:
    """Return a copy that moves `nbytes`, read and written together."""
    size = -(-nbytes // 32) * 16
    source, target = DeviceBuffer(device, size), DeviceBuffer(device, size)
    _fill_with_noise(source, Precision.SINGLE)
    return partial(target.copy_from, source, size)
