"""Runs planned passes with NumPy, one operation at a time, checking every index on the way.

It shares the operations with the generators and nothing else, so it tells a wrong recipe or plan
from a wrong kernel. It always computes in double precision.
"""

import math
from dataclasses import replace

import numpy as np

from fusefft.codegen import memory
from fusefft.codegen.chain import pull, push
from fusefft.codegen.environment import TableEnvironment
from fusefft.ir.evaluate import evaluate
from fusefft.ir.integer import Int, int_variable
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import Dft, Element, Mix, RealDft, Scatter
from fusefft.model.passes import Port

RENAMED = {"pow": "power", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}


def interpret(plan, values):
    """`values` has a flat array of scalars for each address, whose first is element zero."""
    values = dict(values)
    for name, nbytes in plan.regions.items():
        values[name] = np.full(nbytes // plan.passes[0].precision.size, np.nan)
    for pass_ in plan.passes:
        _run(pass_, values)


def _run(pass_, values):
    env = TableEnvironment(Scalar.FLOAT64, pass_.parameters)
    port, signal = pass_.source, pass_.source.signal
    for number, operation in enumerate(pass_.operations):
        after = operation.after(signal)
        if isinstance(operation, RealDft):  # the whole spectrum is held, and half of it read
            assert not signal.is_complex
            after = Dft.after(operation, signal)
        layout = Layout.contiguous(list(after.shape.values()), Scalar.FLOAT64, after.is_complex)
        result = Port(f"held{number}", tuple(after.shape), layout)
        values[result.name] = np.full(layout.nbytes // 8, np.nan)
        _move(port, operation, result, values, env)
        if isinstance(operation, Dft) and operation.length > 1:
            held = values[result.name].view(complex).reshape(layout.shape)
            assert held.shape[result.dims.index(operation.dim)] == operation.length
            held[...] = np.fft.fft(held, axis=result.dims.index(operation.dim))
        signal = operation.after(signal)
        port = replace(result, layout=replace(layout, shape=tuple(signal.shape.values())))
    assert dict(signal.shape) == dict(pass_.target.signal.shape)
    _move(port, None, pass_.target, values, env)


def _move(source, operation, target, values, env):
    shape = dict((source if isinstance(operation, Scatter) else target).signal.shape)
    if isinstance(operation, Mix):
        shape[operation.dim] = operation.groups
    index = {dim: int_variable(dim, 0, extent - 1) for dim, extent in shape.items()}
    grid = dict(zip(shape, np.indices(tuple(shape.values())).reshape(len(shape), -1), strict=True))

    def read(at):
        return memory.read(source, at)

    if isinstance(operation, Mix):
        dim = operation.dim
        inputs = [read({**index, dim: at}) for at in operation.sources(index[dim])]
        outputs = operation.combine(inputs, index, env)
        elements = [Element({**index, dim: at}, value) for at, value in outputs]
    elif isinstance(operation, Scatter):
        elements = push([operation], [Element(index, read(index))], env)
    else:
        operations = [] if operation is None or isinstance(operation, Dft) else [operation]
        elements = [Element(index, pull(operations, read, index, env))]

    def leaf(node, args):
        if node.op == "var":
            name = node.data[0] if isinstance(node, Int) else node.data
            return grid[name] if name in grid else values[name]
        if node.op == "call":
            return getattr(np, RENAMED.get(node.data, node.data))(*args)
        buffer = node.data[0]
        table = buffer.table and buffer.table.values(Scalar.FLOAT64).view(float)
        assert np.min(args[0]) >= 0
        return (values[buffer.name] if buffer.table is None else table)[args[0]]

    count = math.prod(shape.values())
    for element in elements:
        for buffer, position, value in memory.write(target, element.at, element.value):
            found = evaluate([position, value, element.guard], leaf)
            where, what, guard = (np.broadcast_to(each, count) for each in found)
            assert position.low <= where.min() and where.max() <= position.high
            values[buffer.name][where[guard]] = what[guard]
