"""Finds which lines of a pass lie together in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import permutations

from fusefft.ir.integer import Int, as_int
from fusefft.model.operations import Dim, Operation, Shape, Strides
from fusefft.model.passes import Pass, Port


def distance(strides: Strides, dim: Dim) -> float:
    """Return the bytes between neighbours, or infinity if `dim` is broadcast or not in memory."""
    return strides.get(dim) or math.inf


def by_closeness(pass_: Pass, dims: Sequence[Dim]) -> list[Dim]:
    """Sort dimensions by how near their neighbours lie in memory, and put the item's last."""
    sides = pass_.load_strides, pass_.store_strides
    inner = (dim for dim in dims if dim not in pass_.item)
    return [*sorted(inner, key=lambda d: sorted(distance(side, d) for side in sides)), *pass_.item]


def inner_lines(pass_: Pass) -> Shape:
    """Return the dimensions along which a tile may hold several lines."""
    return {dim: extent for dim, extent in pass_.span.lines.items() if dim not in pass_.item}


def extent_of(pass_: Pass, dim: Dim, nominal: int) -> Int:
    """Return a dimension's true extent. Loops and grids must use no other."""
    return dict(pass_.open_extents).get(dim, as_int(nominal))


def with_merged_lines(pass_: Pass) -> Pass:
    """Merge dimensions of lines that follow each other in memory, as lanes run along one."""
    named = set(_named(pass_.operations))
    free = [dim for dim, extent in inner_lines(pass_).items() if extent > 1 and dim not in named]
    for inner, outer in permutations(free, 2):
        source, target = (_merged(port, inner, outer) for port in (pass_.source, pass_.target))
        if source and target and inner not in (extents := dict(pass_.open_extents)):
            if outer in extents:
                extents[inner] = extents.pop(outer) * pass_.span.lines[inner]
            merged = replace(pass_, source=source, target=target)
            return with_merged_lines(replace(merged, open_extents=tuple(extents.items())))
    return pass_


def _named(part: object) -> Iterator[Dim]:
    """Yield the names that operations hold. They can tell lines apart only along those."""
    if isinstance(part, str):
        yield part
    elif isinstance(part, Operation):
        yield from _named(tuple(getattr(part, field.name) for field in fields(part)))
    elif isinstance(part, tuple):
        for each in part:
            yield from _named(each)


def _merged(port: Port, inner: Dim, outer: Dim) -> Port | None:
    near, far = port.dims.index(inner), port.dims.index(outer)
    shape = list(port.layout.shape)
    if not {inner, outer}.isdisjoint(dict(port.open_strides)):
        return None
    if any(each.strides[far] != each.strides[near] * shape[near] for each in port.layout.planes):
        return None
    shape[near], shape[far] = shape[near] * shape[far], 1
    return replace(port, layout=replace(port.layout, shape=tuple(shape)))
