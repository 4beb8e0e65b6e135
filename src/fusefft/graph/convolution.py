"""Expresses a convolution as a filter whose parameter is the other operand's spectrum.

Of the full convolution, `full` points along an axis, a mode keeps `count` points from `start` on.
A circular convolution of length L folds point i + L onto point i, so those are untouched once
L >= start + count and L >= full - start. For "same" and "valid" that is less than `full`.

Where it costs less, an axis is cut into blocks instead (overlap-save). With m taps, a block of L
samples gives L - m + 1 untouched points, so the blocks overlap by m - 1.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from fusefft.algorithms.lengths import convolution_length, dft_cost
from fusefft.graph import operations
from fusefft.graph.dtypes import DType
from fusefft.graph.geometry import Geometry, Request, Shape, half_spectrum, many_axes, resized
from fusefft.graph.indexing import broadcast, positions, reshape, view
from fusefft.graph.nodes import Node, Transform, make_node
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_real
from fusefft.ir.integer import Int, as_int
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.problem import Kind

_SURCHARGES = {32 << 10: 3, 64 << 10: 20, 512 << 10: 10}
"""What a block of more than so many bytes adds for a point, in the units of `dft_cost`.

It then fills a tile, takes several passes, and crowds the cache between those.
"""

_FEWEST_POINTS = 256
"""A block with fewer is no quicker for each of them."""

_STEP = 4
"""Blocks start at multiples of so many elements, which keeps their wide accesses aligned."""


class Axis(NamedTuple):
    """One convolved axis, of whose full convolution the `kept` points from `start` on are wanted.

    Attributes:
        length: That of the transform, of the whole axis or of one block.
        hop: The distance between blocks, or zero if the axis is transformed whole.
    """

    number: int
    start: int
    kept: int
    length: int
    hop: int = 0

    @property
    def blocks(self) -> int:
        return -(-self.kept // self.hop) if self.hop else 1


class Convolution(NamedTuple):
    """How an `fftconvolve` is computed: the operand number `signal` is filtered with the other.

    In the filter's arrays, an axis that is cut into blocks follows a new one that counts them.
    """

    axes: tuple[Axis, ...]
    signal: int
    shapes: tuple[Shape, Shape]
    shape: Shape
    is_complex: bool

    @property
    def is_blocked(self) -> bool:
        return any(axis.hop for axis in self.axes)

    @property
    def last(self) -> Geometry:
        """The geometry of the transform that gives the result, and has the user's options."""
        is_filter = self.axes and not self.is_blocked
        copy = Geometry(Kind.COMPLEX, (), (), self.shape, self.is_complex)
        return self._filter if is_filter else copy

    def operands(self, inputs: Sequence[Node], precision: Scalar) -> tuple[Node, Node]:
        """Make the filter's source and the spectrum."""
        x, taps, geometry = inputs[self.signal], inputs[1 - self.signal], self._spectrum
        if self.is_blocked and x.dtype.is_complex and not x.dtype.scalar.is_float:
            x = operations.cast(x, DType(precision, True))  # pairs of integers cannot be padded
        for axis in reversed(self.axes):
            if axis.hop:
                x = _in_blocks(x, axis)
                taps = reshape(taps, (*taps.shape[: axis.number], 1, *taps.shape[axis.number :]))
        dtype = DType(precision, geometry.is_complex)
        spectrum = make_node(Transform(geometry, precision), [taps], geometry.shape, dtype)
        extents = [x.shape[axis] for axis in geometry.axes]
        return broadcast(x, resized(self._filter.shape, geometry.axes, extents)), spectrum

    def product(self, slot: int) -> Callback:
        """Make the callback that multiplies by the spectrum, which is the parameter `slot`."""
        geometry, spectrum = self._filter, self._spectrum
        # Where the result has one element and the spectrum several, "same" keeps the middle one.
        index = [
            coordinate(axis)
            if extent > 1 and (axis in geometry.axes or geometry.shape[axis] > 1)
            else as_int((extent - 1) // 2)
            for axis, extent in enumerate(spectrum.shape)
        ]
        if not spectrum.is_complex:
            return Callback(ELEMENT.real * parameter_real(slot, index), None)
        product = ELEMENT * Complex(parameter_real(slot, index), parameter_real(slot, index, True))
        return Callback(product.real, product.imag)

    def filtered_blocks(self, blocks: Node, spectrum: Node) -> Node:
        """Filter the blocks, and lay their untouched points end to end."""
        geometry, precision = self._filter, spectrum.dtype.scalar
        transform = Transform(geometry, precision, spectral=self.product(0), slots=(0,))
        dtype = DType(precision, self.is_complex)
        filtered = make_node(transform, [blocks, spectrum], geometry.shape, dtype)
        hops, index = {axis.number: axis.hop for axis in self.axes}, list[Int]()
        for number, at in enumerate(positions(self.shape)):
            index += divmod(at, hops[number]) if hops.get(number) else [at]
        # A copy is an expression, which the partition can have the filter's own pass store.
        return operations.elementwise("cast", [view(filtered, self.shape, index)], dtype)

    @property
    def _filter(self) -> Geometry:
        if not self.axes:
            return Geometry(Kind.COMPLEX, (), (), self.shape, self.is_complex)
        lengths = tuple(axis.length for axis in self.axes)
        cuts = [axis.number for axis in self.axes if axis.hop]
        return Geometry(
            Kind.FILTER if self.is_complex else Kind.REAL_FILTER,
            tuple(axis.number + sum(cut <= axis.number for cut in cuts) for axis in self.axes),
            lengths,
            self._expanded(self.shape, [(a.blocks, a.hop or a.kept) for a in self.axes]),
            self.is_complex,
            factor=1 / math.prod(lengths),
            starts=tuple(a.length - a.hop if a.hop else a.start for a in self.axes),
        )

    @property
    def _spectrum(self) -> Geometry:
        geometry, taps = self._filter, self.shapes[1 - self.signal]
        if not self.axes:
            return geometry._replace(shape=taps)
        bins = geometry.lengths if self.is_complex else half_spectrum(geometry.lengths)
        shape = self._expanded(taps, [(1, count) for count in bins])
        kind = Kind.COMPLEX if self.is_complex else Kind.REAL
        return Geometry(kind, geometry.axes, geometry.lengths, shape, is_complex=True)

    def _expanded(self, shape: Shape, extents: Sequence[tuple[int, int]]) -> Shape:
        """Give each convolved axis a count of blocks, if it has them, and an extent."""
        new = {a.number: e if a.hop else e[1:] for a, e in zip(self.axes, extents, strict=True)}
        return tuple(n for axis, old in enumerate(shape) for n in new.get(axis, [old]))


def _in_blocks(x: Node, axis: Axis) -> Node:
    """Cut an axis into overlapping blocks, with zeros beyond its ends."""
    number, before = axis.number, axis.length - axis.hop - axis.start
    extent = max((axis.blocks - 1) * axis.hop + axis.length, before + x.shape[number])
    zeros = operations.literal(0, x.dtype, resized(x.shape, [number], [extent]))
    padded = operations.place(zeros, x, resized((0,) * len(x.shape), [number], [before]))
    shape = (*x.shape[:number], axis.blocks, axis.length, *x.shape[number + 1 :])
    index = positions(shape)
    index[number : number + 2] = [index[number] * axis.hop + index[number + 1]]
    return view(padded, shape, index)


def convolution_of(
    request: Request, shapes: tuple[Shape, Shape], is_complex: bool, precision: Scalar
) -> Convolution:
    numbers, shape = convolved_shape(request, shapes)
    if 0 in shape:
        return Convolution((), 0, shapes, shape, is_complex)
    whole = []
    for number in numbers:
        full = shapes[0][number] + shapes[1][number] - 1
        start = (full - shape[number]) // 2
        length = convolution_length(full - start, not is_complex and number == numbers[-1])
        whole.append(Axis(number, start, shape[number], length))

    # The spectrum makes a trip through memory, so it is taken of the operand with fewer lines.
    lines = [math.prod(resized(s, numbers, [1] * len(numbers))) for s in shapes]
    signal = int(lines[0] < lines[1] and request.mode != "same")
    plain = Convolution(tuple(whole), signal, shapes, shape, is_complex)
    points = [math.prod(s[number] for number in numbers) for s in shapes]
    signal = int(points[0] < points[1] and request.mode != "same")
    spectra = lines[1 - signal] / max(lines)
    cost = partial(_cost, element_bytes=precision.size * (1 + is_complex), spectra=spectra)
    choices = itertools.product(*(_choices(a, shapes[1 - signal][a.number]) for a in whole))
    # Priced as part of an endless signal, the blocks are the same for any length of it.
    best = min(choices, key=partial(cost, is_endless=True))
    return plain._replace(axes=best, signal=signal) if cost(best) < cost(whole) else plain


def _choices(whole: Axis, taps: int) -> list[Axis]:
    """List the ways to transform an axis: whole, or in blocks of a power of two."""
    shortest = max(16, 1 << (taps + taps // 2).bit_length())
    lengths = [shortest << doublings for doublings in range(5)]
    blocked = [whole._replace(length=n, hop=(n - taps + 1) // _STEP * _STEP) for n in lengths]
    return [whole, *(axis for axis in blocked if axis.length < whole.length and axis.blocks > 1)]


def _cost(
    axes: Sequence[Axis], element_bytes: int, spectra: float, is_endless: bool = False
) -> float:
    """Estimate the work for each line of the signal, which needs so many `spectra` of taps."""
    points = math.prod(axis.length for axis in axes)
    work = max(dft_cost(points) / points, dft_cost(_FEWEST_POINTS) / _FEWEST_POINTS)
    work += sum(cost for nbytes, cost in _SURCHARGES.items() if points * element_bytes > nbytes)
    if is_endless:
        return work * points / math.prod(axis.hop or axis.kept for axis in axes)
    return work * points * (2 * math.prod(axis.blocks for axis in axes) + spectra)


def convolved_shape(request: Request, shapes: tuple[Shape, Shape]) -> tuple[Shape, Shape]:
    """Return the axes that need a transform, and the result's shape. The sizes may be symbolic."""
    first, second = shapes
    if len(first) != len(second):
        raise ValueError("in1 and in2 should have the same dimensionality")
    if request.mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if 0 in first + second:
        return (), (0,)
    if request.axes == ():
        raise ValueError("when provided, axes cannot be empty")
    named, _ = many_axes(first, None, request.axes)
    axes = _convolved_axes(request.mode, named, first, second)
    shape = [m if n == 1 else n for n, m in zip(first, second, strict=True)]
    if request.mode == "same":
        return axes, resized(tuple(shape), named, [first[axis] for axis in named])
    for axis in axes:
        n, m = first[axis], second[axis]
        shape[axis] = n + m - 1 if request.mode == "full" else abs(n - m) + 1
    return axes, tuple(shape)


def _convolved_axes(mode: str, named: Shape, first: Shape, second: Shape) -> Shape:
    """Leave out the axes where either operand has one element, as convolving then broadcasts."""
    axes = tuple(sorted(axis for axis in named if first[axis] > 1 and second[axis] > 1))
    for axis, extents in enumerate(zip(first, second, strict=True)):
        if axis not in axes and 1 not in extents and extents[0] != extents[1]:
            raise ValueError(f"incompatible shapes for in1 and in2: {first} and {second}")
    differences = [first[axis] - second[axis] for axis in axes]
    if mode == "valid" and any(a < 0 and b > 0 for a in differences for b in differences):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return axes
