"""Cuts a transform into stages, given the distributions of its input and output."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fusefft.distributed import fourstep, trig
from fusefft.distributed.boxes import Distribution, Shape, replaced
from fusefft.distributed.grids import slabs
from fusefft.distributed.search import Axes, AxisOrder, StageChoice, choose_stages
from fusefft.distributed.stage import Exchange, Stage
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

_FORWARD = {Kind.FILTER: Kind.COMPLEX, Kind.REAL_FILTER: Kind.REAL}
_BACKWARD = {Kind.FILTER: Kind.COMPLEX, Kind.REAL_FILTER: Kind.HERMITIAN}
_TRIGONOMETRIC = (Kind.COSINE, Kind.SINE)
_NONE: Axes = frozenset()
_SHORTEST_LONG = 64


def route(problem: Problem, source: Distribution, target: Distribution | None) -> list[Stage]:
    """Return the stages. The first lies where the input does, and the last gives the output.

    Args:
        problem: The whole transform. Of its layouts only shapes and types count.
        target: None to leave the output wherever the last axis is transformed.
    """
    builder = _Builder(problem, source)
    if 0 in problem.source.shape:  # all of it is padding
        builder.add_zeros(target or slabs(problem.target.shape, 0, source.sites))
    elif problem.kind in _FORWARD:
        _add_filter(builder, problem, source, target)
    else:
        for choice in _choices(problem, problem.kind, source, target):
            builder.add(choice, problem.kind, problem.inverse)
    return builder.finished(target)


def _choices(
    problem: Problem, kind: Kind, source: Distribution, target: Distribution | None
) -> list[StageChoice]:
    phases: tuple[Axes, ...] = (frozenset(problem.axes),)
    if kind in (Kind.REAL, Kind.HERMITIAN):
        phases = frozenset(problem.axes[-1:]), frozenset(problem.axes[:-1])
        phases = phases if kind is Kind.REAL else phases[::-1]
    order = AxisOrder(phases, source.shape, _shape_after(problem, kind, source.shape, phases))
    long = _long_axis(problem, source, target)
    if long is None:
        return choose_stages(order, source, target)
    # In slabs along the long axis all others are whole, so they need no search.
    others, sites = order.axes - {long}, source.sites
    done = order.advanced(_NONE, source.whole_axes)
    found = [StageChoice(source, done)]
    if long not in order.ready(done):
        distribution = slabs(order.shape(done), long, sites)
        found.append(StageChoice(distribution, order.advanced(done, others) - done))
        done |= found[-1].axes
    shape, rest = order.shape(done | {long}), others - done
    is_direct = target is not None and rest <= target.whole_axes
    distribution = target.resized(shape) if target and is_direct else slabs(shape, long, sites)
    return [*found, StageChoice(None, frozenset([long])), StageChoice(distribution, rest)]


def _is_complex(problem: Problem) -> bool:
    """Return whether the input is complex after any `load`."""
    return problem.source.is_complex if problem.load is None else problem.load.imag is not None


def _long_axis(problem: Problem, source: Distribution, target: Distribution | None) -> int | None:
    """Return the axis, if any, with so few lines that half the sites would get none of them."""
    if not problem.axes or (problem.kind in _TRIGONOMETRIC and _is_complex(problem)):
        return None
    length, axis = max(zip(problem.lengths, problem.axes, strict=True))
    lines = math.prod(replaced(source.shape, axis, 1))
    if axis in source.whole_axes or (target is not None and axis in target.whole_axes):
        return None
    if length < _SHORTEST_LONG * lines or 2 * lines > len(source.sites):
        return None
    rows, _ = fourstep.factors(trig.period(problem, length))
    return axis if rows > 2 * lines else None


def _shape_after(problem: Problem, kind: Kind, shape: Shape, groups: Sequence[Axes]) -> Shape:
    for axis, length in zip(problem.axes, problem.lengths, strict=True):
        if any(axis in group for group in groups):
            is_halved = kind is Kind.REAL and axis == problem.axes[-1]
            shape = replaced(shape, axis, length // 2 + 1 if is_halved else length)
    return shape


def _add_filter(
    builder: _Builder, problem: Problem, source: Distribution, target: Distribution | None
) -> None:
    """Add a filter's stages, which go out, turn in one distribution, and retrace their path."""
    there, back, kept = _FORWARD[problem.kind], _BACKWARD[problem.kind], problem.target.shape
    *outward, middle = _choices(problem, there, source, None)
    shapes = []
    for choice in outward:
        builder.add(choice, there, False)
        shapes.append(builder.shape)
    builder.add_middle(middle)
    restored = middle.axes
    for number, (distribution, axes) in reversed(list(enumerate(outward))):
        shape = tuple(kept[a] if a in restored else n for a, n in enumerate(shapes[number]))
        if distribution is not None:
            distribution = distribution.resized(shapes[number]).clipped(shape)
            if target is not None and not any(choice.axes for choice in outward[:number]):
                distribution = target.resized(shape) if axes <= target.whole_axes else distribution
        if axes or builder.is_in_digits:
            builder.add(StageChoice(distribution, axes), back, True)
        restored |= axes


