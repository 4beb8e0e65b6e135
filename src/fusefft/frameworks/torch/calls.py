"""Takes the calls that PyTorch watches: of transforms, of fused functions and of plans.

`torch.compile` reads `operate` and `operate_fused` as Python, and puts what they call into its
graph whole. So the same code as ever normalises the arguments, on sizes that may be symbolic.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from sys import modules
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.fx import Proxy

from fusefft.arrays import torch_internals as internals
from fusefft.arrays import torch_watching as watching
from fusefft.arrays.numpy_arrays import LIBRARY as NUMPY
from fusefft.arrays.wrappers import Pairs, Planar, Table
from fusefft.frameworks.torch import operator
from fusefft.frameworks.torch.fused import fused_function
from fusefft.frameworks.torch.graphs import Function, Source, TensorFunction, TensorType, Traced
from fusefft.frameworks.torch.plain import recorded
from fusefft.frameworks.torch.transforms import Argument, argument_for, transform_function
from fusefft.graph.dtypes import parse_dtype, stored_in_out
from fusefft.graph.geometry import (
    FAMILIES,
    Request,
    check_out_shape,
    half_spectrum,
    half_turns,
    resized,
)
from fusefft.graph.keywords import CALLBACKS, parse_scale
from fusefft.graph.nodes import Graph, Input
from fusefft.jit import trees
from fusefft.jit.arguments import NumberArgument, TableArgument, number_from
from fusefft.jit.calls import call
from fusefft.jit.fuse import FUSED, Fused
from fusefft.jit.handlers import HANDLERS, TRACE, UNDER_FUSE, watched_arrays
from fusefft.jit.options import as_parameter, check_params, key_of
from fusefft.jit.traced.function import TracedFunction
from fusefft.model.problem import Kind

Tensor = torch.Tensor

_MOST_RECORDERS = 512
_recorders: dict[Any, TensorFunction] = {}
"""By the key of an eager call that records a gradient, its function with the step "save"."""

_CONTAINERS = SimpleNamespace()
_structures: dict[str, trees.Structure] = {}
"""By a fused function's key, that of the results of its last call under `torch.compile`."""


