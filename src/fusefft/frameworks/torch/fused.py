"""Makes the function of a call of a fused function, whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch

from fusefft.frameworks.torch.graphs import (
    MOST_SIZES,
    Function,
    Source,
    SymbolicFunction,
    TensorType,
    Traced,
    host_spec,
)
from fusefft.frameworks.torch.shapes import hint, symbolic_extents
from fusefft.graph.nodes import Number
from fusefft.jit import trees
from fusefft.jit.arguments import as_number
from fusefft.jit.fuse import Definition, Fused
from fusefft.jit.traced.function import TracedFunction, trace_function
from fusefft.jit.trees import Structure

_SIZE = object()
"""Stands in a structure for an integer argument that is symbolic."""


def fused_function(
    fused: Fused, structure: Structure, leaves: Sequence[Any], shapes: Any = None
) -> tuple[Function, TracedFunction]:
    """Find the function for leaves that are tensors and scalars. `shapes` may be the results'."""
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
    sizes: list[Any] = [n for x in tensors for n in x.shape]

    def taken_out(value: Any) -> Any:
        if not isinstance(value, torch.SymInt):
            return value
        sizes.append(value)
        return _SIZE

    if torch.compiler.is_compiling() or any(type(n) is not int for n in sizes):
        structure = _with_statics(structure, taken_out)
    example, is_symbolic = tuple(map(hint, sizes)), any(type(n) is not int for n in sizes)
    # The strides decide whether NumPy's reshape gives a view, which only a write can tell.
    kinds = tuple(
        (x.dtype, x.ndim, None if is_symbolic or x.is_contiguous() else x.stride())
        if isinstance(x, torch.Tensor)
        else None
        for x in leaves
    )
    if (source := fused._sources.get((structure, kinds))) is None:
        if len(fused._sources) >= MOST_SIZES:
            fused._sources.clear()
        definition, names = fused._definition, [fused._parameters.name(key) for key, _ in structure]
        scalars = [None if kind else x for x, kind in zip(leaves, kinds, strict=True)]
        statics = [value for _, part in structure for value in trees.static_values(part)]
        source = fused._sources[structure, kinds] = Source(
            f"the fused function {fused._name}",
            partial(_trace, definition, structure, names, kinds, scalars),
            definition.device,
            definition.workers,
            captures=[definition.function, *statics],
        )
        fused._note_trace(structure, None)
    function = source.at(example)
    traced: TracedFunction = function.traced.details
    if not is_symbolic:
        return function, traced
    source.name(function)
    if traced.written and not all(x.is_contiguous() for x in tensors):
        raise TypeError(
            "with dynamic shapes, a fused function that writes needs contiguous tensors"
        )

    def extents_at(sizes: tuple[int, ...]) -> list[int]:
        results = source.at(sizes).results
        if [(len(y.shape), y.dtype) for y in results] != [
            (len(y.shape), y.dtype) for y in function.results
        ]:
            return [-1] * sum(len(y.shape) for y in function.results)
        return [n for y in results for n in y.shape]

    if shapes is None:
        extents = iter(symbolic_extents(extents_at, sizes))
        shapes = [tuple(islice(extents, len(y.shape))) for y in function.results]
    results = [y._replace(shape=shape) for y, shape in zip(function.results, shapes, strict=True)]
    inputs = [TensorType(x.shape, x.dtype) for x in tensors]
    return SymbolicFunction(source, sizes, (), inputs, results), traced


def _with_statics(structure: Structure, change: Callable[[Any], Any]) -> Structure:
    def changed(part: Structure) -> Structure:
        if part[0] is trees.STATIC:
            return trees.STATIC, trees.Key(change(part[1].value))
        return *part[:2], *map(changed, part[2:])

    return tuple((key, changed(part)) for key, part in structure)


def _trace(
    definition: Definition,
    structure: Structure,
    names: Sequence[Any],
    kinds: Sequence[Any],
    examples: Sequence[Any],
    sizes: tuple[int, ...],
) -> Traced:
    each, specs = iter(sizes), list[Any]()
    for kind, example in zip(kinds, examples, strict=True):
        number = None if kind else as_number(example)
        specs.append(number.spec if number else host_spec(tuple(islice(each, kind[1])), *kind[::2]))
    structure = _with_statics(structure, lambda value: next(each) if value is _SIZE else value)
    with definition.while_tracing():
        traced = trace_function(definition.function, structure, names, examples, specs)
    positions = [
        x.operation.position for x in traced.graph.inputs if isinstance(x.operation, Number)
    ]

    def numbers(scalars: Sequence[Any]) -> list[Any]:
        given = iter(scalars)
        values = [None if x is None else type(x)(next(given)) for x in examples]
        for formula in traced.formulas:
            values.append(formula.evaluate(values))
        return [values[position] for position in positions]

    return Traced(traced.graph, numbers, traced)
