"""Makes the function of a call of a transform or filter, whose sizes may be symbolic."""

from __future__ import annotations

from ast import literal_eval
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import torch

from fusefft.arrays.operands import as_table
from fusefft.frameworks.torch.graphs import (
    Function,
    Source,
    SymbolicFunction,
    TensorType,
    Traced,
    host_spec,
)
from fusefft.frameworks.torch.shapes import hint
from fusefft.graph.convolution import convolved_shape
from fusefft.graph.dtypes import BY_NAME
from fusefft.graph.geometry import Request, geometry_of
from fusefft.graph.keywords import CALLBACKS, parse_keywords
from fusefft.jit.arguments import REAL, NumberSpec
from fusefft.jit.fingerprints import fingerprint
from fusefft.jit.tracing import input_node, trace_call


class Argument(NamedTuple):
    """An input, or the parameter `name`. A scalar has no rank."""

    name: str | None
    dtype: str
    rank: int | None
    is_table: bool = False
    is_numpy: bool = False


def argument_for(
    x: torch.Tensor | TensorType, name: str | None = None, is_table: bool = False
) -> Argument:
    return Argument(name, str(x.dtype).removeprefix("torch."), len(x.shape), is_table)


@dataclass(frozen=True)
class _Callbacks:
    """A call's callbacks by role. Two are equal if their keys show that they trace alike."""

    key: Any = ()
    by_role: Mapping[str, Any] = field(default_factory=dict, compare=False)


def transform_function(
    request: Request,
    arguments: Sequence[Argument],
    tensors: Sequence[torch.Tensor | TensorType],
    workers: int | None,
    options: Mapping[str, Any],
) -> Function:
    """Find the function. Its scalars are the parameters that are no tensors, and then any scale."""
    keywords, lengths = parse_keywords(request.function, options), request.lengths
    if keywords.out_dtype == BY_NAME["bcomplex32"]:
        raise TypeError("a complex result in bfloat16 can be neither differentiated nor traced")
    chosen = {
        "out_dtype": keywords.out_dtype and str(keywords.out_dtype),
        "precision": keywords.precision and str(options["precision"]),
        "center": keywords.center or None,
        "on_overflow": keywords.overflow.value,
        "scale": None if options.get("scale") is None else 1.0,
    }
    given = () if lengths is None else lengths if type(lengths) is tuple else (lengths,)
    sizes = (*given, *(n for x in tensors for n in x.shape))
    orthogonalize, real = (
        x if x is None else bool(x) for x in (request.orthogonalize, request.real)
    )
    blank = (0,) * len(given) if type(lengths) is tuple else None if lengths is None else 0
    description = (
        tuple(request._replace(lengths=blank, orthogonalize=orthogonalize, real=real)),
        tuple(map(tuple, arguments)),
        tuple((name, value) for name, value in chosen.items() if value is not None),
        keywords.device,
        workers,
    )
    example = tuple(map(hint, sizes))
    by_role = keywords.callbacks
    key: Any = tuple((role, fingerprint(by_role[role])) for role in CALLBACKS if role in by_role)
    if any(each is None for _, each in key):  # such a call is traced every time
        key = _trace(description, by_role, example).graph, len(sizes)
    source = _source(description, _Callbacks(key, by_role))
    function = source.at(example)
    if all(type(n) is int for n in sizes):
        return function
    source.name(function)
    shapes = [tuple(x.shape) for x in tensors]
    if request.function == "fftconvolve":
        shape = convolved_shape(request, (shapes[0], shapes[1]))[1]
    else:  # the square root of "ortho" would pin a symbolic length
        shape = geometry_of(request._replace(norm=None), shapes[0], False).shape
    inputs = [TensorType(x.shape, x.dtype) for x in tensors]
    return SymbolicFunction(source, sizes, (), inputs, [function.results[0]._replace(shape=shape)])


def described_source(name: str) -> Source:
    """Make the source of a call without callbacks, whose name says all about it."""
    if not name.startswith("("):
        raise RuntimeError(
            f"the graph calls {name!r}, which this process has not met; first make that call on "
            "meta tensors of the shapes that the graph was traced for"
        )
    return _source(literal_eval(name), _Callbacks())


@lru_cache(512)
def _source(description: tuple[Any, ...], callbacks: _Callbacks) -> Source:
    fields, arguments, _, device, workers = description
    is_plain = not callbacks.by_role
    return Source(
        repr((*description[:3], device and str(device), workers)) if is_plain else fields[0],
        partial(_trace, description, callbacks.by_role),
        device,
        workers,
        is_linear=is_plain and len(arguments) == 1,
        is_described=is_plain,
    )


def _trace(description: Any, callbacks: Mapping[str, Any], sizes: tuple[int, ...]) -> Traced:
    request, each = Request(*description[0]), iter(sizes)
    if (blank := request.lengths) is not None:
        request = request._replace(
            lengths=tuple(islice(each, len(blank))) if blank != 0 else next(each)
        )
    arguments, specs = [Argument(*fields) for fields in description[1]], list[Any]()
    for _, dtype, rank, is_table, is_numpy in arguments:
        if rank is None:
            specs.append(NumberSpec(BY_NAME[dtype], is_numpy))
        else:
            spec = host_spec(tuple(islice(each, rank)), dtype)
            specs.append(as_table(spec) if is_table else spec)
    options = {**dict(description[2]), **callbacks}
    options["params"] = dict.fromkeys(x.name for x in arguments if x.name is not None)
    specs += [REAL] * ("scale" in options)
    graph = trace_call(request, parse_keywords(request.function, options), options, specs)
    used = {x.operation.position: x for x in graph.inputs}
    inputs = [used.get(n) or input_node(n, "a parameter", spec) for n, spec in enumerate(specs)]
    return Traced(graph._replace(inputs=tuple(inputs)))
