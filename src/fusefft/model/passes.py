"""Defines a pass: one trip through memory, cut into tiles that are transformed on chip."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fusefft.ir.integer import Int
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.operations import (
    Dim,
    Operation,
    Shape,
    Signal,
    Strides,
    flattened,
    is_anchor,
    signals,
    strides_after,
    strides_before,
)
from fusefft.model.problem import Overflow


@dataclass(frozen=True)
class Port:
    """Places a signal in memory, at the address that a run passes as `name`.

    Attributes:
        is_ring: Whether it is a queue's ring buffer, which holds only a few items at a time.
        guide: For a source that is not read, as a callback makes the values from parameters: the
            bytes between neighbours in the largest of those, which then shape the tiles.
        open_strides: The true strides, in scalars, where those of `layout` are only nominal.
    """

    name: str
    dims: tuple[Dim, ...]
    layout: Layout
    is_ring: bool = False
    guide: tuple[int, ...] = ()
    open_strides: tuple[tuple[Dim, Int], ...] = ()

    @property
    def signal(self) -> Signal:
        return Signal(dict(zip(self.dims, self.layout.shape, strict=True)), self.layout.is_complex)

    @property
    def byte_strides(self) -> Strides:
        steps = self.guide or [step * self.layout.scalar.size for step in self.layout.strides]
        return dict(zip(self.dims, steps, strict=True))

    def reach(self, without: Collection[Dim]) -> range:
        """Return the bytes covered if the dimensions `without` stay at zero."""
        shape = tuple(1 if dim in without else extent for dim, extent in self.signal.shape.items())
        return replace(self.layout, shape=shape).reach


class Span:
    """Divides a run of operations, with at least one anchor, into its loads, core and stores.

    Attributes:
        loading, core, storing: The operations before the first anchor, from there to the last
            anchor, and after it.
        signals: The signal before each of `core`, and after the last.
        lines: The dimensions along which `core` moves nothing. Tiles may cut them anywhere.
        line_elements: The largest signal of one line, which a tile must hold whole.
    """

    def __init__(self, signal: Signal, operations: Sequence[Operation]) -> None:
        anchors = [
            position for position, operation in enumerate(operations) if is_anchor(operation)
        ]
        first, end = anchors[0], anchors[-1] + 1
        self.loading = tuple(operations[:first])
        self.core = tuple(operations[first:end])
        self.storing = tuple(operations[end:])
        self.signals = signals(signal, operations[:end])[first:]
        moved = {dim for operation in self.core for dim in operation.dims}
        self.lines: Shape = {d: n for d, n in self.signals[0].shape.items() if d not in moved}
        self.line_count = math.prod(self.lines.values())
        self.line_elements = (
            max(math.prod(s.shape.values()) for s in self.signals) // self.line_count
        )


@dataclass(frozen=True)
class Pass:
    """Loads tiles from `source`, runs `operations` on them, and stores them to `target`.

    The two may share memory. The planner then guarantees that no line's target overlaps another
    line's source, and the generators that a line is loaded whole before any of it is stored.

    Attributes:
        parameters: The problem's, for the callbacks among the operations.
        overflow: Unless IGNORE, the pass also reports the peak of what it stores: see model.peak.
        batch: The dimensions that no transform runs along, whose extent a kernel need not know.
        is_in_place: Source and target do share memory.
        open_extents: The true extents of the lines' dimensions whose shapes are only nominal.
        item: On a CPU, the dimensions that no tile crosses, innermost first. They vary slowest.
        follows: Whether it may run on each item as soon as the pass before it has.
    """

    source: Port
    operations: tuple[Operation, ...]
    target: Port
    precision: Scalar
    parameters: tuple[Layout | None, ...] = ()
    overflow: Overflow = Overflow.IGNORE
    batch: tuple[Dim, ...] = ()
    is_in_place: bool = False
    open_extents: tuple[tuple[Dim, Int], ...] = ()
    item: tuple[Dim, ...] = ()
    follows: bool = False

    @cached_property
    def span(self) -> Span:
        return Span(self.source.signal, self.operations)

    @property
    def slots(self) -> set[int]:
        """Those of the array parameters that it reads."""
        return {slot for operation in flattened(self.operations) for slot in operation.slots}

    @cached_property
    def fetched_bytes(self) -> int:
        """The distinct bytes of the source, and of the parameters that the callbacks read."""
        layouts = (
            None if self.source.guide else self.source.layout,
            *map(self.parameters.__getitem__, self.slots),
        )
        return sum(layout.distinct_bytes for layout in layouts if layout)

    @cached_property
    def load_strides(self) -> Strides:
        """The bytes between neighbours in the source, as the first anchor sees them."""
        return strides_after(self.span.loading, self.source.byte_strides)

    @cached_property
    def store_strides(self) -> Strides:
        return strides_before(self.span.storing, self.target.byte_strides)
