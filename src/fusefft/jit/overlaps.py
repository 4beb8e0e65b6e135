"""Works out whether the arrays that a call writes share memory with its others."""

from __future__ import annotations

from itertools import combinations
from typing import Any

from fusefft.arrays.overlap import Placed, aliasing_of, any_shared, touching_distances
from fusefft.graph.lower import Overlaps
from fusefft.jit.placement import WORKSPACE_OVERLAP
from fusefft.jit.signature import Signature
from fusefft.model.problem import Aliasing


def near_pairs(signature: Signature) -> list[tuple[int, int, int, int]]:
    """List the pairs of slots of which one is written, with the distances at which they meet.

    Those run from the first address to the second, and are given by the lowest and their end.
    """
    if not signature.overwritten:
        return []
    planes = [
        (position, slot, plane)
        for position, spec in signature.arrays.items()
        for slot, plane in enumerate(spec.planes, signature.slots[position].start)
    ]
    pairs = []
    for (a, a_slot, a_plane), (b, b_slot, b_plane) in combinations(planes, 2):
        is_written = a in signature.overwritten or b in signature.overwritten
        if is_written and signature.specs[a].device is signature.specs[b].device:
            distances = touching_distances(a_plane, b_plane)
            pairs.append((a_slot, b_slot, distances.start, distances.stop))
    return pairs


def overlaps_of(signature: Signature, positions: list[Any]) -> Overlaps:
    """Work out exactly what overlaps, and refuse what no program can deal with."""
    specs, labels, overlaps = signature.arrays, signature.labels, {}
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
                raise ValueError(WORKSPACE_OVERLAP)
            if target in signature.read or other in signature.written:
                raise ValueError(
                    f"{labels[target]} is written to, and shares memory with {labels[other]}; "
                    "pass a copy of one of them"
                )
            if target not in signature.staged:  # on the device it has memory of its own
                overlaps[target, other] = aliasing
    return overlaps
