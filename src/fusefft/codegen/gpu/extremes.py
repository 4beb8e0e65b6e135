"""Generates kernels that find maxima, for `value_range` and to compare two results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fusefft.codegen import memory
from fusefft.codegen.gpu.reduction import SubgroupReducer
from fusefft.ir.integer import Int, digits, int_variable
from fusefft.ir.memory import Buffer, Write
from fusefft.ir.names import SOURCE, TARGET
from fusefft.ir.real import Real, as_real, call, real_variable, select_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.statements import (
    BLOCK,
    THREAD,
    Accumulate,
    Declare,
    Kernel,
    Loop,
    Store,
    guarded,
)
from fusefft.model.layout import Layout
from fusefft.model.limits import Limits

COUNT, STRIDE, EXPECTED = "count", "stride", "expected"
"""Arguments: the array's elements, the launch's threads, and the array to compare with."""

Terms = Callable[[Layout, Sequence[Int]], list[list[Real]]]
"""For one element, its terms for each of the maxima. NaN terms are passed over."""


def range_terms(layout: Layout, index: Sequence[Int]) -> list[list[Real]]:
    """Return terms for minus the least number, for the greatest, and for any NaN."""
    value = memory.read_element(SOURCE, layout, index)
    parts = [value.real, value.imag][: 1 + layout.is_complex]
    return [[-p for p in parts], parts, [select_real(p.equals(p), 0.0, 1.0) for p in parts]]


def difference_terms(layout: Layout, index: Sequence[Int]) -> list[list[Real]]:
    """Return terms for two real arrays' difference, and for the finite expected magnitude."""
    ours, theirs = (memory.read_element(name, layout, index).real for name in (SOURCE, EXPECTED))
    one_is_nan = [~a.equals(a) & b.equals(b) for a, b in ((ours, theirs), (theirs, ours))]
    size = call("fabs", theirs)
    return [
        [select_real(one_is_nan[0] | one_is_nan[1], math.inf, call("fabs", ours - theirs))],
        [select_real(size < math.inf, size, 0.0)],
    ]


def maxima_kernel(
    terms: Terms, layout: Layout, precision: Scalar, limits: Limits
) -> tuple[Kernel, tuple[int, int]]:
    """Return the kernel, and the shape that a block stores: a row of maxima for each subgroup."""
    threads = min(256, limits.block_threads)
    thread = int_variable(THREAD, 0, threads - 1)
    most = 2**30 if math.prod(layout.shape) < 2**30 else 2**60
    worker = int_variable(BLOCK, 0, 2**16) * threads + thread
    number = int_variable("number", 0, 2 * most - 1)
    axes = sorted(range(len(layout.shape)), key=lambda axis: abs(layout.strides[axis]))
    index = dict(zip(axes, digits(number, [layout.shape[axis] for axis in axes]), strict=False))
    columns = terms(layout, [index[axis] for axis in sorted(axes)])

    maxima = [real_variable(f"maximum{column}") for column in range(len(columns))]
    visit = [Accumulate(m, t) for m, each in zip(maxima, columns, strict=True) for t in each]
    reducer = SubgroupReducer(thread, precision, limits)
    target, row = Buffer(TARGET, precision, precision.size), worker // reducer.lanes * len(maxima)
    writes = [Write(target, row + at, reducer.maximum(each)) for at, each in enumerate(maxima)]
    body = [
        *(Declare(maximum, as_real(-math.inf)) for maximum in maxima),
        Loop(number, worker, int_variable(COUNT, 0, most), int_variable(STRIDE, 1, 2**25), visit),
        *reducer.statements,
        *guarded(reducer.leads, [Store(writes)]),
    ]
    kernel = Kernel("maxima", body, precision, threads, shared_bytes=reducer.shared_bytes)
    return kernel, (threads // reducer.lanes, len(maxima))