def is_traceable(inputs: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Tell whether `torch.compile` can put the call into its graph."""
    if any(options.get(role) is not None for role in CALLBACKS):
        return False
    out, is_rescaled = options.get("out"), isinstance(options.get("scale"), str)
    return any(map(is_tensor, inputs)) and isinstance(out, Tensor | None) and not is_rescaled


def handle(request: Any, inputs: tuple[Any, ...], workers: Any, options: dict[str, Any]) -> Any:
    """Make a call of a transform or filter, outside `torch.compile`."""
    is_bare = not options and len(inputs) == 1
    if is_bare and (result := recorded(request, inputs[0], workers)) is not None:
        return result
    options_key: Hashable = ()
    values, scale = inputs, None
    if options:
        values += (*check_params(options.get("params")).values(),)
        values += () if (scale := options.get("scale")) is None else (scale,)
        options_key = None if options.get("out") is not None else key_of(options)
    key, tensors, scalars = watching.eager_call(values)
    key = None if key is None or options_key is None else (request, workers, options_key, key)
    if function := _recorders.get(key):
        return operator.record(function, scalars, *tensors)[0]
    out, is_rescaled = options.get("out"), isinstance(scale, str)
    used = watched_arrays(inputs, out, options.get("params"))
    if any(isinstance(x, Proxy) for x in used):
        return _proxy(
            lambda inputs, others: handle(request, inputs, workers, options | others),
            inputs,
            {name: options[name] for name in ("out", "params") if name in options},
        )
    if out is not None and (is_rescaled or not isinstance(out, Tensor)):
        watching.refuse_loss('out= with scale="auto"' if is_rescaled else "out=", used)
        return call(request, inputs, workers, options)
    if not is_rescaled:
        return _transform(request, inputs, workers, options, key)
    with torch.no_grad():  # a first run finds the factor, which is then a constant
        watching.refuse_loss('scale="auto"', used)
        _, factor = call(request, inputs, workers, options)
    return _transform(request, inputs, workers, {**options, "scale": factor}), factor


def operate(request: Any, inputs: tuple[Any, ...], workers: Any, options: dict[str, Any]) -> Any:
    """Make a traceable call under `torch.compile`."""
    chosen = {name: options[name] for name in options if name not in ("params", *CALLBACKS)}
    if not isinstance(chosen.get("device"), str | None):
        chosen["device"] = str(chosen["device"])
    if isinstance(inputs[0], Pairs | Planar):
        chosen["params"] = None  # any option rules out the plain copy of a call with no axes
    return _transform(tuple(request), tuple([_operand(value) for value in inputs]), workers, chosen)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def shift(x: Tensor, axes: Any, direction: int, held_back: int) -> Tensor:
    """Do `fftshift` or its inverse under `torch.compile`."""
    shifts, axes = half_turns(x.shape, axes, direction, held_back)
    return x.roll(shifts, axes) if axes else x.clone()


def is_tensor(value: Any) -> bool:
    if isinstance(value, Planar):
        return isinstance(value.real, Tensor) and isinstance(value.imag, Tensor)
    return isinstance(value.array if isinstance(value, Pairs) else value, Tensor)


def _operand(value: Any) -> Tensor:
    """Make a tensor. Pairs and Planar are joined by operations that PyTorch can differentiate."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Pairs):
        value = Planar(*_operand(value.array).unbind(-1))
    if isinstance(value, Planar):
        real, imag = _operand(value.real), _operand(value.imag)
        if real.dtype != imag.dtype or real.is_complex():
            raise TypeError(
                f"the parts must have one real dtype, not {real.dtype} and {imag.dtype}"
            )
        dtype = torch.float64 if real.dtype in (torch.float64, torch.int32) else torch.float32
        return torch.complex(real.to(dtype), imag.to(dtype))
    if torch.compiler.is_dynamo_compiling():
        return torch.from_numpy(np.array(value))
    if hasattr(value, "__cuda_array_interface__"):
        return torch.as_tensor(value, device="cuda")
    return torch.from_numpy(np.array(NUMPY.adopt(value, None)))


def _apply(function: Function, tensors: Sequence[Tensor], scalars: Sequence[Any]) -> Any:
    """Apply a function to a user's tensors. Those on the host join the others on their device."""
    if internals.in_jit_trace():
        raise RuntimeError("torch.jit.trace cannot record a transform; use torch.export")
    distributed = modules.get("torch.distributed.tensor")
    if distributed and any(isinstance(x, distributed.DTensor) for x in tensors):
        from fusefft.frameworks.torch.dtensors import apply_sharded

        return apply_sharded(function, tensors, scalars)
    if len(tensors) > 1 and (lead := next((x for x in tensors if not x.is_cpu), None)) is not None:
        tensors = [x.to(lead.device) if x.is_cpu else x for x in tensors]
    return operator.apply(function, tensors, scalars)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _transform(
    fields: Any, inputs: tuple[Any, ...], workers: Any, options: dict[str, Any], key: Any = None
) -> Any:
    if TRACE.get() is not None:  # the back end fuses this call with the work round it
        return HANDLERS[type(inputs[0])](fields, inputs, workers, options)
    request, out, scale = Request(*fields), options.get("out"), options.get("scale")
    tensors = list(map(_operand, inputs))
    arguments, scalars = list(map(argument_for, tensors)), []
    for name, value in check_params(options.get("params")).items():
        if isinstance(given := as_parameter(name, value), NumberArgument):
            arguments.append(
                Argument(name, str(given.spec.dtype), None, False, given.spec.is_numpy)
            )
            scalars.append(number_from(given.parts, given.spec.dtype))
        else:
            tensors.append(_operand(value.array if isinstance(value, Table) else value))
            arguments.append(argument_for(tensors[-1], name, isinstance(value, Table)))
    if scale is not None:
        is_symbolic = isinstance(scale, torch.SymFloat | torch.SymInt)
        scalars.append(float(scale) if is_symbolic else parse_scale(scale))
    if out is not None:
        watching.refuse_gradient("out=", [*tensors, out])
        asked = options.get("out_dtype")
        stored = stored_in_out(
            parse_dtype(out.dtype), None if asked is None else parse_dtype(asked)
        )
        options = {**options, "out_dtype": str(stored)}
    function = transform_function(request, arguments, tensors, workers, options)
    is_bare = not options and len(inputs) == 1 and tensors[0] is inputs[0]
    if is_bare and (
        request.axes == () or request.lengths == () == (request.axes or ()) or not tensors[0].ndim
    ):
        return tensors[0].clone()  # SciPy keeps even an integer dtype where there is no axis
    (result,) = _apply(function, tensors, scalars)
    _keep(_recorders, key, function, tensors)
    return result if out is None else _written(out, result)


def _keep(
    recorders: dict[Any, Any], key: Any, function: Function, tensors: Sequence[Tensor]
) -> None:
    """Let the next eager call with this key, if there is one, go straight to `operator.record`."""
    if key is not None and watching.is_eager(tensors) and len({x.device for x in tensors}) == 1:
        if len(recorders) >= _MOST_RECORDERS:
            recorders.clear()
        recorders[key] = function.then("save", operator.needing_gradients(tensors), "values")


def _written(out: Tensor, result: Tensor) -> Tensor:
    """Copy the result into `out`, so that PyTorch sees the write."""
    check_out_shape(tuple(out.shape), tuple(result.shape))
    if out.device != result.device:
        raise ValueError(f"out lies on another device, {out.device}, than the input")
    return out.copy_(result)


def _proxy(function: Callable[..., Any], *arguments: Any) -> Proxy:
    """Have `torch.fx.symbolic_trace` keep a call whole."""
    found: list[Any] = []
    torch.fx.node.map_aggregate(arguments, found.append)

    def fusefft_call(*arguments: Any) -> Any:
        return function(*arguments)

    tracer = next(x for x in found if isinstance(x, Proxy)).tracer
    return tracer.create_proxy("call_function", fusefft_call, arguments, {})


def is_plain(value: Any) -> bool:
    """Tell whether `torch.compile` can put an argument of a fused function into its graph."""
    if type(value) in (tuple, list, dict):
        return all([is_plain(x) for x in (value.values() if type(value) is dict else value)])  # noqa: C419
    return value is None or isinstance(value, Tensor | int | float | complex | str | torch.dtype)


def operate_fused(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a fused function under `torch.compile`, whose graph can only give a list of tensors."""
    results = _flat_results(key, args, kwargs)
    return _nested(_last_outline(key), iter(results))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _last_outline(key: str) -> Any:
    return _outline(_structures[key])


def _outline(part: trees.Structure) -> Any:
    """Write a structure in the literals that `torch.compile` can take for constants."""
    if isinstance(kind := part[0], str):
        return (kind,) if kind is trees.ARRAY else (kind, part[1].value)
    setattr(_CONTAINERS, name := f"type{id(kind)}", kind)
    return name, part[1] and tuple(each.value for each in part[1]), *map(_outline, part[2:])


def _nested(outline: Any, results: Iterator[Any]) -> Any:
    if outline[0] in (trees.ARRAY, trees.STATIC):
        return next(results) if outline[0] == trees.ARRAY else outline[1]
    kind, items = getattr(_CONTAINERS, outline[0]), [_nested(each, results) for each in outline[2:]]
    if outline[1] is not None:
        return kind(zip(outline[1], items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _flat_results(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    args, kwargs = _with_plain_floats((args, kwargs))
    results: list[Any] = []
    _structures[key] = trees.split(call_fused(FUSED[key], args, kwargs), results, traced=Tensor)
    return results


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_by_name(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args, kwargs = _with_plain_floats((args, kwargs))
    return UNDER_FUSE[name](*args, **kwargs)


def _with_plain_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(zip(value, map(_with_plain_floats, value.values()), strict=True))
    if isinstance(value, tuple | list):  # PyTorch's own kinds of these have taken their place
        return (tuple if isinstance(value, tuple) else list)(map(_with_plain_floats, value))
    return float(value) if isinstance(value, torch.SymFloat) else value


def call_fused(fused: Fused, args: Any, kwargs: Any, shapes: Any = None) -> Any:
    """Call a fused function. `shapes` are those of its results, if they are known and symbolic."""
    if TRACE.get() is not None:
        return fused(*args, **kwargs)
    if any(isinstance(x, Proxy) for x in args):
        return _proxy(lambda args, kwargs: fused(*args, **kwargs), args, kwargs)
    return handle_fused(fused, *fused._parameters.split(args, kwargs), shapes)


def handle_fused(fused: Fused, structure: Any, leaves: list[Any], shapes: Any = None) -> Any:
    key, tensors, scalars = watching.eager_call(leaves)
    key = key and (structure, key)
    if (recorder := fused._recorders.get(key)) and recorder.is_current():
        results = operator.record(recorder, scalars, *tensors)
        return trees.join(recorder.traced.details.results, iter(results))
    given = [x if isinstance(x, trees.SCALARS) else _operand(x) for x in leaves]
    function, traced = fused_function(fused, structure, given, shapes)
    scalars = [x for x in given if not isinstance(x, Tensor)]

    def run(values: list[Any]) -> Any:
        return _apply(function, [x for x in values if isinstance(x, Tensor)], scalars)

    results = results_of(traced, leaves, given, run)
    _keep(fused._recorders, None if traced.written else key, function, tensors)
    return results


def results_of(
    traced: TracedFunction, leaves: list[Any], values: list[Any], run: Callable[[list[Any]], Any]
) -> Any:
    """Run a fused function's graph on `values`, and write to its arguments so that PyTorch sees."""
    for position in traced.written:
        if not isinstance(leaves[position], Tensor):
            raise TypeError("an argument that is written to must be a tensor here, to be recorded")
        if torch.is_grad_enabled():  # the backward pass may need the old values
            values[position] = leaves[position].clone()
    results = list(run(values))
    for position in reversed(traced.written):
        leaves[position].copy_(results.pop())
    made = iter(results)
    return trees.join(
        traced.results, (next(made) if at is None else leaves[at] for at in traced.sources)
    )


def run_plan(graph: Graph, device: Any, workers: Any, arguments: Sequence[Any]) -> Any:
    """Run a plan's graph on its arguments by position, some of them marked for `flatten`."""
    tensors, scalars = [], []
    for node in graph.inputs:
        value = arguments[node.operation.position]
        if not isinstance(node.operation, Input):
            scalars.append(number_from(value.parts, value.spec.dtype))
            continue
        tensors.append(x := _operand(value.array if isinstance(value, TableArgument) else value))
        if (x.shape, parse_dtype(x.dtype)) != (node.shape, node.dtype):
            raise ValueError(
                f"{node.operation.label} does not match the plan's example: it is {x.dtype} of "
                f"shape {tuple(x.shape)}, not {node.dtype} of shape {node.shape}"
            )
    return _apply(_plan_source(graph, device, workers).at(()), tensors, scalars)


@lru_cache(64)
def _plan_source(graph: Graph, device: Any, workers: Any) -> Source:
    return Source("a plan", lambda _: Traced(graph), device, workers)


def _saved_transform(
    x: Tensor, function: str, lengths: Any, axes: Any, norm: str, trig_type: int, *others: Any
) -> Any:
    orthogonalize, center, is_adjoint, *run = others
    request = Request(function, tuple(lengths), tuple(axes), norm, trig_type, orthogonalize)
    workers, options = _saved_options(*run)
    options |= {"center": center}
    if not is_adjoint:
        return _transform(request, (x,), workers, options)
    is_half = FAMILIES[function.removesuffix("n")][0] is Kind.HERMITIAN
    shape = resized(tuple(x.shape), axes, half_spectrum(tuple(lengths)) if is_half else lengths)
    like, options["out_dtype"] = TensorType(shape, options["out_dtype"]), x.dtype
    forward = transform_function(request, [argument_for(like)], [like], workers, options)
    adjoint = forward.then("save", (0,), "needed").then("backward", (0,), (0,))
    return _apply(adjoint, [x], [options["scale"]])[0]


def _saved_convolution(in1: Tensor, in2: Tensor, mode: str, axes: Any, *run: Any) -> Any:
    request = Request("fftconvolve", None, tuple(axes), mode=mode)
    return _transform(request, (in1, in2), *_saved_options(*run))


def _saved_options(*run: Any) -> tuple[Any, dict[str, Any]]:
    names = "scale", "out_dtype", "on_overflow", "device", "workers", "precision"
    options = dict(zip(names, run, strict=False))
    return options.pop("workers"), options


# The models that the first release exported hold these two operators.
for _name, _body, _schema in (
    (
        "transform",
        _saved_transform,
        "Tensor x, str function, SymInt[] lengths, int[] axes, str norm, int type, "
        "bool orthogonalize, bool center, bool adjoint",
    ),
    ("convolve", _saved_convolution, "Tensor in1, Tensor in2, str mode, int[] axes"),
):
    torch.library.define(
        f"fusefft::{_name}",
        f"({_schema}, float scale, ScalarType dtype, str on_overflow, str? device, int? workers, "
        "str? precision=None) -> Tensor",
    )
    torch.library.impl(f"fusefft::{_name}", "CompositeImplicitAutograd", _body)
