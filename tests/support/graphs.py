"""Makes the graph of one call of a transform, with no compiler."""

import numpy as np

from fusefft.graph.dtypes import dtype_of
from fusefft.graph.geometry import Request
from fusefft.graph.keywords import parse_keywords
from fusefft.graph.nodes import Input, Number, make_node
from fusefft.graph.transforms import Parameter, transform_node


def leaf(position, value):
    kind = Input if isinstance(value, np.ndarray) else Number
    dtype = dtype_of(np.asarray(value).dtype)
    return make_node(kind(position, f"argument {position}"), (), np.shape(value), dtype)


def call_graph(request, *inputs, params=None, tables=(), scale=None, **options):
    """Return the outputs and the arguments of a call. A name alone is along the last axis."""
    request = Request(request, None, -1) if isinstance(request, str) else request
    params = params or {}
    arguments = dict(enumerate([*inputs, *params.values(), *([] if scale is None else [scale])]))
    leaves = [leaf(position, value) for position, value in arguments.items()]
    nodes = dict(zip(params, leaves[len(inputs) :], strict=False))
    node = transform_node(
        request,
        leaves[: len(inputs)],
        parse_keywords(request.function, options),
        {name: Parameter(node, name in tables) for name, node in nodes.items()},
        None if scale is None else leaves[-1],
    )
    return [node], arguments
