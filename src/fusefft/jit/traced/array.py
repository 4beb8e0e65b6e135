"""Stands in for an array while a fused function runs: its value, its views and writes to them.

What NumPy's functions do is in the other files of this package, which fill FUNCTIONS.
"""

from __future__ import annotations

import inspect
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fusefft.graph import elements, operations
from fusefft.graph.dtypes import dtype_of, numpy_dtype
from fusefft.graph.geometry import Shape
from fusefft.graph.indexing import broadcast, reshape
from fusefft.graph.nodes import Node
from fusefft.ir.scalar import Scalar
from fusefft.jit.traced import views
from fusefft.jit.traced.storage import Storage
from fusefft.jit.traced.trace import (
    PyTorchCalledError,
    current_trace,
    refuse,
    refuse_leak,
    to_host,
    user_line,
)
from fusefft.jit.traced.views import Paired, Part, Step, Strided, Strides

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""By NumPy's function, ours. `np.ufunc` stands for all ufuncs that have no entry of their own."""

PYTHON_NUMBERS = (bool, int, float, complex)

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)

_AS_FUNCTIONS = (
    *("sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"),
    *("clip", "round", "take", "repeat", "squeeze", "swapaxes", "diagonal", "ravel", "dot"),
)
"""The methods that take the same arguments as NumPy's functions of their names."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def implements(*functions: Any) -> Callable[[_Function], _Function]:
    def register(ours: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        return ours

    return register


class TracedArray(NDArrayOperatorsMixin):
    """An array whose values are known only when the kernels run.

    Attributes:
        steps: The views that lead from its memory to it.
        is_scalar: Whether NumPy would have a scalar here, which `*=` replaces and does not change.
    """

    __array_priority__ = 1000
    device = "cpu"

    def __init__(
        self,
        memory: Storage,
        strides: Strides,
        steps: tuple[Step, ...] = (),
        is_writeable: bool = True,
        is_scalar: bool = False,
    ) -> None:
        memory.trace.count_operation()
        self.memory, self.steps, self.element_strides = memory, steps, strides
        self.is_writeable, self.is_scalar = is_writeable and not is_scalar, is_scalar
        node = self.node
        memory.trace.note_line(node)
        self._shape, self._dtype = node.shape, numpy_dtype(node.dtype)

    @property
    def node(self) -> Node:
        node = self.memory.node
        for step in self.steps:
            node = step.read(node)
        return node

    def viewed(self, step: Step, strides: Strides, is_writeable: bool = True) -> TracedArray:
        memory = Storage(self.node) if self.is_scalar else self.memory
        steps = [*self.steps, step]
        if isinstance(step, Strided) and self.steps and isinstance(last := self.steps[-1], Strided):
            steps[-2:] = [last.then(step)]
        is_writeable &= self.is_writeable or self.is_scalar
        return TracedArray(memory, strides, tuple(steps), is_writeable)

    def strided(self, step: Strided, is_writeable: bool = True) -> TracedArray:
        strides = views.strides_through(self.element_strides, step.shape, step.index)
        return self.viewed(step, strides, is_writeable)

    def view_or_copy(self, result: TracedArray) -> TracedArray:
        """Note that NumPy's own `result` may be a view of this array, or may not."""
        result.memory.twins = self.memory.twins
        self.memory.twins.append(result.memory)
        return result

    def assign(self, item: Any) -> None:
        """Overwrite it, as `self[...] = item` does."""
        if not self.is_writeable:
            raise ValueError(f"assignment destination is read-only, at {user_line()}")
        if any(isinstance(step, Strided) and not step.is_one_to_one for step in self.steps):
            refuse("a write to overlapping windows", "add shifted slices of them")
        if isinstance(item, TracedArray) and (item.memory, item.steps) == (self.memory, self.steps):
            return  # the last step of `x[1:] *= 2`
        new = fitted(node_as(item, self.dtype), self.shape)
        olds = [self.memory.node]
        for step in self.steps[:-1]:
            olds.append(step.read(olds[-1]))
        for step, old in reversed(list(zip(self.steps, olds, strict=False))):
            new = step.write(old, new)
        self.memory.write(new)
        self.memory.widened_at = self.memory.widened_at or _widened_at(new, [item])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *items: Any, **keywords: Any) -> Any:
        if ufunc in FUNCTIONS and method == "__call__":
            return self.__array_function__(ufunc, (), items, keywords)
        return FUNCTIONS[np.ufunc](ufunc, method, items, keywords)

    def __array_function__(
        self, function: Any, types: Any, items: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        name = f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"
        ours = FUNCTIONS.get(function) or refuse(name)
        keywords = dict(keywords)
        out = keywords.pop("out", None)
        try:
            _signature(ours).bind(*items, **keywords)
        except TypeError as error:
            refuse(f"{name} with these arguments ({error})", "leave that argument out")
        result = ours(*items, **keywords)
        return result if out is None else store(result, out[0] if type(out) is tuple else out)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call := current_trace().torch_function:
            return call(function, args, kwargs or {})
        raise PyTorchCalledError(
            f"fusefft.fuse does not support PyTorch's {function.__name__} beside NumPy's "
            f"functions, at {user_line()}. Instead, spell the whole function in one of them."
        )

    def __array_namespace__(self, api_version: str | None = None) -> Namespace:
        return Namespace()

    def __pow__(self, exponent: Any) -> Any:
        is_square = type(exponent) is int and exponent == 2 and not self.is_scalar
        return np.square(self) if is_square else np.power(self, exponent)  # truth values differ

    def __getitem__(self, key: Any) -> TracedArray:
        result: TracedArray = FUNCTIONS[operator.getitem](self, key)
        return result

    def __setitem__(self, key: Any, item: Any) -> None:
        FUNCTIONS[operator.setitem](self, key, item)

    def __getattr__(self, name: str) -> Any:
        if name in _AS_FUNCTIONS:
            function = partial(self.__array_function__, getattr(np, name), ())
            return lambda *items, **keywords: function((self, *items), keywords)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refuse(f"an array's .{name}")
        raise AttributeError(f"an array in a fused function has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<traced array of {self.dtype} and shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[TracedArray]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> NoReturn:
        refuse(
            "if, while, and, or, not, min or max on a value that is known only at run time",
            "use np.where, the operators & | ~, or np.minimum and np.maximum; "
            "or name a scalar argument in static=",
        )

    def __float__(self, *_: Any) -> NoReturn:
        refuse(
            "making a Python number (a length, say) of a value that is known only at run time",
            "use NumPy's functions in place of math's, make an array to fill with like=x, "
            "or name a scalar argument in static=",
        )

    __int__ = __index__ = __complex__ = __round__ = __floor__ = __ceil__ = __float__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse(
            "converting a traced array to a plain one (np.asarray, most of SciPy, or using it to "
            "index or to fill a plain array)",
            "leave the conversion out, join arrays with np.stack, or make the plain array with "
            "like=x, as in np.asarray(table, like=x)",
        )

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(lambda self: self._part("real"), lambda self, item: self.real.assign(item))
    imag = property(lambda self: self._part("imag"), lambda self, item: self.imag.assign(item))

    def _part(self, name: str) -> TracedArray:
        if self.dtype.kind != "c":
            zeros = Storage(operations.literal(0, self.node.dtype, self.shape))
            return self if name == "real" else TracedArray(zeros, None, (), False, self.is_scalar)
        if self.is_scalar:
            return new_array(operations.part(name, self.node), self, is_scalar=True)
        strides = self.element_strides
        return self.viewed(Part(name), strides and tuple(2 * step for step in strides))

    def view(self, dtype: Any = None) -> TracedArray:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype == self.dtype:
            return self[...]
        if {self.dtype.char, dtype.char} not in ({"f", "F"}, {"d", "D"}):
            refuse(f"viewing {self.dtype} as {dtype}", "convert the values with .astype()")
        if not self.shape or self.shape[-1] * self.itemsize % dtype.itemsize:
            raise ValueError(f"an array of shape {self.shape} cannot be viewed as {dtype}")
        shape = (*self.shape[:-1], self.shape[-1] * self.itemsize // dtype.itemsize)
        is_dense = views.is_contiguous(self.shape, self.element_strides)
        return self.viewed(Paired(), views.c_strides(shape) if is_dense else None)

    def astype(self, dtype: Any, *, copy: bool = True) -> TracedArray:
        if not copy and self.dtype == dtype:
            return self
        return new_array(node_as(self, np.dtype(dtype)), self, is_scalar=self.is_scalar)

    def copy(self, order: str = "C") -> TracedArray:
        result = new_array(self.node, self, is_scalar=self.is_scalar)
        if order != "K":
            result.element_strides = views.c_strides(self.shape) if order == "C" else None
        return result

    def __copy__(self, *_: Any) -> TracedArray:
        return self.copy("K")

    __deepcopy__ = __copy__

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order)

    def fill(self, value: Any) -> None:
        self.assign(value)


def _in_place(name: str) -> Callable[..., Any]:
    numpys = getattr(NDArrayOperatorsMixin, name)
    return lambda self, other: NotImplemented if self.is_scalar else numpys(self, other)


for _name in BINARY_OPERATORS:
    setattr(TracedArray, f"__i{_name}__", _in_place(f"__i{_name}__"))

_signature = cache(inspect.signature)


class Namespace:
    """NumPy, but for the functions that make arrays to be filled, which make traced ones."""

    def __getattr__(self, name: str) -> Any:
        is_creation = name in ("zeros", "ones", "empty", "full", "asarray", "array")
        return FUNCTIONS[getattr(np, name)] if is_creation else getattr(np, name)


def new_array(node: Node, *operands: Any, is_scalar: bool = False) -> TracedArray:
    """Make the array for a new result. With `is_scalar`, one of no axes is a scalar."""
    memory = Storage(node)
    memory.widened_at = _widened_at(node, operands)
    arrays = [x for x in operands if isinstance(x, TracedArray)]
    is_known = all(views.is_in_c_order(x.shape, x.element_strides) for x in arrays)
    is_known |= views.is_in_c_order(node.shape, None)
    strides = views.c_strides(node.shape) if is_known else None
    return TracedArray(memory, strides, is_scalar=is_scalar and not node.shape)


def _widened_at(node: Node, operands: Sequence[Any]) -> str | None:
    if node.dtype.scalar is not Scalar.FLOAT64:
        return None
    arrays = [x for x in operands if isinstance(x, TracedArray) and x.shape]
    earlier = next(filter(None, (x.memory.widened_at for x in arrays)), None)
    is_widened = any(x.dtype.char not in "?lLqQdD" for x in arrays)
    return earlier or (user_line() if is_widened else None)


def contains_traced(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(map(contains_traced, item))
    return isinstance(item, TracedArray)


def traced(item: Any) -> Any:
    """Convert as `np.asarray` does. What is not traced yet is read now, and becomes a constant."""
    trace = current_trace()
    if isinstance(item, TracedArray):
        return item if item.memory.trace is trace else refuse_leak()
    if contains_traced(item):
        return np.stack([traced(each) for each in item])
    array = to_host(item)
    strides = views.c_strides(array.shape) if array.flags.c_contiguous else None
    return TracedArray(Storage(trace.constant(array)), strides)


def weak_or_traced(item: Any) -> Any:
    return item if type(item) in PYTHON_NUMBERS else traced(item)


def node_as(item: Any, dtype: np.dtype[Any]) -> Node:
    """Convert a number or an array to a node of some type, as an assignment does."""
    wanted = dtype_of(dtype)
    if type(item) in PYTHON_NUMBERS:
        return operations.literal(item, wanted)
    if not contains_traced(item):  # the host converts it, so no kernel needs its own type
        return current_trace().constant(to_host(item).astype(dtype))
    node: Node = traced(item).node
    if node.dtype.is_complex and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(f"{message}, at {user_line()}", np.exceptions.ComplexWarning, stacklevel=2)
    if wanted.scalar is Scalar.UINT64 and not elements.is_supported("cast", (node.dtype,), wanted):
        refuse(f"converting {node.dtype} to uint64", "convert to int64")
    return operations.cast(node, wanted)


def fitted(node: Node, shape: Shape) -> Node:
    """Broadcast a value that is assigned, which may have more axes if they have a length of 1."""
    spare = max(len(node.shape) - len(shape), 0)
    kept = node.shape[spare:]
    is_spread = all(n in (1, m) for n, m in zip(kept[::-1], shape[::-1], strict=False))
    if not is_spread or math.prod(node.shape[:spare]) != 1:
        raise ValueError(f"could not broadcast input array from shape {node.shape} into {shape}")
    return broadcast(reshape(node, kept) if spare else node, shape)


def as_target(out: Any) -> TracedArray:
    if not isinstance(out, TracedArray):
        refuse(
            "writing a traced value into a plain array, with out= or an operator such as +=",
            "make that array with like=x or with np.zeros_like(x), or pass it as an argument",
        )
    return out


def store(result: TracedArray, out: Any) -> Any:
    """Write a result to a function's `out`."""
    out = as_target(out)
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot write {result.dtype} to an array of {out.dtype}, at {user_line()}")
    if np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {result.shape}")
    out.assign(result)
    return out
