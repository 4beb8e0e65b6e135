"""The graph: nodes that each stand for a whole array, and the operations that make them.

Nodes are immutable, and there is one object for each structure. So a common subexpression is
shared, and comparing or hashing a graph never has to walk it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from fusefft.graph.dtypes import BY_NAME, DType
from fusefft.graph.geometry import Geometry, Shape
from fusefft.ir.callback import Callback
from fusefft.ir.integer import Int
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Combination, Flattening, Overflow


@dataclass(frozen=True)
class Input:
    """The array that a call passes at `position`. The label names it in errors."""

    position: int
    label: str


@dataclass(frozen=True)
class Number:
    """The scalar that a call passes at `position`. A new value compiles nothing.

    Attributes:
        is_numpy: Whether callbacks treat it by NumPy's rules for its type, and not Python's.
    """

    position: int
    label: str
    is_numpy: bool = False


@dataclass(frozen=True, eq=False)
class Constant:
    """A C-contiguous array on the host that nobody changes. The program keeps a copy."""

    array: np.ndarray[Any, Any]


@dataclass(frozen=True)
class Literal:
    """A scalar that is written into the kernels. `bits` tells apart what `==` does not."""

    value: Any = field(compare=False)
    bits: bytes


@dataclass(frozen=True)
class Arange:
    """The integers from zero on, along its one axis."""


@dataclass(frozen=True)
class View:
    """Another arrangement of its argument's elements.

    Attributes:
        index: For each axis of the argument, the position to read. It is written in terms of
            `indexing.positions` of this node's shape, and always lies inside the argument.
    """

    index: tuple[Int, ...]


@dataclass(frozen=True)
class Overlay:
    """Its first argument, with the second written over a part of it. It joins, pads and assigns.

    Attributes:
        index: Where the second argument's elements go, in terms of its own positions. Each entry
            is a constant plus at most one position times a step, and no position is left out.
    """

    index: tuple[Int, ...]


@dataclass(frozen=True)
class Take:
    """The elements of its first argument that the others point at, one for each of its axes.

    Those have this node's shape. A negative index counts from the end, and one that is out of range
    gives NaN, or zero for integers.
    """


@dataclass(frozen=True)
class Elementwise:
    """A function of arguments that have this node's shape, and the types that it computes in.

    Attributes:
        name: A ufunc's; "where", "real", "imag" or "complex" (from two parts); "cast";
            "narrow", a cast to 16 bits that later arithmetic may skip; or "detach", a copy that
            passes no gradient.
    """

    name: str


@dataclass(frozen=True)
class Reduce:
    """Combines its argument's elements along `axes`, which stay with a length of 1.

    Attributes:
        name: "add", "multiply", "maximum" or "minimum"; or, along one axis, "argmax" or "argmin".
    """

    name: str
    axes: Shape


@dataclass(frozen=True)
class Transform:
    """Computes ``store(scale * transform(pad_or_crop(load(x))))``, where x is the first argument.

    With no axes it is a pass that only runs its callbacks.

    Attributes:
        precision: FLOAT32 or FLOAT64, for the arithmetic.
        slots: The slot by which the callbacks know each further argument. A Number takes two.
        has_scale: Whether there is one more argument after those, the Number that is the scale.
        single_slots: The slots of the Numbers that are read in single precision.
        combination, flattenings: See Problem.
        earlier: What runs first on x, each on the result of the one before, with these `slots`.
        unit_axes: The axes of the geometry that the node's shape leaves out. They have length 1.
    """

    geometry: Geometry
    precision: Scalar
    load: Callback | None = None
    spectral: Callback | None = None
    store: Callback | None = None
    slots: tuple[int, ...] = ()
    has_scale: bool = False
    overflow: Overflow = Overflow.IGNORE
    single_slots: tuple[int, ...] = ()
    combination: tuple[Combination, ...] = ()
    earlier: tuple[Transform, ...] = ()
    unit_axes: Shape = ()
    flattenings: tuple[Flattening, ...] = ()


@dataclass(frozen=True, eq=False)
class SideArray:
    """Memory for one Transform's side stores, which takes it as a parameter."""


@dataclass(frozen=True)
class SideResult:
    """Its second argument, a SideArray, once the first has written it."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An array that `operation` computes from `args`. Make one with `make_node`."""

    operation: Any
    args: tuple[Node, ...]
    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        return f"<{type(self.operation).__name__} of {self.dtype} and shape {self.shape}>"

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def layout(self) -> Layout:
        """How it lies in an array of its own."""
        return Layout.contiguous(self.shape, *self.dtype)

    @property
    def parameters(self) -> dict[int, Node]:
        """A Transform's parameters by slot."""
        return dict(zip(self.operation.slots, self.args[1:], strict=False))

    @property
    def slot_count(self) -> int:
        """The slots that a Transform's parameters reach to."""
        ends = (n + 1 + isinstance(x.operation, Number) for n, x in self.parameters.items())
        return max(ends, default=0)


_nodes: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def make_node(operation: Any, args: Iterable[Node], shape: Shape, dtype: DType) -> Node:
    key = operation, tuple(args), shape, dtype
    return _nodes.get(key) or _nodes.setdefault(key, Node(*key))


def with_args(node: Node, args: Iterable[Node]) -> Node:
    return make_node(node.operation, args, node.shape, node.dtype)


UNREAD = make_node(Constant(np.zeros((), np.float32)), (), (), BY_NAME["float32"])
"""The source of a Transform whose callback makes all its values from parameters."""


class Graph(NamedTuple):
    """All that one call computes.

    Attributes:
        inputs: The Input and Number nodes, whether they are used or not.
        targets: For each output, the position of the argument that it is written to, or None for
            a new array. Every Input stands for the values from before any of these writes.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    targets: tuple[int | None, ...]


def in_order(
    roots: Iterable[Node],
    known: Callable[[Node], bool] | None = None,
    args_of: Callable[[Node], Sequence[Node]] = attrgetter("args"),
) -> list[Node]:
    """List the nodes that `roots` need, each after its arguments. An empty node needs none.

    What is `known` already is left out, with all that only it needs.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen and not (known and known(node)):
            seen.add(node)
            stack.append((node, True))
            stack += [(arg, False) for arg in reversed(args_of(node)) if not node.is_empty]
    return order


def rebuilt(roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node | None]) -> list[Node]:
    """Rebuild `roots`, where `rule(node, rebuilt_args)` may offer a node's substitute."""
    new: dict[Node, Node] = {}
    for node in in_order(roots):
        args = [new.get(arg, arg) for arg in node.args]
        new[node] = rule(node, args) or with_args(node, args)
    return [new[root] for root in roots]


def with_elements(roots: Iterable[Node]) -> list[Node]:
    """List, in order, the nodes that `roots` need and that are not empty."""
    return [node for node in in_order(roots) if not node.is_empty]
