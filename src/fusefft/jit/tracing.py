"""Makes the graph of a call of a transform or filter, from the specs of its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fusefft.counters import COUNTERS
from fusefft.graph.dtypes import stored_in_out
from fusefft.graph.geometry import Request, check_out_shape
from fusefft.graph.keywords import Keywords, parse_scale
from fusefft.graph.nodes import Graph, Input, Node, Number, make_node
from fusefft.graph.transforms import Parameter, transform_node
from fusefft.ir.scalar import Scalar
from fusefft.jit.arguments import NumberSpec


def trace_call(
    request: Request,
    keywords: Keywords,
    options: Mapping[str, Any],
    specs: Sequence[Any],
    fingerprints: Hashable = None,
) -> Graph:
    """Trace a call whose `specs` are in the order of `calls.arguments_of`."""
    COUNTERS.traces += 1
    labels = ["in1", "in2"] if request.function == "fftconvolve" else ["the input"]
    count, names = len(labels), list(options.get("params") or ())
    labels += [f"the parameter {name!r}" for name in names]
    has_scale = parse_scale(options.get("scale")) is not None
    labels += ["scale"] if has_scale else []
    nodes = [input_node(position, label, specs[position]) for position, label in enumerate(labels)]
    parameters = {
        name: Parameter(nodes[position], getattr(specs[position], "is_table", False))
        for position, name in enumerate(names, count)
    }
    target = None if options.get("out") is None else len(labels)
    if target is not None:
        stored = stored_in_out(specs[target].dtype, keywords.out_dtype)
        keywords = keywords._replace(out_dtype=stored)

    def usual_scalar(precision: Scalar) -> Scalar:
        scalars: list[Scalar] = [spec.usual_scalar(precision) for spec in specs[:count]]
        return max(scalars, key=lambda scalar: scalar.size)

    scale = nodes[-1] if has_scale else None
    result = transform_node(
        request, nodes[:count], keywords, parameters, scale, usual_scalar, fingerprints
    )
    if target is not None:
        check_out_shape(specs[target].shape, result.shape)
    used = {arg.operation: arg for arg in result.parameters.values()}
    others = [used[node.operation] for node in nodes[count:] if node.operation in used]
    return Graph((*nodes[:count], *others, *([scale] if scale else [])), (result,), (target,))


def input_node(position: int, label: str, spec: Any) -> Node:
    if spec is None:
        raise TypeError(f"{label} must be an array, not None")
    if isinstance(spec, NumberSpec):
        return make_node(Number(position, label, spec.is_numpy), (), (), spec.dtype)
    return make_node(Input(position, label), (), spec.shape, spec.dtype)
