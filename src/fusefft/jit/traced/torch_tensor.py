"""Stands in for a tensor while a function that is spelled in PyTorch is traced."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch

from fusefft.arrays.wrappers import Pairs, Planar, Table
from fusefft.graph import operations
from fusefft.graph.dtypes import COMPLEX32, DType, numpy_dtype, parse_dtype
from fusefft.jit.handlers import HANDLERS
from fusefft.jit.traced import torch_internals as internals
from fusefft.jit.traced import torch_operators as rules
from fusefft.jit.traced import transforms
from fusefft.jit.traced.array import FUNCTIONS, TracedArray, new_array, traced
from fusefft.jit.traced.host_scalars import TracedScalar
from fusefft.jit.traced.torch_internals import tree_leaves, tree_map_only
from fusefft.jit.traced.trace import current_trace, refuse, to_host
from fusefft.jit.traced.views import Mapped

_RULES = rules.VIEWS | rules.UNPROMOTED | rules.COMPARISONS | rules.PROMOTED | rules.FILLS


class TracedTensor(torch.Tensor):
    """A tensor that has a shape, strides and a dtype, and whose values are a traced array's.

    One trace serves every device, so all tensors are on the CPU while it lasts.
    """

    array: TracedArray
    __array_ufunc__ = None  # so that a scalar on the left leaves the operator to it

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> NoReturn:
        refuse("a tensor that was kept from another run", "return it from the function instead")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse("NumPy's functions beside PyTorch's", "spell the whole function in one of them")

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<traced tensor of {self.dtype} and shape {tuple(self.shape)}>"


def as_tensor(array: TracedArray, like: torch.Tensor | None = None) -> Any:
    """Wrap an array. Its strides decide, as in PyTorch, whether a reshape makes a copy."""
    if isinstance(array, TracedScalar):
        return array
    if like is None:
        like = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")
        if array.element_strides and min(array.element_strides) >= 0:
            like = _meta(like, array.element_strides)
    tensor = internals.tensor_without_memory(TracedTensor, like)
    tensor.array = array[...] if array.is_scalar else array
    return tensor


def as_arrays(values: Any) -> Any:
    return _replaced(TracedTensor, lambda tensor: tensor.array, values)


def as_tensors(values: Any) -> Any:
    return _replaced(TracedArray, as_tensor, values)


def _replaced(kind: type, convert: Callable[[Any], Any], values: Any) -> Any:
    def replace(value: Any) -> Any:
        if isinstance(value, kind):
            return convert(value)
        return type(value)(**_replaced(kind, convert, vars(value)))

    return tree_map_only((kind, Pairs, Planar, Table), replace, values)


def call_on_tensors(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a function with tensors in the place of traced arrays, and return arrays again."""
    trace, mode = current_trace(), _Tracing()  # type: ignore[no-untyped-call]
    outer, trace.torch_function = trace.torch_function, _call_with_scalars
    try:
        # In inference mode an operator arrives whole, before PyTorch composes it of others.
        with internals.undisturbed(), torch.inference_mode(), torch.enable_grad():
            args, kwargs = as_tensors((args, kwargs))
            with mode:
                results = function(*args, **kwargs)
        _refuse_gradients(tree_leaves(results))
        return as_arrays(results)
    finally:
        trace.torch_function = outer
        if mode.refusal:  # Python's operators swallow a TypeError
            raise mode.refusal from None


