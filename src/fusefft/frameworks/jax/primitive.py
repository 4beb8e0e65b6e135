"""The primitive that runs a graph, with its rules for lowering, differentiation and batching.

Each rule derives another graph and binds the same primitive, so they compose to any order.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from fusefft.frameworks.jax.handler import TARGET
from fusefft.frameworks.jax.programs import foreign_call
from fusefft.graph import batching as graph_batching
from fusefft.graph import gradient
from fusefft.graph.dtypes import numpy_dtype
from fusefft.graph.nodes import Graph, Node, in_order
from fusefft.jit.environment import default_workers

_KEPT = 512

_linearize = lru_cache(_KEPT)(gradient.linearize)
_transposed = lru_cache(_KEPT)(gradient.transpose)
_batched = lru_cache(_KEPT)(graph_batching.batched)


def packed(parts: Sequence[Any]) -> bytes:
    """Pack the parts of a scalar that JAX does not trace. As bytes, the two zeros differ."""
    return struct.pack("ddq", *parts)


@dataclass(frozen=True, repr=False)
class Call:
    """All of a call but its arrays. It is the primitive's one parameter.

    Attributes:
        graph: Its arguments are numbered in the order of its inputs.
        scalars: For each argument, what `packed` made of a scalar, or None for an array.
    """

    graph: Graph
    scalars: tuple[bytes | None, ...]
    workers: int | None
    effort: str

    def __repr__(self) -> str:
        return f"<{len(in_order(self.graph.outputs))} nodes>"

    def arguments(self, arrays: Sequence[Any], scalar: Any = ...) -> list[Any]:
        """Put the scalars in their places among the arrays, or else `scalar` for each of them."""
        remaining = iter(arrays)
        return [
            next(remaining) if x is None else x if scalar is ... else scalar for x in self.scalars
        ]

    def bind(self, graph: Graph, arguments: Sequence[Any]) -> list[Any]:
        """Run a graph with this call's options, on arrays and on packed scalars."""
        graph, used = _without_unused(graph)
        arguments = [arguments[number] for number in used]
        scalars = tuple(x if type(x) is bytes else None for x in arguments)
        arrays = _varying_alike([_gathered(x) for x in arguments if type(x) is not bytes])
        return list(primitive.bind(*arrays, call=replace(self, graph=graph, scalars=scalars)))


@lru_cache(_KEPT)
def _without_unused(graph: Graph) -> tuple[Graph, list[int]]:
    """Drop the arguments that nothing reads, and list the numbers of the others."""
    read = {getattr(node.operation, "position", None) for node in in_order(graph.outputs)}
    used = [n for n, node in enumerate(graph.inputs) if node.operation.position in read]
    return gradient.as_function(graph._replace(inputs=tuple(graph.inputs[n] for n in used))), used


def _gathered(array: Any) -> Any:
    """On a mesh with explicit axes, make an array whole on each device, as XLA does on others."""
    sharding = jax.typeof(array).sharding
    whole = sharding.update(spec=jax.sharding.PartitionSpec())
    return jax.sharding.reshard(array, whole) if any(sharding.spec.partitions) else array


def _varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, let each array vary over every mesh axis that any of them does."""
    own = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    axes = frozenset().union(*own)
    return [
        x if mine == axes else jax.lax.pcast(x, tuple(axes - mine), to="varying")
        for x, mine in zip(arrays, own, strict=True)
    ]


def _type_of(node: Node, arrays: Sequence[Any]) -> Any:
    """Give JAX's type for a result. It is whole on each device that the operands are on."""
    dtype = numpy_dtype(node.dtype)
    if not arrays:
        return jax.core.ShapedArray(node.shape, dtype)
    sharding = arrays[0].sharding.update(spec=jax.sharding.PartitionSpec())
    return arrays[0].update(shape=node.shape, dtype=dtype, weak_type=False, sharding=sharding)


def _result_types(*arrays: Any, call: Call) -> list[Any]:
    for node, given in zip(call.graph.inputs, call.arguments(arrays), strict=True):
        wanted = node.shape, numpy_dtype(node.dtype)
        if type(given) is not bytes and (given.shape, given.dtype) != wanted:
            raise TypeError(f"{node.operation.label} was traced as {node}, and is now {given}")
    return [_type_of(node, arrays) for node in call.graph.outputs]


