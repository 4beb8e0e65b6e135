"""Turns a scheduled pass into a compiled GPU kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusefft.codegen.gpu.kernels import FIRST_TILE, GpuKernel, generate
from fusefft.engine.compiling import compile_checked
from fusefft.engine.explanation import explain_schedule
from fusefft.engine.kernel_check import Sample, entry_of
from fusefft.engine.tables import PackedTables, Tables
from fusefft.ir.names import imag_name
from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import Queue, Schedule
from fusefft.model.sizes import Formula, Sizes, evaluated
from fusefft.planning.gpu import spills
from fusefft.render.c import Source, render
from fusefft.runtime.device import Binary, Device, Entry


@dataclass(frozen=True)
class Blueprint:
    """A generated kernel's text, tables and arguments: all that is kept on disk but its binary.

    Attributes:
        formulas, tiles, most_tiles, counters: As in a GpuKernel.
    """

    text: str
    entry: Entry
    arguments: Sequence[str]
    formulas: Mapping[str, Formula]
    tiles: Formula
    most_tiles: int
    counters: Formula
    tables: PackedTables
    explanation: str


def compiled(
    pass_: Pass,
    schedule: Schedule | Queue,
    device: Device,
    tables: Tables,
    may_replan: bool = False,
    sizes: Sizes | None = None,
) -> tuple[Schedule | Queue, Blueprint, Binary]:
    """Compile and check a pass. Its register cap is raised while the compiler reports spills.

    Args:
        may_replan: Where that would leave a core few blocks, the schedule is chosen again, once.
        sizes: For a pass of a template, those with which to check it.
    """
    while True:
        generated = generate(pass_, schedule, device.limits)
        kernel = generated.kernel
        built = compile_checked(
            kernel, device, tables, _sample(pass_, schedule, generated, sizes or {})
        )
        binary, blocks = built.binary, kernel.blocks
        is_capped = blocks > 1 and device.dialect == "cuda" and binary.registers < 255
        if binary.spilled_bytes <= spills.tolerated_spill(blocks) or not is_capped:
            break
        needed = binary.registers + binary.spilled_bytes / 6
        if may_replan and blocks < spills.MANY_BLOCKS:
            schedule, may_replan = spills.replanned(pass_, schedule, needed, device.limits), False
        else:
            fewer = min(blocks - 1, int(blocks * binary.registers / needed))
            schedule = spills.with_blocks(schedule, max(1, fewer))
    return schedule, blueprint(pass_, schedule, generated, built.source, tables), binary


def blueprint(
    pass_: Pass, schedule: Schedule | Queue, generated: GpuKernel, source: Source, tables: Tables
) -> Blueprint:
    return Blueprint(
        source.text,
        entry_of(generated.kernel, source),
        source.arguments,
        generated.arguments,
        generated.tiles,
        generated.most_tiles,
        generated.counters,
        tables.packed(source.tables, source.table_bytes, pass_.precision),
        explain_schedule(pass_, schedule, generated.kernel.shared_bytes),
    )


def _sample(pass_: Pass, schedule: Schedule | Queue, generated: GpuKernel, sizes: Sizes) -> Sample:
    """Choose two tiles to check. If the batch is an argument, the second is not full."""
    arguments = {name: evaluated(each, sizes) for name, each in generated.arguments.items()}
    arguments |= {**sizes, FIRST_TILE: 0}
    if isinstance(schedule, Schedule) and (last := f"lines{len(schedule.groups) - 1}") in arguments:
        width = schedule.groups[-1].width
        arguments[last] = min(arguments[last], 2 * width - 1)
    source, target = pass_.source.name, pass_.target.name
    aliases = {target: source, imag_name(target): imag_name(source)} if pass_.is_in_place else {}
    return Sample(min(evaluated(generated.tiles, sizes), 2), arguments, aliases)


def describe(
    pass_: Pass, schedule: Schedule | Queue, limits: Limits, dialect: str
) -> tuple[str, list[str]]:
    kernel = generate(pass_, schedule, limits).kernel
    return explain_schedule(pass_, schedule, kernel.shared_bytes), [render(kernel, dialect).text]
