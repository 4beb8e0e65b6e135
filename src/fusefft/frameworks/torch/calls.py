"""Turns a call of a public function into the operators.

`torch.compile` reads `operate` as Python and puts `_operate` into its graph whole, so that the
arguments are normalised by the same code as ever, on sizes that may be symbolic.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from fusefft.arrays import torch_watching as watching
from fusefft.arrays.numpy_arrays import LIBRARY as NUMPY
from fusefft.arrays.torch_internals import in_jit_trace
from fusefft.arrays.wrappers import Pairs, Planar
from fusefft.frameworks.torch import convolutions, transforms
from fusefft.frameworks.torch.operators import RunOptions
from fusefft.graph.convolution import convolved_shape
from fusefft.graph.dtypes import (
    COMPLEX32,
    DType,
    check_storable,
    parse_dtype,
    precision_of,
    stored_in_out,
)
from fusefft.graph.geometry import Request, check_out_shape, half_turns, many_axes
from fusefft.graph.keywords import CALLBACKS, parse_keywords, parse_scale
from fusefft.ir.scalar import Scalar
from fusefft.jit.calls import call, watched_arrays

Tensor = torch.Tensor


def is_traceable(inputs: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Tell whether the operators can express the call, without running anything first."""
    return _obstacle(inputs, options) is None and not isinstance(options.get("scale"), str)


def handle(request: Any, inputs: tuple[Any, ...], workers: Any, options: dict[str, Any]) -> Any:
    """Make a call that PyTorch watches, outside `torch.compile`."""
    out, obstacle = options.get("out"), _obstacle(inputs, options)
    is_rescaled = isinstance(options.get("scale"), str)
    if obstacle is None and is_rescaled and out is not None:
        obstacle = 'out= with scale="auto"'
    if obstacle is not None:
        watching.refuse_loss(obstacle, watched_arrays(inputs, out, options.get("params")))
        return call(request, inputs, workers, options)
    if not is_rescaled:
        return operate(request, inputs, workers, options)
    with torch.no_grad():  # a first run finds the factor, which is then a constant
        watching.refuse_loss('scale="auto"', inputs)
        _, factor = call(request, inputs, workers, options)
    return operate(request, inputs, workers, {**options, "scale": factor}), factor


def operate(request: Any, inputs: tuple[Any, ...], workers: Any, options: dict[str, Any]) -> Any:
    """Make a traceable call through the operators."""
    chosen = {name: options[name] for name in options if name not in ("out", "params", *CALLBACKS)}
    if not isinstance(chosen.get("device"), str | None):
        chosen["device"] = str(chosen["device"])
    operands = tuple([_operand(value) for value in inputs])
    is_wrapped = isinstance(inputs[0], Pairs | Planar)
    return _operate(tuple(request), operands, is_wrapped, options.get("out"), workers, chosen)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def shift(x: Tensor, axes: Any, direction: int, held_back: int) -> Tensor:
    """Do `fftshift` or its inverse under `torch.compile`."""
    shifts, axes = half_turns(x.shape, axes, direction, held_back)
    return x.roll(shifts, axes) if axes else x.clone()


