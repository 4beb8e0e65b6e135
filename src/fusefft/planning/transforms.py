"""Orders the axes of one of a problem's transforms, and lists its operations."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fusefft.algorithms import trig
from fusefft.algorithms.elementwise import Combine, Conjugate, Invoke, Swap, Terms, inverted
from fusefft.algorithms.factors import divisors, largest_prime_factor
from fusefft.algorithms.filters import joined
from fusefft.algorithms.real import Complete
from fusefft.algorithms.windows import Crop, Flatten, Resize, Roll, Uncenter
from fusefft.ir.callback import Callback
from fusefft.model.operations import Dim, Operation
from fusefft.model.problem import Kind, Problem
from fusefft.planning.cpu import LARGEST_PRIME
from fusefft.planning.methods import ChainBuilder, Method, Subproblem

UNIT = "unit"
"""A dimension of one element that every port has: a place for a complex number's two parts, and
something for a plain copy to be anchored on."""

_ENDS_IN_REAL_AXIS = (Kind.REAL, Kind.HERMITIAN, Kind.REAL_FILTER)
_FILTERS = (Kind.FILTER, Kind.REAL_FILTER)


@dataclass(frozen=True)
class Axis:
    """Describes a transformed axis: its extent in source and target, and the length between."""

    dim: Dim
    extent: int
    length: int
    start: int
    kept: int


class TransformAxes:
    """Holds the axes of one transform, and builds its part of the chain.

    Args:
        names: The dimension for each axis of the arrays.

    Attributes:
        axes: All but the real axis, in the order in which they are transformed.
        backwards: The dimensions whose digits an earlier transform left in reverse order.
    """

    def __init__(self, problem: Problem, names: tuple[Dim, ...]) -> None:
        self.problem, self.names = problem, names
        starts = problem.starts or (0,) * len(problem.axes)
        self.axes = [
            Axis(names[axis], problem.source.shape[axis], length, start, problem.target.shape[axis])
            for axis, length, start in zip(problem.axes, problem.lengths, starts, strict=True)
        ]
        self.real_axis = self.axes.pop() if problem.kind in _ENDS_IN_REAL_AXIS else None
        self.backwards: set[Dim] = set()

    @property
    def first_dims(self) -> list[Dim]:
        """The dimensions with which it can begin."""
        if self.real_axis and not (self.problem.kind is Kind.HERMITIAN and self.axes):
            return [self.real_axis.dim]
        return [axis.dim for axis in self.axes]

    @property
    def visits(self) -> list[tuple[Dim, bool]]:
        """The dimension of each DFT in order, and whether that one runs backwards."""
        kind, real = self.problem.kind, [self.real_axis.dim] if self.real_axis else []
        dims = [axis.dim for axis in self.axes]
        if kind in _FILTERS:
            return [(d, False) for d in real + dims] + [(d, True) for d in dims[::-1] + real]
        visits = [(dim, dim in self.backwards) for dim in dims]
        if kind is Kind.HERMITIAN:
            return [*visits, (real[0], True)]
        return [(dim, False) for dim in real] + visits

    def invoke(self, role: str, callback: Callback | None) -> list[Operation]:
        return [Invoke(role, callback, self.names)] if callback else []

    def flattenings(self) -> list[Operation]:
        names, before, after = self.names, self.problem.source.shape, self.problem.target.shape
        return [
            Flatten(names[inner], names[outer], before[inner], after[inner], start, size)
            for outer, inner, start, size in self.problem.flattenings
        ]

    def store(self) -> list[Operation]:
        """Return the store callback, which may combine several elements."""
        store, combination = self.problem.store, self.problem.combination
        if store is None or not combination:
            return self.invoke("store", store)
        names, shape = self.names, self.problem.target.shape
        along = tuple(
            Terms(names[c.axis], shape[c.axis], c.positions, c.length) for c in combination
        )
        return [Combine(along[-1].dim, along, store, names)]

    def chain(self, builder: ChainBuilder, is_complex: bool, is_last: bool) -> list[Operation]:
        """Return what lies between the load callback and the scale, for such a signal."""
        problem = self.problem
        # Crops come first and pads last, so no line is transformed in vain.
        axes = [*self.axes, self.real_axis] if self.real_axis else self.axes
        if problem.kind is Kind.HERMITIAN:
            axes[:-1] = axes[-2::-1]
        crops = [self._resize(axis) for axis in axes if axis.extent > self._needed(axis)]
        conjugate: list[Operation] = [Conjugate()]
        if is_last and not is_complex and self._gains_by_symmetry(builder):
            first, *others = self.axes
            chain = self._pad(first) + builder.real(first.dim, first.length)
            chain += self._complex(builder, others) + (conjugate if problem.inverse else [])
            chain += [Complete(first.dim, first.length, tuple((a.dim, a.length) for a in others))]
        elif problem.kind is Kind.COMPLEX:
            chain = builder.straddled(self._complex(builder))
            chain = inverted(chain) if problem.inverse and chain else chain
        elif problem.kind is Kind.REAL:
            chain = [*self._real(builder), *(conjugate if problem.inverse else ())]
        elif problem.kind is Kind.HERMITIAN:
            chain = [*(() if problem.inverse else conjugate), *self._hermitian(builder)]
        elif problem.kind in _FILTERS:
            chain = self._filter(builder)
        else:
            chain = self._trig(builder, is_complex)
        return [*crops, *chain]

    def straddle(self, builder: ChainBuilder, points: float) -> tuple[Subproblem, Method] | None:
        """Find an axis with a factor that brings the axes nearer in memory to about `points`."""
        kind = self.problem.kind
        if kind in (Kind.COSINE, Kind.SINE) or self.problem.center:
            return None
        inner = self.real_axis.length / 2 if self.real_axis else 1
        for axis in self.axes[::-1] if kind is Kind.HERMITIAN else self.axes:
            _, factor = min((abs(math.log(inner * n / points)), n) for n in divisors(axis.length))
            is_near = inner > 1 and 2 / 3 < inner * factor / points < 3 / 2
            if is_near and 1 < factor < axis.length == axis.extent == axis.kept:
                second = factor if kind is Kind.HERMITIAN else axis.length // factor
                return builder.subproblem(axis.dim, axis.length, False), Method("straddle", second)
            inner *= axis.length
        return None

    def _gains_by_symmetry(self, builder: ChainBuilder) -> bool:
        """Return whether the spectrum of real data had better be half computed, and mirrored.

        A GPU waits for memory, and the result is as large either way.
        """
        problem, axes = self.problem, self.axes
        if problem.kind is not Kind.COMPLEX or problem.center or not builder.policy.limits.is_cpu:
            return False
        is_whole = all(axis.kept == axis.length > 1 and not axis.start for axis in axes)
        # An odd line that is convolved has no quicker real transform.
        is_convolved = [
            a.length % 2 and largest_prime_factor(a.length) > LARGEST_PRIME for a in axes
        ]
        if not is_whole or (len(axes) < 2 and all(is_convolved)):
            return False
        vectors = axes[0].length * problem.precision.size / builder.policy.limits.vector_bytes
        if len(axes) > 1:  # the two vectors at the ends of each row are mirrored lane by lane
            return vectors >= 5
        # Short plain rows have a complex transform that is as quick as the real one.
        is_plain = not (problem.inverse or problem.load or problem.store)
        is_row = is_plain and builder.spacings.get(axes[0].dim) == 1
        return not (is_row and 2 <= vectors <= 8 and axes[0].length % 8 == 0)

    def _needed(self, axis: Axis) -> int:
        is_halved = axis is self.real_axis and self.problem.kind is Kind.HERMITIAN
        return axis.length // 2 + 1 if is_halved else axis.length

    def _resize(self, axis: Axis) -> Resize:
        start = axis.extent // 2 - axis.length // 2 if self.problem.center else 0
        return Resize(axis.dim, axis.extent, self._needed(axis), start)

    def _pad(self, axis: Axis) -> list[Operation]:
        return [self._resize(axis)] if axis.extent < self._needed(axis) else []

    def _window(self, axis: Axis) -> list[Operation]:
        """Keep the part of the result that is wanted, before any other axis is transformed."""
        is_halved = axis is self.real_axis and self.problem.kind is Kind.REAL
        extent = axis.length // 2 + 1 if is_halved else axis.length
        wraps = axis.start + axis.kept > extent
        roll = [Roll(axis.dim, extent, extent - axis.start)] if wraps else []
        crop = [Crop(axis.dim, axis.kept, 0 if wraps else axis.start)] if axis.kept < extent else []
        return [*roll, *crop]

    def _complex(self, builder: ChainBuilder, axes: list[Axis] | None = None) -> list[Operation]:
        is_filter = self.problem.kind in _FILTERS
        chain: list[Operation] = []
        for axis in self.axes if axes is None else axes:
            dim, length = axis.dim, axis.length
            if length == 1:
                continue
            dft = builder.complex(dim, length, dim in self.backwards and not is_filter)
            if self.problem.center:
                dft = [Uncenter(dim, length), *dft, Roll(dim, length, length // 2)]
            chain += self._pad(axis) + dft + ([] if is_filter else self._window(axis))
        return chain

    def _real(self, builder: ChainBuilder) -> list[Operation]:
        axis = self.real_axis
        assert axis is not None
        window = self._window(axis) if self.problem.kind is Kind.REAL else []
        real = self._pad(axis) + builder.real(axis.dim, axis.length) + window
        return builder.straddled(real + self._complex(builder))

    def _hermitian(self, builder: ChainBuilder) -> list[Operation]:
        axis = self.real_axis
        assert axis is not None
        outer = inverted(self._complex(builder))
        last = builder.hermitian(axis.dim, axis.length) + self._window(axis)
        return builder.straddled(outer + self._pad(axis) + last)

    def _trig(self, builder: ChainBuilder, is_complex: bool) -> list[Operation]:
        problem = self.problem
        algorithm = trig.cosine if problem.kind is Kind.COSINE else trig.sine
        chain: list[Operation] = []
        for axis in self.axes:
            chain += self._pad(axis)
            chain += algorithm(
                axis.dim, axis.length, problem.trig_type, problem.orthogonalize, builder
            )
            chain += self._window(axis)
        return [trig.SeparateParts(UNIT), *chain, trig.JoinParts(UNIT)] if is_complex else chain

    def _filter(self, builder: ChainBuilder) -> list[Operation]:
        backward: list[Operation] = []
        for axis in reversed(self.axes):
            if axis.length > 1:
                backward += builder.complex(axis.dim, axis.length, True) + self._window(axis)
        backward = [Swap(), *backward, Swap()] if backward else []
        if last := self.real_axis:
            backward += builder.hermitian(last.dim, last.length) + self._window(last)
        forward = self._real(builder) if last else builder.straddled(self._complex(builder))
        spectral = self.invoke("spectral", self.problem.spectral)
        return joined(forward, spectral + builder.straddled(backward))
