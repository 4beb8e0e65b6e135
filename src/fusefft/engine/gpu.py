"""A scheduled pass as a kernel on a device that runs blocks."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from fusefft.codegen.gpu.kernels import FIRST_TILE, GpuKernel, generate
from fusefft.engine.explanation import explain_way
from fusefft.engine.launch import Direct, Values
from fusefft.ir.memory import ConstantTable
from fusefft.ir.names import SCALE, SOURCE, TARGET
from fusefft.ir.scalar import Scalar
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import COUNTERS, Queue, Schedule
from fusefft.render.c import Source, render
from fusefft.render.c_expressions import TABLES
from fusefft.runtime.device import Address, Binary, Device, Entry, Stream

TOLERATED_SPILL_BYTES = 40
"""More than this usually costs more than one block fewer on each core does."""


class Tables:
    """Computes each table once for all of a plan's kernels, which are compiled side by side."""

    def __init__(self) -> None:
        self._known: dict[ConstantTable, bytes] = {}
        self._lock = threading.Lock()

    def contents(self, table: ConstantTable, precision: Scalar) -> bytes:
        with self._lock:
            if table not in self._known:
                self._known[table] = table.values(precision).tobytes()
            return self._known[table]


@dataclass(frozen=True)
class Blueprint:
    """All of a launch that can be had without a device.

    Attributes:
        constants: Those of `arguments` that the plan alone decides.
    """

    text: str
    entry: Entry
    arguments: Sequence[str]
    constants: Mapping[str, int]
    tiles: int
    tables: bytes
    counter_bytes: int
    explanation: str


def blueprint(
    step: Pass, way: Schedule | Queue, program: GpuKernel, source: Source, known: Tables
) -> Blueprint:
    kernel, tables = program.kernel, bytearray(source.table_bytes)
    for table, start in source.tables:
        contents = known.contents(table, step.precision)
        tables[start : start + len(contents)] = contents
    return Blueprint(
        source.text,
        Entry(kernel.name, source.signature, kernel.threads, kernel.shared_bytes, kernel.cluster),
        source.arguments,
        program.arguments,
        program.tiles,
        bytes(tables),
        way.regions(step)[COUNTERS] if isinstance(way, Queue) else 0,
        explain_way(step, way, kernel.shared_bytes),
    )


def compiled(
    step: Pass, way: Schedule | Queue, device: Device, tables: Tables
) -> tuple[Schedule | Queue, Blueprint, Binary]:
    """The kernel, with its register cap raised for as long as the compiler reports spills."""
    while True:
        program = generate(step, way, device.limits)
        source, blocks = render(program.kernel, device.dialect), program.kernel.blocks
        binary = device.compile(source.text)
        is_capped = blocks > 1 and device.dialect == "cuda" and binary.registers < 255
        if binary.spilled_bytes <= TOLERATED_SPILL_BYTES or not is_capped:
            return way, blueprint(step, way, program, source, tables), binary
        needed = binary.registers + binary.spilled_bytes / 6
        way = _with_blocks(way, max(1, min(blocks - 1, int(blocks * binary.registers / needed))))


def describe(
    step: Pass, way: Schedule | Queue, limits: Limits, dialect: str
) -> tuple[str, list[str]]:
    kernel = generate(step, way, limits).kernel
    return explain_way(step, way, kernel.shared_bytes), [render(kernel, dialect).text]


def _with_blocks(way: Schedule | Queue, blocks: int) -> Schedule | Queue:
    if isinstance(way, Schedule):
        return replace(way, blocks=blocks)
    return replace(way, parts=tuple((s, replace(w, blocks=blocks)) for s, w in way.parts))


class GpuLaunch:
    def __init__(self, plan: Blueprint, binary: Binary, device: Device) -> None:
        self._device, self._start = device, device.load(binary, plan.entry)
        self._text, self._explanation = plan.text, plan.explanation
        self._counter_bytes, self._cluster = plan.counter_bytes, plan.entry.cluster
        self._constants: dict[str, object] = {FIRST_TILE: 0, **plan.constants}
        self.table_bytes = len(plan.tables)
        if plan.tables:
            self._tables = device.allocate(len(plan.tables))
            self._constants[TABLES] = self._tables.address
            device.upload(self._tables.address, np.frombuffer(plan.tables, np.uint8))
        self._arguments = plan.arguments
        self._template = [self._constants.get(name) for name in plan.arguments]
        self._open = [(at, n) for at, n in enumerate(plan.arguments) if n not in self._constants]
        self._blocks = plan.tiles * self._cluster
        self._most_blocks = device.limits.largest_grid // self._cluster * self._cluster
        self._first_tile = (
            list(plan.arguments).index(FIRST_TILE) if FIRST_TILE in plan.arguments else None
        )

    def sources(self) -> list[str]:
        return [self._text]

    def explain(self) -> str:
        return self._explanation

    def direct(self) -> Direct | None:
        names = [SOURCE, TARGET, SCALE, *self._constants]
        is_plain = self._first_tile is None and all(name in names for name in self._arguments)
        if not is_plain or len(self._arguments) < 2:
            return None
        pick = itemgetter(*map(names.index, self._arguments))
        start, blocks, constants = self._start, self._blocks, tuple(self._constants.values())

        def launch(given: tuple[Address, Address, float], stream: Stream) -> None:
            start(blocks, pick(given + constants), stream)

        return launch

    def __call__(self, values: Values, stream: Stream, workers: int) -> None:
        if self._counter_bytes:
            self._device.zero(values[COUNTERS], self._counter_bytes, stream)
        arguments = self._template.copy()
        for place, name in self._open:
            arguments[place] = values[name]
        if self._first_tile is None:
            self._start(self._blocks, arguments, stream)
            return
        for first in range(0, self._blocks, self._most_blocks):
            arguments[self._first_tile] = first // self._cluster
            self._start(min(self._most_blocks, self._blocks - first), arguments, stream)
