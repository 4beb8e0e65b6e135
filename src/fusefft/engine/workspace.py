"""How a run's scratch is divided."""

from __future__ import annotations

from collections.abc import Mapping

from fusefft.model.layout import whole_regions


def place_regions(sizes: Mapping[str, int]) -> tuple[dict[str, int], int]:
    """Each region's offset in the workspace, and the workspace's bytes."""
    offsets, end = {}, 0
    for name, nbytes in sizes.items():
        offsets[name] = whole_regions(end)
        end = offsets[name] + nbytes
    return offsets, end
