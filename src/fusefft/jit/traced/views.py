"""The ways in which one array shares another's memory. Each can read a node, and write to one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fusefft.graph import operations
from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import positions, reshape, substitute, view
from fusefft.graph.nodes import Node
from fusefft.ir.integer import Int, as_int, weighted

Strides = tuple[int, ...] | None
"""The strides, in elements, that NumPy would give an array. None means that they are not known."""


@dataclass(frozen=True)
class Strided:
    """Slices, transposes, broadcasts and windows: all whose index is linear in its positions."""

    shape: Shape
    index: tuple[Int, ...]

    def read(self, x: Node) -> Node:
        return view(x, self.shape, self.index)

    def write(self, x: Node, new: Node) -> Node:
        return operations.overlay(x, new, self.index)

    def then(self, other: Strided) -> Strided:
        return Strided(other.shape, tuple(substitute(self.index, self.shape, other.index)))

    @property
    def is_one_to_one(self) -> bool:
        terms = [entry.terms for entry in self.index]
        used = {variable for each in terms for variable, _ in each}
        is_simple = all(len(each) <= 1 for each in terms)
        return 0 in self.shape or (is_simple and len(used) == sum(n > 1 for n in self.shape))


@dataclass(frozen=True)
class Reshaped:
    shape: Shape

    def read(self, x: Node) -> Node:
        return reshape(x, self.shape)

    def write(self, x: Node, new: Node) -> Node:
        return reshape(new, x.shape)


@dataclass(frozen=True)
class Part:
    """The "real" or the "imag" part of a complex array."""

    name: str

    def read(self, x: Node) -> Node:
        return operations.part(self.name, x)

    def write(self, x: Node, new: Node) -> Node:
        parts = [new if n == self.name else operations.part(n, x) for n in ("real", "imag")]
        return operations.from_parts(*parts)


@dataclass(frozen=True)
class Paired:
    """Neighbouring reals along the last axis as complex numbers, or the other way round."""

    def read(self, x: Node) -> Node:
        *leading, length = x.shape
        if x.dtype.is_complex:
            parts = [reshape(operations.part(n, x), (*x.shape, 1)) for n in ("real", "imag")]
            return reshape(operations.concatenate(parts, len(x.shape)), (*leading, 2 * length))
        shape = (*leading, length // 2)
        *outer, at = positions(shape)
        return operations.from_parts(*(view(x, shape, [*outer, at * 2 + n]) for n in (0, 1)))

    def write(self, x: Node, new: Node) -> Node:
        return self.read(new)


@dataclass(frozen=True)
class Mapped:
    """PyTorch's views that change what is read: "conjugate" and "detach"."""

    name: str

    def read(self, x: Node) -> Node:
        return operations.elementwise(self.name, [x], x.dtype)

    def write(self, x: Node, new: Node) -> Node:
        return self.read(new)


Step = Strided | Reshaped | Part | Paired | Mapped


def probe(function: Callable[[Any], Any], shape: Shape) -> Any:
    """Find out what a NumPy function that returns views does to an array of this shape.

    It is run once for each axis, on an array that steps one byte along that axis and none along the
    others. The view's offset and strides are then the coefficients of that axis's index. For each
    view this returns a Strided, and whether NumPy lets it be written.
    """
    memory = np.empty(max((1, *shape)), np.uint8)  # never touched, so it takes up no pages
    start = memory.__array_interface__["data"][0]
    units = [[int(axis == k) for k in range(len(shape))] for axis in range(-1, len(shape))]
    results = [function(np.ndarray(shape, np.uint8, memory, strides=unit)) for unit in units]

    def described(first: Any, *by_axis: Any) -> tuple[Strided, bool]:
        here = positions(first.shape)
        index = [
            weighted(
                zip(here, each.strides, strict=True), each.__array_interface__["data"][0] - start
            )
            for each in by_axis
        ]
        index = index if first.size else [as_int(0)] * len(shape)
        return Strided(first.shape, tuple(index)), first.flags.writeable

    if isinstance(results[0], list | tuple):
        return type(results[0])(map(described, *results))
    return described(*results)


def c_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def strides_through(strides: Strides, shape: Shape, index: Sequence[Int]) -> Strides:
    if strides is None:
        return None
    steps, here = dict(weighted(zip(index, strides, strict=True)).terms), positions(shape)
    return tuple(steps.get(at, 0) for at in here) if steps.keys() <= set(here) else None


def is_contiguous(shape: Shape, strides: Strides) -> bool | None:
    if strides is None:
        return None
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, c_strides(shape), strict=True))


def is_in_c_order(shape: Shape, strides: Strides) -> bool:
    """Tell whether a result that keeps this order of axes, as NumPy's do, surely has C's."""
    if strides is None:
        return sum(n > 1 for n in shape) <= 1
    steps = [abs(step) for step, n in zip(strides, shape, strict=True) if n > 1]
    return steps == sorted(steps, reverse=True)


def reshapes_in_place(old: Shape, strides: Strides, new: Shape) -> bool | None:
    """Tell whether NumPy's reshape gives a view: it does unless it merges axes across a gap."""
    boundaries = {math.prod(new[axis:]) for axis in range(len(new))}
    for outer, inner in pairwise(axis for axis, n in enumerate(old) if n > 1):
        if math.prod(old[inner:]) not in boundaries and 0 not in old:
            if strides is None:
                return None
            if strides[outer] != strides[inner] * old[inner]:
                return False
    return True
