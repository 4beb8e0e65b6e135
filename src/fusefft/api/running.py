"""Runs a prepared call: picks the stream, allocates, stages host arrays, and launches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, cast

from fusefft.api.arrays import numpy_arrays
from fusefft.api.arrays.library import place_name
from fusefft.api.arrays.operands import Operand
from fusefft.api.call import Call, announce_write
from fusefft.api.environment import default_workers
from fusefft.api.preparing import Prepared
from fusefft.api.staging import Staged, is_staged
from fusefft.api.views import Pairs
from fusefft.engine.executable import Executable, check_range, fitting_factor
from fusefft.ir.names import SCALE, SOURCE, TARGET, imag_name, parameter_name
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.model.problem import Overflow
from fusefft.runtime.device import Accelerator, Address, Device, Stream


def run(
    prepared: Prepared,
    call: Call,
    scale: float,
    workers: int | None,
    stream: Stream = None,
    workspace: Operand | None = None,
) -> tuple[Any, float]:
    """The new result if the call has no target, and the factor that scale="auto" applied."""
    operands = call.operands
    scratch = None
    if workspace is not None:
        if not holds_workspace(prepared.device, workspace):
            place = place_name(workspace.form.place)
            raise ValueError(f"workspace lies on {place}, but the plan on {prepared.device}")
        scratch = workspace_address(workspace, prepared.workspace_bytes, operands)
        operands.append(workspace)
    residents = [operand for operand in operands if operand.form.place is not None]
    workers = 1 if prepared.is_serial else workers or default_workers()
    device = prepared.device
    try:
        with ordered(device, residents, stream) if residents else nullcontext(stream) as queue:
            result, target = _target(prepared, call, queue)
            if prepared.executable is None:
                return result, 1.0
            if scratch is None and prepared.workspace_bytes:
                _owner, scratch = _scratch(prepared, residents, queue)
            factor = _launch(prepared, call, target, scale, workers, queue, scratch)
            if result is not None and target.form.place is not None:
                library = target.form.library
                library.release(library.adopt(target.arrays[0], queue), device, queue)
            return result, factor
    except MemoryError as error:
        raise prepared.out_of_memory() from error


@contextmanager
def ordered(device: Device, residents: Sequence[Operand], named: Stream) -> Iterator[Stream]:
    """The stream on which work follows what these arrays wait for, and precedes their later use.

    That is the first one's stream, unless the user `named` one. A named stream replaces a library's
    current stream, but still waits for a stream or queue that belongs to an array.
    """
    arrays = [(operand.form.library, array) for operand in residents for array in operand.arrays]
    library, first = arrays[0]
    stream = library.stream(first) if named is None else named
    others = {owner.stream(a) for owner, a in arrays if named is None or not owner.is_direct}
    others.discard(stream)
    accelerator = cast(Accelerator, device)
    for other in others:
        accelerator.wait(accelerator.mark(other), stream)
    for owner, array in arrays:
        owner.acquire(array, stream)
    try:
        with nullcontext() if named is None else library.using(first, stream):
            yield stream
    finally:
        for other in others:
            accelerator.wait(accelerator.mark(stream), other)
        for owner, array in arrays:
            owner.release(array, device, stream)


def _target(prepared: Prepared, call: Call, stream: Stream) -> tuple[Any, Operand]:
    """The new result, unless the call has an `out`, and where to write."""
    if call.target is not None:
        return None, call.target
    assert prepared.allocate is not None
    array, address = prepared.allocate(call.lead.arrays[0], stream)
    form = prepared.result
    return Pairs(array) if form.is_view else array, Operand(form, (array,), (address,))


def _scratch(prepared: Prepared, residents: list[Operand], stream: Stream) -> tuple[Any, Address]:
    nbytes = prepared.workspace_bytes
    if residents:
        return residents[0].form.library.scratch(nbytes, residents[0].arrays[0], stream)
    if prepared.device.limits.is_cpu:
        return numpy_arrays.LIBRARY.scratch(nbytes, None, None)
    memory = prepared.device.allocate(nbytes, stream)
    return memory, memory.address


def _launch(
    prepared: Prepared,
    call: Call,
    target: Operand,
    scale: float,
    workers: int,
    stream: Stream,
    scratch: Address,
) -> float:
    device, specification = prepared.device, prepared.specification
    twins: list[Staged] = []

    def named(name: str, operand: Operand, is_read: bool = True) -> dict[str, Address]:
        addresses: Sequence[Address] = operand.addresses
        if is_staged(operand.form, device):
            twins.append(Staged(operand, device, stream))
            if is_read:
                twins[-1].upload()
            addresses = twins[-1].addresses
        return dict(zip((name, imag_name(name)), addresses, strict=False))

    values = {SCALE: scale * specification.geometry.factor, **call.numbers}
    for slot, array in call.arrays.items():
        values.update(named(parameter_name(slot), array))
    own_scratch = scratch + prepared.reserved if prepared.reserved else scratch
    if specification.convolution is not None:
        assert prepared.spectrum is not None
        signal = specification.convolution.signal
        values.update(named(SOURCE, call.sources[signal]))
        first = {**named(SOURCE, call.sources[1 - signal]), TARGET: scratch}
        prepared.spectrum.run(first, own_scratch, stream, workers)
        values[parameter_name(specification.slot_count)] = scratch
    elif prepared.reserved:
        device.zero(scratch, WIDEST_ACCESS, stream)
        values[SOURCE] = scratch
    else:
        values.update(named(SOURCE, call.sources[0]))
    values.update(named(TARGET, target, is_read=False))
    assert prepared.executable is not None
    if call.target is not None:
        announce_write(target)
    factor = run_checked(prepared.executable, values, own_scratch, stream, workers)
    if is_staged(target.form, device):
        twins[-1].download()
    return factor


def run_checked(executable: Executable, values: dict[str, Any], *where: Any) -> float:
    """Run, deal with overflow, and return the factor that scale="auto" applied."""
    problem = executable.problem
    if problem.overflow is Overflow.IGNORE:
        executable.run(values, *where)
        return 1.0
    largest = executable.run_to_peak(values, *where)
    if problem.overflow is Overflow.RAISE:
        check_range(problem, largest)
        return 1.0
    factor = fitting_factor(problem, largest)
    executable.store_with_gain(values, factor, *where[1:])
    return factor


def holds_workspace(device: Device, workspace: Operand) -> bool:
    return workspace.form.place is (None if device.limits.is_cpu else device)


def workspace_address(workspace: Operand, needed: int, operands: Sequence[Operand]) -> Address:
    """The first aligned address in a user's workspace, once that is seen to be fit for the call."""
    form = workspace.form
    plane = form.planes[0]
    if form.is_view or plane.low or plane.high != plane.nbytes or form.overlaps_itself:
        raise ValueError("workspace must be one contiguous array")
    if not form.library.is_writable(workspace.arrays[0]):
        raise ValueError("workspace is read-only")
    if not needed:
        return None
    skipped = -workspace.placed[0][1] % WIDEST_ACCESS
    if plane.nbytes < needed + skipped:
        reason = f", as it starts {skipped} short of an aligned address" if skipped else ""
        raise ValueError(
            f"workspace has {plane.nbytes} bytes, but this call needs {needed + skipped}{reason}"
        )
    if any(map(workspace.meets, operands)):
        raise ValueError("workspace overlaps an input, a parameter or out")
    return workspace.addresses[0] + skipped
