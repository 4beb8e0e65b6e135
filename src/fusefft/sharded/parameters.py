"""Brings each box of each stage the part of an array parameter that its callbacks read.

A part that lies on the box's device, within one array, is read where it is. Any other is put
together on the host at each call, and copied to the device.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusefft.distributed.boxes import Box
from fusefft.distributed.execution import Addresses
from fusefft.distributed.group import SINGLE_PROCESS, ProcessGroup
from fusefft.distributed.local import ParameterRegion
from fusefft.distributed.regions import Region
from fusefft.distributed.stage import Stage
from fusefft.distributed.transport import DeviceStream
from fusefft.model.layout import Layout
from fusefft.runtime.device import Device, Memory
from fusefft.sharded.operands import DistributedOperand
from fusefft.sharded.transfers import BoxTransfer, Fetch, transfers


class _Part(NamedTuple):
    """A part that is put together on the host. It is also the name of its memory on the device."""

    slot: int
    device: int
    box: Box


class ParameterParts:
    """Says where each part of a parameter is, or comes from. It holds no array.

    Attributes:
        regions: By the numbers of a stage and of a box in it, what that reads in each slot.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        arrays: Mapping[int, DistributedOperand],
        overwritten: frozenset[int],
        devices: Mapping[int, Device],
        rank: int,
    ) -> None:
        """`overwritten` has the slots of the arrays that meet `out`."""
        self.regions: dict[tuple[int, int], dict[int, ParameterRegion]] = {}
        self._fetched: dict[int, dict[_Part, Box]] = {}
        self._transfers: dict[int, list[BoxTransfer]] = {}
        for slot, array in sorted(arrays.items()):
            distribution, is_table = array.spec.distribution, array.spec.is_table
            is_whole = array.spec.group is SINGLE_PROCESS
            wanted: dict[tuple[_Part, int, Box], None] = {}
            for stage_number, stage in enumerate(stages):
                for number in stage.distribution.filled if slot in stage.slots else ():
                    asking, device = stage.distribution.owners[number]
                    if is_whole and asking != rank:
                        continue
                    own = stage.distribution.boxes[number]
                    box = stage.needs(own, distribution.shape, is_table)
                    part, region = _Part(slot, device, box), None
                    if asking == rank:
                        region = None if slot in overwritten else _in_place(array, part, devices)
                        if region is None:
                            self._fetched.setdefault(slot, {})[part] = box
                        layout = Layout.contiguous(box.shape, *array.spec.dtype)
                        held = region or Region.of(box, layout, device, part)
                        by_slot = self.regions.setdefault((stage_number, number), {})
                        by_slot[slot] = ParameterRegion(distribution.shape, is_table, held)
                    if region is None:
                        wanted[part, asking, box] = None
            self._transfers[slot] = transfers(distribution, wanted, rank)

    def begin(
        self,
        group: ProcessGroup,
        arrays: Mapping[int, DistributedOperand],
        streams: Mapping[int, DeviceStream],
    ) -> FetchedParts:
        """Read and allocate on this rank, without communicating."""
        fetches, memories = [], {}
        for slot, to_do in self._transfers.items():
            (_, distribution, dtype, *_), bricks = arrays[slot]
            parts = self._fetched.get(slot, {})
            fetches.append(Fetch(group, distribution, bricks, dtype, parts, to_do))
            for part in parts:
                device, stream = streams[part.device]
                if not device.limits.is_cpu:
                    memories[part] = device.allocate(part.box.size * dtype.size, stream)
        return FetchedParts(fetches, memories)


def _in_place(
    array: DistributedOperand, part: _Part, devices: Mapping[int, Device]
) -> Region | None:
    device = devices[part.device]
    for number, brick in array.bricks.items():
        box = array.spec.distribution.boxes[number]
        is_there = brick.spec.device is (None if device.limits.is_cpu else device)
        if is_there and box.contains(part.box):
            return Region.of(box, brick.spec.layout, part.device, ("parameter", part.slot, number))
    return None


class FetchedParts(NamedTuple):
    """The parts that one call fetches. They live as long as this object does."""

    fetches: list[Fetch]
    memories: dict[_Part, Memory]

    def complete(
        self, arrays: Mapping[int, DistributedOperand], streams: Mapping[int, DeviceStream]
    ) -> Addresses:
        """Exchange the parts with the other ranks, and return their addresses."""
        addresses: Addresses = {
            ("parameter", slot, number): brick.addresses
            for slot, array in arrays.items()
            for number, brick in array.bricks.items()
        }
        for fetch in self.fetches:
            for part, bits in fetch.complete().items():
                if part in self.memories:
                    device, stream = streams[part.device]
                    addresses[part] = [self.memories[part].address]
                    device.upload(addresses[part][0], bits, stream)
                else:
                    addresses[part] = [bits.ctypes.data]
        return addresses
