"""Moves boxes of any array by way of the host, for `distribute`, `gather` and parameters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from fusefft.arrays.host_copies import Bits, new_bits, read_bits, to_host, values_of
from fusefft.arrays.operands import Operand
from fusefft.arrays.streams import ordered
from fusefft.distributed.boxes import Box, Distribution
from fusefft.distributed.group import ProcessGroup
from fusefft.distributed.regions import Region, same_bytes
from fusefft.graph.dtypes import DType
from fusefft.runtime.device import Accelerator
from fusefft.runtime.host import array_at
from fusefft.sharded.operands import DistributedOperand


def read_into(bits: Bits, operand: Operand, own: Box, box: Box) -> None:
    """Copy the elements in `box` of an operand that holds `own`."""
    region = Region.of(own, operand.spec.layout, 0, None).within(box)
    read_bits(bits, operand, region.layout, region.offsets)


def fill(brick: Operand, box: Box, whole: Operand) -> None:
    """Copy a box of the whole array to a new brick, directly if it is a block within reach."""
    device, dtype, layout = brick.spec.device, brick.spec.dtype, brick.spec.layout
    own, origin = Box.whole(whole.spec.layout.shape), whole.spec.device
    part = Region.of(own, whole.spec.layout, 0, None).within(box)
    accelerator = cast(Accelerator, device)
    if device and origin and same_bytes(part.layout, layout) and accelerator.reach(origin):
        with ordered(origin, [whole], None) as ready, ordered(device, [brick], None) as stream:
            origin.synchronize(ready)
            source = whole.addresses[0] + part.offsets[0]
            accelerator.copy(brick.addresses[0], source, layout.nbytes, stream)
            device.synchronize(stream)
        return
    if device is None:
        shape, size = (*box.shape, 2 if dtype.is_complex else 1), dtype.scalar.size
        strides = [size * step for step in (*layout.strides, 1)]
        bits = array_at(brick.addresses[0], shape, strides, f"u{size}")
    else:
        bits = new_bits(box.shape, dtype)
    read_into(bits, whole, own, box)
    if device is not None:
        with ordered(device, [brick], None) as stream:
            device.upload(brick.addresses[0], bits, stream)


class BoxTransfer(NamedTuple):
    """The part `box` of a brick, which `rank` needs for the box that it wants under `key`."""

    key: Any
    rank: int
    brick: int
    box: Box


def transfers(
    distribution: Distribution, wanted: Iterable[tuple[Any, int, Box]], rank: int
) -> list[BoxTransfer]:
    """List those that start or end on `rank`. All ranks give what is `wanted` in one order."""
    return [
        BoxTransfer(key, asking, brick, shared)
        for key, asking, box in wanted
        for brick in distribution.meeting(box)
        if rank in (asking, distribution.owners[brick].rank)
        if (shared := box.meet(distribution.boxes[brick]))
    ]


class Fetch:
    """Transfers under way. All that can fail on one rank is done before `complete`."""

    def __init__(
        self,
        group: ProcessGroup,
        distribution: Distribution,
        bricks: Mapping[int, Operand],
        dtype: DType,
        boxes: Mapping[Any, Box],
        to_do: Sequence[BoxTransfer],
    ) -> None:
        self._group = group
        self._found = {key: new_bits(box.shape, dtype) for key, box in boxes.items()}
        self._sends: list[tuple[Bits, int]] = []
        self._receipts: list[tuple[Bits, int, Bits]] = []
        read: dict[tuple[int, Box], Bits] = {}
        for key, rank, brick, box in to_do:
            own, holder = distribution.boxes[brick], distribution.owners[brick].rank
            if rank != group.rank:
                if (brick, box) not in read:
                    read[brick, box] = new_bits(box.shape, dtype)
                    read_into(read[brick, box], bricks[brick], own, box)
                self._sends.append((read[brick, box], rank))
                continue
            part = self._found[key][box.slices(boxes[key])]
            if holder == rank:
                read_into(part, bricks[brick], own, box)
            else:
                landing = part if part.flags.c_contiguous else new_bits(box.shape, dtype)
                self._receipts.append((landing, holder, part))

    def complete(self) -> dict[Any, Bits]:
        group, requests = self._group, []
        for bits, rank, _ in self._receipts:
            requests += group.receive(bits.ctypes.data, bits.nbytes, rank)
        for bits, rank in self._sends:
            requests += group.send(bits.ctypes.data, bits.nbytes, rank)
        group.wait(requests)
        for landing, _, part in self._receipts:
            if landing is not part:
                part[...] = landing
        return self._found


def start_gather(array: DistributedOperand) -> Fetch:
    """Begin to bring the whole array to every rank. It will be under the key None."""
    group, distribution, dtype, *_ = array.spec
    whole = {None: Box.whole(distribution.shape)}
    to_do = [
        BoxTransfer(None, rank, brick, distribution.boxes[brick])
        for brick in distribution.filled
        for is_own in [distribution.owners[brick].rank == group.rank]
        for rank in (range(group.size) if is_own else [group.rank])
    ]
    return Fetch(group, distribution, array.bricks, dtype, whole, to_do)


def gather(array: DistributedOperand) -> np.ndarray[Any, Any]:
    """Bring the whole array to every rank of its group."""
    if array.spec.group.size == 1 and len(array.spec.distribution.boxes) == 1:
        return to_host(array.bricks[0])
    return values_of(start_gather(array).complete()[None], array.spec.dtype)
