"""Turns a problem into one chain of operations between two ports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fusefft.algorithms import trig
from fusefft.algorithms.elementwise import Conjugate, Invoke, Scale, Swap, inverted
from fusefft.algorithms.filters import filtered
from fusefft.algorithms.windows import Center, Crop, Resize, Uncenter
from fusefft.ir.callback import Callback
from fusefft.ir.names import SOURCE, TARGET
from fusefft.model.layout import Layout
from fusefft.model.operations import Dft, Dim, Map, Operation, is_anchor
from fusefft.model.passes import Port
from fusefft.model.problem import Kind, Problem
from fusefft.planning.methods import ChainBuilder

UNIT = "unit"
"""A dimension of one element that every port has: a place for a complex number's two parts, and
something for a plain copy to be anchored on."""

COPY = Dft(UNIT, 1)

_ALWAYS_CACHED_BYTES = 1 << 16
"""Up to here the order of the axes costs nothing, so every layout takes C's, and rounds alike."""

_ENDS_IN_REAL_AXIS = (Kind.REAL, Kind.HERMITIAN, Kind.REAL_FILTER)


@dataclass(frozen=True)
class Axis:
    """Describes a transformed axis: its extent in source and target, and the length between."""

    dim: Dim
    extent: int
    length: int
    start: int
    kept: int


class ProblemAxes:
    """Names and orders a problem's axes, merges its batch axes, and builds its chain.

    Args:
        rotation: The axes are taken from the nearest in memory to the farthest, but for the last
            `rotation` of them, which come first.
    """

    def __init__(self, problem: Problem, rotation: int = 0) -> None:
        self.problem, self.rotation = problem, rotation
        source, target = problem.source, problem.target
        names = [f"x{axis}" for axis in range(len(source.shape))]
        extents = _merged_batch(problem)
        self.names = tuple(name if axis in extents else UNIT for axis, name in enumerate(names))
        self.batch = tuple(names[axis] for axis, extent in extents.items() if extent)
        self.source = _port(SOURCE, source, extents)
        self.target = _port(TARGET, target, extents)

        starts = problem.starts or (0,) * len(problem.axes)
        axes = [
            Axis(names[axis], source.shape[axis], length, start, target.shape[axis])
            for axis, length, start in zip(problem.axes, problem.lengths, starts, strict=True)
        ]
        self.real_axis = axes.pop() if problem.kind in _ENDS_IN_REAL_AXIS else None
        strides = self.source.byte_strides
        if source.nbytes <= _ALWAYS_CACHED_BYTES:
            axes.sort(key=lambda axis: -names.index(axis.dim))
        else:
            axes.sort(key=lambda axis: abs(strides[axis.dim]))
        self.axes = axes[len(axes) - rotation :] + axes[: len(axes) - rotation]
        sides = _spacings(self.source), _spacings(self.target)
        self.spacings = {dim: max(side[dim] for side in sides) for dim in self.source.dims}

    def chain(self, builder: ChainBuilder) -> list[Operation]:
        problem = self.problem
        loaded_complex = (
            problem.load.imag is not None if problem.load else problem.source.is_complex
        )
        operations: list[Operation] = [*self._invoke("load", problem.load), *self._crops()]
        if problem.kind is Kind.COMPLEX:
            transform = self._complex(builder)
            operations += inverted(transform) if problem.inverse and transform else transform
        elif problem.kind is Kind.REAL:
            operations += self._real(builder)
            if problem.inverse:
                operations.append(Conjugate())
        elif problem.kind is Kind.HERMITIAN:
            if not problem.inverse:
                operations.append(Conjugate())
            operations += self._hermitian(builder)
        elif problem.kind in (Kind.COSINE, Kind.SINE):
            operations += self._trig(builder, loaded_complex)
        else:
            operations += self._filter(builder)
        if not any(is_anchor(operation) for operation in operations):
            operations.append(COPY)
        if problem.scaled:
            operations.append(Scale())
        return [*operations, *self._invoke("store", problem.store)]

    def _invoke(self, role: str, callback: Callback | None) -> list[Map]:
        return [Invoke(role, callback, self.names)] if callback else []

    def _needed(self, axis: Axis) -> int:
        is_halved = axis is self.real_axis and self.problem.kind is Kind.HERMITIAN
        return axis.length // 2 + 1 if is_halved else axis.length

    def _resize(self, axis: Axis) -> Resize:
        start = axis.extent // 2 - axis.length // 2 if self.problem.center else 0
        return Resize(axis.dim, axis.extent, self._needed(axis), start)

    def _crops(self) -> list[Operation]:
        """Return the crops. They come first and pads last, so no line is transformed in vain."""
        axes = [*self.axes, self.real_axis] if self.real_axis else self.axes
        return [self._resize(axis) for axis in axes if axis.extent > self._needed(axis)]

    def _pad(self, axis: Axis) -> list[Operation]:
        return [self._resize(axis)] if axis.extent < self._needed(axis) else []

    def _complex(
        self, builder: ChainBuilder, axes: Sequence[Axis] | None = None
    ) -> list[Operation]:
        chain: list[Operation] = []
        for axis in self.axes if axes is None else axes:
            if axis.length == 1:
                continue
            dft = builder.complex(axis.dim, axis.length)
            if self.problem.center:
                dft = [Uncenter(axis.dim, axis.length), *dft, Center(axis.dim, axis.length)]
            chain += self._pad(axis) + dft
        return chain

    def _real(self, builder: ChainBuilder) -> list[Operation]:
        axis = self.real_axis
        assert axis is not None
        return self._pad(axis) + builder.real(axis.dim, axis.length) + self._complex(builder)

    def _hermitian(self, builder: ChainBuilder) -> list[Operation]:
        axis = self.real_axis
        assert axis is not None
        outer = self._complex(builder, self.axes[::-1])
        return inverted(outer) + self._pad(axis) + builder.hermitian(axis.dim, axis.length)

    def _trig(self, builder: ChainBuilder, is_complex: bool) -> list[Operation]:
        problem = self.problem
        algorithm = trig.cosine if problem.kind is Kind.COSINE else trig.sine
        chain: list[Operation] = []
        for axis in self.axes:
            chain += self._pad(axis)
            chain += algorithm(
                axis.dim, axis.length, problem.trig_type, problem.orthogonalize, builder
            )
        return [trig.SeparateParts(UNIT), *chain, trig.JoinParts(UNIT)] if is_complex else chain

    def _filter(self, builder: ChainBuilder) -> list[Operation]:
        def crop(axis: Axis) -> list[Operation]:
            return [Crop(axis.dim, axis.kept, axis.start)] if axis.kept < axis.length else []

        backward: list[Operation] = []
        for axis in reversed(self.axes):
            if axis.length > 1:
                backward += builder.complex(axis.dim, axis.length, backwards=True) + crop(axis)
        backward = [Swap(), *backward, Swap()] if backward else []
        if last := self.real_axis:
            backward += builder.hermitian(last.dim, last.length) + crop(last)
        forward = self._real(builder) if last else self._complex(builder)
        return filtered(forward, self._invoke("spectral", self.problem.spectral), backward)


