"""Turns a problem into one chain of operations between two ports."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fusefft.algorithms.elementwise import Invoke, Scale, has_side_stores
from fusefft.algorithms.filters import joined
from fusefft.algorithms.line_groups import with_line_groups
from fusefft.ir.callback import AXIS_OF, COMBINED
from fusefft.ir.evaluate import evaluate
from fusefft.ir.integer import weighted
from fusefft.ir.names import SOURCE, TARGET
from fusefft.model.layout import Layout
from fusefft.model.operations import Dft, Dim, Operation, is_anchor, signals
from fusefft.model.passes import Port
from fusefft.model.problem import Aliasing, Kind, Problem
from fusefft.model.sizes import is_size
from fusefft.planning.methods import ChainBuilder
from fusefft.planning.transforms import UNIT, TransformAxes
from fusefft.planning.unrolling import unrolled_pass, with_shared_loads

COPY = Dft(UNIT, 1)

_ALWAYS_CACHED_BYTES = 1 << 16
"""Up to here the order of the axes costs nothing, so every layout takes C's, and rounds alike."""


class ProblemAxes:
    """Names and orders a problem's axes, merges its batch axes, and builds its chain.

    Args:
        rotation: The first transform's axes are taken from the nearest in memory to the farthest,
            but for the last `rotation` of them, which come first.
        shares_loads: Whether lines may be loaded together. Older tuning records know no such step.
    """

    def __init__(self, problem: Problem, rotation: int = 0, shares_loads: bool = True) -> None:
        self.problem, self.rotation = problem, rotation
        # Lines in groups would no longer run in place.
        self.shares_loads = shares_loads and problem.aliasing is not Aliasing.SAME_START
        extents = merged_batch(problem)
        names = tuple(f"x{a}" if a in extents else UNIT for a in range(len(problem.source.shape)))
        self.batch = tuple(names[axis] for axis, extent in extents.items() if extent)
        self.open_extents, *strides = (
            tuple(
                (names[a.axis], getattr(a, field))
                for a in problem.open_axes
                if getattr(a, field) is not None
            )
            for field in ("extent", "source_stride", "target_stride")
        )
        self.source = _port(SOURCE, problem.source, extents, strides[0])
        if guide := _guide(problem):
            self.source = replace(self.source, guide=(*(guide[axis] for axis in extents), 0))
        self.target = _port(TARGET, problem.target, extents, strides[1])
        self.transforms = [TransformAxes(each, names) for each in problem.transforms]
        sides = _spacings(self.source), _spacings(self.target)
        self.spacings = {dim: max(side[dim] for side in sides) for dim in self.source.dims}

        closeness = {dim: abs(step) for dim, step in self.source.byte_strides.items()}
        if problem.source.nbytes <= _ALWAYS_CACHED_BYTES:
            closeness = {dim: -axis for axis, dim in enumerate(names)}
        self._order_axes(closeness)

    def _order_axes(self, closeness: dict[Dim, int]) -> None:
        """Begin each transform where the last one ended, so that the two can share a pass."""
        transforms = [each for each in self.transforms if each.problem.axes]
        visited: list[tuple[Dim, bool]] = []
        for number, each in enumerate(transforms):
            recency = {dim: at for at, (dim, _) in enumerate(visited)}
            wanted = transforms[number + 1].first_dims if number + 1 < len(transforms) else []
            axes = sorted(each.axes, key=lambda a: (-recency.get(a.dim, -1), closeness[a.dim]))
            fixed = int(bool(visited and axes) and axes[0].dim == visited[-1][0])
            axes[fixed:] = sorted(axes[fixed:], key=lambda axis: axis.dim in wanted)
            if not visited:
                axes = axes[len(axes) - self.rotation :] + axes[: len(axes) - self.rotation]
                axes = axes[::-1] if each.problem.kind is Kind.HERMITIAN else axes
            each.axes = axes
            each.backwards = {
                dim for dim, is_backwards in dict(visited).items() if not is_backwards
            }
            visited += each.visits

    @property
    def rotations(self) -> int:
        """How many orders of the axes there are to choose from."""
        return next((len(each.axes) for each in self.transforms if each.problem.axes), 0)

    def chain(self, builder: ChainBuilder) -> list[Operation]:
        chain: list[Operation] = []
        for each in self.transforms:
            problem = each.problem
            chain += each.flattenings() + each.invoke("load", problem.load)
            is_complex = signals(self.source.signal, chain)[-1].is_complex
            chain = joined(chain, each.chain(builder, is_complex, each is self.transforms[-1]))
            if each is self.transforms[-1] and not any(map(is_anchor, chain + each.store())):
                chain.append(self._unrolled(builder.policy.limits.is_cpu))
            if problem.scaled or problem.factor != 1:
                chain.append(Scale(None if problem.scaled else problem.factor))
            chain += each.store()
        if builder.policy.limits.is_cpu:
            # Vectors overlap, so a tile must be finished before any of it is stored.
            return [*chain, COPY] if self.problem.is_update else chain
        size, true_lines = self.problem.precision.size, dict(self.open_extents)
        chain = with_line_groups(self.source.signal, chain, size, true_lines)
        if not self.shares_loads or has_side_stores(chain):
            return chain
        return with_shared_loads(self.source.signal, chain, self.problem.precision)

    def _unrolled(self, is_cpu: bool) -> Operation:
        """Choose the anchor of a pass without a transform."""
        problem, store = self.problem, next(iter(self.transforms[0].store()), None)
        in_place = problem.aliasing is Aliasing.SAME_START
        # In place, a thread may overwrite only the elements that it has read.
        if not isinstance(store, Invoke) or (in_place and problem.source != problem.target):
            return COPY
        shape, may_overlap = self.target.signal.shape, not (in_place or problem.is_update)
        return unrolled_pass(store, shape, problem.precision, may_overlap, is_cpu) or COPY


