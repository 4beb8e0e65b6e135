"""Runs a call whose arrays lie on several streams, or have to be copied to the device and back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fusefft.arrays.library import Allocator, ArraySpec
from fusefft.arrays.operands import operand_of
from fusefft.arrays.staging import StagedArray
from fusefft.arrays.streams import ordered
from fusefft.jit.signature import Signature
from fusefft.runtime.device import Address, Device, Stream


def run_indirectly(
    launch: Callable[..., list[Any]],
    signature: Signature,
    arrays: list[Any],
    values: list[Any],
    workers: int | None,
    named: Stream,
) -> list[Any]:
    """Get all the arrays onto one stream of the device, and call `CompiledGraph.launch` there."""
    device, lead = signature.device, arrays[signature.slots[signature.lead].start]
    operands, positions = signature.operands(arrays, values), signature.positions(values)
    copies = {}
    with ordered(device, list(operands.values()), named) as stream:
        for position in signature.staged:
            copies[position] = copy = StagedArray(signature.specs[position], device, stream)
            values[signature.slots[position]] = copy.addresses
            if position in signature.read:
                copy.upload(operands[position].addresses)
        results = launch(arrays, values, workers, stream, positions)
        for number, allocate in enumerate(signature.allocators):
            if isinstance(copy := results[number], StagedArray):
                results[number], address = allocate(lead, None)
                copy.download([address])
            elif signature.results[number].device is not None:
                spec, (array,), _ = operand_of(results[number], stream)
                spec.library.release(array, device, stream)
        for position in signature.written:
            spec, parts, addresses = operands[position]
            if position in copies:
                copies[position].download(addresses)
            for part in parts:
                spec.library.after_write(part)
    return results


def allocators_on_device(signature: Signature) -> list[Allocator]:
    """Have the results that are bound for the host allocated where the kernels can write them."""
    if signature.lead not in signature.staged:
        return signature.allocators
    return [partial(_stage, spec, signature.device) for spec in signature.results]


def _stage(spec: ArraySpec, device: Device, like: Any, stream: Stream) -> tuple[Any, Address]:
    copy = StagedArray(spec, device, stream)
    return copy, copy.addresses[0]
