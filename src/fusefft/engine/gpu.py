"""A scheduled pass as a kernel on a device that runs blocks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from fusefft.codegen.gpu.kernels import FIRST_TILE, generate
from fusefft.engine.explanation import explain_way
from fusefft.engine.launch import Values
from fusefft.ir.memory import Scalar
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import COUNTERS, Queue, Schedule
from fusefft.planning.gpu.queues import queue_regions
from fusefft.render.c import Source, render
from fusefft.render.c_expressions import TABLES
from fusefft.runtime.device import Binary, Device, Entry, Stream

TOLERATED_SPILL_BYTES = 48
"""More than this usually costs more than one block fewer on each core does."""


@dataclass(frozen=True)
class Blueprint:
    """All of a launch that can be had without a device."""

    source: Source
    entry: Entry
    precision: Scalar
    tiles: int
    arguments: Mapping[str, int]
    counter_bytes: int
    explanation: str


def blueprint(step: Pass, way: Schedule | Queue, limits: Limits, dialect: str) -> Blueprint:
    program = generate(step, way, limits)
    kernel = program.kernel
    source = render(kernel, dialect)
    return Blueprint(
        source,
        Entry(kernel.name, source.signature, kernel.threads, kernel.shared_bytes, kernel.cluster),
        step.precision,
        program.tiles,
        program.arguments,
        queue_regions(step, way)[COUNTERS] if isinstance(way, Queue) else 0,
        explain_way(step, way, kernel.shared_bytes),
    )


def blocks_of(way: Schedule | Queue) -> int:
    return way.parts[0][1].blocks if isinstance(way, Queue) else way.blocks


def with_blocks(way: Schedule | Queue, blocks: int) -> Schedule | Queue:
    if isinstance(way, Schedule):
        return replace(way, blocks=blocks)
    return replace(way, parts=tuple((s, replace(w, blocks=blocks)) for s, w in way.parts))


def compiled(step: Pass, way: Schedule | Queue, device: Device) -> tuple[Blueprint, Binary]:
    """The kernel, with its register cap raised for as long as the compiler reports spills."""
    while True:
        plan = blueprint(step, way, device.limits, device.dialect)
        binary, blocks = device.compile(plan.source.text), blocks_of(way)
        if binary.spilled_bytes <= TOLERATED_SPILL_BYTES or blocks == 1 or device.dialect != "cuda":
            return plan, binary
        needed = binary.registers + binary.spilled_bytes / 6
        way = with_blocks(way, max(1, min(blocks - 1, round(blocks * binary.registers / needed))))


class GpuLaunch:
    def __init__(self, plan: Blueprint, binary: Binary, device: Device) -> None:
        self._plan, self._device = plan, device
        self._start = device.load(binary, plan.entry)
        self._constants: dict[str, object] = {FIRST_TILE: 0, **plan.arguments}
        if plan.source.tables:
            self._tables = device.allocate(self.table_bytes)
            self._constants[TABLES] = self._tables.address
            device.upload(self._tables.address, _table_contents(plan))
        self._pick = itemgetter(*plan.source.arguments, FIRST_TILE)
        self._blocks = plan.tiles * plan.entry.cluster
        self._most_blocks = device.limits.largest_grid // plan.entry.cluster * plan.entry.cluster

    @property
    def table_bytes(self) -> int:
        return self._plan.source.table_bytes

    def sources(self) -> list[str]:
        return [self._plan.source.text]

    def explain(self) -> str:
        return self._plan.explanation

    def __call__(self, values: Values, stream: Stream, workers: int) -> None:
        if self._plan.counter_bytes:
            self._device.zero(values[COUNTERS], self._plan.counter_bytes, stream)
        known = {**values, **self._constants}
        if self._blocks <= self._most_blocks:
            self._start(self._blocks, self._pick(known)[:-1], stream)
            return
        for first in range(0, self._blocks, self._most_blocks):
            known[FIRST_TILE] = first // self._plan.entry.cluster
            self._start(
                min(self._most_blocks, self._blocks - first), self._pick(known)[:-1], stream
            )


def _table_contents(plan: Blueprint) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    contents = np.zeros(plan.source.table_bytes, np.uint8)
    computed = {table: table.values(plan.precision) for table in {t for t, _ in plan.source.tables}}
    for table, start in plan.source.tables:
        contents[start : start + computed[table].nbytes] = computed[table].view(np.uint8)
    return contents
