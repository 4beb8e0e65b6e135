"""The state of one run of a function on stand-ins, and the errors that name the user's line."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fusefft.arrays import host_copies
from fusefft.arrays.operands import operand_of
from fusefft.graph.dtypes import dtype_of, numpy_dtype
from fusefft.graph.nodes import Constant, Node, make_node
from fusefft.graph.operations import literal
from fusefft.jit.bindings import LIBRARIES
from fusefft.jit.handlers import TRACE
from fusefft.jit.trees import SCALARS, is_array

MOST_OPERATIONS = 20_000

OUTSIDE = "do that outside the fused function, and pass the result in"


class PyTorchCalledError(TypeError):
    """A traced array was given to one of PyTorch's functions."""


class ScalarAt(NamedTuple):
    """Refers to the run-time scalar at a position."""

    position: int


class Formula(NamedTuple):
    """How the host computes a scalar at each call, from constants and from earlier scalars.

    Export and JAX find their own form of `function` by its `__name__`.
    """

    function: Callable[..., Any]
    operands: Sequence[Any]
    type: type

    def evaluate(self, scalars: Sequence[Any]) -> Any:
        result = self.function(
            *[scalars[x[0]] if type(x) is ScalarAt else x for x in self.operands]
        )
        if type(result) is not self.type:  # as when a negative float is raised to a power
            raise TypeError(
                f"a scalar was a {self.type.__name__} when the function was traced, and is now "
                f"{result!r}; name the arguments that it comes from in static="
            )
        return result


def identity(number: Any) -> Any:
    return number


def conjugate(number: Any) -> Any:
    """Conjugate a number, which stays one of Python's if it was."""
    return number.conjugate()


class FunctionTrace:
    """What is collected beside the graph.

    Attributes:
        formulas: Those of the scalars whose positions follow the `count` arguments.
        notes, lines: For `explain`, remarks, and where the user made each node.
        inputs: The Input and Number nodes.
        written: The positions of the arguments that are written to.
        has_tensors: Whether there are PyTorch's tensors among the arguments.
        torch_function: While tensors stand in, what makes PyTorch's calls on traced scalars.
    """

    def __init__(self, count: int, has_tensors: bool = False) -> None:
        self.count, self.has_tensors = count, has_tensors
        self.torch_function: Callable[..., Any] | None = None
        self.inputs: list[Node] = []
        self.formulas: list[Formula] = []
        self.notes: list[str] = []
        self.lines: dict[Node, str] = {}
        self.written: set[int] = set()
        self._constants: dict[tuple[Any, ...], Node] = {}
        self._operations = 0

    def count_operation(self) -> None:
        self._operations += 1
        if self._operations > MOST_OPERATIONS:
            raise ValueError(
                f"a fused function may take at most {MOST_OPERATIONS} operations on arrays, and "
                f"this one has more, at {user_line()}. Python's loops are unrolled: fuse one step, "
                "and call it in the loop"
            )

    def note_line(self, node: Node) -> None:
        if node.args and node not in self.lines:
            self.lines[node] = user_line()

    def constant(self, array: np.ndarray[Any, Any]) -> Node:
        """Make a node of an array's present values. Equal arrays get the same one."""
        dtype = dtype_of(array.dtype)
        if array.size <= 1:
            return literal(array.item() if array.size else 0, dtype, array.shape)
        native = array.dtype.newbyteorder("=")
        key = array.shape, dtype, array.astype(native, copy=False).tobytes()
        if key not in self._constants:
            copy = np.frombuffer(key[-1], native).reshape(array.shape)
            self._constants[key] = make_node(Constant(copy), (), array.shape, dtype)
        return self._constants[key]


def current_trace() -> FunctionTrace:
    trace: FunctionTrace | None = TRACE.get()
    return trace or refuse_leak()


def to_host(item: Any) -> np.ndarray[Any, Any]:
    """Read a captured number, list, or array of any library."""
    if type(item) is np.ndarray or isinstance(item, (*SCALARS, list, tuple, range)):
        return np.asarray(item)
    if not is_array(item):
        refuse(f"computing with a {type(item).__name__}", "use arrays and numbers")
    if getattr(item, "requires_grad", False):
        refuse("a captured tensor that needs a gradient", "detach it")
    operand = operand_of(item)
    return host_copies.to_host(operand).astype(numpy_dtype(operand.spec.dtype), copy=False)


def refuse_leak() -> NoReturn:
    refuse("an array that was kept from another run", "return it from the function instead")


def refuse(what: str, advice: str = OUTSIDE, line: str | None = None) -> NoReturn:
    raise TypeError(
        f"fusefft.fuse does not support {what}, at {line or user_line()}. Instead, {advice}."
    )


def is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in LIBRARIES


def user_line() -> str:
    """Name the innermost line that is not a library's, and quote it."""
    for frame, number in traceback.walk_stack(None):
        if is_users(frame):
            name = frame.f_code.co_filename
            text = linecache.getline(name, number, frame.f_globals).strip()
            return f"{name}:{number}" + (f" (`{text}`)" if text else "")
    return "an unknown line"
