"""Makes one chunk of a stage a local problem, whose callbacks see global indices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from fusefft.distributed.boxes import Box, Shape
from fusefft.distributed.commands import LocalTransform, ScratchBuffer
from fusefft.distributed.regions import Region
from fusefft.distributed.stage import Stage
from fusefft.ir.callback import Callback, coordinate
from fusefft.ir.integer import int_variable
from fusefft.ir.names import SOURCE, TARGET, parameter_name
from fusefft.ir.node import Expr, rewrite
from fusefft.model.layout import Layout
from fusefft.model.problem import Aliasing


class ParameterRegion(NamedTuple):
    """Holds an array parameter's `shape`, and a region of it with all that some box needs."""

    shape: Shape
    is_table: bool
    region: Region


def local_transform(
    stage: Stage,
    source: Region,
    target: Region,
    parameters: Mapping[int, ParameterRegion],
    workspace: ScratchBuffer,
    aliasing: Aliasing = Aliasing.NONE,
) -> LocalTransform:
    """Return the command that transforms one chunk.

    The chunk's corner is an argument, so that all chunks of one shape share their kernels.
    """
    whole, box = stage.problem, source.box
    arrays = {SOURCE: source, TARGET: target}
    first_corner_slot = len(whole.parameters) + len(stage.tables)
    layouts: list[Layout | None] = [None] * (first_corner_slot + len(box.lower))
    tables = {slot: _table(stage, slot, source.device) for slot in stage.tables}
    for slot, (shape, is_table, region) in {**parameters, **tables}.items():
        arrays[parameter_name(slot)] = region = region.within(stage.needs(box, shape, is_table))
        layouts[slot] = region.layout
    shifts = tuple(
        (axis, parameter_name(first_corner_slot + axis), extent)
        for axis, extent in enumerate(whole.source.shape)
        if axis not in whole.axes
    )
    broadcast = frozenset(slot for slot, given in parameters.items() if not given.is_table)
    load, spectral, store = (
        callback and _shifted(callback, shifts, broadcast)
        for callback in (whole.load, whole.spectral, whole.store)
    )
    problem = replace(
        whole,
        source=source.layout,
        target=target.layout,
        load=load,
        spectral=spectral,
        store=store,
        parameters=tuple(layouts) if load or spectral or store else (),
        aliasing=aliasing,
    )
    corner = {name: box.lower[axis] for axis, name, _ in shifts}
    return LocalTransform(stage, problem, arrays, corner, workspace)


def _table(stage: Stage, slot: int, device: int) -> ParameterRegion:
    roots = stage.tables[slot]
    shape = (roots.count,)
    layout = Layout.contiguous(shape, stage.problem.precision, is_complex=True)
    region = Region.of(Box.whole(shape), layout, device, (roots, device))
    return ParameterRegion(shape, True, region)


@lru_cache(maxsize=64)
def _shifted(
    callback: Callback, shifts: tuple[tuple[int, str, int], ...], broadcast: frozenset[int]
) -> Callback:
    """Add the chunk's corner to a callback's indices.

    A broadcast parameter keeps the local index, as its address is that of the corner.
    """
    moved: dict[Expr, Expr] = {
        coordinate(axis): coordinate(axis) + int_variable(name, 0, extent - 1)
        for axis, name, extent in shifts
    }

    def substitute(node: Expr, _: tuple[Any, ...]) -> Expr | None:
        return node if node.op == "parameter" and node.data[0] in broadcast else moved.get(node)

    if callback.imag is None:
        return Callback(rewrite([callback.real], substitute)[0], None)
    return Callback(*rewrite([callback.real, callback.imag], substitute))
