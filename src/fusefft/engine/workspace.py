"""How a run's scratch is divided."""

from __future__ import annotations

from collections.abc import Mapping

_REGION_ALIGNMENT = 256


def place_regions(sizes: Mapping[str, int]) -> tuple[list[tuple[str, int]], int]:
    """Each region's offset in the workspace, and the workspace's bytes."""
    offsets, end = [], 0
    for name, nbytes in sizes.items():
        start = end + -end % _REGION_ALIGNMENT
        offsets.append((name, start))
        end = start + nbytes
    return offsets, end
