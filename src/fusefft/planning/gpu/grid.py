"""Holds many schedules as arrays, and works out how contiguous their accesses to memory are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fusefft.model.operations import Dim, Shape
from fusefft.model.schedule import CACHE_LINE, LineGroup
from fusefft.planning.gpu.workload import Access, ClusterOption, Workload

Array = Any
"""A NumPy array with an entry for each schedule, or a number that holds for all."""

SECTOR = 32


class ContiguousRuns(NamedTuple):
    """Holds the contiguous bytes across threads and in a tile, and whether they start mid-way."""

    lanes: Array
    tile: Array
    splits_sectors: Array
    splits_lines: Array


@dataclass(frozen=True)
class ScheduleGrid:
    """Holds, as arrays, schedules that share a staging and all but the last group's width.

    Attributes:
        lines: The extents that `groups` cut; for a pass in a queue, those of one item.
        blocks: None for as many as fit.
        items: The items of a queue; None for a pass that is launched alone.
    """

    work: Workload
    lines: Shape
    groups: Sequence[LineGroup]
    last_width: Array
    threads: Array
    width: int = 1
    cluster_option: ClusterOption | None = None
    cluster: Array = 1
    blocks: Array | None = None
    items: int | None = None

    @property
    def widths(self) -> list[Array]:
        return [*(group.width for group in self.groups[:-1]), self.last_width]

    @cached_property
    def share(self) -> Array:
        """The lines that one block has."""
        return math.prod(self.widths) / self.cluster

    @cached_property
    def tiles(self) -> Array:
        return math.prod(
            np.ceil(math.prod(self.lines[dim] for dim in group.dims) / width)
            for group, width in zip(self.groups, self.widths, strict=True)
        )

    @cached_property
    def rounds(self) -> list[Array]:
        """For each step, the points that a thread takes."""
        last = len(self.work.steps) - 1
        together = [self.width if number in (0, last) else 1 for number in range(last + 1)]
        return [
            np.ceil(step.points * self.share / (self.threads * count)) * count
            for step, count in zip(self.work.steps, together, strict=True)
        ]

    @cached_property
    def load_runs(self) -> ContiguousRuns:
        return self._runs(
            self.work.load, self.cluster_option.at_load if self.cluster_option else None
        )

    @cached_property
    def store_runs(self) -> ContiguousRuns:
        return self._runs(
            self.work.store, self.cluster_option.at_store if self.cluster_option else None
        )

    def _runs(self, access: Access, cluster_dim: Dim | None) -> ContiguousRuns:
        extents: dict[Dim, Array] = {d: n for d, n in access.extents.items() if d not in self.lines}
        for group, width in zip(self.groups, self.widths, strict=True):
            for dim in group.dims:
                extents[dim] = np.minimum(width, self.lines[dim])
                width = np.maximum(width // self.lines[dim], 1)
        if cluster_dim and self.cluster_option:
            extents[cluster_dim] = self.cluster_option.radix // self.cluster
        strides = {d: access.strides[d] for d in extents if access.extents[d] > 1}
        order = sorted((dim for dim in strides if strides[dim]), key=lambda dim: strides[dim])

        run: Array = access.element_bytes
        lanes, goes_on = None, True
        for dim in order:
            lanes = run if dim == access.digit else lanes
            is_nearest = dim == order[0] and strides[dim] < SECTOR  # small gaps cost all alike
            goes_on = goes_on & ((strides[dim] == run) | is_nearest)
            run = np.where(goes_on, strides[dim] * extents[dim], run)
        lanes = run if lanes is None else lanes
        starts = lanes
        for group in self.groups:  # lines that go on without a gap start no run of their own
            for inner, outer in pairwise(group.dims):
                if access.strides[outer] == access.strides[inner] * self.lines[inner]:
                    strides.pop(outer, None)
        for step in strides.values():
            starts = np.where(step >= lanes, np.gcd(starts, step), starts)
        return ContiguousRuns(
            lanes, run, starts % SECTOR != 0, starts % np.minimum(lanes, CACHE_LINE) != 0
        )
