"""Fetches the next tile from memory while this one is transformed.

A tile is loaded in a burst, worked on in cache, and stored in a burst, so memory and arithmetic
would take turns. Instead every round of a loop asks for a few cache lines of the next tile's source
and target. A table says which, so one routine serves rows, columns and any other shape of tile.

A large tile of columns would be gone again before its turn, with the translations of its many
pages. There the transfers fetch for themselves, a few rows ahead.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fusefft.algorithms.roots import Array
from fusefft.codegen import memory
from fusefft.codegen.cpu.kernel import NEXT_SOURCE, NEXT_TARGET, Binding, Relative, RoutineCall
from fusefft.codegen.cpu.stages import Butterflies, fetches
from fusefft.codegen.cpu.transfers import Transfer
from fusefft.ir.loops import Prefetch, Statement
from fusefft.ir.pair import NOTHING, Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.operations import Dim, Environment, Index, Shape, Strides
from fusefft.model.passes import Pass

LARGEST_FETCHED_COLUMNS = 160 << 10
ROWS_AHEAD = 6

_CACHE_LINE = 64
_CACHED_BYTES = 1 << 20  # a pass this small finds its data near anyway
_LARGEST_TILE_LINES = 16384  # a longer one would push the present tile out of the cache

Box = tuple[tuple[int, int], ...]
"""Extents with their strides in bytes, closest first."""


class Side(NamedTuple):
    """Roughly how the source or the target lies, by the dimensions that tiles cut."""

    shape: Shape
    strides: Strides

    def box(self, lines: Shape, tile: Mapping[Dim, int]) -> Box:
        extents = {dim: tile.get(dim, 1) if dim in lines else n for dim, n in self.shape.items()}
        steps = [(n, self.strides[dim]) for dim, n in extents.items() if n > 1]
        return tuple(sorted((each for each in steps if each[1]), key=lambda each: abs(each[1])))


def sides_of(step: Pass) -> tuple[Side, Side]:
    span = step.span
    source, target = (Side(p.signal.shape, p.byte_strides) for p in (step.source, step.target))
    if not span.lines.keys() <= source.shape.keys():
        source = Side(span.signals[0].shape, step.load_strides)
    if not span.lines.keys() <= target.shape.keys():
        target = Side(span.signals[-1].shape, step.store_strides)
    return source, target


def _cache_lines(box: Box) -> tuple[range, Box]:
    """The byte offsets that touch each cache line of a contiguous run, and the box of the runs."""
    low, high, rest = 0, 0, list(box)
    while rest and abs(rest[0][1]) <= high - low + _CACHE_LINE:
        extent, stride = rest.pop(0)
        low, high = low + min(0, (extent - 1) * stride), high + max(0, (extent - 1) * stride)
    return range(low, high + _CACHE_LINE, _CACHE_LINE), tuple(rest)


def _line_count(box: Box) -> int:
    run, rest = _cache_lines(box)
    return len(run) * int(np.prod([extent for extent, _ in rest]))


@dataclass(frozen=True)
class Itinerary:
    """Offsets in 8 bytes, of the source and the target in turn, spread evenly over `turns`."""

    boxes: tuple[Box, Box]
    turns: int

    @property
    def count(self) -> int:
        return 2 * self.turns

    def values(self, precision: Scalar) -> Array:
        table = np.empty((self.turns, 2), np.int32)
        for column, box in enumerate(self.boxes):
            run, rest = _cache_lines(box)
            offsets = np.minimum(np.array(run), run.stop - _CACHE_LINE)
            for extent, stride in rest:
                offsets = np.add.outer(np.arange(extent) * stride, offsets).ravel()
            taken = np.arange(self.turns) * min(len(offsets), self.turns) // self.turns
            table[:, column] = offsets[taken] // 8
        return table.ravel()


def is_cached(step: Pass) -> bool:
    return step.source.layout.nbytes + step.target.layout.nbytes <= _CACHED_BYTES


def fetching_point(
    step: Pass, transfer: Transfer, point: Index, is_source: bool, env: Environment
) -> list[Statement]:
    """Asks for what a transfer will read of the source at `point`, or write of the target."""
    read: list[Index] = []

    def note(index: Index) -> Complex:
        read.append(index)
        return NOTHING

    written = [element.at for turn in transfer.outputs(note, point, env) for element in turn]
    port, indices = (step.source, read) if is_source else (step.target, written)
    places = [
        memory.places(port.name, port.layout, [index[dim] for dim in port.dims])[plane]
        for index in indices
        for plane in range(len(port.layout.planes))
    ]
    return [Prefetch(*place) for place in dict.fromkeys(places)]


def itinerary_boxes(step: Pass, tile: Mapping[Dim, int]) -> tuple[Box, Box] | None:
    """What to fetch for a tile of so many lines; None if fetching would not pay."""
    if is_cached(step):
        return None
    source, target = (side.box(step.span.lines, tile) for side in sides_of(step))
    if step.span.line_count == 1 or max(map(_line_count, (source, target))) > _LARGEST_TILE_LINES:
        return None
    return source, () if step.source.name == step.target.name else target


def looking_ahead(
    calls: Sequence[RoutineCall], boxes: tuple[Box, Box] | None, shift: Sequence[int] = (0, 0)
) -> Sequence[RoutineCall]:
    """The same calls, fetching `boxes`. `shift` is from a tile's place to its first bytes."""
    if boxes is None:
        return calls
    turns = [
        call.rounds * (fetches(call.routine.radix) if isinstance(call.routine, Butterflies) else 1)
        for call in calls
    ]
    shared: dict[str, Binding] = {
        "itinerary": Itinerary(boxes, sum(turns)),
        NEXT_SOURCE: Relative(NEXT_SOURCE, shift[0]),
        NEXT_TARGET: Relative(NEXT_TARGET, shift[1]),
    }
    return [
        RoutineCall(
            call.routine.looking_ahead() if isinstance(call.routine, Butterflies) else call.routine,
            {**call.bindings, **shared, "first_turn": first},
        )
        for call, first in zip(calls, accumulate(turns, initial=0), strict=False)
    ]
