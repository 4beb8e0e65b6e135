"""What the arguments of a compiled graph are, and what is done with each of them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.operands import Operand
from fusefft.arrays.staging import is_staged
from fusefft.jit.arguments import slots_of
from fusefft.runtime.device import Device


@dataclass(frozen=True, eq=False)
class Signature:
    """A call's arguments by position, and the device on which it runs.

    Attributes:
        specs: Those from `flatten`.
        results: The specs of the new results, which take the positions after those.
        labels: The arrays that the call uses, with their names in errors.
        written: Those of them that receive an output.
        lead: The array whose library allocates the results.
    """

    specs: Sequence[Any]
    results: Sequence[ArraySpec]
    labels: Mapping[int, str]
    read: Sequence[int]
    written: Sequence[int]
    lead: int
    workspace: int | None
    device: Device

    @cached_property
    def slots(self) -> list[slice]:
        return slots_of([*self.specs, *self.results])

    @cached_property
    def arrays(self) -> dict[int, ArraySpec]:
        """The specs of the arrays that the call uses, the lead first."""
        return {position: self.specs[position] for position in (self.lead, *self.labels)}

    @property
    def overwritten(self) -> list[int]:
        return [*self.written, *([] if self.workspace is None else [self.workspace])]

    @cached_property
    def staged(self) -> list[int]:
        """The host arrays that have to be copied to the device, or back."""
        return [position for position, spec in self.arrays.items() if is_staged(spec, self.device)]

    @property
    def is_direct(self) -> bool:
        """Whether the arrays can be used where they are, on one library's current stream."""
        libraries = {spec.library for spec in self.arrays.values()}
        is_on_one_stream = self.device.limits.is_cpu or (len(libraries) == 1 and not self.staged)
        return is_on_one_stream and all(library.is_direct for library in libraries)

    @property
    def formats(self) -> dict[Hashable, str]:
        """For each slot, the key by which `lower` knows it, and its format in a Program."""
        specs = [*self.specs, *self.results]
        return {
            (position, part): "q" if isinstance(specs[position], ArraySpec) or part == 2 else "d"
            for position, slots in enumerate(self.slots)
            for part in range(slots.stop - slots.start)
        }

    def operand(self, position: int, arrays: list[Any], values: list[Any]) -> Operand:
        slots = self.slots[position]
        return Operand(self.specs[position], tuple(arrays[slots]), tuple(values[slots]))

    def positions(self, values: list[Any]) -> list[Any]:
        """Replace the addresses among the values by numbers that can be subtracted."""
        positions = values.copy()
        for position, spec in self.arrays.items():
            positions[self.slots[position]] = map(
                spec.library.position, values[self.slots[position]]
            )
        return positions
