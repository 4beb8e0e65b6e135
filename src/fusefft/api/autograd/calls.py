"""From a call of a public function to the operators.

`torch.compile` reads `receive` as Python and puts `_operate` into its graph whole, so that the
arguments are settled by the same code as ever, on sizes that may be symbolic.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from fusefft.api.arrays.numpy_arrays import LIBRARY as NUMPY
from fusefft.api.autograd import convolutions, transforms, watching
from fusefft.api.autograd.kernels import Execution
from fusefft.api.convolution import convolved_shape
from fusefft.api.dispatch import transform
from fusefft.api.frequencies import rolled
from fusefft.api.long_way import the_long_way
from fusefft.api.options import settle_options
from fusefft.api.specification import ROLES
from fusefft.api.views import Pairs, Planar
from fusefft.graph.dtypes import (
    COMPLEX32,
    DType,
    check_storable,
    parse_dtype,
    precision_of,
    stored_in_out,
)
from fusefft.graph.geometry import Request, check_out_shape, many_axes
from fusefft.ir.scalar import Scalar

Tensor = torch.Tensor

_REASON = (
    'fusefft runs plans, callbacks, scale="auto" and arrays other than tensors outside the graph; '
    "apply the callback with PyTorch's own operations, or leave out fullgraph=True"
)


@torch.compiler.disable(reason=_REASON)  # type: ignore[untyped-decorator, no-untyped-call]
def outside_graph(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def receive(request: Any, inputs: tuple[Any, ...], workers: Any, options: dict[str, Any]) -> Any:
    """The receiver of the calls that PyTorch watches."""
    out, is_compiling = options.get("out"), torch.compiler.is_dynamo_compiling()
    obstacle = _obstacle(inputs, options)
    if is_compiling and (obstacle is not None or isinstance(options.get("scale"), str)):
        return outside_graph(transform, request, inputs, workers, options)
    if obstacle is not None:
        watching.refuse_loss(obstacle, inputs, out, options.get("params"))
        return the_long_way(Request(*request), inputs, workers, options, None)
    if isinstance(options.get("scale"), str):
        return _rescaled(Request(*request), inputs, workers, options)
    chosen = {name: options[name] for name in options if name not in ("out", "params", *ROLES)}
    if not isinstance(chosen.get("device"), str | None):
        chosen["device"] = str(chosen["device"])
    operands = tuple([_operand(value) for value in inputs])
    is_view = isinstance(inputs[0], Pairs | Planar)
    return _operate(tuple(request), operands, is_view, out, workers, chosen)


_roll: Any = torch.compiler.allow_in_graph(rolled)  # type: ignore[no-untyped-call]


def shift(x: Any, *arguments: Any) -> Any:
    """`fftshift` or its inverse under `torch.compile`."""
    return _roll(x, *arguments) if isinstance(x, Tensor) else outside_graph(rolled, x, *arguments)


def _obstacle(inputs: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    """What the operators cannot express."""
    if any(options.get(role) is not None for role in ROLES):
        return "a callback"
    if not any(_is_tensor(value) for value in inputs):
        return "an input that is not a tensor"
    out = options.get("out")
    return None if out is None or isinstance(out, Tensor) else "out="


def _is_tensor(value: Any) -> bool:
    if isinstance(value, Planar):
        return isinstance(value.real, Tensor) and isinstance(value.imag, Tensor)
    return isinstance(value.array if isinstance(value, Pairs) else value, Tensor)


def _operand(value: Any) -> Tensor:
    """Views become complex tensors by PyTorch's own operations, which it can differentiate."""
    if isinstance(value, Pairs):
        value = Planar(*_operand(value.array).unbind(-1))
    if isinstance(value, Planar):
        real, imag = _operand(value.real), _operand(value.imag)
        if real.dtype != imag.dtype or real.is_complex():
            raise TypeError(
                f"the parts must have one real dtype, not {real.dtype} and {imag.dtype}"
            )
        dtype = torch.float64 if real.dtype == torch.float64 else torch.float32
        return torch.complex(real.to(dtype), imag.to(dtype))
    if isinstance(value, Tensor):
        return value
    is_compiling = torch.compiler.is_dynamo_compiling()
    return torch.from_numpy(np.array(value if is_compiling else NUMPY.adopt(value, None)))