def _obstacle(inputs: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    """Name what the operators cannot express."""
    if any(options.get(role) is not None for role in CALLBACKS):
        return "a callback"
    if not any(is_tensor(value) for value in inputs):
        return "an input that is not a tensor"
    out = options.get("out")
    return None if out is None or isinstance(out, Tensor) else "out="


def is_tensor(value: Any) -> bool:
    if isinstance(value, Planar):
        return isinstance(value.real, Tensor) and isinstance(value.imag, Tensor)
    return isinstance(value.array if isinstance(value, Pairs) else value, Tensor)


def _operand(value: Any) -> Tensor:
    """Make a tensor. Pairs and Planar are joined by operations that PyTorch can differentiate."""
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
    if isinstance(value, Tensor):
        return value
    is_compiling = torch.compiler.is_dynamo_compiling()
    return torch.from_numpy(np.array(value if is_compiling else NUMPY.adopt(value, None)))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _operate(
    fields: tuple[Any, ...],
    inputs: tuple[Tensor, ...],
    is_wrapped: bool,
    out: Tensor | None,
    workers: int | None,
    options: dict[str, Any],
) -> Tensor:
    request = Request(*fields)
    if in_jit_trace():
        raise RuntimeError("torch.jit.trace cannot record a transform; use torch.export")
    if out is not None:
        watching.refuse_gradient("out=", [*inputs, out])
    if isinstance(options.get("scale"), torch.SymFloat | torch.SymInt):
        options = {**options, "scale": float(options["scale"])}
    normalize: Any = _remembered if not options and watching.is_eager(inputs) else _normalize
    dtypes, held = tuple([x.dtype for x in inputs]), None if out is None else out.dtype
    transform, run = normalize(request, inputs[0].shape, dtypes, held, workers, **options)
    if transform is None:
        result = _convolve(request, inputs[0], inputs[1], run)
    elif not (transform.axes or options or is_wrapped or out is not None):
        result = inputs[0].clone()
    else:
        result = transforms.apply(inputs[0], transform, run)
    return result if out is None else _written(out, result)


def _normalize(
    request: Request,
    shape: torch.Size,
    dtypes: tuple[torch.dtype, ...],
    held: torch.dtype | None,
    workers: int | None,
    /,
    **options: Any,
) -> tuple[transforms.TransformArguments | None, RunOptions]:
    """Work out an operator's arguments, the first for a transform only. `held` is `out`'s dtype."""
    keywords, scale = parse_keywords(request.function, options), parse_scale(options.get("scale"))
    types = [parse_dtype(dtype) for dtype in dtypes]
    is_complex, transform = any(dtype.is_complex for dtype in types), None
    if len(dtypes) == 1:
        geometry = transforms.symbolic_geometry(request, shape, is_complex, keywords.center)
        is_complex, is_orthogonal = geometry.is_complex, request.orthogonalize
        transform = transforms.TransformArguments(
            request.function.removesuffix("n") + "n",
            geometry.lengths,
            geometry.axes,
            request.norm or "backward",
            request.trig_type,
            request.norm == "ortho" if is_orthogonal is None else bool(is_orthogonal),
            geometry.center,
        )
    stored = keywords.out_dtype
    stored = stored if held is None else stored_in_out(parse_dtype(held), stored)
    if stored is None and keywords.precision:
        stored = DType(keywords.precision, is_complex)
    return transform, RunOptions(
        1.0 if scale is None else scale,
        _result_dtype(types, is_complex, stored),
        keywords.overflow.value,
        keywords.device,
        workers,
        options.get("precision"),
    )


_remembered = lru_cache(maxsize=256)(_normalize)


def _result_dtype(types: list[DType], is_complex: bool, stored: DType | None) -> torch.dtype:
    if stored is None:
        precision = max(map(precision_of, types), key=lambda scalar: scalar.size)
        is_half = all(dtype == COMPLEX32 for dtype in types)
        stored = DType(Scalar.FLOAT16 if is_half else precision, is_complex)
    check_storable(stored, is_complex)
    if stored == DType(Scalar.BFLOAT16, is_complex=True):
        raise TypeError("a complex result in bfloat16 can be neither differentiated nor traced")
    dtype: torch.dtype = getattr(torch, str(stored))
    return dtype


def _convolve(request: Request, in1: Tensor, in2: Tensor, run: RunOptions) -> Tensor:
    shapes = tuple(in1.shape), tuple(in2.shape)
    convolved_shape(request, shapes)
    if in1.is_cpu != in2.is_cpu:
        device = in2.device if in1.is_cpu else in1.device
        in1, in2 = in1.to(device), in2.to(device)
    if 0 in shapes[0] + shapes[1]:
        return (in1.flatten()[:0] + in2.flatten()[:0]).to(run.dtype)
    if not in1.ndim:
        return convolutions.apply(in1[None], in2[None], "full", (0,), run)[0]
    axes, _ = many_axes(shapes[0], None, request.axes)
    return convolutions.apply(in1, in2, request.mode, axes, run)


def _written(out: Tensor, result: Tensor) -> Tensor:
    """Copy the result into `out`, so that PyTorch sees the write."""
    check_out_shape(tuple(out.shape), tuple(result.shape))
    if out.device != result.device:
        raise ValueError(f"out lies on another device, {out.device}, than the input")
    return out.copy_(result)
