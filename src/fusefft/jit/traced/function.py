"""Traces a function: makes stand-ins for its arguments, runs it, and collects its graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fusefft.arrays.library import ArraySpec
from fusefft.counters import COUNTERS
from fusefft.graph.dtypes import BY_NAME
from fusefft.graph.indexing import base_of
from fusefft.graph.nodes import Graph, Node, Reduce
from fusefft.graph.operations import cast
from fusefft.ir.scalar import Scalar
from fusefft.jit import trees
from fusefft.jit.handlers import HANDLERS, TRACE
from fusefft.jit.traced import elementwise, index_maps, reductions, transforms  # noqa: F401
from fusefft.jit.traced.array import TracedArray, traced
from fusefft.jit.traced.host_scalars import TracedScalar
from fusefft.jit.traced.spelling import call_as_spelled
from fusefft.jit.traced.storage import Storage
from fusefft.jit.traced.trace import Formula, FunctionTrace, refuse
from fusefft.jit.tracing import input_node
from fusefft.jit.trees import Structure

HANDLERS[TracedArray] = transforms.transform


class TracedFunction(NamedTuple):
    """A function's graph, and how a call's arguments and results relate to it.

    Attributes:
        formulas: Those of the scalars that follow the leaves of the arguments.
        arrays, written: The positions of the array arguments, and of those that are written to.
        sources: For each leaf of `results`, the position of the updated argument that it is, or
            None for the next new array.
    """

    graph: Graph
    formulas: Sequence[Formula]
    arrays: Sequence[int]
    written: Sequence[int]
    results: Structure
    sources: Sequence[int | None]
    notes: Sequence[str]
    lines: Mapping[Node, str]


def trace_function(
    function: Callable[..., Any],
    structure: Structure,
    names: Sequence[Any],
    leaves: Sequence[Any],
    specs: Sequence[Any],
) -> TracedFunction:
    """Trace a call. `structure` has the key and the structure of each argument."""
    COUNTERS.traces += 1
    positions = [at for at, spec in enumerate(specs) if isinstance(spec, ArraySpec)]
    if not positions:
        refuse("a call without arrays", "pass at least one array, which says where to compute")
    has_tensors = any(specs[position].library.has_autograd for position in positions)
    trace, stand_ins = FunctionTrace(len(leaves), has_tensors), list[TracedArray]()

    def stand_in(label: str) -> TracedArray:
        position = len(stand_ins)
        if position not in positions:
            stand_ins.append(TracedScalar(position, label, leaves[position]))
            return stand_ins[-1]
        spec = specs[position]
        trace.inputs.append(input_node(position, label, spec))
        strides = tuple(step // (1 + spec.dtype.is_complex) for step in spec.layout.strides)
        stand_ins.append(TracedArray(Storage(trace.inputs[-1], position), strides))
        return stand_ins[-1]

    token = TRACE.set(trace)
    try:
        given = {
            key: trees.join(part, map(stand_in, [f"the argument {name!r}"] * len(leaves)))
            for (key, part), name in zip(structure, names, strict=True)
        }
        args = [given.pop(key) for key in list(given) if type(key) is int]
        results, returned = _split_results(call_as_spelled(function, args, given))
        written = sorted(trace.written)
        updated = {id(stand_ins[position]): position for position in written}
        sources = [updated.get(id(each)) for each in returned]
        new = [traced(each).node for each in returned if id(each) not in updated]
        new = [_storable(node, specs[positions[0]]) for node in new]
        outputs = (*new, *(stand_ins[position].node for position in written))
    except ValueError as error:
        if isinstance(error.__cause__, TypeError):  # NumPy hides a refusal when it fills an array
            raise error.__cause__ from None
        raise
    finally:
        TRACE.reset(token)
    graph = Graph(tuple(trace.inputs), outputs, (*[None] * len(new), *written))
    notes = list(dict.fromkeys(trace.notes))
    return TracedFunction(
        graph, trace.formulas, positions, written, results, sources, notes, trace.lines
    )


def _storable(node: Node, like: ArraySpec) -> Node:
    """Give positions 32 bits for a library that has no more, as JAX by default."""
    base = base_of(node)
    is_place = isinstance(base.operation, Reduce) and base.operation.name in ("argmax", "argmin")
    is_narrow = is_place and like.usual_scalar(Scalar.INT64) is Scalar.INT32
    return cast(node, BY_NAME["int32"]) if is_narrow and max(base.args[0].shape) < 2**31 else node


def _split_results(returned: Any) -> tuple[Structure, list[Any]]:
    leaves: list[Any] = []
    try:
        return trees.split(returned, leaves, traced=TracedArray), leaves
    except trees.UnknownLeafError as error:
        kind = type(error.args[0]).__name__
        refuse(f"returning a {kind}", "return arrays, in tuples, lists and dicts if you like")
