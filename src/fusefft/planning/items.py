"""Finds the CPU passes that can take the data item by item, so that it crosses memory once.

An item is one index along some outer dimensions: a transform of a batch, or a plane of a volume.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fusefft.ir.names import SOURCE, TARGET
from fusefft.model.limits import Limits
from fusefft.model.operations import Dim
from fusefft.model.passes import Pass, Port
from fusefft.model.problem import Aliasing, Problem

_SMALLEST_ITEM = 4 << 10
_NEAR_BYTES = 32 << 10  # stay in the first cache, and need no cutting into items
_FAR_BYTES = 512 << 10  # stay in the second, and need no finer items
_LARGEST_ITEMS = 4 << 20, 16 << 20  # fewer passes with the first beat more with the second


def in_items(problem: Problem, passes: Sequence[Pass], limits: Limits) -> list[Pass]:
    """Return the passes, with `item` and `follows` set in the longest runs that can share items."""
    if len(passes) < 2 or problem.aliasing not in (Aliasing.NONE, Aliasing.SAME_START):
        return list(passes)
    lanes = limits.vector_bytes // problem.precision.size
    for largest in _LARGEST_ITEMS:
        for end in range(len(passes), 1, -1):
            if item := _item(passes[:end], problem.aliasing, largest, lanes):
                run = [replace(each, item=item, follows=n > 0) for n, each in enumerate(passes)]
                return run[:end] + in_items(problem, passes[end:], limits)
    return [passes[0], *in_items(problem, passes[1:], limits)]


def _item(passes: Sequence[Pass], aliasing: Aliasing, largest: int, lanes: int) -> tuple[Dim, ...]:
    """Return the fewest outer dimensions, innermost first, that make an item small."""
    ports = [port for each in passes for port in (each.source, each.target)]
    first, whole = passes[0].target, max(port.layout.nbytes for port in ports)
    shape = {dim: extent for dim, extent in first.signal.shape.items() if extent > 1}
    moved = {dim for each in passes for operation in each.operations for dim in operation.dims}
    item: tuple[Dim, ...] = ()
    for dim in sorted(shape, key=lambda dim: -abs(first.byte_strides[dim])):
        if dim in moved or whole <= (_FAR_BYTES if item else _NEAR_BYTES):
            break
        item, whole = (dim, *item), whole // shape[dim]
    if not item or not _SMALLEST_ITEM <= whole <= largest:
        return ()
    for each in passes:
        lines = {dim: extent for dim, extent in each.span.lines.items() if dim not in item}
        count = math.prod(lines.values())
        fills_lanes = max(lines.values(), default=1) >= lanes and -count % lanes <= count // 4
        if not fills_lanes or not lines.keys().isdisjoint(dict(each.open_extents)):
            return ()
    arrays: dict[str, list[Port]] = {each.target.name: [] for each in passes}
    for port in ports:
        name = TARGET if port.name == SOURCE and aliasing is Aliasing.SAME_START else port.name
        arrays.get(name, []).append(port)
    return item if all(_are_apart(each, item) for each in arrays.values()) else ()


def _are_apart(ports: Sequence[Port], item: Sequence[Dim]) -> bool:
    """Return whether items keep to their own bytes of an array that has all these layouts."""
    strides = {
        tuple((port.byte_strides[dim], dict(port.open_strides).get(dim)) for dim in item)
        for port in ports
    }
    if len(strides) > 1 or any(port.layout.is_planar or port.guide for port in ports):
        return False
    reaches = [port.reach(item) for port in ports]
    width = max(reach.stop for reach in reaches) - min(reach.start for reach in reaches)
    for dim in item:
        if (step := abs(ports[0].byte_strides[dim])) < width:
            return False
        width += step * (ports[0].signal.shape[dim] - 1)
    return True
