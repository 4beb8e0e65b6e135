"""Keeps on chip the few values of a line that skip some steps, as in Rader's algorithm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fusefft.algorithms.rader import SAVED_SLOTS, RaderIn
from fusefft.algorithms.stages import Step
from fusefft.codegen.gpu.storage import TileStorage
from fusefft.ir.boolean import FALSE, Bool
from fusefft.ir.integer import as_int
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Dim, Element, Index, Shape, signals

_SLOT = "slot"


@dataclass
class SavedValues:
    """Collects what one round saves, which can be read from the next step on."""

    storage: TileStorage
    epoch: int
    kept: list[Element] = field(default_factory=list)

    def read(self, slot: int, index: Index) -> Complex:
        return self.storage.read({**index, _SLOT: as_int(slot)}, self.epoch)

    def keep(self, slot: int, index: Index, value: Complex, guard: Bool) -> None:
        if guard is not FALSE:
            self.kept.append(Element({**index, _SLOT: as_int(slot)}, value, guard))


def saved_storages(
    steps: Sequence[Step], precision: Scalar, in_tile: Callable[[Shape], dict[Dim, int]]
) -> tuple[list[TileStorage | None], int]:
    """Return each step's storage for saved values, and the scalars that all of them take."""
    storages: list[TileStorage | None] = []
    storage, end = None, 0
    for step in steps:
        for operation, signal in zip(step.loading, signals(step.given, step.loading), strict=False):
            if isinstance(operation, RaderIn):
                shape = {**in_tile({**signal.shape, operation.dim: 1}), _SLOT: len(SAVED_SLOTS)}
                storage = TileStorage(
                    {d: n for d, n in shape.items() if n > 1}, True, precision, end
                )
                storage.pad(0)
                end = storage.nbytes // precision.size
        storages.append(storage)
    return storages, end
