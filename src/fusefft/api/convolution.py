"""A convolution as a filter: one operand's spectrum is a parameter of the other's transform.

Of the full convolution, `full` points along an axis, a mode keeps `count` points from `start` on.
A circular convolution of length L folds point i + L onto point i, so those are untouched once
L >= start + count and L >= full - start. For "same" and "valid" that is less than `full`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fusefft.graph.geometry import Geometry, Request, Shape, half_spectrum, many_axes, resized
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_real
from fusefft.ir.integer import as_int
from fusefft.ir.pair import Complex
from fusefft.model.problem import Kind


class Convolution(NamedTuple):
    """A settled `fftconvolve`.

    Attributes:
        filter: What is done to the operand number `signal`, broadcast along the other axes.
        spectrum: The transform of the other operand, which comes first.
    """

    filter: Geometry
    spectrum: Geometry
    signal: int


def settle_convolution(
    request: Request, shapes: tuple[Shape, Shape], is_complex: bool
) -> Convolution:
    from fusefft.algorithms.lengths import convolution_length

    first, second = shapes
    axes, shape = convolved_shape(request, shapes)
    if 0 in shape:
        nothing = Geometry(Kind.COMPLEX, (), (), shape, is_complex)
        return Convolution(nothing, nothing, 0)
    starts, lengths = [], []
    for axis in axes:
        full = first[axis] + second[axis] - 1
        starts.append((full - shape[axis]) // 2)
        is_real = not is_complex and axis == axes[-1]
        lengths.append(convolution_length(full - starts[-1], is_real))

    # The spectrum makes a trip through memory, so it is taken of the operand with fewer lines.
    lines = [math.prod(resized(s, axes, [1] * len(axes))) for s in shapes]
    signal = int(lines[0] < lines[1] and request.mode != "same")
    if not axes:
        product = Geometry(Kind.COMPLEX, (), (), shape, is_complex)
        return Convolution(product, product._replace(shape=shapes[1 - signal]), signal)
    bins = tuple(lengths) if is_complex else half_spectrum(tuple(lengths))
    return Convolution(
        Geometry(
            Kind.FILTER if is_complex else Kind.REAL_FILTER,
            axes,
            tuple(lengths),
            shape,
            is_complex,
            factor=1 / math.prod(lengths),
            starts=tuple(starts),
        ),
        Geometry(
            Kind.COMPLEX if is_complex else Kind.REAL,
            axes,
            tuple(lengths),
            resized(shapes[1 - signal], axes, bins),
            is_complex=True,
        ),
        signal,
    )


def convolved_shape(request: Request, shapes: tuple[Shape, Shape]) -> tuple[Shape, Shape]:
    """The axes that need a transform, and the result's shape. The sizes may be symbolic."""
    first, second = shapes
    if len(first) != len(second):
        raise ValueError("in1 and in2 should have the same dimensionality")
    if request.mode not in ("full", "same", "valid"):
        raise ValueError("acceptable mode flags are 'valid', 'same', or 'full'")
    if 0 in first + second:
        return (), (0,)
    axes = _convolved_axes(request, first, second)
    if request.mode == "same":
        return axes, first
    shape = [m if n == 1 else n for n, m in zip(first, second, strict=True)]
    for axis in axes:
        n, m = first[axis], second[axis]
        shape[axis] = n + m - 1 if request.mode == "full" else abs(n - m) + 1
    return axes, tuple(shape)


def _convolved_axes(request: Request, first: Shape, second: Shape) -> Shape:
    """Along an axis where either operand has one element, convolving is broadcasting."""
    if request.axes == ():
        raise ValueError("when provided, axes cannot be empty")
    named, _ = many_axes(first, None, request.axes)
    axes = tuple(sorted(axis for axis in named if first[axis] > 1 and second[axis] > 1))
    for axis, extents in enumerate(zip(first, second, strict=True)):
        if axis not in axes and 1 not in extents and extents[0] != extents[1]:
            raise ValueError(f"incompatible shapes for in1 and in2: {first} and {second}")
    differences = [first[axis] - second[axis] for axis in axes]
    if request.mode == "valid" and any(a < 0 and b > 0 for a in differences for b in differences):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    return axes


def product_with_spectrum(convolution: Convolution, slot: int) -> Callback:
    """Multiplies by the spectrum, which is the array parameter `slot`."""
    geometry, spectrum = convolution.filter, convolution.spectrum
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
