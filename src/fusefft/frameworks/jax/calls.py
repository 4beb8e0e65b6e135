"""Takes the calls that have an argument which JAX is tracing, and binds the primitive for them.

A plain transform is traced as a fused function of its arrays, so both kinds of call share one road.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from fusefft.arrays.jax_arrays import LIBRARY
from fusefft.arrays.library import ArraySpec
from fusefft.frameworks.jax.primitive import Call, packed
from fusefft.graph.dtypes import dtype_of, numpy_dtype
from fusefft.graph.gradient import as_function, with_number_arrays
from fusefft.graph.keywords import parse_keywords, parse_scale
from fusefft.graph.nodes import Number, in_order
from fusefft.jit import trees
from fusefft.jit.arguments import as_number
from fusefft.jit.bindings import CapturedNames
from fusefft.jit.cache import Cache
from fusefft.jit.fuse import Definition
from fusefft.jit.numbers import single_reads
from fusefft.jit.options import check_params
from fusefft.jit.traced.array import TracedArray
from fusefft.jit.traced.function import trace_function
from fusefft.jit.traced.trace import Formula, ScalarAt
from fusefft.jit.traced.transforms import transform
from fusefft.jit.trees import Structure
from fusefft.model.layout import Layout

_NO_OUT = "out cannot be used while JAX traces a call, since its arrays never change"


def call_transform(request: Any, inputs: Sequence[Any], workers: Any, options: Any) -> Any:
    """Handle a call of a transform or filter."""
    keywords = parse_keywords(request[0], options)
    if options.get("out") is not None:
        raise ValueError(_NO_OUT)
    scale = options.get("scale")
    is_array = isinstance(scale, jax.Array) and not scale.shape and not jnp.iscomplexobj(scale)
    if not is_array and parse_scale(scale) is None and scale is not None:
        raise TypeError(
            'scale="auto" returns a factor from the device, and cannot be used while JAX traces a '
            "call; pass a number, which may be traced"
        )
    params = {name: _plain(x) for name, x in check_params(options.get("params")).items()}
    given = {"params": params, "scale": scale if is_array else parse_scale(scale)}
    given = {name: value for name, value in given.items() if name in options}

    def function(inputs: Any, given: Any) -> Any:
        result = transform(request, inputs, workers, {**options, **given})
        if keywords.out_dtype or keywords.precision or not isinstance(result, TracedArray):
            return result
        return result.astype(jax.dtypes.canonicalize_dtype(result.dtype), copy=False)

    leaves: list[Any] = []
    parts = trees.split([_plain(x) for x in inputs], leaves), trees.split(given, leaves)
    leaves = _as_operands(leaves)
    examples = [*_examples(leaves)[:-1], 1.0] if is_array else _examples(leaves)
    traced = _Trace(function, tuple(enumerate(parts)), ["x", "params"], leaves, examples)
    return traced.bind(leaves, workers, "estimate")


def call_fused(
    definition: Definition, cache: Cache, structure: Structure, names: Any, leaves: Sequence[Any]
) -> Any:
    """Handle a call of a fused function, whose own `cache` keeps the trace."""
    leaves = _as_operands(leaves)
    key = structure, tuple(map(_kind, leaves)), jax.config.jax_enable_x64
    traced = cache.get(key)
    if traced is None or traced.bindings.rebound():
        with definition.while_tracing():
            traced = _Trace(definition.function, structure, names, leaves, _examples(leaves))
        cache.put(key, traced)
    return traced.bind(leaves, definition.workers, definition.effort)


class _Trace:
    """A function that is traced for the types of its leaves."""

    last_used = 0
    executables = ()

    def __init__(
        self,
        function: Callable[..., Any],
        structure: Structure,
        names: Any,
        leaves: Sequence[Any],
        examples: Sequence[Any],
    ) -> None:
        specs = [_spec(x) if isinstance(x, jax.Array) else None for x in examples]
        self._traced = traced = trace_function(function, structure, names, examples, specs)
        if traced.written:
            raise ValueError("the function writes to an argument, but JAX's arrays are read-only")
        for node in traced.graph.outputs:
            if jax.dtypes.canonicalize_dtype(numpy_dtype(node.dtype)) != numpy_dtype(node.dtype):
                raise TypeError(f"JAX has no {node.dtype} unless jax_enable_x64 is set")
        statics = (value for _, part in structure for value in trees.static_values(part))
        self.bindings = CapturedNames([function, *statics])

        is_traced = [isinstance(x, jax.Array) for x in leaves]
        for formula in traced.formulas:
            is_traced.append(any(is_traced[x[0]] for x in formula.operands if type(x) is ScalarAt))
        self._is_traced = is_traced
        self._array_types = {
            number: jax.dtypes.canonicalize_dtype(numpy_dtype(node.dtype))
            for number, node in enumerate(traced.graph.inputs)
            if isinstance(node.operation, Number) and is_traced[node.operation.position]
        }
        dtypes = {number: dtype_of(dtype) for number, dtype in self._array_types.items()}
        graph = as_function(traced.graph)
        self._graph = with_number_arrays(graph, dtypes) if dtypes else graph
        self._single_reads = single_reads(in_order(self._graph.outputs))

    def bind(self, leaves: Sequence[Any], workers: int | None, effort: str) -> Any:
        values = list(leaves)
        for formula in self._traced.formulas:
            is_traced = self._is_traced[len(values)]
            values.append(_in_jax(formula, values) if is_traced else formula.evaluate(values))
        arguments = [values[node.operation.position] for node in self._traced.graph.inputs]
        for number, dtype in self._array_types.items():
            arguments[number] = jnp.asarray(arguments[number], dtype)
        for read in self._single_reads:
            read.check(_parts(arguments[read.position]))
        arguments = [x if isinstance(x, jax.Array) else packed(_parts(x)) for x in arguments]
        results = Call(self._graph, (), workers, effort).bind(self._graph, arguments)
        return trees.join(self._traced.results, iter(results))


def _plain(value: Any) -> Any:
    """Convert what `trees.split` would take apart, or take for an array, but a call does not."""
    if isinstance(value, list | tuple):
        return jnp.asarray(value)
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _parts(scalar: Any) -> Sequence[Any]:
    number = as_number(scalar)
    assert number is not None
    return number.parts


def _as_operands(leaves: Sequence[Any]) -> list[Any]:
    """Convert the arrays of other libraries, as `jax.jit` converts its arguments."""
    return [x if isinstance(x, trees.SCALARS) else jnp.asarray(x) for x in leaves]


def _kind(leaf: Any) -> Hashable:
    return (leaf.shape, leaf.dtype, leaf.weak_type) if isinstance(leaf, jax.Array) else None


def _examples(leaves: Sequence[Any]) -> list[Any]:
    """Put a number in the place of each weakly typed scalar, which JAX made of one of Python's.

    The values only settle the types of formulas, and are unlikely to make one divide by zero.
    """
    examples = list(leaves)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, jax.Array) and leaf.weak_type and not leaf.shape:
            real = 1 / (np.pi + position)
            by_kind = {"i": 37 + position, "c": complex(real, real)}
            examples[position] = by_kind.get(leaf.dtype.kind, real)
    return examples


def _spec(array: Any) -> ArraySpec:
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise TypeError(f"fusefft compiles for known shapes, and {array.shape} is symbolic")
    return ArraySpec(Layout.contiguous(array.shape, *dtype_of(array.dtype)), None, LIBRARY)


def _in_jax(formula: Formula, values: Sequence[Any]) -> Any:
    """Evaluate a formula of traced scalars with JAX's operations, which it can differentiate."""
    function, name = formula.function, formula.function.__name__
    if isinstance(function, np.ufunc):
        module = jnp if hasattr(jnp, name) else jax.scipy.special
        if not hasattr(module, name):
            raise TypeError(f"JAX has no {name} for a traced scalar; compute that beforehand")
        function = getattr(module, name)
    elif isinstance(function, type):
        function = operator.methodcaller("astype", jax.dtypes.canonicalize_dtype(function))
    elif function is parse_scale:
        function = operator.pos
    return function(*[values[x[0]] if type(x) is ScalarAt else x for x in formula.operands])
