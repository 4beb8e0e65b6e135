"""Joins a transform, Maps and the inverse transform, without putting the spectrum in order.

A Map can work out an element's frequency from its digits. So where the transform ends by merging
digits and the inverse begins by parting them again, both drop out, and the two DFTs that then
meet can share a pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple

from fusefft.algorithms.fourstep import Merge, Split, Unmerged
from fusefft.algorithms.real import Fold, Unfold, Unfolded
from fusefft.model.operations import Map, Operation


def filtered(
    forward: Sequence[Operation], maps: Sequence[Map], backward: Sequence[Operation]
) -> list[Operation]:
    """Chain the three parts, dropping the reorderings that cancel round `maps`."""
    forward, backward = list(forward), list(backward)
    while forward and backward:
        last, first = forward[-1], backward[0]
        if isinstance(first, Map):
            maps = [*maps, first]
        elif isinstance(last, Merge) and isinstance(first, Split) and first.undone() == last:
            maps = [Unmerged(last, tuple(maps))]
            forward.pop()
        elif isinstance(last, Fold) and first == Unfold(*astuple(last)):
            maps = [Unfolded(last, tuple(maps))]
            forward.pop()
        else:
            break
        del backward[0]
    return [*forward, *maps, *backward]
