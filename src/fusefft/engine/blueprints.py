"""A GPU plan's launches, from blueprints that the disk cache keeps, to plan only once."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

from fusefft.engine import gpu
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.gpu import Blueprint
from fusefft.engine.gpu_loading import load_pass
from fusefft.engine.self_test import driver_key
from fusefft.engine.workspace import place_regions
from fusefft.planning.planner import PlannedProblem
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary, Device, Entry

Drawn = tuple[Sequence[Blueprint], Mapping[str, int]]
"""A plan's launches, and its workspace's regions."""

_MOST_TABLE_BYTES = 6 << 20


def launches(
    plan: Callable[[], PlannedProblem],
    key: Sequence[str],
    device: Device,
    admit: Callable[[int], None],
) -> tuple[Sequence[CompiledPass], Mapping[str, int]]:
    binaries: dict[str, Binary] = {}

    def draw() -> Drawn:
        chosen = plan()
        tables = gpu.Tables()
        with ThreadPoolExecutor(len(chosen.scheduled)) as pool:
            jobs = [
                pool.submit(gpu.compiled, p.pass_, p.schedule, device, tables)
                for p in chosen.scheduled
            ]
        kernels = [job.result()[1:] for job in jobs]
        binaries.update({drawn.text: binary for drawn, binary in kernels})
        return [drawn for drawn, _ in kernels], chosen.regions

    plans, regions = _fetch([*driver_key(device), *key], draw)
    admit(place_regions(regions)[1] + sum(len(each.tables) for each in plans))
    return [
        load_pass(each, binaries.get(each.text) or device.compile(each.text), device)
        for each in plans
    ], regions


def _fetch(key_parts: Sequence[str], draw: Callable[[], Drawn]) -> Drawn:
    fresh: list[Drawn] = []

    def produce() -> Binary:
        fresh.append(draw())
        return Binary(_packed(*fresh[0]))

    packed = disk_cache.fetch(["blueprints", *key_parts], produce).code
    return fresh[0] if fresh else _unpacked(packed) if packed else draw()


def _packed(plans: Sequence[Blueprint], regions: Mapping[str, int]) -> bytes:
    """A line of JSON, then the tables; nothing if they would crowd the kernels out."""
    if sum(len(plan.tables) for plan in plans) > _MOST_TABLE_BYTES:
        return b""
    heads = [{**vars(p), "entry": astuple(p.entry), "tables": len(p.tables)} for p in plans]
    return b"".join([json.dumps([heads, regions]).encode(), b"\n", *(p.tables for p in plans)])


def _unpacked(packed: bytes) -> Drawn:
    line, _, rest = packed.partition(b"\n")
    heads, regions = json.loads(line)
    plans = []
    for head in heads:
        tables, rest = rest[: head["tables"]], rest[head["tables"] :]
        plans.append(Blueprint(**{**head, "entry": Entry(*head["entry"]), "tables": tables}))
    return plans, regions
