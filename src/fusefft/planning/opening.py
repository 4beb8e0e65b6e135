"""Opens a problem's batch axes, so that one plan and its kernels serve a whole class of sizes.

The *template* is the same problem with nominal extents on those axes, for the planner to weigh. Its
kernels are given the true extents as sizes, with the strides and the callbacks' bounds that follow
from them. A class depends on the problem alone, so a result never depends on earlier calls.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from fusefft.algorithms.line_groups import MOST_LINES
from fusefft.ir.callback import AXIS_OF, COMBINED, Callback
from fusefft.ir.integer import HIGHEST, Int, int_variable, weighted
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.model.layout import WIDEST_ACCESS, Layout
from fusefft.model.limits import Limits
from fusefft.model.problem import Aliasing, Problem
from fusefft.model.sizes import LARGEST_SIZE, OpenAxis, Sizes, size_variable
from fusefft.planning.chain import merged_batch
from fusefft.planning.grouping import grouping_of

# The bytes at which the classes end, and those that stand for them. On a GPU: data for a few cores,
# for all of them, for the cache, and beyond it. On a CPU: in a core's own cache, or not.
_GPU_CLASSES = (
    (1 << 19, 1 << 22, 24 << 20, 200 << 20),
    (1 << 17, 1 << 21, 1 << 23, 1 << 26, 1 << 29),
)
_CPU_CLASSES = (1 << 19,), (1 << 19, 1 << 23)

_FEW = 16
"""So few channels, components or elements of padding are worth compiling in."""

_LONG_ROW = 4096
"""In a pass without a transform, a last axis that is shorter is compiled in, as a line is."""

_ROLES = "load", "spectral", "store"


def opened(problem: Problem, limits: Limits, closed: Collection[int]) -> tuple[Problem, Sizes]:
    """Return a problem's template and its sizes. The axes in `closed` keep their extents."""
    opening = _Opening(problem, limits, closed)
    if not (opening.nominal or opening.reads_length):
        return problem, {}
    template = opening.template()
    return (
        (template, opening.sizes)
        if max(opening.sizes.values(), default=0) <= LARGEST_SIZE
        else (problem, {})
    )


def leading_class(problem: Problem, limits: Limits) -> tuple[str, range] | None:
    """Name the one size that follows the first axis, with the values that keep the template."""
    opening, steps = _Opening(problem, limits, ()), [abs(step) for step in problem.target.strides]
    is_outermost = 0 not in opening.moved and steps[0] > max(steps[1:]) and opening.outer
    if not is_outermost or (axis := opening.outer[-1]) not in opening.nominal:
        return None
    if any(each and _bounds_in(each, tuple(opening.nominal)) for each in problem.callbacks):
        return None
    return opening.variables[axis].data[0], opening.classes[axis]


