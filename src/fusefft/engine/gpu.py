"""A scheduled pass as a kernel on a device that runs blocks."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fusefft.codegen.gpu.kernels import GpuKernel, generate
from fusefft.engine.explanation import explain_way
from fusefft.ir.memory import ConstantTable
from fusefft.ir.scalar import Scalar
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import COUNTERS, Queue, Schedule
from fusefft.render.c import Source, render
from fusefft.runtime.device import Binary, Device, Entry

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
