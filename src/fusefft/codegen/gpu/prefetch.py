"""Asks the cache for the tile of a block that will start a little later.

Main memory then stays busy while a core computes, and that block's loads wait only for the cache.
It takes neither registers nor on-chip memory, so it serves the tiles that fill a core too.
Persistent blocks that stage their next tile with `cp.async` take 8 to 48% longer on an H100.
"""

from __future__ import annotations

import math

from fusefft.algorithms.stages import steps_of
from fusefft.codegen import memory
from fusefft.codegen.chain import pull
from fusefft.codegen.gpu.threads import fastest_first
from fusefft.codegen.gpu.tiling import Tile, local_dim
from fusefft.codegen.gpu.twiddles import PowerEnvironment
from fusefft.ir.integer import digits, int_variable
from fusefft.ir.pair import COMPLEX_ZERO, Complex
from fusefft.ir.statements import RANK, THREAD, Prefetch, Statement, guarded
from fusefft.model.limits import Limits
from fusefft.model.operations import Index, Map, Shape, Strides, strides_after
from fusefft.model.passes import Pass
from fusefft.model.schedule import CACHE_LINE, Schedule

_LEAD = 0.1
"""How far ahead the tile lies, as a share of the cache."""

_SHORT_LINE_BYTES = 2048


def _pays(pass_: Pass, schedule: Schedule, limits: Limits) -> bool:
    """Return whether the source lies in main memory, and too few blocks hide each other's waits.

    Short lines take little time on chip, so fewer blocks do. A needless prefetch costs 1 to 3%.
    """
    layout = pass_.source.layout
    is_large = min(layout.nbytes, len(layout.reach)) > limits.cache_bytes / 2
    enough_blocks = 5 if layout.nbytes / pass_.span.line_count <= _SHORT_LINE_BYTES else 9
    return limits.prefetches and is_large and schedule.blocks < enough_blocks


def prefetches(pass_: Pass, schedule: Schedule, own: Tile, limits: Limits) -> list[Statement]:
    """Return a prefetch for each cache line of a later tile, shared out among the threads."""
    source, tiling = pass_.source, own.tiling
    if not _pays(pass_, schedule, limits):
        return []
    lines = math.prod(group.width for group in tiling.groups)
    tile_bytes = source.layout.nbytes / math.prod(tiling.lines.values()) * lines
    number = own.number + math.ceil(_LEAD * limits.cache_bytes / tile_bytes)
    tile = Tile(tiling, number.clamp(tiling.most_tiles))

    step = steps_of(pass_, schedule.staging)[0]
    strides = strides_after(step.loading, source.byte_strides)
    shape = fastest_first(step.signal.shape, strides, tile)
    firsts = {local_dim(n): group.dims[0] for n, group in enumerate(tiling.groups) if group.dims}
    every = _in_one_line(shape, {**strides, **{d: strides[first] for d, first in firsts.items()}})
    worker = int_variable(THREAD, 0, schedule.threads - 1)
    if schedule.cluster > 1:
        worker += int_variable(RANK, 0, schedule.cluster - 1) * schedule.threads
    moves = [operation for operation in step.loading if not isinstance(operation, Map)]
    wanted: list[Statement] = []

    def note(at: Index) -> Complex:
        if not wanted:  # a pair of packed reals lies in one line
            places = memory.places(*memory.located(source, at))
            wanted.extend(Prefetch(*place) for place in places[: 1 + source.layout.is_planar])
        return COMPLEX_ZERO

    count, statements = math.prod(shape.values()), []
    for start in range(0, -(-count // every), worker.high + 1):
        element = (worker + start) * every
        local = dict(zip(shape, digits(element.at_most(count - 1), shape.values()), strict=True))
        wanted.clear()
        pull(
            moves, note, {**local, **tile.line_at(local)[0]}, PowerEnvironment(pass_.precision, ())
        )
        statements += guarded(element < count, [*wanted])
    return guarded(tiling.has(number), statements)


def _in_one_line(shape: Shape, strides: Strides) -> int:
    """Return how many of a tile's elements, taken fastest dimension first, share a cache line."""
    steps = [(strides[dim], extent) for dim, extent in shape.items() if extent > 1 and strides[dim]]
    nearest = run = steps[0][0] if steps else CACHE_LINE
    for step, extent in steps:
        run *= extent if step == run else 1
    return max(1, min(run, CACHE_LINE) // nearest)
