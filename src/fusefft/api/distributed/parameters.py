"""Brings each box of each stage the part of an array parameter that its callbacks read.

A part that lies on the box's device, within one array, is read where it is. Any other is put
together on the host at each call, and copied to the device.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusefft.api.arrays.operands import Operand
from fusefft.api.distributed.arrays import DistributedArray
from fusefft.api.distributed.hosting import Errand, Fetch, errands
from fusefft.api.distributed.placing import number_of
from fusefft.api.distributed.spreads import Held, Spread, held
from fusefft.api.parameters import Parameter as Given
from fusefft.api.parameters import parameters_of
from fusefft.api.views import Table
from fusefft.distributed.boxes import Box, Distribution, Site
from fusefft.distributed.execution import Addresses
from fusefft.distributed.group import SINGLE_PROCESS, ProcessGroup
from fusefft.distributed.local import ParameterRegion
from fusefft.distributed.regions import Region
from fusefft.distributed.stage import Stage
from fusefft.distributed.transport import DeviceStream
from fusefft.ir.tracing import ParameterType
from fusefft.model.layout import Layout
from fusefft.runtime.device import Device, Memory


def given_parameters(params: Any, team: ProcessGroup, adopt: Any) -> dict[str, Given]:
    """As for a plain call, but the value of an array is a Held: a whole one is a single brick."""
    found, plain = {}, params
    if isinstance(params, Mapping):
        plain = dict(params)
        for name, value in params.items():
            array = value.array if isinstance(value, Table) else value
            if isinstance(array, DistributedArray):
                del plain[name]
                bricks = held(array, adopt)
                if bricks.spread.team is not team:
                    raise ValueError(f"the parameter {name!r} has another communicator than x")
                kind = ParameterType(*bricks.spread.element, array.shape, isinstance(value, Table))
                found[name] = Given(kind, bricks)
    for name, (kind, value) in parameters_of(plain).items():
        found[name] = Given(kind, value if kind.shape is None else _as_one_brick(value, team))
    return found


def _as_one_brick(operand: Operand, team: ProcessGroup) -> Held:
    shape, places = operand.form.layout.shape, (Site(team.rank, number_of(operand.form.place)),)
    whole = Distribution(shape, (Box.whole(shape),), places, places)
    return Held(Spread(SINGLE_PROCESS, whole, operand.form.element, {}), {0: operand})


class _Order(NamedTuple):
    """A part that is put together on the host. It is also the name of its memory on the device."""

    slot: int
    device: int
    box: Box


class Supplies:
    """Where the parts are, or come from. It holds no array.

    Attributes:
        regions: By the numbers of a stage and of a box in it, what that reads in each slot.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        arrays: Mapping[int, Held],
        tables: frozenset[int],
        overwritten: frozenset[int],
        devices: Mapping[int, Device],
        rank: int,
    ) -> None:
        """`tables` and `overwritten` are the slots of Tables, and of arrays that meet `out`."""
        self.regions: dict[tuple[int, int], dict[int, ParameterRegion]] = {}
        self._orders: dict[int, dict[_Order, Box]] = {}
        self._errands: dict[int, list[Errand]] = {}
        for slot, array in sorted(arrays.items()):
            distribution, is_table = array.spread.distribution, slot in tables
            is_whole = array.spread.team is SINGLE_PROCESS
            wanted: dict[tuple[_Order, int, Box], None] = {}
            for stage_number, stage in enumerate(stages):
                for number in stage.distribution.filled if slot in stage.slots else ():
                    asking, device = stage.distribution.owners[number]
                    if is_whole and asking != rank:
                        continue
                    box = stage.needs(
                        stage.distribution.boxes[number], distribution.shape, is_table
                    )
                    order, region = _Order(slot, device, box), None
                    if asking == rank:
                        region = None if slot in overwritten else _in_place(array, order, devices)
                        if region is None:
                            self._orders.setdefault(slot, {})[order] = box
                        layout = Layout.contiguous(box.shape, *array.spread.element)
                        self.regions.setdefault((stage_number, number), {})[slot] = ParameterRegion(
                            distribution.shape,
                            is_table,
                            region or Region.of(box, layout, device, order),
                        )
                    if region is None:
                        wanted[order, asking, box] = None
            self._errands[slot] = errands(distribution, wanted, rank)

    def begin(
        self, team: ProcessGroup, arrays: Mapping[int, Held], lanes: Mapping[int, DeviceStream]
    ) -> Delivery:
        """Reads and allocates, without a word to the other ranks."""
        fetches, memories = [], {}
        for slot, to_do in self._errands.items():
            (_, distribution, element, *_), bricks = arrays[slot]
            orders = self._orders.get(slot, {})
            fetches.append(Fetch(team, distribution, bricks, element, orders, to_do))
            for order in orders:
                device, stream = lanes[order.device]
                if not device.limits.is_cpu:
                    memories[order] = device.allocate(order.box.size * element.size, stream)
        return Delivery(fetches, memories)


def _in_place(array: Held, order: _Order, devices: Mapping[int, Device]) -> Region | None:
    device = devices[order.device]
    for number, brick in array.bricks.items():
        box = array.spread.distribution.boxes[number]
        is_there = brick.form.place is (None if device.limits.is_cpu else device)
        if is_there and box.contains(order.box):
            return Region.of(
                box, brick.form.layout, order.device, ("parameter", order.slot, number)
            )
    return None


class Delivery(NamedTuple):
    """One call's parts. They live as long as this does."""

    fetches: list[Fetch]
    memories: dict[_Order, Memory]

    def complete(self, arrays: Mapping[int, Held], lanes: Mapping[int, DeviceStream]) -> Addresses:
        """Collective."""
        addresses: Addresses = {
            ("parameter", slot, number): brick.addresses
            for slot, array in arrays.items()
            for number, brick in array.bricks.items()
        }
        for fetch in self.fetches:
            for order, bits in fetch.complete().items():
                if order in self.memories:
                    device, stream = lanes[order.device]
                    addresses[order] = [self.memories[order].address]
                    device.upload(addresses[order][0], bits, stream)
                else:
                    addresses[order] = [bits.ctypes.data]
        return addresses
