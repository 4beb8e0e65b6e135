"""Joins two transforms and the Maps between them, without putting the data in order.

A Map can work out an element's position from its digits. So where one transform ends by merging
digits and the next begins by parting them again, as in a filter, both drop out, and the two DFTs
that then meet can share a pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple

from fusefft.algorithms.fourstep import Merge, Split, Unmerged
from fusefft.algorithms.real import Fold, Pack, Unfold, Unfolded, Unpack, Unpacked
from fusefft.model.operations import Map, Operation


def joined(before: Sequence[Operation], after: Sequence[Operation]) -> list[Operation]:
    """Put two chains together, dropping the reorderings that cancel where they meet."""
    before, after, maps = list(before), list(after), tuple[Map, ...]()
    while before and after:
        last, first = before[-1], after[0]
        if isinstance(last, Map):
            maps = last, *maps
            before.pop()
            continue
        if isinstance(first, Map):
            maps = *maps, first
            del after[0]
            continue
        if isinstance(last, Merge) and isinstance(first, Split) and first.undone() == last:
            maps = (Unmerged(maps, last),)
        elif isinstance(last, Fold) and first == Unfold(*astuple(last)):
            maps = (Unfolded(maps, last),)
        elif isinstance(last, Unpack) and first == Pack(last.dim):
            maps = (Unpacked(maps, last),)
        else:
            break
        del before[-1], after[0]
    return [*before, *maps, *after]