class _Opening:
    """Chooses the open axes, and collects the sizes while it makes the template.

    Attributes:
        extents: Those of the batch axes, after neighbours in memory are merged.
        outer: The batch axes that lie outside all other axes in memory, innermost first.
        nominal, variables, classes: For each axis whose extent is open. Its class is the extents
            that have the same nominal one.
    """

    def __init__(self, problem: Problem, limits: Limits, closed: Collection[int]) -> None:
        self.problem, self.limits, self.sizes = problem, limits, dict[str, int]()
        self.nominal: dict[int, int] = {}
        self.variables: dict[int, Int] = {}
        self.classes: dict[int, range] = {}
        source, target, chain = problem.source, problem.target, (*problem.earlier, problem)
        merged = merged_batch(problem)
        self.extents = {axis: extent for axis, extent in merged.items() if extent}
        self.moved = merged.keys() - self.extents.keys()
        points = {axis: max(source.shape[axis], target.shape[axis]) for axis in self.moved}
        steps = [abs(step) for step in target.strides]
        self.reads_length = any(
            map(_is_length, (r for c in problem.callbacks if c for r in c.reads))
        )
        self.flattening, self.grouping = None, grouping_of(problem)
        combined = {c.axis for each in chain for c in each.combination}
        if self.grouping:
            combined.remove(axis := self.grouping.axis)
            if not any(each.flattenings for each in chain):
                self.extents[axis] = self.grouping.lines
                del points[axis]
        if len(found := [(n, f) for n, each in enumerate(chain) for f in each.flattenings]) == 1:
            number, self.flattening = found[0]
            outer, inner = self.flattening[:2]
            self.hop = (chain[number - 1].target if number else source).shape[inner]
            if (
                max(steps[a] for a in self.moved - {outer}) == steps[inner]
                and source.shape[outer] > 1
                and outer not in combined
            ):
                self.extents[outer], points[inner] = points.pop(outer), source.shape[inner]
                steps[outer] = steps[inner] * self.hop
        self.outer, farthest = list[int](), 0
        for axis in sorted(merged, key=lambda axis: (steps[axis] * (points.get(axis) != 1), axis)):
            step = abs(source.strides[axis]) * (points.get(axis) != 1)
            is_outer = axis in self.extents and (step >= farthest or not step)
            self.outer, farthest = [*self.outer, axis] if is_outer else [], max(farthest, step)
        is_planar = source.is_planar or target.is_planar
        if is_planar or problem.aliasing is not Aliasing.NONE:  # these need strides that are known
            is_both = is_planar and problem.aliasing is not Aliasing.NONE
            self.outer = [] if is_both else self.outer[-1:]

        inside = [n for axis, n in self.extents.items() if axis not in self.outer]
        unit = nominal_unit = (
            math.prod([*points.values(), *inside])
            * (source.element_bytes + target.element_bytes)
            // 2
        )
        lanes = limits.vector_bytes // problem.precision.size
        for axis in self.outer:
            extent = nominal = self.extents[axis]
            fewest = self._fewest(axis, bool(self.moved or inside))
            if extent >= fewest and axis not in closed:
                low, high = fewest, LARGEST_SIZE
                least, most, nominal = _class_of(unit * extent, limits)
                nominal //= nominal_unit
                nominal = max(low, 1 << nominal.bit_length() >> 1)
                if self.grouping and axis == self.grouping.axis:  # its last group is as ragged
                    step = self.grouping.step
                    nominal = max(nominal, 4 * MOST_LINES) // step * step + bool(extent % step)
                elif lanes and not self.nominal:
                    low, high, nominal = _lane_class(extent, lanes, nominal)
                self.nominal[axis] = nominal
                first, last = max(low, fewest, least // unit + 1), min(high, most // unit)
                self.classes[axis] = range(first, last + 1)
                self.variables[axis] = self._size(f"extent{axis}", extent, low, high)
            unit, nominal_unit = unit * extent, nominal_unit * nominal

    def _fewest(self, axis: int, has_inner_axes: bool) -> int:
        """Return the extent from which on an axis is open."""
        is_outermost = axis == self.outer[-1]
        if self.grouping and axis == self.grouping.axis:
            return MOST_LINES
        is_row = axis == self.outer[0] and self.problem.source.shape[-1] > 1
        if is_row and not (has_inner_axes or is_outermost):
            return _LONG_ROW
        if self.reads_length or (is_outermost and self.moved):
            return 2
        # However few the frames of a signal are, its length would be compiled in with their count.
        load = self.problem.transforms[0].load
        ends = (
            [{*_bounds_in(load, axes)} for axes in ((axis,), (*self.moved,))] if load else [set()]
        )
        is_framed = any(node.op == "min" and n > _FEW**2 for node, _, n in set.intersection(*ends))
        return 2 if is_framed else _FEW

    def _size(self, name: str, value: int, low: int = 1, high: int = LARGEST_SIZE) -> Int:
        variable = size_variable(name, low, high)
        self.sizes[variable.data[0]] = value
        return variable

    def _stride(self, name: str, stride: int, layout: Layout, inner: int) -> tuple[Int, int]:
        """Split a stride into a size and a factor, which proves as much alignment as can be used.

        `inner` is the stride of an open axis inside it, or 1 if accesses are never wide.
        """
        parts = layout.element_bytes // layout.scalar.size
        widest = 1 if self.limits.is_cpu else math.gcd(inner, WIDEST_ACCESS // layout.scalar.size)
        factor = math.gcd(stride, parts) if stride % max(widest, parts) else max(widest, parts)
        return self._size(name, abs(stride) // factor), factor if stride > 0 else -factor

    def template(self) -> Problem:
        problem = self.problem
        source, source_strides = self._layout("source", problem.source)
        target, target_strides = self._layout("target", problem.target)
        axes = [
            OpenAxis(a, self.variables.get(a), source_strides.get(a), target_strides.get(a))
            for a in self.outer
        ]
        callbacks, parameters = self._callbacks()
        if (grouping := self.grouping) and (lines := self.nominal.get(grouping.axis)):
            length = self._size(
                "combined", grouping.extent, MOST_LINES if grouping.step == 1 else 2
            )
            callbacks[grouping.number]["combination"] = grouping.combination_for(lines, length)
        earlier, given = [], source
        for each, own in zip(problem.earlier, callbacks, strict=False):
            result = Layout.contiguous(self._shape(each.target), problem.precision, True)
            earlier.append(replace(each, source=given, target=result, **own))
            given = result
        return replace(
            problem,
            source=source,
            target=target,
            parameters=parameters,
            earlier=tuple(earlier),
            open_axes=tuple(axes),
            **callbacks[-1],
        )

    def _shape(self, layout: Layout) -> tuple[int, ...]:
        shape = [
            self.nominal.get(a) or self.extents.get(a) or (n if a in self.moved else 1)
            for a, n in enumerate(layout.shape)
        ]
        if self.grouping and layout.shape[axis := self.grouping.axis] == self.grouping.extent:
            shape[axis] = self.grouping.extent_for(self.nominal.get(axis, self.grouping.lines))
        if self.flattening and layout.shape[outer := self.flattening.outer] == 1:
            shape[outer] = 1
            if outer in self.nominal:
                shape[self.flattening.inner] = self.nominal[outer] * self.hop
        return tuple(shape)

    def _layout(self, name: str, layout: Layout) -> tuple[Layout, dict[int, Int]]:
        """Return the nominal layout, and the strides that are sizes."""
        shape, found, reach, inner = self._shape(layout), {}, 0, 0
        strides = [step if n > 1 else 0 for step, n in zip(layout.strides, shape, strict=True)]
        for axis in self.outer:
            if strides[axis] and reach:
                size, factor = self._stride(f"{name}{axis}", strides[axis], layout, inner)
                found[axis], strides[axis] = size * factor, _beyond(reach, factor, layout)
            at = self.flattening.inner if self.flattening and shape[axis] == 1 else axis
            if strides[at] and (reach or axis in self.nominal):
                reach = max(reach, abs(strides[at]) * shape[at])
                is_row = (
                    at == axis and abs(strides[at]) * layout.scalar.size == layout.element_bytes
                )
                inner = math.gcd(inner, 0 if is_row else strides[at])
        imag = layout.imag_strides and tuple(
            step if n > 1 else 0 for step, n in zip(layout.imag_strides, shape, strict=True)
        )
        return replace(layout, shape=shape, strides=tuple(strides), imag_strides=imag), found

    def _callbacks(self) -> tuple[list[dict[str, Any]], tuple[Layout | None, ...]]:
        """Return the fields that change in each of the transforms, and the nominal parameters."""
        problem, chain = self.problem, (*self.problem.earlier, self.problem)
        changes: list[dict[str, Any]] = [{} for _ in chain]
        actual = {axis: self.extents[axis] for axis in self.nominal}
        nominal = dict(self.nominal)
        if self.flattening and self.flattening.outer in actual:
            outer, inner = self.flattening[:2]
            length = self._size("length", problem.target.shape[inner])
            number = next(n for n, each in enumerate(chain) if each.flattenings)
            changes[number]["flattenings"] = (self.flattening._replace(length=length),)
            if any(c and inner in c.axes for c in problem.callbacks[3 * number :]):
                actual[inner], nominal[inner] = (
                    problem.target.shape[inner],
                    nominal[outer] * self.hop,
                )
        extents, is_clamped, grouping = dict[tuple[int, int], int](), False, self.grouping
        for number, callback in enumerate(problem.callbacks):
            if grouping and grouping.axis in actual and number == 3 * grouping.number + 2:
                actual[grouping.axis] = grouping.extent
                nominal[grouping.axis] = grouping.extent_for(nominal[grouping.axis])
            if callback and (self.reads_length or not callback.axes.isdisjoint(actual)):
                new = self._with_open_bounds(callback, actual)
                changes[number // 3][_ROLES[number % 3]] = new
                is_clamped |= new != callback
                for place, extent in _extents_read(new, tuple(nominal.items())).items():
                    extents[place] = max(extent, extents.get(place, 2))
        parameters, factors = list(problem.parameters), dict[tuple[int, int], Int]()
        for slot in {slot for slot, _ in extents}:
            layout = parameters[slot]
            assert layout is not None
            shape = tuple(extents.get((slot, axis), n) for axis, n in enumerate(layout.shape))
            strides = [step if n > 1 else 0 for step, n in zip(layout.strides, shape, strict=True)]
            nearest = min(abs(strides[a]) or LARGEST_SIZE for s, a in extents if s == slot)
            inner = 1 if is_clamped else nearest if nearest > 1 + layout.is_complex else 0
            for axis, step in enumerate(strides):
                if abs(step) > nearest and not layout.is_planar:
                    name = f"param{slot}_{axis}"
                    factors[slot, axis], strides[axis] = self._stride(name, step, layout, inner)
            parameters[slot] = replace(layout, shape=shape, strides=tuple(strides))
        for number, given in enumerate(problem.callbacks if factors else ()):
            own, role = changes[number // 3], _ROLES[number % 3]
            if given:
                own[role] = _with_open_strides(own.get(role, given), tuple(factors.items()))
        return changes, tuple(parameters)

    def _with_open_bounds(self, callback: Callback, extents: Mapping[int, int]) -> Callback:
        """Make sizes of the constants that mark the far end of an open axis.

        Those are what a guard or a clamp compares a position with, and what a mirror image is
        subtracted from.
        """
        if not (candidates := _bounds_in(callback, tuple(extents))):
            return callback
        known = {**dict(enumerate(self.problem.source.shape)), **extents}
        bases = _bounded([base for _, base, _ in candidates], known)
        bounds = {
            node: self._size(f"bound{len(self.sizes)}", abs(bound)) * (1 if bound > 0 else -1)
            for (node, _, bound), base in zip(candidates, bases, strict=True)
            if abs(bound) >= max(_FEW - 1, (base.high if bound > 0 else -base.low) // 2)
            and (base.low + base.high > 0) == (bound > 0)
        }

        def with_size(node: Expr, args: tuple[Any, ...]) -> Expr | None:
            if node not in bounds:
                return None
            if node.op == "sum":
                return weighted([*zip(args, node.data[0], strict=True), (bounds[node], -1)])
            return node.with_args(tuple(bounds[node] if a.op == "const" else a for a in args))

        return callback.rewritten(with_size)


def _class_of(nbytes: int, limits: Limits) -> tuple[int, int, int]:
    """Return the bytes after which a class begins, those at which it ends, and its nominal ones."""
    ends, nominal = _CPU_CLASSES if limits.is_cpu else _GPU_CLASSES
    number = bisect_left(ends, nbytes)
    return (0, *ends)[number], (*ends, HIGHEST)[number], nominal[number]


def _lane_class(extent: int, lanes: int, nominal: int) -> tuple[int, int, int]:
    """Return the bounds and the nominal extent for lines that fill no vector, a few, or many."""
    if extent < lanes:
        return 2, lanes - 1, max(2, lanes // 2)
    if extent < 4 * lanes:
        return lanes, 4 * lanes - 1, lanes * 3 // 2
    return 4 * lanes, LARGEST_SIZE, max(nominal, 4 * lanes)


def _beyond(reach: int, factor: int, layout: Layout) -> int:
    """Return a stride of at least `reach`, which has the sign and the alignment of `factor`."""
    widest = max(1, WIDEST_ACCESS // layout.scalar.size)
    stride = reach + (abs(factor) - reach) % widest
    return stride if factor > 0 else -stride


def _is_length(node: Expr) -> bool:
    """Tell whether a node reads a lone integer, as a sum over many lines reads their count."""
    return node.op == "parameter" and isinstance(node, Int) and not node.args


def _depending(callback: Callback, axes: Collection[int]) -> set[Expr]:
    """Collect the integers that are computed from the coordinates along some axes, or a length."""
    found: set[Expr] = set()
    for node in walk(callback.roots):
        is_computed = node.op != "parameter" and not found.isdisjoint(node.args)
        if isinstance(node, Int) and (is_computed or AXIS_OF.get(node) in axes or _is_length(node)):
            found.add(node)
    return found


def _bounded(numbers: Sequence[Int], extents: Mapping[int, int]) -> list[Int]:
    """Put variables that know their extents in the place of the coordinates."""

    def variable(node: Expr, _: tuple[Any, ...]) -> Expr | None:
        axis = AXIS_OF.get(node)
        return None if axis is None else int_variable(f"at{axis}", 0, extents.get(axis, 1) - 1)

    return rewrite(numbers, variable)


@lru_cache(maxsize=64)
def _bounds_in(callback: Callback, axes: tuple[int, ...]) -> list[tuple[Expr, Int, int]]:
    """List the nodes that set a position along `axes` against a constant, with those two."""
    depending, found = _depending(callback, axes), list[tuple[Expr, Int, int]]()
    for node in walk(callback.roots):
        if node not in depending or not isinstance(node, Int):
            continue
        if node.op == "sum" and node.offset:
            found.append((node, node.base, -node.offset))
        elif node.op in ("min", "max"):
            pairs = node.args, node.args[::-1]
            found += [(node, a, b.offset) for a, b in pairs if b.op == "const" and b.offset]
    return found


@lru_cache(maxsize=64)
def _extents_read(
    callback: Callback, nominal: tuple[tuple[int, int], ...]
) -> dict[tuple[int, int], int]:
    """Return nominal extents, by slot and axis, for parameters that are read along open axes."""
    depending, extents = _depending(callback, dict(nominal)), dict[tuple[int, int], int]()
    for read in callback.accesses:
        for axis, at in enumerate(read.args):
            if at in depending and (place := (read.data[0], axis))[0] != COMBINED:
                extent = min(_bounded([at], dict(nominal))[0].high + 1, LARGEST_SIZE)
                extents[place] = max(extent, extents.get(place, 2))
    return extents


@lru_cache(maxsize=64)
def _with_open_strides(
    callback: Callback, factors: tuple[tuple[tuple[int, int], Int], ...]
) -> Callback:
    """Multiply the positions at which parameters are read by sizes, by slot and axis."""
    by_place = dict(factors)

    def multiplied(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if node.op != "parameter":
            return None
        index = (at * by_place.get((node.data[0], axis), 1) for axis, at in enumerate(args))
        return node.with_args(tuple(index))

    return callback.rewritten(multiplied)