def _rescaled(request: Request, inputs: tuple[Any, ...], workers: Any, options: Any) -> Any:
    """scale="auto": a first run finds the factor, which is then a constant."""
    if options.get("out") is not None:
        watching.refuse_loss('out= with scale="auto"', inputs, options["out"])
        return the_long_way(request, inputs, workers, options, None)
    with torch.no_grad():
        watching.refuse_loss('scale="auto"', inputs)
        _, factor = the_long_way(request, inputs, workers, options, None)
    return receive(request, inputs, workers, {**options, "scale": factor}), factor


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _operate(
    fields: tuple[Any, ...],
    inputs: tuple[Tensor, ...],
    is_view: bool,
    out: Tensor | None,
    workers: int | None,
    options: dict[str, Any],
) -> Tensor:
    request = Request(*fields)
    if watching.in_jit_trace():
        raise RuntimeError("torch.jit.trace cannot record a transform; use torch.export")
    if out is not None:
        watching.refuse_gradient("out=", inputs, out)
    if isinstance(options.get("scale"), torch.SymFloat | torch.SymInt):
        options = {**options, "scale": float(options["scale"])}
    geometry_of: Any = _remembered if not options and watching.is_eager(inputs) else _settle
    dtypes, held = tuple([x.dtype for x in inputs]), None if out is None else out.dtype
    settled, execution = geometry_of(request, inputs[0].shape, dtypes, held, workers, **options)
    if settled is None:
        result = _convolve(request, inputs[0], inputs[1], execution)
    elif not (settled.axes or options or is_view or out is not None):
        result = inputs[0].clone()
    else:
        result = transforms.apply(inputs[0], settled, execution)
    return result if out is None else _written(out, result)


def _settle(
    request: Request,
    shape: torch.Size,
    dtypes: tuple[torch.dtype, ...],
    held: torch.dtype | None,
    workers: int | None,
    /,
    **options: Any,
) -> tuple[transforms.Transform | None, Execution]:
    """An operator's arguments; a convolution has no Transform. `held` is the dtype of `out`."""
    settings, scale = settle_options(request.function, options)
    elements = [parse_dtype(dtype) for dtype in dtypes]
    is_complex, settled = any(element.is_complex for element in elements), None
    if len(dtypes) == 1:
        geometry = transforms.settle_symbolically(request, shape, is_complex, settings.center)
        is_complex, is_orthogonal = geometry.is_complex, request.orthogonalize
        settled = transforms.Transform(
            request.function.removesuffix("n") + "n",
            geometry.lengths,
            geometry.axes,
            request.norm or "backward",
            request.trig_type,
            request.norm == "ortho" if is_orthogonal is None else bool(is_orthogonal),
            geometry.center,
        )
    stored = settings.stored if held is None else stored_in_out(parse_dtype(held), settings.stored)
    dtype = _result_dtype(elements, is_complex, stored)
    on_overflow = "raise" if settings.raises else "ignore"
    return settled, Execution(scale, dtype, on_overflow, settings.device, workers)


_remembered = lru_cache(maxsize=256)(_settle)


def _result_dtype(elements: list[DType], is_complex: bool, stored: DType | None) -> torch.dtype:
    if stored is None:
        precision = max(map(precision_of, elements), key=lambda scalar: scalar.size)
        is_half = all(element == COMPLEX32 for element in elements)
        stored = DType(Scalar.FLOAT16 if is_half else precision, is_complex)
    check_storable(stored, is_complex)
    if stored == DType(Scalar.BFLOAT16, is_complex=True):
        raise TypeError("a complex result in bfloat16 can be neither differentiated nor traced")
    dtype: torch.dtype = getattr(torch, str(stored))
    return dtype


def _convolve(request: Request, in1: Tensor, in2: Tensor, execution: Execution) -> Tensor:
    shapes = tuple(in1.shape), tuple(in2.shape)
    convolved_shape(request, shapes)
    if in1.is_cpu != in2.is_cpu:
        device = in2.device if in1.is_cpu else in1.device
        in1, in2 = in1.to(device), in2.to(device)
    if 0 in shapes[0] + shapes[1]:
        return (in1.flatten()[:0] + in2.flatten()[:0]).to(execution.dtype)
    if not in1.ndim:
        return convolutions.apply(in1[None], in2[None], "full", (0,), execution)[0]
    axes, _ = many_axes(shapes[0], None, request.axes)
    return convolutions.apply(in1, in2, request.mode, axes, execution)


def _written(out: Tensor, result: Tensor) -> Tensor:
    """A copy, so that PyTorch sees the write."""
    check_out_shape(tuple(out.shape), tuple(result.shape))
    if out.device != result.device:
        raise ValueError(f"out lies on another device, {out.device}, than the input")
    return out.copy_(result)
