"""The inside of a distributed array: what all ranks know of it, and what one call sees."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from fusefft.api.arrays.operands import Operand, operand_of
from fusefft.api.distributed.arrays import Brick, DistributedArray
from fusefft.api.distributed.placing import new_array, number_of
from fusefft.distributed.boxes import Distribution
from fusefft.distributed.group import ProcessGroup
from fusefft.graph.dtypes import DType
from fusefft.runtime.device import Device


class Spread(NamedTuple):
    """All that a distributed array is, but for its bricks' arrays.

    Attributes:
        devices: This rank's, by their numbers.
        stays_half: Whether it is of a library whose half-precision results are so too.
        is_gapless: Whether every brick, on every rank, is one block of memory.
    """

    team: ProcessGroup
    distribution: Distribution
    element: DType
    devices: Mapping[int, Device]
    stays_half: bool = False
    is_gapless: bool = True


class Held(NamedTuple):
    """A distributed array as one call sees it: this rank's bricks, by their numbers."""

    spread: Spread
    bricks: Mapping[int, Operand]

    @property
    def key(self) -> Hashable:
        _, distribution, element, devices, *flags = self.spread
        forms = [brick.form for brick in self.bricks.values()]
        return distribution, element, *devices.items(), *flags, *forms

    @property
    def filled(self) -> dict[int, Operand]:
        return {n: brick for n, brick in self.bricks.items() if 0 not in brick.form.layout.shape}


def spread_of(array: DistributedArray) -> Spread:
    return array._spread


def held(array: DistributedArray, adopt: Any = operand_of) -> Held:
    team, distribution, element, *_ = spread = array._spread
    numbers = distribution.on_rank(team.rank)
    found = Held(spread, {n: adopt(b.array) for n, b in zip(numbers, array._bricks, strict=True)})
    for number, (form, *_) in found.bricks.items():
        box, device = distribution.boxes[number], distribution.owners[number].device
        is_alike = (form.element, number_of(form.place)) == (element, device)
        if form.layout.shape != box.shape or (box.size and not is_alike):
            raise ValueError(f"the brick at {box.lower} has changed its shape, dtype or device")
    return found


def new_distributed(
    spread: Spread, relatives: Sequence[Operand], stream: Any = None
) -> DistributedArray:
    """Without a word to the other ranks."""
    team, distribution, element, devices, *_ = spread
    bricks = []
    for number in distribution.on_rank(team.rank):
        box, device = distribution.boxes[number], devices[distribution.owners[number].device]
        bricks.append(Brick(box.lower, new_array(box.shape, element, device, relatives, stream)))
    array = object.__new__(DistributedArray)
    array._spread, array._bricks = spread, tuple(bricks)
    return array


def described(spread: Spread) -> str:
    distribution = spread.distribution
    return f"{spread.element} of shape {distribution.shape} in the bricks {distribution.digest}"