def _merged_batch(problem: Problem) -> dict[int, int | None]:
    """Return the axes that remain: batch axes with their merged extents, the others with None."""
    source, target = problem.source, problem.target
    callbacks = (problem.load, problem.spectral, problem.store)
    named = {axis for callback in callbacks if callback for axis in callback.axes}
    all_strides = [source.strides, target.strides, source.imag_strides, target.imag_strides]
    batch = [a for a, extent in enumerate(source.shape) if a not in problem.axes and extent > 1]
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
    return dict(sorted({**merged, **dict.fromkeys(problem.axes)}.items()))


def _port(name: str, layout: Layout, extents: dict[int, int | None]) -> Port:
    def picked(strides: tuple[int, ...]) -> tuple[int, ...]:
        return (*(strides[axis] for axis in extents), 0)

    layout = replace(
        layout,
        shape=(*(extent or layout.shape[axis] for axis, extent in extents.items()), 1),
        strides=picked(layout.strides),
        imag_strides=None if layout.imag_strides is None else picked(layout.imag_strides),
    )
    return Port(name, (*(f"x{axis}" for axis in extents), UNIT), layout)


def _spacings(port: Port) -> dict[Dim, int]:
    """Return each dimension's spacing, as Subproblem defines it."""
    shape, size = port.signal.shape, port.layout.element_bytes
    steps = {dim: abs(step) for dim, step in port.byte_strides.items() if shape[dim] > 1 and step}
    least = min(steps.values(), default=0)
    return {dim: max(2, steps[dim] // size) if steps.get(dim, 0) > least else 1 for dim in shape}
