"""Makes the nodes that compute: literals, casts, elementwise functions, joins and reductions.

The types are the caller's to choose. Operands are broadcast here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusefft.graph.dtypes import BY_NAME, DType, numpy_dtype
from fusefft.graph.geometry import Geometry, Shape, resized
from fusefft.graph.indexing import base_of, broadcast, positions, reshape, view
from fusefft.graph.nodes import (
    Arange,
    Elementwise,
    Literal,
    Node,
    Overlay,
    Reduce,
    Take,
    Transform,
    make_node,
)
from fusefft.ir.boolean import Bool
from fusefft.ir.integer import Int, select_int
from fusefft.ir.scalar import Scalar

INDEX_TYPE = BY_NAME["int64"]


def literal(value: Any, dtype: DType, shape: Shape = ()) -> Node:
    """Make an array that is filled with one number."""
    number = np.array(value, numpy_dtype(dtype))
    return broadcast(make_node(Literal(number.item(), number.tobytes()), (), (), dtype), shape)


def elementwise(name: str, args: Sequence[Node], dtype: DType) -> Node:
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    return make_node(Elementwise(name), [broadcast(arg, shape) for arg in args], shape, dtype)


def part(name: str, x: Node) -> Node:
    """Take the "real" or the "imag" part of a complex array."""
    return elementwise(name, [x], DType(x.dtype.scalar, False))


def from_parts(real: Node, imag: Node) -> Node:
    return elementwise("complex", [real, imag], DType(real.dtype.scalar, True))


def cast(x: Node, dtype: DType) -> Node:
    """Convert as `astype` does, but widen a narrowed value from its form in single precision."""
    if x.dtype == dtype:
        return x
    if x.dtype.is_complex and not dtype.is_complex and dtype.scalar is not Scalar.BOOL:
        return cast(part("real", x), dtype)
    base = base_of(x)
    if base.operation == Elementwise("narrow") and dtype.scalar.is_float:
        x = base.args[0] if base is x else view(base.args[0], x.shape, x.operation.index)
        return cast(x, dtype)
    return elementwise("cast", [x], dtype)


def computed_as(dtype: DType) -> DType:
    """Give the type of the arithmetic for a result of this type."""
    return DType(Scalar.FLOAT32, dtype.is_complex) if dtype.scalar.is_narrow else dtype


def widened(x: Node) -> Node:
    return cast(x, computed_as(x.dtype))


def is_zero(x: Node) -> bool:
    operation = base_of(x).operation
    return isinstance(operation, Literal) and operation.value == 0


def conjugate(x: Node) -> Node:
    if x.operation == Elementwise("conjugate"):
        return x.args[0]
    return elementwise("conjugate", [x], x.dtype) if x.dtype.is_complex else x


def add(a: Node, b: Node) -> Node:
    """Add arrays of one shape and type, leaving out the zeros that transposes are full of."""
    if is_zero(a) or is_zero(b):
        return a if is_zero(b) else b
    is_paired = a.operation == b.operation == Elementwise("complex")
    if is_paired and any(map(is_zero, a.args + b.args)):
        return from_parts(*map(add, a.args, b.args))
    return elementwise("add", [a, b], a.dtype)


def stop_gradient(x: Node) -> Node:
    return elementwise("detach", [x], x.dtype)


def narrow(x: Node, dtype: DType) -> Node:
    """Give a result of `computed_as(dtype)` its own type."""
    return x if x.dtype == dtype else elementwise("narrow", [x], dtype)


def overlay(whole: Node, new: Node, index: Sequence[Int]) -> Node:
    if new.is_empty:
        return whole
    if new.shape == whole.shape and list(index) == positions(whole.shape):
        return new
    return make_node(Overlay(tuple(index)), [whole, new], whole.shape, whole.dtype)


def place(whole: Node, new: Node, corner: Sequence[int]) -> Node:
    """Overlay a block whose first element goes to `corner`."""
    return overlay(whole, new, [at + n for at, n in zip(positions(new.shape), corner, strict=True)])


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    """Join by halves, so that many pieces cost few trips through memory."""
    pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    first, second = concatenate(pieces[:half], axis), concatenate(pieces[half:], axis)
    length = first.shape[axis]
    shape = resized(first.shape, [axis], [length + second.shape[axis]])
    index = [at.clamp(length) if a == axis else at for a, at in enumerate(positions(shape))]
    return place(view(first, shape, index), second, resized((0,) * len(shape), [axis], [length]))


def arange(shape: Shape, axis: int) -> Node:
    """Make the array whose elements are their own position along an axis."""
    line = make_node(Arange(), (), (shape[axis],), INDEX_TYPE)
    return view(line, shape, [positions(shape)[axis]])


def truths(condition: Bool, shape: Shape) -> Node:
    """Make the array that says at which positions of a shape a condition holds."""
    return cast(view(arange((2,), 0), shape, [select_int(condition, 1, 0)]), BY_NAME["bool"])


def plain_transform(x: Node, geometry: Geometry, precision: Scalar) -> Node:
    """Make a transform without callbacks, whose result has the type that it is computed in."""
    dtype = DType(precision, geometry.is_complex)
    return make_node(Transform(geometry, precision), [x], geometry.shape, dtype)


def gather(x: Node, indices: Sequence[Node]) -> Node:
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    if x.is_empty and 0 not in shape:
        raise IndexError("cannot take elements from an empty array")
    indices = [broadcast(cast(index, INDEX_TYPE), shape) for index in indices]
    return make_node(Take(), [x, *indices], shape, x.dtype)


def reduce(name: str, x: Node, axes: Sequence[int], keepdims: bool) -> Node:
    """Reduce along axes that are not negative. An empty sum is zero, and an empty product one."""
    shape = resized(x.shape, axes, [1] * len(axes))
    dtype = INDEX_TYPE if name in ("argmax", "argmin") else x.dtype
    if x.is_empty:
        x = literal(name in ("multiply", "minimum"), dtype, shape)
    elif shape != x.shape or (axes and name.startswith("arg")):
        x = make_node(Reduce(name, tuple(sorted(axes))), [x], shape, dtype)
    return x if keepdims else reshape(x, tuple(n for a, n in enumerate(shape) if a not in axes))
