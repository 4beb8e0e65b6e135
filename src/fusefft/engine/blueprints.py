"""Keeps a GPU plan's generated kernels in the disk cache, so that later processes need not plan."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from typing import Any

from fusefft.engine import gpu
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.gpu import Blueprint
from fusefft.engine.gpu_loading import load_pass
from fusefft.engine.self_test import driver_key
from fusefft.engine.workspace import place_regions
from fusefft.planning.cutting import ScheduledPass
from fusefft.planning.planner import PlannedProblem
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary, Device, Entry
from fusefft.runtime.discovery import is_simulator

_Generated = tuple[Sequence[Blueprint], Mapping[str, int]]
"""A plan's kernels, and the bytes of its workspace's regions."""

_MOST_TABLE_BYTES = 6 << 20


def launches(
    plan: Callable[[], PlannedProblem],
    key: Sequence[str],
    device: Device,
    check_memory: Callable[[int], None],
) -> tuple[Sequence[CompiledPass], Mapping[str, int]]:
    binaries: dict[str, Binary] = {}

    def generate() -> _Generated:
        chosen = plan()
        tables = gpu.Tables()

        def compile_one(scheduled: ScheduledPass[Any]) -> tuple[Blueprint, Binary]:
            return gpu.compiled(scheduled.pass_, scheduled.schedule, device, tables)[1:]

        with ThreadPoolExecutor(len(chosen.scheduled)) as pool:
            run = map if is_simulator(device) else pool.map  # Oclgrind crashes in a second thread
            kernels = list(run(compile_one, chosen.scheduled))
        binaries.update({blueprint.text: binary for blueprint, binary in kernels})
        return [blueprint for blueprint, _ in kernels], chosen.regions

    blueprints, regions = _fetch([*driver_key(device), *key], generate)
    check_memory(place_regions(regions)[1] + sum(len(each.tables) for each in blueprints))
    return [
        load_pass(each, binaries.get(each.text) or device.compile(each.text), device)
        for each in blueprints
    ], regions


def _fetch(key_parts: Sequence[str], generate: Callable[[], _Generated]) -> _Generated:
    fresh: list[_Generated] = []

    def produce() -> Binary:
        fresh.append(generate())
        return Binary(_packed(*fresh[0]))

    packed = disk_cache.fetch(["blueprints", *key_parts], produce).code
    return fresh[0] if fresh else _unpacked(packed) if packed else generate()


def _packed(blueprints: Sequence[Blueprint], regions: Mapping[str, int]) -> bytes:
    """Write a line of JSON and then the tables, or nothing if they would crowd kernels out."""
    if sum(len(each.tables) for each in blueprints) > _MOST_TABLE_BYTES:
        return b""
    heads = [{**vars(p), "entry": astuple(p.entry), "tables": len(p.tables)} for p in blueprints]
    return b"".join([json.dumps([heads, regions]).encode(), b"\n", *(p.tables for p in blueprints)])


def _unpacked(packed: bytes) -> _Generated:
    line, _, rest = packed.partition(b"\n")
    heads, regions = json.loads(line)
    blueprints = []
    for head in heads:
        tables, rest = rest[: head["tables"]], rest[head["tables"] :]
        blueprints.append(Blueprint(**{**head, "entry": Entry(*head["entry"]), "tables": tables}))
    return blueprints, regions
