"""Finds which lines of a pass lie together in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, permutations

from fusefft.codegen.cpu.stages import number
from fusefft.codegen.cpu.transfers import transfers_of
from fusefft.codegen.environment import TableEnvironment
from fusefft.ir.integer import Int, as_int
from fusefft.ir.node import Expr, walk
from fusefft.ir.pair import Complex
from fusefft.ir.real import real_variable
from fusefft.model.operations import Dim, Shape, Strides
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
    free = [dim for dim, extent in inner_lines(pass_).items() if extent > 1]
    for inner, outer in permutations(free, 2):
        source, target = (_merged(port, inner, outer) for port in (pass_.source, pass_.target))
        extents = dict(pass_.open_extents)
        if source and target and inner not in extents and not _tells_apart(pass_, {inner, outer}):
            if outer in extents:
                extents[inner] = extents.pop(outer) * pass_.span.lines[inner]
            merged = replace(pass_, source=source, target=target)
            return with_merged_lines(replace(merged, open_extents=tuple(extents.items())))
    return pass_


def _tells_apart(pass_: Pass, dims: set[Dim]) -> bool:
    """Return whether what an operation does with a line depends on its place along `dims`."""
    if any(dim in dims for operation in pass_.operations for dim in operation.dims):
        return True
    env, results = TableEnvironment(pass_.precision, pass_.parameters), list[Expr]()
    unknowns = (real_variable(f"unknown{n}") for n in count())
    for transfer in transfers_of(pass_.source.signal, pass_.operations):
        index = {dim: number(f"along_{dim}") for dim in transfer.domain}  # unbounded: nothing folds
        for turn in transfer.outputs(lambda _: Complex(next(unknowns), next(unknowns)), index, env):
            results += (part for each in turn for part in (each.value.real, each.value.imag))
    return not {number(f"along_{dim}") for dim in dims}.isdisjoint(walk(results))


def _merged(port: Port, inner: Dim, outer: Dim) -> Port | None:
    if not {inner, outer} <= set(port.dims) - set(dict(port.open_strides)):
        return None
    near, far = port.dims.index(inner), port.dims.index(outer)
    shape = list(port.layout.shape)
    if any(each.strides[far] != each.strides[near] * shape[near] for each in port.layout.planes):
        return None
    shape[near], shape[far] = shape[near] * shape[far], 1
    return replace(port, layout=replace(port.layout, shape=tuple(shape)))
