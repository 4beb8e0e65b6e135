"""Lays a signal out in on-chip memory, which may be spread over the blocks of a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul

import numpy as np

from fusefft.algorithms.fourstep import Merge, Split
from fusefft.codegen.gpu.banks import BANK_ROW_BYTES, GOOD_COST, Array, padded_strides
from fusefft.ir.evaluate import evaluate
from fusefft.ir.integer import Int, weighted
from fusefft.ir.memory import Buffer, Space, Write, load_real
from fusefft.ir.node import Expr
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import THREAD, TILE
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.model.operations import Dim, Index, Operation, Shape


@dataclass(frozen=True)
class ClusterSplit:
    """Divides a digit of `radix` among a cluster: block `rank` of `blocks` owns one run of it."""

    radix: int
    blocks: int
    rank: Int

    @property
    def share(self) -> int:
        return self.radix // self.blocks

    def own(self, local: Int) -> Int:
        """Return the block's `local`-th position along a dimension whose lowest digit this is."""
        rest, digit = divmod(local, self.share)
        return rest * self.radix + self.rank * self.share + digit

    def locate(self, position: Int) -> tuple[Int, Int]:
        """Return the owner of a position, and its number there."""
        rest, digit = divmod(position, self.radix)
        owner, digit = divmod(digit, self.share)
        return owner, rest * self.share + digit


@dataclass
class TileStorage:
    """Holds one layout of the tile. Accesses are noted first, and then `pad` sets the strides.

    Attributes:
        shape: Fastest first. Of `cluster_dim`, a block has only its share.
        start: The scalars of on-chip memory that lie before it.
        runs_in_row: Unless 0, the second dimension has two strides: within groups of so many, and
            between them.
    """

    shape: Shape
    is_complex: bool
    precision: Scalar
    start: int
    cluster: ClusterSplit | None = None
    cluster_dim: Dim = ""
    strides: list[int] = field(default_factory=list)
    runs_in_row: int = 0
    samples: list[tuple[list[Int], int]] = field(default_factory=list)

    @property
    def parts(self) -> int:
        return 2 if self.is_complex else 1

    @property
    def nbytes(self) -> int:
        """Up to its end."""
        return (self.start + self.strides[-1] * self.parts) * self.precision.size

    def locate(self, index: Index) -> tuple[int | None, list[Int]]:
        """Return the rank of any other block that has the element, and its coordinates."""
        if self.cluster is None:
            return None, [index[dim] for dim in self.shape]
        owner, local = self.cluster.locate(index[self.cluster_dim])
        assert owner is self.cluster.rank or owner.op == "const"
        coordinates = [local if dim == self.cluster_dim else index[dim] for dim in self.shape]
        return None if owner is self.cluster.rank else owner.offset, coordinates

    def note(self, index: Index, threads: int) -> None:
        self.samples.append((self.locate(index)[1], threads))

    def pad(self, most_bytes: int) -> float:
        """Set the strides, and return their cost: see `padded_strides`."""
        extents = list(self.shape.values())
        if len(extents) < 2 or not self.samples:
            self.strides = list(accumulate(extents, mul, initial=1))
            return 1
        most_bytes -= self.start * self.precision.size
        accesses = [_by_thread(*sample) for sample in self.samples]
        element_bytes = self.parts * self.precision.size
        room = element_bytes, most_bytes // element_bytes
        cost, self.strides = padded_strides(extents, accesses, *room)
        runs, left = divmod(BANK_ROW_BYTES, extents[0] * element_bytes)
        if cost < GOOD_COST or runs < 2 or left or extents[1] % runs or self.cluster:
            return cost
        # A gap after each row of the banks, not after each run, keeps neighbours free of conflicts.
        extents[1:2] = runs, extents[1] // runs
        accesses = [np.array([a[0], a[1] % runs, a[1] // runs, *a[2:]]) for a in accesses]
        row_cost, strides = padded_strides(extents, accesses, *room)
        if row_cost * GOOD_COST**2 < cost:
            cost, self.strides, self.runs_in_row = row_cost, strides, runs
        return cost

    def _addresses(self, index: Index) -> list[tuple[Buffer, Int]]:
        owner, coordinates = self.locate(index)
        if self.runs_in_row:
            coordinates[1:2] = divmod(coordinates[1], self.runs_in_row)[::-1]
        buffer = Buffer(TILE, self.precision, WIDEST_ACCESS, Space.SHARED, owner=owner)
        position = weighted(zip(coordinates, self.strides, strict=False)) * self.parts
        return [(buffer, position + (self.start + part)) for part in range(self.parts)]

    def read(self, index: Index, epoch: int) -> Complex:
        return Complex(*(load_real(*address, epoch) for address in self._addresses(index)))

    def write(self, index: Index, value: Complex) -> list[Write]:
        parts = (value.real, value.imag)
        return [
            Write(*address, part)
            for address, part in zip(self._addresses(index), parts, strict=False)
        ]


@dataclass(frozen=True)
class TileView:
    """Shows a TileStorage after digits have been split and merged in place."""

    storage: TileStorage
    renamings: tuple[Operation, ...] = ()

    def after(self, operations: Sequence[Operation]) -> TileView:
        renamings = [op for op in operations if isinstance(op, Split | Merge)]
        return TileView(self.storage, (*self.renamings, *renamings))

    def stored(self, index: Index) -> Index:
        for renaming in reversed(self.renamings):
            assert isinstance(renaming, Split | Merge)
            index = (
                renaming.joined(index) if isinstance(renaming, Split) else renaming.parted(index)
            )
        return index


def _by_thread(coordinates: Sequence[Int], threads: int) -> Array:
    thread = np.arange(threads)

    def leaf(node: Expr, args: list[Array]) -> Array:
        if node.op == "load":
            looked_up: Array = node.data[0].table.values(Scalar.FLOAT32)[args[0]]
            return looked_up
        return thread if node.data[0] == THREAD else thread * 0

    found = evaluate(coordinates, leaf)
    by_thread = np.array(np.broadcast_arrays(thread, *found)[1:])
    # Idle threads repeat the last point, which is no conflict.
    return by_thread[:, : 1 + np.argmax((by_thread == by_thread[:, -1:]).all(axis=0))]