def _guide(problem: Problem) -> list[int]:
    """Probe the bytes between neighbours in the largest parameter, if that stands for a source."""
    first, shape = problem.transforms[0], problem.source.shape
    reader = first.load if first.axes else first.load or first.store
    if any(problem.source.strides) or not reader or reader.uses_element:
        return []
    layouts = {r: problem.parameters[r.data[0]] for r in reader.reads if r.data[0] != COMBINED}
    reads = [(read, layout) for read, layout in layouts.items() if layout]
    if not reads:
        return []
    read, layout = max(reads, key=lambda each: each[1].nbytes)
    # A third of the way along is clear of padding, and of where a shift wraps round.
    probes = np.array(shape, np.int64)[:, None] // 3 + np.eye(
        len(shape), len(shape) + 1, 1, np.int64
    )
    address = weighted(zip(read.args, layout.strides, strict=True)) * layout.scalar.size

    def leaf(node: Any, _: object) -> Any:
        return probes[AXIS_OF[node]] if node in AXIS_OF else node.high if is_size(node) else 0

    (found,) = evaluate([address], leaf)
    addresses = np.broadcast_to(found, len(shape) + 1)
    steps = [abs(int(each - addresses[0])) for each in addresses[1:]]
    if not first.axes and any(n > 1 and not step for n, step in zip(shape, steps, strict=True)):
        # Elements that read the same are best made together, and stored in the target's order.
        return [abs(step) * problem.target.scalar.size for step in problem.target.strides]
    return steps


def merged_batch(problem: Problem) -> dict[int, int | None]:
    """Return the axes that remain: batch axes with their merged extents, the others with None."""
    source, target = problem.source, problem.target
    named = {axis for callback in problem.callbacks if callback for axis in callback.axes}
    named.update(each.axis for each in problem.open_axes)
    moved: set[int] = set()
    for each in (*problem.earlier, problem):
        moved.update(each.axes, *(f[:2] for f in each.flattenings))
        moved.update(c.axis for c in each.combination)
    all_strides = [source.strides, target.strides, source.imag_strides, target.imag_strides]
    batch = [a for a, extent in enumerate(source.shape) if a not in moved and extent > 1]
    merged: dict[int, int] = {}
    for axis in sorted(batch, key=lambda axis: abs(source.strides[axis])):
        for inner, extent in merged.items():
            if not named & {axis, inner} and all(
                strides[axis] == strides[inner] * extent for strides in all_strides if strides
            ):
                merged[inner] *= source.shape[axis]
                break
        else:
            merged[axis] = source.shape[axis]
    return dict(sorted({**merged, **dict.fromkeys(moved)}.items()))


def _port(name: str, layout: Layout, extents: dict[int, int | None], open_strides: Any) -> Port:
    def picked(strides: tuple[int, ...]) -> tuple[int, ...]:
        return (*(strides[axis] for axis in extents), 0)

    layout = replace(
        layout,
        shape=(*(extent or layout.shape[axis] for axis, extent in extents.items()), 1),
        strides=picked(layout.strides),
        imag_strides=None if layout.imag_strides is None else picked(layout.imag_strides),
    )
    return Port(name, (*(f"x{axis}" for axis in extents), UNIT), layout, open_strides=open_strides)


def _spacings(port: Port) -> dict[Dim, int]:
    """Return each dimension's spacing, as Subproblem defines it."""
    shape, size = port.signal.shape, port.layout.element_bytes
    steps = {dim: abs(step) for dim, step in port.byte_strides.items() if shape[dim] > 1 and step}
    least = min(steps.values(), default=0)
    return {dim: max(2, steps[dim] // size) if steps.get(dim, 0) > least else 1 for dim in shape}
