"""A scheduled pass as a kernel on a device that runs blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fusefft.codegen.gpu.kernels import FIRST_TILE, GpuKernel, generate
from fusefft.codegen.gpu.tiling import LINES
from fusefft.engine.compiling import Tables as Tables
from fusefft.engine.compiling import compile_checked
from fusefft.engine.explanation import explain_way
from fusefft.engine.kernel_check import Sample
from fusefft.ir.names import imag_name
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import COUNTERS, Queue, Schedule
from fusefft.render.c import render
from fusefft.runtime.device import Binary, Device, Entry

TOLERATED_SPILL_BYTES = 40
"""More than this usually costs more than one block fewer on each core does."""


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


def compiled(
    step: Pass, way: Schedule | Queue, device: Device, tables: Tables
) -> tuple[Schedule | Queue, Blueprint, Binary]:
    """Compile and check a pass. Its register cap is raised while the compiler reports spills."""
    while True:
        program = generate(step, way, device.limits)
        kernel = program.kernel
        built = compile_checked(kernel, device, tables, _sample(step, way, program))
        binary, blocks = built.binary, kernel.blocks
        is_capped = blocks > 1 and device.dialect == "cuda" and binary.registers < 255
        if binary.spilled_bytes <= TOLERATED_SPILL_BYTES or not is_capped:
            break
        needed = binary.registers + binary.spilled_bytes / 6
        way = _with_blocks(way, max(1, min(blocks - 1, int(blocks * binary.registers / needed))))
    blueprint = Blueprint(
        built.source.text,
        built.entry,
        built.source.arguments,
        program.arguments,
        program.tiles,
        tables.packed(built.source, step.precision),
        way.regions(step)[COUNTERS] if isinstance(way, Queue) else 0,
        explain_way(step, way, kernel.shared_bytes),
    )
    return way, blueprint, binary


def _sample(step: Pass, way: Schedule | Queue, program: GpuKernel) -> Sample:
    """Choose two tiles to check. If the batch is an argument, the second is as full as its last."""
    arguments = {**program.arguments, FIRST_TILE: 0}
    if LINES in arguments and isinstance(way, Schedule):
        lines, width = arguments[LINES], way.groups[-1].width
        arguments[LINES] = min(lines, width + (lines % width or width))
    source, target = step.source.name, step.target.name
    aliases = {target: source, imag_name(target): imag_name(source)} if step.is_in_place else {}
    return Sample(min(program.tiles, 2), arguments, aliases)


def describe(
    step: Pass, way: Schedule | Queue, limits: Limits, dialect: str
) -> tuple[str, list[str]]:
    kernel = generate(step, way, limits).kernel
    return explain_way(step, way, kernel.shared_bytes), [render(kernel, dialect).text]


def _with_blocks(way: Schedule | Queue, blocks: int) -> Schedule | Queue:
    if isinstance(way, Schedule):
        return replace(way, blocks=blocks)
    return replace(way, parts=tuple((s, replace(w, blocks=blocks)) for s, w in way.parts))
