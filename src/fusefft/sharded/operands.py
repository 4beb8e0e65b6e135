"""A distributed array as one call sees it, and new bricks for a result."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from fusefft.arrays.operands import Operand, operand_of
from fusefft.runtime.device import Stream
from fusefft.sharded.bricks import Brick, DistributedSpec
from fusefft.sharded.devices import new_array, number_of


class DistributedOperand(NamedTuple):
    """A distributed array's spec, with this rank's bricks by their numbers."""

    spec: DistributedSpec
    bricks: Mapping[int, Operand]

    @property
    def key(self) -> Hashable:
        """All that a compiled call depends on. The communicator stays out of the cache."""
        _, distribution, dtype, devices, *flags = self.spec
        specs = [brick.spec for brick in self.bricks.values()]
        return distribution, dtype, *devices.items(), *flags, *specs

    @property
    def filled(self) -> dict[int, Operand]:
        return {n: brick for n, brick in self.bricks.items() if 0 not in brick.spec.shape}


def distributed_operand(
    spec: DistributedSpec, bricks: Sequence[Brick], stream: Stream = None, is_written: bool = False
) -> DistributedOperand:
    distribution, operands = spec.distribution, {}
    for number, brick in zip(distribution.on_rank(spec.group.rank), bricks, strict=True):
        operands[number] = operand_of(brick.array, stream, is_written)
        box, found = distribution.boxes[number], operands[number].spec
        owner = distribution.owners[number].device
        is_alike = found.dtype == spec.dtype and number_of(found.device) == owner
        if found.shape != box.shape or (box.size and not is_alike):
            raise ValueError(f"the brick at {box.lower} has changed its shape, dtype or device")
    return DistributedOperand(spec, operands)


def new_bricks(
    spec: DistributedSpec, examples: Sequence[Operand], stream: Stream = None
) -> tuple[Brick, ...]:
    """Allocate this rank's bricks, from the library of the `examples` where that can be."""
    distribution, bricks = spec.distribution, []
    for number in distribution.on_rank(spec.group.rank):
        box, device = distribution.boxes[number], spec.devices[distribution.owners[number].device]
        bricks.append(Brick(box.lower, new_array(box.shape, spec.dtype, device, examples, stream)))
    return tuple(bricks)
