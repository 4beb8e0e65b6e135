"""Chooses the stream for work on a call's arrays, and orders it with their other streams."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, cast

from fusefft.arrays.gpus import stream_handle
from fusefft.arrays.operands import Operand
from fusefft.runtime.device import Accelerator, Device, Stream


def stream_on(device: Device, stream: Any) -> Stream:
    """Check the stream that a user gave to a plan, and return the back end's handle of it."""
    if device.dialect in ("cuda", "hip"):
        return stream_handle(stream)
    if device.dialect == "opencl":
        from fusefft.arrays.opencl_arrays import checked_queue

        return checked_queue(stream, device)
    raise ValueError("a plan for the CPU takes no stream")


def is_capturing(device: Device, stream: Stream) -> bool:
    return stream is not None and cast(Accelerator, device).is_capturing(stream)


@contextmanager
def ordered(device: Device, operands: Sequence[Operand], named: Stream) -> Iterator[Stream]:
    """Give a stream whose work follows what these arrays wait for, and precedes their later use.

    That is the stream of the first array on the device, unless the user `named` one. A named stream
    replaces a library's current stream, but still waits for one that belongs to an array.
    """
    arrays = [(o.spec.library, array) for o in operands if o.spec.device for array in o.arrays]
    if not arrays:
        yield named
        return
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
