"""Decides where the signal rests between passes: in the target where it can, else in scratch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fusefft.algorithms.fourstep import Merge
from fusefft.algorithms.real import Complete
from fusefft.ir.names import SOURCE, TARGET
from fusefft.model.operations import Dft, Strides, is_anchor, signals
from fusefft.model.passes import Pass, Port
from fusefft.model.problem import Aliasing, Problem


def may_run_in_place(pass_: Pass) -> bool:
    """Return whether, at one address, no line's stores reach another line's loads."""
    source, target = pass_.source, pass_.target
    if source.layout.is_planar != target.layout.is_planar:
        return False
    return all(
        _lines_are_disjoint(pass_, replace(source, layout=ours), replace(target, layout=theirs))
        for ours, theirs in zip(source.layout.planes, target.layout.planes, strict=True)
    )


def _lines_are_disjoint(pass_: Pass, source: Port, target: Port) -> bool:
    edges = (*pass_.span.loading, *pass_.span.storing)
    moved = {dim for operation in edges for dim in operation.dims}
    lines = {dim for dim, extent in pass_.span.lines.items() if extent > 1}
    if lines & moved:
        return False
    # Dimensions that step alike on both sides must nest round all that the others can reach.
    ours, theirs = source.byte_strides, target.byte_strides
    alike = {dim for dim in ours if ours[dim] == theirs.get(dim) and ours[dim]}
    if not lines <= alike:
        return False
    reaches = [port.reach(alike) for port in (source, target)]
    width = max(reach.stop for reach in reaches) - min(reach.start for reach in reaches)
    for dim in sorted(alike, key=lambda dim: abs(ours[dim])):
        extent = max(source.signal.shape[dim], target.signal.shape[dim])
        if extent > 1 and abs(ours[dim]) < width:
            return False
        width += abs(ours[dim]) * (extent - 1)
    return True


def source_within_target(pass_: Pass) -> Port | None:
    """Return a layout of the pass's source in which each line lies where it will be stored."""
    signal, layout, span = pass_.source.signal, pass_.target.layout, pass_.span
    if layout.scalar is not pass_.precision or signal.is_complex != layout.is_complex:
        return None
    planes: list[Strides] = [
        dict(zip(pass_.target.dims, plane.strides, strict=True)) for plane in layout.planes
    ]
    # Merges at the end only rename the target's dimensions, so the source may use their digits.
    operations = [operation for operation in pass_.operations if operation.dims]
    if isinstance(operations[-1], Complete):  # it only adds elements where no line lies
        operations.pop()
    while isinstance(last := operations[-1], Merge):
        planes = [last.parted_strides(plane) for plane in planes]
        operations.pop()
    is_only_mixes = not any(isinstance(operation, Dft) for operation in operations)
    if is_only_mixes and not all(map(is_anchor, operations)):
        return None  # such a line may be too long to load whole, so each group must stay put
    room = signals(signal, operations)[-1].shape
    if room.keys() != signal.shape.keys() or any(n > room[d] for d, n in signal.shape.items()):
        return None
    if any(dim in span.lines for operation in operations for dim in operation.dims):
        return None
    strides = [tuple(plane[dim] for dim in pass_.source.dims) for plane in planes]
    layout = replace(
        layout,
        shape=pass_.source.layout.shape,
        strides=strides[0],
        imag_strides=strides[1] if layout.is_planar else None,
    )
    return replace(pass_.target, dims=pass_.source.dims, layout=layout)


def needs_final_copy(problem: Problem, passes: Sequence[Pass]) -> bool:
    """Return whether the last pass would overwrite what it has yet to read."""
    if _may_overlap_a_parameter(problem):
        return not problem.is_update
    return len(passes) == 1 and not _may_store_at_once(problem, passes[0])


def _may_overlap_a_parameter(problem: Problem) -> bool:
    return problem.aliasing is Aliasing.OTHER and any(problem.parameters)


def _may_store_at_once(problem: Problem, first: Pass) -> bool:
    if problem.aliasing is Aliasing.SAME_START:
        return may_run_in_place(first)
    return problem.aliasing is Aliasing.NONE


def assign(problem: Problem, passes: Sequence[Pass]) -> tuple[list[Pass], dict[str, int]]:
    """Return the passes with their final ports, and each scratch region's bytes by name."""
    bound = [*passes[:-1], replace(passes[-1], overflow=problem.overflow)]
    regions: dict[str, int] = {}
    is_target_free = not _may_overlap_a_parameter(problem)
    for number in range(len(passes) - 1, 0, -1):
        pass_ = bound[number]
        port = source_within_target(pass_)
        if port and port.name == TARGET:
            first = replace(bound[0], target=port)
            if not is_target_free or (number == 1 and not _may_store_at_once(problem, first)):
                port = None
        if port is None:
            name = "scratch1" if pass_.target.name == "scratch0" else "scratch0"
            port = replace(pass_.source, name=name)
            regions[name] = max(regions.get(name, 0), port.layout.nbytes)
        bound[number] = replace(pass_, source=port)
        bound[number - 1] = replace(bound[number - 1], target=port)
    names = {TARGET: SOURCE} if problem.aliasing is not Aliasing.NONE else {}
    return [
        replace(s, is_in_place=s.source.name in (s.target.name, names.get(s.target.name)))
        for s in bound
    ], regions
