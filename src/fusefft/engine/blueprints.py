"""Loads a GPU plan's kernels, and keeps them on disk, so that later processes need not plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from typing import Any

from fusefft.codegen.gpu.kernels import FIRST_TILE
from fusefft.engine import gpu
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.executable import Template
from fusefft.engine.gpu import Blueprint
from fusefft.engine.self_test import driver_key
from fusefft.engine.tables import PackedTables, Tables, fetch_with_tables, load
from fusefft.engine.workspace import place_regions
from fusefft.model.schedule import COUNTERS
from fusefft.model.sizes import Sizes, TooLargeError, evaluated
from fusefft.planning.cutting import ScheduledPass
from fusefft.planning.planner import PlannedProblem
from fusefft.render.c_expressions import TABLES
from fusefft.runtime.device import Argument, Binary, Device, Entry, Launch
from fusefft.runtime.discovery import is_simulator

_MOST_TABLE_BYTES = 6 << 20


def template_of(
    plan: Callable[[], PlannedProblem],
    key: Sequence[str],
    device: Device,
    tables: Tables,
    sizes: Sizes,
    check_memory: Callable[[int], None],
) -> Template:
    binaries: dict[str, Binary] = {}

    def generate() -> tuple[Any, list[PackedTables]]:
        chosen = plan()

        def compile_one(each: ScheduledPass[Any]) -> tuple[ScheduledPass[Any], Blueprint, Binary]:
            may_replan = not math.isnan(each.cost)  # a tuning record's choice has no predicted cost
            kernel = gpu.compiled(each.pass_, each.schedule, device, tables, may_replan, sizes)
            return replace(each, schedule=kernel[0]), *kernel[1:]

        distinct = dict.fromkeys(chosen.scheduled)  # the steps of a loop repeat their passes
        with ThreadPoolExecutor(len(distinct)) as pool:
            run = map if is_simulator(device) else pool.map  # Oclgrind crashes in a second thread
            compiled = dict(zip(distinct, run(compile_one, distinct), strict=True))
        kernels = [compiled[each] for each in chosen.scheduled]
        binaries.update({blueprint.text: binary for _, blueprint, binary in kernels})
        final = replace(chosen, scheduled=tuple(scheduled for scheduled, _, _ in kernels))
        heads = [{**vars(b), "entry": astuple(b.entry), "tables": None} for _, b, _ in kernels]
        return (heads, final.region_formulas), [each.tables for _, each, _ in kernels]

    key = ["blueprints", *driver_key(device), *key]
    (heads, regions), contents = fetch_with_tables(key, generate, _MOST_TABLE_BYTES)
    blueprints = [
        Blueprint(**{**head, "entry": Entry(*head["entry"]), "tables": packed})
        for head, packed in zip(heads, contents, strict=True)
    ]
    check_memory(place_regions(regions, sizes)[1] + sum(each.nbytes for each in contents))
    code = (binaries.get(each.text) or device.compile(each.text) for each in blueprints)
    loaded = [LoadedBlueprint(*pair, device) for pair in zip(blueprints, code, strict=True)]
    return Template(loaded, regions)


class LoadedBlueprint:
    """A compiled kernel and its tables on a device."""

    def __init__(self, blueprint: Blueprint, binary: Binary, device: Device) -> None:
        self._blueprint, self._device = replace(blueprint, tables=PackedTables()), device
        self._kernel = device.load(binary, blueprint.entry)
        self.tables = load(blueprint.tables, device)

    def at(self, sizes: Sizes) -> CompiledPass:
        blueprint, tables, entry = self._blueprint, self.tables, self._blueprint.entry
        if (tiles := evaluated(blueprint.tiles, sizes)) > blueprint.most_tiles:
            raise TooLargeError
        constants = {name: evaluated(each, sizes) for name, each in blueprint.formulas.items()}
        constants |= {**sizes, TABLES: tables.address}
        launches = []
        if counters := evaluated(blueprint.counters, sizes):
            launches.append(Launch(None, counters, [Argument.of(COUNTERS, "P")]))
        # A kernel takes FIRST_TILE just if its grid may be too large for one launch.
        most_tiles = self._device.limits.largest_grid // entry.cluster
        at_once = most_tiles if FIRST_TILE in blueprint.arguments else tiles
        for first in range(0, tiles, at_once):
            constants[FIRST_TILE] = first
            arguments = [
                Argument(letter, None, constants[name])
                if name in constants
                else Argument.of(name, letter)
                for name, letter in zip(blueprint.arguments, entry.signature, strict=True)
            ]
            blocks = min(at_once, tiles - first) * entry.cluster
            launches.append(Launch(self._kernel, blocks, arguments))
        return CompiledPass(
            launches, blueprint.explanation, [blueprint.text], tables, tables.nbytes, entry
        )