def _call_with_scalars(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Give each run-time scalar the type that a Python number would take beside the tensors."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    beside = next((x for x in tensors if x.dtype != torch.bool), None)

    def converted(scalar: TracedArray) -> Any:
        if not isinstance(scalar, TracedScalar):
            return as_tensor(scalar)
        number = np.asarray(scalar.example).item()
        dtype = torch.result_type(number if beside is None else _meta(beside), number)
        value = scalar.astype(_working_type(dtype, scalar))
        return as_tensor(new_array(value.node))

    args, kwargs = tree_map_only(TracedArray, converted, (args, kwargs))
    return function(*args, **kwargs)


def _transform(request: Any, inputs: Sequence[Any], workers: Any, options: Any) -> Any:
    """Trace a call of one of fusefft's own transforms or filters."""
    return as_tensors(transforms.transform(request, as_arrays(inputs), workers, as_arrays(options)))


HANDLERS[TracedTensor] = _transform


class _Tracing(internals.TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Receives every operator that the function calls, those that make tensors too."""

    refusal: TypeError | None = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return self._apply(op, args, kwargs or {})
        except TypeError as error:
            self.refusal = self.refusal or error
            raise

    def _apply(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, leaves = op.overloadpacket.__name__, tree_leaves((args, kwargs))
        is_aten = op.namespace == "aten"
        _refuse_gradients([] if name == "detach" else leaves)
        if torch.Tag.nondeterministic_seeded in op.tags and name != "dropout":
            refuse(f"PyTorch's {name}, which draws random numbers")
        args, kwargs = tree_map_only((torch.Tensor, torch.device), _on_host, (args, kwargs))
        is_constant = not any(isinstance(x, TracedTensor) for x in leaves)
        if is_constant and (name not in rules.FILLS or name == "_to_copy"):
            return op(*args, **kwargs)
        if name in ("item", "is_nonzero", "_local_scalar_dense"):
            refuse(
                "making a Python number or a truth value of what is known only at run time",
                "use torch.where and the operators & | ~, or name a scalar argument in static=",
            )
        if is_aten and "out" in kwargs:
            return self._write(op, kwargs["out"], name, args, kwargs)
        if is_aten and name.endswith("_") and hasattr(torch.ops.aten, name[:-1]):
            return self._write(op, args[0], name[:-1], args, kwargs)
        key = op.__name__ if op.__name__ in _RULES else name
        if is_aten and key in _RULES and op != torch.ops.aten.view.dtype:
            return _by_rule(op, key, args, kwargs)
        is_decomposed = is_aten and name in rules.DECOMPOSED
        decompose = (
            internals.DECOMPOSITIONS.get(op, op.decompose) if is_decomposed else op.decompose
        )
        with self:
            result = decompose(*args, **kwargs)
        return refuse(f"PyTorch's {name}") if result is NotImplemented else result

    def _write(self, op: Any, target: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Do an operator that works in place, or has `out`, by way of the one that does not."""
        if not isinstance(target, TracedTensor):
            refuse(
                "writing a traced value into a plain tensor",
                "make that tensor with torch.zeros, or pass it as an argument",
            )
        _described(op, args, kwargs)
        with self:
            named = {key: value for key, value in kwargs.items() if key != "out"}
            result = getattr(torch.ops.aten, name)(*args, **named)
        if torch.Tag.inplace_view in op.tags:
            target.array = result.array
            with internals.no_dispatch():
                return target.as_strided_(result.shape, result.stride())
        if result.shape != target.shape:
            refuse("an out of another shape than the result", "give it that shape")
        is_unseen = not torch.is_grad_enabled() or Mapped("detach") in target.array.steps
        if is_unseen and target.array.memory.has_history:  # PyTorch would keep that history
            refuse("a write that autograd does not see", "make a new tensor")
        target.array.assign(result.array)
        return target


def _on_host(item: Any) -> Any:
    if isinstance(item, torch.device):
        return torch.device("cpu")
    return item if item.is_cpu else item.cpu()


def _refuse_gradients(values: Sequence[Any]) -> None:
    if any(isinstance(x, torch.Tensor) and x.requires_grad for x in values):
        refuse("a captured tensor that needs a gradient", "pass it as an argument, or detach it")


def _meta(x: torch.Tensor, strides: Sequence[int] | None = None) -> torch.Tensor:
    return torch.empty_strided(x.shape, strides or x.stride(), dtype=x.dtype, device="meta")


def _described(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Have PyTorch check the arguments, and make results that have no values."""
    args, kwargs = tree_map_only(torch.Tensor, _meta, (args, kwargs))
    if "device" in kwargs:
        kwargs |= {"device": "meta", "pin_memory": None}
    if op == torch.ops.aten.unfold_backward.default:  # PyTorch takes seconds to describe it
        return args[0].new_empty(args[1])
    # A transform's strides differ between devices. Here it is contiguous, and any view will do.
    result = (torch.reshape if op == torch.ops.aten.view.default else op)(*args, **kwargs)
    return result.contiguous() if op.overloadpacket.__name__ in rules.TRANSFORMS else result


def _by_rule(op: Any, key: str, args: Any, kwargs: dict[str, Any]) -> Any:
    is_indexed = key in ("index", "index_put")
    if is_indexed:
        args = args[0], [at for index in args[1] for at in _positions(key, index)], *args[2:]
    if key == "linalg_vector_norm" and len(args) > 2 and args[2] and args[0].ndim:
        # PyTorch 2.11 gives a meta tensor the wrong shape if an axis of length 1 is negative.
        args = *args[:2], [axis + args[0].ndim * (axis < 0) for axis in args[2]], *args[3:]
    like, convert = _described(op, args, kwargs), partial(_operand, is_indexed)
    if key in rules.COMPARISONS:
        convert = partial(_promoted, torch.result_type(*tree_map_only(torch.Tensor, _meta, args)))
    elif key in rules.PROMOTED and (dtype := tree_leaves(like)[0].dtype) != torch.bool:
        convert = partial(_promoted, dtype)
    arrays = tree_map_only(torch.Tensor, convert, args)
    if key in rules.FILLS:
        value = _RULES[key](*arrays)
        is_cast = (
            isinstance(value, TracedArray) and not like.is_complex() and like.dtype != torch.bool
        )
        results = FUNCTIONS[np.full](
            like.shape, value.real if is_cast else value, _numpy_type(like.dtype)
        )
    else:
        results = _RULES[key](*arrays, **kwargs)
    if isinstance(like, torch.Tensor):
        return _result(key, results, like)
    return type(like)([_result(key, *pair) for pair in zip(results, like, strict=True)])


def _positions(key: str, index: Any) -> Sequence[Any]:
    """Turn a mask that is known into the positions that it selects."""
    if index is None or index.dtype != torch.bool:
        return [index]
    if isinstance(index, TracedTensor) and key == "index":
        refuse("indexing by a mask, whose result's shape depends on data", "use torch.where")
    return [index] if isinstance(index, TracedTensor) else index.nonzero(as_tuple=True)


def _operand(is_indexed: bool, x: torch.Tensor) -> Any:
    if isinstance(x, TracedTensor):
        return traced(x.array)
    return to_host(x) if is_indexed else traced(x)


def _promoted(dtype: torch.dtype, x: torch.Tensor) -> Any:
    array = traced(x.array) if isinstance(x, TracedTensor) else to_host(x)
    return traced(array.astype(_working_type(dtype, array), copy=False))


def _numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    if parse_dtype(dtype) == COMPLEX32:
        refuse("complex numbers in half precision", "convert to float32 first")
    return numpy_dtype(parse_dtype(dtype))


def _working_type(dtype: torch.dtype, operand: Any) -> np.dtype[Any]:
    """Give the precision of `dtype`, single at least. What is real or complex stays so."""
    scalar = operations.computed_as(parse_dtype(dtype)).scalar
    return numpy_dtype(DType(scalar, operand.dtype.kind == "c"))


def _result(key: str, array: Any, like: torch.Tensor) -> Any:
    array, dtype = traced(array), _numpy_type(like.dtype)
    if array.shape != like.shape:
        refuse(f"PyTorch's {key} with these arguments")
    if key not in rules.VIEWS:
        is_narrowed = array.dtype == np.float32 and like.is_floating_point() and dtype.itemsize == 2
        convert = operations.narrow if is_narrowed else operations.cast
        array = new_array(convert(array.node, parse_dtype(like.dtype)), array)
        array.memory.has_history = torch.is_grad_enabled()
    if not torch.is_grad_enabled():
        applying = torch.autograd.Function.apply.__code__
        if any(frame.f_code is applying for frame, _ in traceback.walk_stack(None)):
            refuse("a torch.autograd.Function, whose backward it cannot see")
        array = rules.VIEWS["detach"](array)
    return as_tensor(array, like)
