"""How a run's scratch is divided."""

from __future__ import annotations

from collections.abc import Mapping

from fusefft.model.layout import whole_regions
from fusefft.model.sizes import Formula, Sizes, evaluated


def place_regions(
    regions: Mapping[str, Formula], sizes: Sizes | None = None
) -> tuple[dict[str, int], int]:
    """Each region's offset in the workspace, and the workspace's bytes."""
    offsets, end = {}, 0
    for name, nbytes in regions.items():
        offsets[name] = whole_regions(end)
        end = offsets[name] + evaluated(nbytes, sizes or {})
    return offsets, end
