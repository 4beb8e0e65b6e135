"""Generates a pass's CPU kernel, after choosing whether its lanes lie along or across lines."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusefft.algorithms.elementwise import Invoke, Unroll
from fusefft.codegen.cpu.across_lines import AcrossLines
from fusefft.codegen.cpu.along_line import AlongLine, most_sharing
from fusefft.codegen.cpu.fusion import SHORT_LENGTH
from fusefft.codegen.cpu.kernel import CpuKernel, GridAxis, RoutineCall, coordinate
from fusefft.codegen.cpu.lines import (
    by_closeness,
    distance,
    extent_of,
    inner_lines,
    with_merged_lines,
)
from fusefft.codegen.cpu.piecewise import by_cases
from fusefft.codegen.cpu.radices import (
    FAR_BYTES,
    NEAR_BYTES,
    is_wide,
    lane_waste,
    line_cost,
    rows_of,
)
from fusefft.codegen.cpu.roots import VectorEnvironment
from fusefft.codegen.cpu.short_rows import best_factors, short_rows
from fusefft.codegen.cpu.tiling import group_bytes, repays_own_routines
from fusefft.codegen.cpu.transfers import Transfer, source_reader, target_writer, transfers_of
from fusefft.codegen.cpu.whole_lines import WholeLines
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import CountedLoop, Let, Routine, Statement, lane, variable
from fusefft.model.limits import Limits
from fusefft.model.operations import Dft, Dim
from fusefft.model.passes import Pass

_STREAMED_VECTORS = 512

# Nanoseconds on Zen 3, fitted to rows of random lengths: to start a line's Dft, and for a transfer
# to move a complex vector, with what is added each time the tile doubles beyond the near cache.
_STARTING_ALONG = 5
_MOVING_ALONG = 1.5
_MOVING_ACROSS, _PER_DOUBLING = 2.0, 0.3

# On a Xeon with AVX-512, whose one port for shuffles makes transposes dear: how many times as much
# a transfer across lines costs beside the stages, and what half a vector costs beside a whole one.
_WIDE_MOVING, _HALF_WIDTH = 1.6, 0.7


def generate(pass_: Pass, limits: Limits) -> CpuKernel:
    """Return the kernel that runs a pass on a CPU with these limits."""
    pass_ = with_merged_lines(pass_)
    lanes, span = limits.vector_bytes // pass_.precision.size, pass_.span
    signal, (anchor, *later) = pass_.source.signal, span.core
    # What may be overwritten has to rest in a tile, since a last vector steps back.
    is_apart = not (later or pass_.is_in_place or any(p and p.is_updated for p in pass_.parameters))
    is_copy = isinstance(anchor, Dft) and anchor.length == 1
    if is_apart and (is_copy or isinstance(anchor, Unroll)):
        operations = [*span.loading, *span.storing] if is_copy else pass_.operations
        return AcrossLines(pass_, transfers_of(signal, operations), lanes).kernel()
    transfers = transfers_of(signal, pass_.operations)
    if len(transfers) == 1:
        is_long = span.line_elements * 2 * pass_.precision.size > limits.tile_bytes
        if is_long or (len(anchor.dims) > 1 and not pass_.is_in_place):
            return _streamed(pass_, transfers[0], lanes)
        if not is_apart:
            transfers = transfers_of(signal, [*span.loading, *span.core, Dft("", 1), *span.storing])
    moved = {d for s in span.signals for d, n in s.shape.items() if n > 1 and d not in span.lines}
    along = _along_line(pass_, transfers, min(moved), limits) if len(moved) == 1 else None
    return along or AcrossLines(pass_, transfers, lanes).kernel()


def _along_line(
    pass_: Pass, transfers: Sequence[Transfer], dim: Dim, limits: Limits
) -> CpuKernel | None:
    """Return the kernel whose lanes lie along a line, if there is one and it is the quicker."""
    span, lanes = pass_.span, limits.vector_bytes // pass_.precision.size
    wide = [line for line, extent in inner_lines(pass_).items() if extent >= lanes]
    sides = pass_.load_strides, pass_.store_strides
    has_columns = any(distance(side, line) < distance(side, dim) for side in sides for line in wide)
    widths = {lanes: 1, lanes // 2: _HALF_WIDTH} if is_wide(lanes, pass_.precision) else {lanes: 1}
    along, width = min((_cost_along(pass_, transfers, n, dim) * widths[n], n) for n in widths)
    if group_bytes(pass_, lanes) > (limits.tile_bytes if has_columns else FAR_BYTES):
        across = math.inf
    elif has_columns:
        return None
    else:
        across = _cost_across(pass_, transfers, lanes)
        along = math.inf if span.line_elements <= SHORT_LENGTH and wide else along
    is_one_dft = len(transfers) == 2 and span.core == (Dft(dim, span.line_elements),)
    if is_one_dft and repays_own_routines(pass_):
        options = [
            (found[0] * share, n, found[1])
            for n, share in widths.items()
            if (found := best_factors(span.line_elements, n, pass_.precision))
        ]
        cost, n, rows = min(options, default=(math.inf, 0, 0))
        if cost < min(along, across) and (
            kernel := short_rows(WholeLines(pass_, transfers, n, dim), rows)
        ):
            return kernel
    return AlongLine(pass_, transfers, width, dim).kernel() if along < across else None


def _cost_along(pass_: Pass, transfers: Sequence[Transfer], lanes: int, dim: Dim) -> float:
    """Estimate a line's nanoseconds, which are infinite if it cannot fill the lanes."""
    total = 0.0
    for transfer in transfers:
        if transfer.domain.get(dim, 0) < lanes:
            return math.inf
        if transfer.mix or any(each.dims for each in (*transfer.pulls, *transfer.pushes)):
            total += _MOVING_ALONG * pass_.span.line_elements / lanes
        if dft := transfer.dft:
            rows = rows_of(dft.length, lanes, transfer.has_real_dft, most_sharing(pass_, lanes))
            if rows is None:
                return math.inf
            each = line_cost(rows, dft.length // rows, lanes, transfer.has_real_dft)
            total += _STARTING_ALONG + each * dft.length / lanes
    return total


def _cost_across(pass_: Pass, transfers: Sequence[Transfer], lanes: int) -> float:
    """Estimate a line's nanoseconds."""
    span = pass_.span
    doublings = max(0, math.log2(group_bytes(pass_, lanes) / NEAR_BYTES))
    moving = _MOVING_ACROSS + _PER_DOUBLING * doublings
    moving *= _WIDE_MOVING if is_wide(lanes, pass_.precision) else 1
    # A Mix works from both ends of a row, and each array that a callback reads has rows too.
    reads = sum(len(each.callback.reads) for each in pass_.operations if isinstance(each, Invoke))
    moves = len(transfers) + sum(0.4 for each in transfers if each.mix) + reads / 4
    total = moving * span.line_elements * moves
    total += sum(each.stage_cost * each.dft.length for each in transfers if each.dft)
    return total / lanes * lane_waste(max(inner_lines(pass_).values(), default=1), lanes)


def _streamed(pass_: Pass, transfer: Transfer, lanes: int) -> CpuKernel:
    """Return the kernel of a lone Mix too long for a tile, which goes from source to target.

    It may be in place group by group. So no vector steps back: spare lanes repeat the last group.
    """
    assert transfer.mix is not None
    dim, domain = transfer.mix.dim, transfer.domain
    env = VectorEnvironment(pass_.precision, pass_.parameters, own=lane(lanes))
    others = by_closeness(pass_, [line for line in domain if line != dim and domain[line] > 1])
    index = dict.fromkeys(domain, as_int(0))
    extents = {line: extent_of(pass_, line, domain[line]) for line in others}
    index.update({line: coordinate(axis, extents[line]) for axis, line in enumerate(others, 1)})

    def build(start: Int) -> list[Statement]:
        point = {**index, dim: (start + lane(lanes)).at_most(domain[dim] - 1)}
        return transfer.body(source_reader(pass_), target_writer(pass_), [point], env)

    vectors = -(-domain[dim] // lanes)
    tiles = -(-vectors // _STREAMED_VECTORS)
    first = coordinate(0, tiles) * _STREAMED_VECTORS
    counter = variable("counter", 0, _STREAMED_VECTORS - 1)
    start = variable("position", 0, (vectors - 1) * lanes)
    body = build(start)
    cases = by_cases(build, start, lanes, body)
    body = [Let(start, (first + counter) * lanes), *([cases] if cases else body)]
    loop = CountedLoop(counter, (vectors - first).at_most(_STREAMED_VECTORS), body)
    return CpuKernel(
        [GridAxis(tiles), *map(GridAxis, extents.values())],
        [RoutineCall(Routine(pass_.precision, lanes, [loop], lifts_constants=True))],
        0,
        2 * _STREAMED_VECTORS,
        f"{lanes} lanes along the line, streamed",
    )
