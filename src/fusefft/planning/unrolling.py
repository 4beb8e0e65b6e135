"""Has a thread compute several elements of a callback at once, where they share their reads.

The components of a cross product do, the neighbours in a matrix product, and the neighbouring lines
of a polyphase filter bank.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fusefft.algorithms.elementwise import Combine, Invoke, Unroll
from fusefft.algorithms.fourstep import Merge, digit_names
from fusefft.algorithms.line_groups import Group, grouped
from fusefft.ir.callback import AXIS_OF
from fusefft.ir.integer import as_int, int_variable
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Dft, Dim, Operation, Shape, Signal, is_anchor, signals

_WIDEST = 8
_WORTHWHILE = 0.7
"""The share of an element's reads that may be left."""

_SUMS_BYTES = 256
"""The sums of a matrix product that one thread keeps in its registers."""

_ENOUGH_THREADS = 1 << 15

_READS_FOR_AN_EXCHANGE = 6
"""The reads that an element must be spared, to be worth one more trip through the tile."""

_LINES_BYTES = 32 << 10
"""Of lines that are loaded together. A core should still hold several tiles."""


def unrolled_pass(
    store: Invoke, shape: Shape, precision: Scalar, may_overlap: bool, is_cpu: bool
) -> Unroll | None:
    """Choose the anchor of a pass without a transform, if it should have several elements.

    Args:
        may_overlap: Whether two threads may compute the same element.
    """
    if len(store.callback.reads) < 4 or (is_cpu and not (store.callback.has_loop and may_overlap)):
        return None

    def options(dims: Iterable[Dim], widest: int) -> list[Unroll]:
        found = []
        for dim in dims:
            width = max(n for n in range(1, widest + 1) if shape[dim] % n == 0)
            width = min(widest, shape[dim]) if may_overlap and 2 * width <= widest else width
            found.append(_unroll(store, dim, shape[dim], width))
        # Along the last axis a thread's own reads are one wide access too.
        found.sort(key=lambda each: each.share / (1 + (each.dim == store.axes[-1])))
        return [each for each in found if each.share < _WORTHWHILE]

    dims = [store.axes[axis] for axis in sorted(store.callback.axes) if store.axes[axis] in shape]
    if is_cpu:  # the longer dimension is left to the lanes and the threads
        return min(options(dims, _WIDEST), key=lambda each: each.extent, default=None)
    first = next(iter(options(dims, _WIDEST)), None)
    if first is None or not store.callback.has_loop:
        return first
    sums = _SUMS_BYTES // (len(store.callback.parts) * precision.size)
    widest = min(sums, math.prod(shape.values()) // _ENOUGH_THREADS) // first.width
    others = options([dim for dim in dims if dim != first.dim], min(max(widest, 1), _WIDEST))
    return replace(first, within=others[0]) if others else first


def with_shared_loads(signal: Signal, chain: list[Operation], precision: Scalar) -> list[Operation]:
    """Begin a chain with a step that loads several lines at once, if that spares enough reads."""
    first = next(at for at, operation in enumerate(chain) if is_anchor(operation))
    loads = [operation for operation in chain[:first] if isinstance(operation, Invoke)]
    if not (loads and isinstance(dft := chain[first], Dft) and dft.length > 1):
        return chain
    load, shape = loads[0], signals(signal, chain[:first])[-1].shape
    reads, most = len(load.callback.reads), _LINES_BYTES // (2 * precision.size * dft.length)
    if reads < _READS_FOR_AN_EXCHANGE or load.callback.line_sums or len(load.axes) == len(AXIS_OF):
        return chain
    found = []
    for dim in _untransformed(load, shape, chain):
        is_whole = any(dim in operation.dims for operation in chain[first:])
        width = min(shape[dim], _WIDEST, shape[dim] if is_whole else most)
        found += [(_unroll(load, dim, shape[dim], width), is_whole)] if width > 1 else []
    unroll, is_whole = min(found, key=lambda each: each[0].share, default=(None, False))
    if unroll is None or reads * (1 - unroll.share) < _READS_FOR_AN_EXCHANGE:
        return chain
    if not (is_whole or unroll.width == unroll.extent):
        chain, first = grouped(chain, unroll.dim, unroll.width, unroll.extent), first + 1
        unroll = replace(unroll, dim=digit_names(unroll.dim)[1], extent=unroll.width)
    return [*chain[:first], unroll, *chain[first:]]


def _untransformed(load: Invoke, shape: Shape, chain: Sequence[Operation]) -> list[Dim]:
    """List the callback's dimensions that nothing moves along, but for sums and their groups."""
    moved = {d for op in chain if not isinstance(op, Combine | Group | Merge) for d in op.dims}
    ends = {op.high for op in chain if isinstance(op, Group)}
    return [dim for dim in dict.fromkeys(load.axes) if dim in shape and dim not in moved | ends]


def _unroll(invoke: Invoke, dim: Dim, extent: int, width: int) -> Unroll:
    """Make an Unroll, with the share of the callback's reads that it leaves."""
    callback, axis = invoke.callback, invoke.axes.index(dim)
    start = int_variable("group", 0, extent // width - 1) * width if width < extent else as_int(0)
    reads = {read for n in range(width) for read in callback.at(axis, start + n).reads}
    return Unroll(dim, extent, width, len(reads) / width / len(callback.reads))
