"""Loads a compiled kernel and its tables onto a device that runs blocks."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusefft.codegen.gpu.kernels import FIRST_TILE
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.gpu import Blueprint
from fusefft.model.schedule import COUNTERS
from fusefft.render.c_expressions import TABLES
from fusefft.runtime.device import Argument, Binary, Device, Launch, upload_constant


def load_pass(blueprint: Blueprint, binary: Binary, device: Device) -> CompiledPass:
    entry, constants, tables = blueprint.entry, dict[str, Any](blueprint.constants), None
    kernel = device.load(binary, entry)
    if blueprint.tables:
        tables = upload_constant(device, np.frombuffer(blueprint.tables, np.uint8))
        constants[TABLES] = tables.address
    launches = []
    if blueprint.counter_bytes:
        launches.append(Launch(None, blueprint.counter_bytes // 4, [Argument.of(COUNTERS, "P")]))
    # A kernel takes FIRST_TILE just if its grid may be too large for one launch.
    most_tiles = device.limits.largest_grid // entry.cluster
    at_once = most_tiles if FIRST_TILE in blueprint.arguments else blueprint.tiles
    for first in range(0, blueprint.tiles, at_once):
        constants[FIRST_TILE] = first
        arguments = [
            Argument(letter, None, constants[name])
            if name in constants
            else Argument.of(name, letter)
            for name, letter in zip(blueprint.arguments, entry.signature, strict=True)
        ]
        blocks = min(at_once, blueprint.tiles - first) * entry.cluster
        launches.append(Launch(kernel, blocks, arguments))
    return CompiledPass(
        launches, blueprint.explanation, [blueprint.text], tables, len(blueprint.tables)
    )
