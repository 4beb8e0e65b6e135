"""Boxes of any array by way of the host: for `distribute`, `gather` and misplaced parameters.

On the host a box is its bits: unsigned integers, with a last axis for the one or two parts of an
element. That serves every type, including those that NumPy lacks.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fusefft.api.arrays.operands import Operand
from fusefft.api.overlap import planes_of
from fusefft.api.running import ordered
from fusefft.distributed.boxes import Box, Distribution, Shape
from fusefft.distributed.group import ProcessGroup
from fusefft.distributed.regions import Region, same_bytes
from fusefft.distributed.transport import host_array
from fusefft.graph.dtypes import DType
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Accelerator

Bits = np.ndarray[Any, Any]


def new_bits(shape: Shape, element: DType) -> Bits:
    return np.empty((*shape, 2 if element.is_complex else 1), f"u{element.scalar.size}")


def host_dtype(element: DType) -> np.dtype[Any]:
    """The element's own, or else the narrowest of NumPy's that holds it exactly."""
    if element.is_complex:
        return np.dtype(np.complex128 if element.scalar is Scalar.FLOAT64 else np.complex64)
    return np.dtype(np.float32 if element.scalar is Scalar.BFLOAT16 else element.scalar.value)


def values_of(bits: Bits, element: DType) -> np.ndarray[Any, Any]:
    dtype = host_dtype(element)
    if element.scalar is Scalar.BFLOAT16:
        parts = (bits.astype(np.uint32) << 16).view(np.float32)
    else:
        parts = bits.view(element.scalar.value).astype(np.empty(0, dtype).real.dtype, copy=False)
    return parts.view(dtype).reshape(bits.shape[:-1])


def read_into(bits: Bits, operand: Operand, own: Box, box: Box) -> None:
    """The elements in `box` of an operand that holds `own`. It waits for the operand's stream."""
    _, layout, _, _, offsets = Region.of(own, operand.form.layout, 0, None).within(box)
    addresses = [base + offset for base, offset in zip(operand.addresses, offsets, strict=True)]
    device, size, spans = operand.form.place, layout.scalar.size, []
    if device is not None:
        with ordered(device, [operand], None) as stream:
            for number, plane in enumerate(planes_of(layout)):
                spans.append(np.empty(plane.high - plane.low, np.uint8))
                device.download(spans[-1], addresses[number] + plane.low, stream)
                addresses[number] = spans[-1].ctypes.data - plane.low
    if layout.imag_strides is None:
        planes = [(bits, (*layout.strides, layout.imag_offset or 0))]
    else:
        planes = [(bits[..., 0], layout.strides), (bits[..., 1], layout.imag_strides)]
    for (part, strides), address in zip(planes, addresses, strict=True):
        part[...] = host_array(address, part.shape, [size * step for step in strides], size)
    sign = bits.dtype.type(1 << (8 * size - 1))
    if layout.negated:
        bits ^= sign
    if layout.conjugated:
        bits[..., 1] ^= sign


def fill(brick: Operand, box: Box, whole: Operand) -> None:
    """Copies a box of the whole array to a new brick; a block that is in reach, directly."""
    device, element, layout = brick.form.place, brick.form.element, brick.form.layout
    own, origin = Box.whole(whole.form.layout.shape), whole.form.place
    part = Region.of(own, whole.form.layout, 0, None).within(box)
    if (
        device
        and origin
        and same_bytes(part.layout, layout)
        and cast(Accelerator, device).reach(origin)
    ):
        with ordered(origin, [whole], None) as ready, ordered(device, [brick], None) as stream:
            origin.synchronize(ready)
            source = whole.addresses[0] + part.offsets[0]
            cast(Accelerator, device).copy(brick.addresses[0], source, layout.nbytes, stream)
            device.synchronize(stream)
        return
    if device is None:
        shape, size = (*box.shape, 2 if element.is_complex else 1), element.scalar.size
        bits = host_array(brick.addresses[0], shape, [size * s for s in (*layout.strides, 1)], size)
    else:
        bits = new_bits(box.shape, element)
    read_into(bits, whole, own, box)
    if device is not None:
        with ordered(device, [brick], None) as stream:
            device.upload(brick.addresses[0], bits, stream)


class Errand(NamedTuple):
    """The part `box` of a brick is needed on `rank`, for the box that it wants under `key`."""

    key: Any
    rank: int
    brick: int
    box: Box


def errands(
    distribution: Distribution, wanted: Iterable[tuple[Any, int, Box]], rank: int
) -> list[Errand]:
    """Those that start or end on `rank`. All ranks list what is `wanted` in the same order."""
    return [
        Errand(key, asking, brick, shared)
        for key, asking, box in wanted
        for brick in distribution.meeting(box)
        if rank in (asking, distribution.owners[brick].rank)
        if (shared := box.meet(distribution.boxes[brick]))
    ]


def errands_to_all(distribution: Distribution, team: ProcessGroup) -> list[Errand]:
    """Those of this rank, when every rank wants the whole array."""
    return [
        Errand(None, rank, brick, distribution.boxes[brick])
        for brick in distribution.filled
        for rank in (
            range(team.size) if distribution.owners[brick].rank == team.rank else [team.rank]
        )
    ]


class Fetch:
    """Making it does all that can fail on one rank alone, and `complete` is collective."""

    def __init__(
        self,
        team: ProcessGroup,
        distribution: Distribution,
        bricks: Mapping[int, Operand],
        element: DType,
        boxes: Mapping[Any, Box],
        to_do: Sequence[Errand],
    ) -> None:
        self._team = team
        self._found = {key: new_bits(box.shape, element) for key, box in boxes.items()}
        self._sends: list[tuple[Bits, int]] = []
        self._receipts: list[tuple[Bits, int, Bits]] = []
        read: dict[tuple[int, Box], Bits] = {}
        for key, rank, brick, box in to_do:
            own, holder = distribution.boxes[brick], distribution.owners[brick].rank
            if rank != team.rank:
                if (brick, box) not in read:
                    read[brick, box] = new_bits(box.shape, element)
                    read_into(read[brick, box], bricks[brick], own, box)
                self._sends.append((read[brick, box], rank))
                continue
            part = self._found[key][box.slices(boxes[key])]
            if holder == rank:
                read_into(part, bricks[brick], own, box)
            else:
                landing = part if part.flags.c_contiguous else new_bits(box.shape, element)
                self._receipts.append((landing, holder, part))

    def complete(self) -> dict[Any, Bits]:
        team, requests = self._team, []
        for bits, rank, _ in self._receipts:
            requests += team.receive(bits.ctypes.data, bits.nbytes, rank)
        for bits, rank in self._sends:
            requests += team.send(bits.ctypes.data, bits.nbytes, rank)
        team.wait(requests)
        for landing, _, part in self._receipts:
            if landing is not part:
                part[...] = landing
        return self._found
