"""Makes the graph of a transform or of a fused function, with no compiler."""

import random
from dataclasses import replace
from functools import partial

import numpy as np

import fusefft
from fusefft.functions.scipy_backend import serving_stand_ins
from fusefft.graph.dtypes import dtype_of, numpy_dtype
from fusefft.graph.evaluate import evaluate
from fusefft.graph.geometry import Request
from fusefft.graph.keywords import parse_keywords
from fusefft.graph.lower import CONSTANTS, WORKSPACE, lower
from fusefft.graph.nodes import Input, Number, make_node
from fusefft.graph.partition import partition
from fusefft.graph.transforms import Parameter, transform_node
from fusefft.jit.arguments import as_number, flatten
from fusefft.jit.fuse import Parameters
from fusefft.jit.traced.function import trace_function
from fusefft.planning.planner import plan_problem
from fusefft.runtime.targets import TARGETS
from support.schedules import TINY_GPU, kind_of, variants_of
from support.simulator import simulate

EAGER_GPU = replace(TARGETS["sm_90"][1], cache_bytes=0)
"""Without a cache, the smallest arrays are worth every kind of fusion."""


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


def layouts_of(leaves):
    arrays = {at: x for at, x in enumerate(leaves) if isinstance(x, np.ndarray)}
    return {at: flatten([x])[0][0].layout for at, x in arrays.items()}


def traced_call(function, *arguments):
    """Trace a function of arrays and scalars. Return it with the values of all its positions."""
    structure, leaves = Parameters(function, ()).split(arguments, {})
    specs = flatten([x if isinstance(x, np.ndarray) else as_number(x) for x in leaves])[0]
    with serving_stand_ins():
        traced = trace_function(function, structure, range(len(structure)), leaves, specs)
    for formula in traced.formulas:
        leaves.append(formula.evaluate(leaves))
    return traced, leaves


def lowered(function, *arguments, limits=TARGETS["sm_90"][1]):
    """Lower a function into new results, which take the positions after its values."""
    traced, leaves = traced_call(function, *arguments)
    results = [np.empty(node.shape, numpy_dtype(node.dtype)) for node in traced.graph.outputs]
    layouts, targets = layouts_of(leaves + results), range(len(leaves), len(leaves + results))
    outputs = partition(traced.graph.outputs, layouts, limits)
    return lower(outputs, targets, layouts, {}), leaves, results


def evaluated(function, *arguments, rewrite=lambda outputs, layouts: outputs):
    """Trace a function, and run its graph through `evaluate`.

    It returns a list of the results, with their own dtypes, and writes to the arguments.
    """
    traced, leaves = traced_call(function, *arguments)
    outputs = rewrite(traced.graph.outputs, layouts_of(leaves))
    values = evaluate(outputs, dict(enumerate(leaves)))
    arrays = [x.astype(numpy_dtype(node.dtype)) for x, node in zip(values, outputs, strict=True)]
    for array, target in zip(arrays, traced.graph.targets, strict=True):
        if target is not None:
            leaves[target][...] = array
    return [arrays.pop(0) if source is None else leaves[source] for source in traced.sources]


def on(device):
    return lambda function, *arguments: fusefft.fuse(function, device=device)(*arguments)


def passes(function, *shapes, dtype="c8"):
    """List the passes on an H100, with no queue or cluster to hide one in."""
    limits = replace(TARGETS["sm_90"][1], cluster=1, blocks_can_wait=False)
    problems = lowered(function, *(np.empty(shape, dtype) for shape in shapes))[0].problems
    return [each for problem, _ in problems for each in plan_problem(problem, limits).passes]


def simulated(function, *arguments):
    """Run on the simulator, which checks for races. Rare kinds of schedule are as likely as any."""
    (problems, temporary_bytes, constants), leaves, results = lowered(
        function, *arguments, limits=TINY_GPU
    )
    blocks = {WORKSPACE: np.full(temporary_bytes // 8, np.nan), CONSTANTS: np.frombuffer(constants)}
    blocks |= {(n, 0): np.ravel(x).view(float) for n, x in enumerate(leaves + results)}
    for problem, bindings in problems:
        values = {}
        for name, (key, constant) in bindings.items():
            if isinstance(constant, float):
                values[name] = constant * (blocks[key][0] if key in blocks else key is None)
            elif key in blocks:
                values[name] = blocks[key][constant // 8 :]
        plans = {kind_of(schedule): plan for schedule, plan in variants_of(problem, TINY_GPU)}
        simulate(random.Random(0).choice(list(plans.values())), TINY_GPU, values)
    return results


def partitioned(function, *arguments):
    """Evaluate what the partition makes of a function for a GPU."""
    return evaluated(function, *arguments, rewrite=partial(partition, limits=EAGER_GPU))
