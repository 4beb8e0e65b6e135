"""Keeps a graph's program for each way in which its arrays are found to overlap."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import combinations
from typing import Any

from fusefft.arrays.overlap import Placed, aliasing_of, any_shared, touching_distances
from fusefft.graph.lower import Overlaps
from fusefft.jit.linking import LinkedProgram
from fusefft.jit.signature import Signature
from fusefft.jit.workspaces import OVERLAP
from fusefft.model.problem import Aliasing
from fusefft.runtime.fork import delaying_forks

_MOST_DISTANCES = 64


class Variants:
    """The programs of one graph and signature. Each is compiled when it is first needed.

    Attributes:
        near: Pairs of slots of which one is written, each with the distances from the first address
            to the second at which they might overlap.
        by_distances: The programs by the pairs that are so near, each followed by its distance.
    """

    def __init__(
        self, signature: Signature, compile_for: Callable[[Overlaps], LinkedProgram]
    ) -> None:
        self._signature, self._compile_for = signature, compile_for
        self.by_overlaps: dict[Hashable, LinkedProgram] = {}
        self.by_distances: dict[Hashable, LinkedProgram] = {}
        specs, overwritten = signature.specs, signature.overwritten
        planes = [
            (position, slot, plane)
            for position, spec in signature.arrays.items()
            for slot, plane in enumerate(spec.planes, signature.slots[position].start)
        ]
        self.near = [
            (a_slot, b_slot, touching_distances(a_plane, b_plane))
            for (a, a_slot, a_plane), (b, b_slot, b_plane) in combinations(planes, 2)
            if (a in overwritten or b in overwritten) and specs[a].device is specs[b].device
        ]

    def find(self, positions: list[Any]) -> LinkedProgram:
        """Find or compile the program for arrays at these positions."""
        gaps = [(a, b, positions[b] - positions[a], near) for a, b, near in self.near]
        distances = tuple(n for a, b, gap, near in gaps if gap in near for n in (a, b, gap))
        linked = self.by_distances.get(distances)
        if linked is None:
            overlaps = self._overlaps(positions) if distances else {}
            key = frozenset(overlaps.items())
            with delaying_forks():
                linked = self.by_overlaps.get(key) or self._compile_for(overlaps)
            if len(self.by_distances) >= _MOST_DISTANCES:
                self.by_distances.clear()
            self.by_overlaps[key] = self.by_distances[distances] = linked
        return linked

    def _overlaps(self, positions: list[Any]) -> Overlaps:
        """Work out exactly what overlaps, and refuse what no program can deal with."""
        signature, overlaps = self._signature, {}
        specs, labels = signature.arrays, signature.labels
        placed: dict[int, Placed] = {
            position: list(zip(spec.planes, positions[signature.slots[position]], strict=True))
            for position, spec in specs.items()
        }
        for target in reversed(signature.overwritten):
            if any_shared(placed[target][:1], placed[target][1:]):
                raise ValueError(f"{labels[target]} overlaps itself: its two parts share memory")
            for other, spec in specs.items():
                if other == target or spec.device is not specs[target].device:
                    continue
                aliasing = aliasing_of(placed[other], placed[target])
                if aliasing is Aliasing.NONE:
                    continue
                if target == signature.workspace:
                    raise ValueError(OVERLAP)
                if target in signature.read or other in signature.written:
                    raise ValueError(
                        f"{labels[target]} is written to, and shares memory with {labels[other]}; "
                        "pass a copy of one of them"
                    )
                if target not in signature.staged:  # on the device it has memory of its own
                    overlaps[target, other] = aliasing
        return overlaps
