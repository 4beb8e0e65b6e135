"""The kernel behind `value_range`."""

from __future__ import annotations

import math

from fusefft.codegen import memory
from fusefft.codegen.gpu.reduction import SubgroupReducer
from fusefft.ir.integer import digits, int_variable
from fusefft.ir.memory import Buffer, Scalar, Write
from fusefft.ir.real import as_real, real_variable, select_real
from fusefft.ir.statements import (
    BLOCK,
    THREAD,
    Accumulate,
    Declare,
    Kernel,
    Loop,
    Statement,
    Store,
    guarded,
)
from fusefft.model.layout import Layout
from fusefft.model.limits import Limits
from fusefft.model.problem import SOURCE, TARGET

COUNT, STRIDE = "count", "stride"
"""Arguments: the array's elements, and the launch's threads."""


def extremes_kernel(layout: Layout, precision: Scalar, limits: Limits) -> tuple[Kernel, int]:
    """A kernel whose subgroups each store (least, greatest, saw a NaN), and how many a block."""
    threads = min(256, limits.block_threads)
    thread = int_variable(THREAD, 0, threads - 1)
    most = 2**30 if math.prod(layout.shape) < 2**30 else 2**60
    worker = int_variable(BLOCK, 0, 2**16) * threads + thread
    number = int_variable("number", 0, 2 * most - 1)
    axes = sorted(range(len(layout.shape)), key=lambda axis: abs(layout.strides[axis]))
    index = dict(zip(axes, digits(number, [layout.shape[axis] for axis in axes]), strict=False))
    value = memory.read_element(SOURCE, layout, [index[axis] for axis in sorted(axes)])

    least, greatest, broken = (real_variable(name) for name in ("least", "greatest", "broken"))
    visit: list[Statement] = []
    for part in (value.real, value.imag)[: 1 + layout.is_complex]:
        visit += [Accumulate(least, "fmin", part), Accumulate(greatest, "fmax", part)]
        visit.append(Accumulate(broken, "fmax", select_real(part.equals(part), 0.0, 1.0)))

    reducer = SubgroupReducer(thread, precision, limits)
    results = [reducer.reduce("fmin", least), reducer.reduce("fmax", greatest)]
    results.append(reducer.reduce("fmax", broken))
    target, row = Buffer(TARGET, precision, precision.size), worker // reducer.lanes * 3
    writes = [Write(target, row + column, result) for column, result in enumerate(results)]
    body = [
        Declare(least, as_real(math.inf)),
        Declare(greatest, as_real(-math.inf)),
        Declare(broken, as_real(0.0)),
        Loop(number, worker, int_variable(COUNT, 0, most), int_variable(STRIDE, 1, 2**25), visit),
        *reducer.statements,
        *guarded(reducer.leads, [Store(writes)]),
    ]
    kernel = Kernel("extremes", body, precision, threads, shared_bytes=reducer.shared_bytes)
    return kernel, threads // reducer.lanes