class _Builder:
    """Collects the stages, and keeps track of the array between them."""

    def __init__(self, problem: Problem, source: Distribution) -> None:
        self._whole, self._sites = problem, source.sites
        self._stages: list[Stage] = []
        self._pending_exchange: Exchange | None = None
        self._previous: Distribution = source
        self.shape = source.shape
        self._is_complex = _is_complex(problem)

    @property
    def is_in_digits(self) -> bool:
        return self._pending_exchange is not None

    def add(self, choice: StageChoice, kind: Kind, inverse: bool) -> None:
        problem = self._problem(choice, kind, inverse)
        if choice.distribution is None:
            split = trig.stages if kind in _TRIGONOMETRIC else fourstep.stages
            stages, self._pending_exchange = split(problem, self._sites)
            self._stages += stages
        else:
            self._append(problem, choice.distribution)
        self.shape, self._is_complex = problem.target.shape, problem.target.is_complex

    def add_middle(self, choice: StageChoice) -> None:
        whole = self._whole
        assert choice.distribution is not None
        problem = self._problem(choice, Kind.COMPLEX, False)
        if not choice.axes:
            self._append(replace(problem, store=whole.spectral), choice.distribution)
            return
        kind = whole.kind if whole.axes[-1] in choice.axes else Kind.FILTER
        self.shape = tuple(
            whole.target.shape[axis] if axis in choice.axes else extent
            for axis, extent in enumerate(choice.distribution.shape)
        )
        self._is_complex = kind is Kind.FILTER
        target = Layout.contiguous(self.shape, whole.precision, self._is_complex)
        starts = (0,) * len(choice.axes)
        filtered = replace(problem, kind=kind, target=target, starts=starts)
        self._append(replace(filtered, spectral=whole.spectral), choice.distribution)

    def add_zeros(self, distribution: Distribution) -> None:
        kind = self._whole.kind
        self._is_complex = self._is_complex and kind is not Kind.HERMITIAN
        self._is_complex |= kind in (Kind.COMPLEX, Kind.REAL)
        self._pending_exchange = Exchange(tuple(range(len(distribution.shape))), has_gaps=True)
        self.add(StageChoice(distribution, _NONE), kind, False)

    def _problem(self, choice: StageChoice, kind: Kind, inverse: bool) -> Problem:
        whole = self._whole
        shape = self.shape if choice.distribution is None else choice.distribution.shape
        lengths = {a: n for a, n in zip(whole.axes, whole.lengths, strict=True) if a in choice.axes}
        after = _shape_after(whole, kind, shape, [choice.axes])
        is_trigonometric = kind in _TRIGONOMETRIC and bool(lengths)
        if not is_trigonometric and choice.axes.isdisjoint(whole.axes[-1:]):
            kind = Kind.COMPLEX
        keeps_type = is_trigonometric or not lengths
        is_complex = self._is_complex if keeps_type else kind is not Kind.HERMITIAN
        return Problem(
            kind,
            Layout.contiguous(shape, whole.precision, self._is_complex),
            Layout.contiguous(after, whole.precision, is_complex),
            whole.precision,
            tuple(lengths),
            tuple(lengths.values()),
            inverse and bool(lengths),
            whole.trig_type if is_trigonometric else 0,
            whole.orthogonalize and is_trigonometric,
            whole.center and bool(lengths),
            parameters=whole.parameters,
        )

    def _append(self, problem: Problem, distribution: Distribution) -> None:
        previous, exchange, self._pending_exchange = self._previous, self._pending_exchange, None
        if exchange is None and not previous.clipped(distribution.shape).matches(distribution):
            exchange = Exchange(_message_order(previous, distribution))
        self._stages.append(Stage(problem, distribution, exchange))
        self._previous = self._stages[-1].results

    def finished(self, target: Distribution | None) -> list[Stage]:
        """Return the stages, ending in the target, with the scale and each callback in just one."""
        whole, stages = self._whole, self._stages
        target = target or self._previous.clipped(whole.target.shape)
        if self._previous.shape == target.shape and self._previous.matches(target):
            resized = target.resized(stages[-1].distribution.shape)
            stages[-1] = replace(stages[-1], distribution=resized)
        else:
            self.add(StageChoice(target, _NONE), Kind.COMPLEX, False)

        def change(number: int, **fields: object) -> None:
            problem = replace(stages[number].problem, **fields)  # type: ignore[arg-type]
            stages[number] = replace(stages[number], problem=problem)

        if 0 not in whole.source.shape:
            change(0, load=whole.load)
        last = max((n for n, stage in enumerate(stages) if stage.problem.axes), default=-1)
        change(last, scaled=whole.scaled)
        change(-1, store=whole.store, overflow=whole.overflow, target=whole.target)
        return stages


def _message_order(previous: Distribution, distribution: Distribution) -> Shape:
    """Return the order of the axes in a message.

    With the axis that becomes whole slowest, messages land side by side and need no unpacking.

    If that is the last axis, which should stay the fastest, the one that is cut goes first
    instead, and they need no packing.
    """
    axes = range(len(distribution.shape))
    joined = distribution.whole_axes - previous.whole_axes
    cut = previous.whole_axes - distribution.whole_axes
    slowest = min(joined - {axes[-1]} or cut - {axes[-1]}, default=0)
    return slowest, *(axis for axis in axes if axis != slowest)
