"""Fetches the next tile from memory while this one is transformed.

A tile is loaded in a burst, worked on in cache, and stored in a burst, so memory and arithmetic
would take turns. Instead every round of a loop asks for a few cache lines of the next tile's source
and target. A table says which, so one routine serves rows, columns and any other shape of tile.

A large tile of columns would be gone again before its turn, with the translations of its many
pages. There the transfers fetch for themselves, a few rows ahead.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.codegen import memory
from fusefft.codegen.cpu.kernel import NEXT_SOURCE, NEXT_TARGET, Binding, Relative, RoutineCall
from fusefft.codegen.cpu.stages import CACHE_LINE, Butterflies
from fusefft.codegen.cpu.transfers import Transfer
from fusefft.ir.loops import Prefetch, Statement
from fusefft.ir.pair import COMPLEX_ZERO, Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Dim, Environment, Index, Shape, Strides
from fusefft.model.passes import Pass

ROWS_AHEAD = 8

_LARGEST_FETCHED_COLUMNS = 160 << 10
_CACHED_BYTES = 1 << 20  # a pass this small finds its data near anyway
_LARGEST_TILE_LINES = 16384  # a longer one would push the present tile out of the cache

Footprint = tuple[tuple[int, int], ...]
"""Extents with their strides in bytes, closest first."""


class PortPattern(NamedTuple):
    """Says roughly how the source or the target lies, by the dimensions that tiles cut."""

    shape: Shape
    strides: Strides

    def box(self, lines: Shape, tile: Mapping[Dim, int]) -> Footprint:
        extents = {dim: tile.get(dim, 1) if dim in lines else n for dim, n in self.shape.items()}
        steps = [(n, self.strides[dim]) for dim, n in extents.items() if n > 1]
        return tuple(sorted((each for each in steps if each[1]), key=lambda each: abs(each[1])))


def sides_of(pass_: Pass) -> tuple[PortPattern, PortPattern]:
    span = pass_.span
    source = PortPattern(pass_.source.signal.shape, pass_.source.byte_strides)
    target = PortPattern(pass_.target.signal.shape, pass_.target.byte_strides)
    if not span.lines.keys() <= source.shape.keys():
        source = PortPattern(span.signals[0].shape, pass_.load_strides)
    if not span.lines.keys() <= target.shape.keys():
        target = PortPattern(span.signals[-1].shape, pass_.store_strides)
    return source, target


def _cache_lines(box: Footprint) -> tuple[range, Footprint]:
    """Return an offset in each cache line of a contiguous run, and the footprint of the runs."""
    low, high, rest = 0, 0, list(box)
    while rest and abs(rest[0][1]) <= high - low + CACHE_LINE:
        extent, stride = rest.pop(0)
        low, high = low + min(0, (extent - 1) * stride), high + max(0, (extent - 1) * stride)
    return range(low, high + CACHE_LINE, CACHE_LINE), tuple(rest)


def _line_count(box: Footprint) -> int:
    run, rest = _cache_lines(box)
    return len(run) * int(np.prod([extent for extent, _ in rest]))


@dataclass(frozen=True)
class PrefetchOffsets:
    """Tabulates what to prefetch in each of `turns`: a source and a target offset, in 8 bytes."""

    boxes: tuple[Footprint, Footprint]
    turns: int

    @property
    def count(self) -> int:
        return 2 * self.turns

    def values(self, precision: Scalar) -> Array:
        table = np.empty((self.turns, 2), np.int32)
        for column, box in enumerate(self.boxes):
            run, rest = _cache_lines(box)
            offsets = np.minimum(np.array(run), run.stop - CACHE_LINE)
            for extent, stride in rest:
                offsets = np.add.outer(np.arange(extent) * stride, offsets).ravel()
            taken = np.arange(self.turns) * min(len(offsets), self.turns) // self.turns
            table[:, column] = offsets[taken] // 8
        return table.ravel()


def _is_cached(pass_: Pass) -> bool:
    """Return whether a pass or an item that it takes over is small enough to be in the cache."""
    nbytes = pass_.source.layout.nbytes + pass_.target.layout.nbytes
    if pass_.follows and pass_.is_in_place:
        nbytes //= 2 * math.prod(pass_.span.lines[dim] for dim in pass_.item)
    return nbytes <= _CACHED_BYTES


def is_fetched_by_rows(pass_: Pass, tile_bytes: int) -> bool:
    """Return whether a whole tile of columns would not stay in the cache until its turn."""
    return tile_bytes > _LARGEST_FETCHED_COLUMNS and not _is_cached(pass_)


def prefetch_point(
    pass_: Pass, transfer: Transfer, point: Index, is_source: bool, env: Environment
) -> list[Statement]:
    """Prefetch what a transfer will read of the source at `point`, or write of the target."""
    read: list[Index] = []

    def note(index: Index) -> Complex:
        read.append(index)
        return COMPLEX_ZERO

    written = [element.at for turn in transfer.outputs(note, point, env) for element in turn]
    port, indices = (pass_.source, read) if is_source else (pass_.target, written)
    addresses = [
        memory.places(*memory.located(port, index))[plane]
        for index in indices
        for plane in range(len(port.layout.planes))
    ]
    return [Prefetch(*address) for address in dict.fromkeys(addresses)]


def prefetch_boxes(pass_: Pass, tile: Mapping[Dim, int]) -> tuple[Footprint, Footprint] | None:
    """Return what to prefetch for a tile of so many lines, or None if that would not pay."""
    if _is_cached(pass_):
        return None
    source, target = (side.box(pass_.span.lines, tile) for side in sides_of(pass_))
    if pass_.span.line_count == 1 or max(map(_line_count, (source, target))) > _LARGEST_TILE_LINES:
        return None
    return source, () if pass_.source.name == pass_.target.name else target


def with_prefetch(
    calls: Sequence[RoutineCall],
    boxes: tuple[Footprint, Footprint] | None,
    shift: Sequence[int] = (0, 0),
) -> Sequence[RoutineCall]:
    """Make the calls prefetch `boxes`. `shift` leads from a tile's address to its first bytes."""
    if boxes is None:
        return calls
    turns = [
        call.rounds * (call.routine.turns if isinstance(call.routine, Butterflies) else 1)
        for call in calls
    ]
    shared: dict[str, Binding] = {
        "offsets": PrefetchOffsets(boxes, sum(turns)),
        NEXT_SOURCE: Relative(NEXT_SOURCE, shift[0]),
        NEXT_TARGET: Relative(NEXT_TARGET, shift[1]),
    }
    return [
        RoutineCall(
            call.routine.with_prefetch() if isinstance(call.routine, Butterflies) else call.routine,
            {**call.bindings, **shared, "first_turn": first},
        )
        for call, first in zip(calls, accumulate(turns, initial=0), strict=False)
    ]
