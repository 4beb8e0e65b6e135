"""Describes how a GPU runs a pass. Each field is there for a measured gain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from fusefft.model.limits import Limits
from fusefft.model.operations import Dim, Shape
from fusefft.model.passes import Pass

COUNTERS = "counters"
"""The workspace region of a queue's counts of finished tiles."""

CACHE_LINE = 128

EARLY_LOAD_BYTES = 288
"""The most that a thread loads from memory before it starts on any of it."""

RESERVED_BYTES = 1024
"""What a driver may keep of each resident block's on-chip memory."""


def tile_budget(limits: Limits, blocks: int) -> int:
    """Return the on-chip bytes of each block, if `blocks` are to fit on one core."""
    if blocks == 1:
        return limits.tile_bytes
    return min(limits.tile_bytes, (limits.core_tile_bytes // blocks - RESERVED_BYTES) // 128 * 128)


class LineGroup(NamedTuple):
    """Numbers dimensions of lines, fastest first, as one. A tile takes `width` lines in a row."""

    dims: tuple[Dim, ...]
    width: int

    def one_tile_of(self, lines: Shape) -> Shape:
        """Return `lines` with one tile's worth of this group, all along its first dimension."""
        return {**lines, **dict.fromkeys(self.dims, 1), self.dims[0]: self.width}


@dataclass(frozen=True)
class Staging:
    """Says how a pass's work on chip is cut into steps.

    Attributes:
        radices: For each Dft of the pass, the butterflies' lengths.
        copy_in, copy_out: A step that only moves data between memory and the tile, for when the
            butterflies' own accesses would scatter.
        is_mirrored: A real transform untangles within its butterflies: see algorithms.mirrored.
    """

    radices: tuple[tuple[int, ...], ...]
    copy_in: bool = False
    copy_out: bool = False
    is_mirrored: bool = False


@dataclass(frozen=True)
class Schedule:
    """Chooses a pass's tile, and the threads that work on it.

    Attributes:
        groups: All the lines. The last group's last dimension is the outermost.
        blocks: How many blocks should fit on one core, which caps the registers.
        cluster: The blocks that share a tile. They divide the digit of step number `spread`.
        width: The neighbouring butterflies that a thread takes when it loads or stores, so that
            narrow elements merge into wide accesses.
    """

    staging: Staging
    groups: tuple[LineGroup, ...]
    threads: int
    blocks: int = 1
    cluster: int = 1
    spread: int = 0
    width: int = 1


@dataclass(frozen=True)
class Queue:
    """Runs passes in one launch, each close enough behind the last to find its data in the cache.

    The lines that all the passes share are cut into items. The blocks are numbered in rounds, and
    a round holds every tile of pass p for item `round - p * lag`. A block waits only for blocks
    with lower numbers, which have started already.

    Attributes:
        slots: A ring holds this many items along `items.dims[0]`, used in turn.
    """

    parts: tuple[tuple[Pass, Schedule], ...]
    items: LineGroup
    lag: int
    slots: int

    def regions(self, whole: Pass) -> dict[str, int]:
        """Return the bytes of the workspace that it needs to run `whole`, by name."""
        items = -(-whole.span.line_count // self.items.width)
        rings = [pass_.source for pass_, _ in self.parts if pass_.source.is_ring]
        counters = {COUNTERS: 4 * items * len(self.parts)}
        return counters | {ring.name: ring.layout.nbytes for ring in rings}
