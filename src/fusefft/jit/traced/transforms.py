"""The transforms of NumPy and of fusefft, on traced arrays. SciPy's come by way of fusefft's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fusefft.arrays.operands import check_parts
from fusefft.arrays.wrappers import Pairs, Planar, Table
from fusefft.graph import operations
from fusefft.graph.dtypes import DType, stored_in_out
from fusefft.graph.geometry import Request, check_out_shape, integer, integers
from fusefft.graph.keywords import parse_keywords, parse_scale
from fusefft.graph.nodes import Node
from fusefft.graph.transforms import Parameter, transform_node
from fusefft.ir.scalar import Scalar
from fusefft.jit.options import check_params
from fusefft.jit.traced.array import FUNCTIONS, TracedArray, as_target, new_array, traced
from fusefft.jit.traced.host_scalars import TracedScalar, is_on_host, on_host
from fusefft.jit.traced.trace import current_trace, identity, refuse, user_line


def transform(
    request: tuple[Any, ...], inputs: Sequence[Any], workers: Any, options: Mapping[str, Any]
) -> Any:
    """Trace a call of one of fusefft's transforms or filters. Its `device` is ignored."""
    request = Request(*request)
    keywords = parse_keywords(request.function, options)
    parts = [_parts(x) for x in inputs]
    out, targets = options.get("out"), None
    if out is not None:
        targets = _parts(out, as_target)
        held = stored_in_out(_joined(targets).dtype, keywords.out_dtype)
        keywords = keywords._replace(out_dtype=held)
    params = check_params(options.get("params"))
    parameters = {name: _parameter(value) for name, value in params.items()}
    nodes = [operations.cast(x, operations.computed_as(x.dtype)) for x in map(_joined, parts)]
    node = transform_node(request, nodes, keywords, parameters, _scale(options.get("scale")))
    if not options and len(nodes) == len(parts[0]) == 1 and not node.operation.geometry.axes:
        return parts[0][0].copy()  # SciPy keeps even an integer dtype where there is no axis

    is_paired = (
        len(targets) == 2 if targets else node.dtype.is_complex and node.dtype.scalar.is_narrow
    )
    pieces = [operations.part(name, node) for name in ("real", "imag")] if is_paired else [node]
    results = [new_array(piece, *(x[0] for x in parts)) for piece in pieces]
    if (line := results[0].memory.widened_at) and keywords.precision is None:
        current_trace().notes.append(
            f"{request.function} at {user_line()} is in double precision, which began at {line}"
        )
    if targets is None:
        return Pairs(np.stack(results, -1)) if is_paired else results[0]
    check_out_shape(targets[0].shape, node.shape)
    for target, result in zip(targets, results, strict=True):
        target.assign(result)
    return out


def _parts(value: Any, convert: Any = traced) -> list[TracedArray]:
    """Give an array by itself, and Pairs or Planar as a real and an imaginary part."""
    if isinstance(value, Pairs):
        array = convert(value.array)
        parts = [array[..., 0], array[..., 1]]
    elif isinstance(value, Planar):
        parts = [convert(value.real), convert(value.imag)]
    else:
        return [convert(value)]
    if parts[0].dtype != parts[1].dtype:
        raise TypeError("Planar needs two arrays of one library and one dtype")
    check_parts(parts[0].node.dtype, type(value).__name__)
    return parts


def _joined(parts: Sequence[TracedArray]) -> Node:
    nodes = [part.node for part in parts]
    if len(nodes) == 1:
        return nodes[0]
    scalar = nodes[0].dtype.scalar if nodes[0].dtype.scalar.is_float else Scalar.FLOAT32
    return operations.from_parts(*(operations.cast(x, DType(scalar, False)) for x in nodes))


def _parameter(value: Any) -> Parameter:
    if is_on_host(value):
        return Parameter(on_host(identity, value).number)
    if isinstance(value, Table):
        return Parameter(_joined(_parts(value.array)), is_table=True)
    return Parameter(_joined(_parts(value)))


def _scale(scale: Any) -> Node | None:
    if isinstance(scale, TracedArray) and not isinstance(scale, TracedScalar):
        refuse("a scale that depends on an array", "multiply the result by it")
    if isinstance(scale, str) and parse_scale(scale) is None:
        refuse('scale="auto"', "pass a number, or call that transform outside the fused function")
    return None if scale is None else on_host(parse_scale, scale).number


def _numpys(name: str, a: TracedArray, lengths: Any, axes: Any, norm: Any) -> TracedArray:
    result: TracedArray = transform((name, lengths, axes, norm), [a], None, {})
    is_one_axis = len(result.node.operation.geometry.axes) == 1
    if a.dtype == np.float16 and result.dtype.kind == "f" and is_one_axis:  # where SciPy has single
        return new_array(operations.narrow(result.node, a.node.dtype), result)
    return result


def _along_one(name: str, a: TracedArray, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _numpys(name, a, None if n is None else integer(n), integer(axis), norm)


def _along_many(
    name: str, a: TracedArray, s: Any = None, axes: Any = None, norm: Any = None
) -> Any:
    s, axes = integers(s, "shape"), integers(axes, "axes")
    if name in ("fftn", "ifftn") and (axes == () or not a.ndim):
        return a
    if axes and len({axis % max(a.ndim, 1) for axis in axes}) < len(axes):
        refuse(f"numpy.fft.{name} along one axis twice", "call it twice")
    return _numpys(name, a, s, axes, norm)


def _along_two(
    name: str, a: TracedArray, s: Any = None, axes: Any = (-2, -1), norm: Any = None
) -> Any:
    return _along_many(name, a, s, axes, norm)


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    FUNCTIONS[getattr(np.fft, _name)] = partial(_along_one, _name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    FUNCTIONS[getattr(np.fft, f"{_name}n")] = partial(_along_many, f"{_name}n")
    FUNCTIONS[getattr(np.fft, f"{_name}2")] = partial(_along_two, f"{_name}n")