@lru_cache(_KEPT)
def _jitted(call: Call) -> Any:
    def fusefft(*arrays: Any) -> Any:
        return primitive.bind(*arrays, call=call)

    return jax.jit(fusefft)


def _run_now(*arrays: Any, call: Call) -> Any:
    with jax.disable_jit(False):
        return _jitted(call)(*arrays)


def _lower(platform: str, context: Any, *operands: Any, call: Call) -> Any:
    """Emit the foreign call. Its last result is the workspace, which XLA reuses at once."""
    workers = 1 if platform != "cpu" else call.workers or default_workers()
    x64 = bool(jax.config.jax_enable_x64)
    key, workspace_bytes = foreign_call(call.graph, platform, workers, call.effort, x64)
    words = struct.pack("2q", platform != "cpu", key) + b"".join(filter(None, call.scalars))
    workspace = jax.core.ShapedArray((max(workspace_bytes, 1),), np.uint8)
    context = context.replace(avals_out=[*context.avals_out, workspace])
    lowering = jax.ffi.ffi_lowering(TARGET)
    return lowering(context, *operands, words=np.frombuffer(words, np.int64))[:-1]


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    arguments, count = call.arguments(arrays), len(call.graph.outputs)
    moving = {
        number: tangent
        for number, tangent in enumerate(call.arguments(tangents, None))
        if tangent is not None and type(tangent) is not ad.Zero and _is_inexact(tangent)
    }
    linearization = _linearize(call.graph, tuple(moving))
    results = call.bind(linearization.forward, arguments)
    residuals = [[*arguments, *results][number] for number in linearization.residuals]
    inexact = [number for number in range(count) if _is_inexact(results[number])]
    linear = _with_outputs(linearization.linear, inexact)
    found = dict(zip(inexact, call.bind(linear, [*residuals, *moving.values()]), strict=True))
    return results[:count], [
        found[n] if n in found else ad.Zero(jax.typeof(results[n]).to_tangent_aval())
        for n in range(count)
    ]


def _is_inexact(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, np.inexact))


def _with_outputs(graph: Graph, numbers: Sequence[int]) -> Graph:
    return Graph(graph.inputs, tuple(graph.outputs[n] for n in numbers), (None,) * len(numbers))


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: Call) -> list[Any]:
    arguments = call.arguments(arrays)
    linear = tuple(number for number, x in enumerate(arguments) if ad.is_undefined_primal(x))
    present = {n: x for n, x in enumerate(cotangents) if type(x) is not ad.Zero}
    known = [x for x in arguments if not ad.is_undefined_primal(x)]
    transposed = _transposed(call.graph, linear, tuple(present))
    results = iter(call.bind(transposed, [*known, *present.values()]))
    return [next(results) if ad.is_undefined_primal(x) else None for x in arrays]


def _batch(arrays: Sequence[Any], axes: Sequence[Any], *, call: Call) -> tuple[Any, Any]:
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    graph = _batched(call.graph, tuple(call.arguments(axes, None)), size)
    return call.bind(graph, call.arguments(arrays)), [0] * len(graph.outputs)


def _without_dead_results(is_used: list[bool], equation: Any) -> tuple[list[bool], Any]:
    """Drop the results that nothing reads, as the value of a loss is under `jax.grad`."""
    call, kept = equation.params["call"], [n for n, used in enumerate(is_used) if used]
    graph, used = _without_unused(_with_outputs(call.graph, kept))
    is_read = [number in used for number, x in enumerate(call.scalars) if x is None]
    pruned = equation.replace(
        invars=list(compress(equation.invars, is_read)),
        outvars=list(compress(equation.outvars, is_used)),
        params={"call": replace(call, graph=graph, scalars=tuple(call.scalars[n] for n in used))},
    )
    return is_read, pruned if kept else None


primitive = Primitive("fusefft")
primitive.multiple_results = True
primitive.def_abstract_eval(_result_types)
primitive.def_impl(_run_now)
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(primitive, partial(_lower, _platform), platform=_platform)
ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
batching.primitive_batchers[primitive] = _batch
partial_eval.dce_rules[primitive] = _without_dead_results
