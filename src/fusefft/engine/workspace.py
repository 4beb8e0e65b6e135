"""How a run's scratch is divided."""

from __future__ import annotations

from collections.abc import Mapping

_REGION_ALIGNMENT = 256


def whole_regions(nbytes: int) -> int:
    """`nbytes` rounded up to where the next region may start."""
    return nbytes + -nbytes % _REGION_ALIGNMENT


def place_regions(sizes: Mapping[str, int]) -> tuple[dict[str, int], int]:
    """Each region's offset in the workspace, and the workspace's bytes."""
    offsets, end = {}, 0
    for name, nbytes in sizes.items():
        offsets[name] = whole_regions(end)
        end = offsets[name] + nbytes
    return offsets, end
