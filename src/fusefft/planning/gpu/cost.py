"""Predicts a kernel's time, in cycles, for many schedules at once.

A kernel is as slow as its scarcest resource: main memory, the path to the cache, instruction
issue, on-chip memory, or the latency of a block that too few others overlap. The prediction is a
smooth maximum of the five. The rates, in rates.json, were fitted to timings on an H100 by
tools/fit_rates.py; other devices differ by their Limits alone.
"""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from fusefft.model.limits import Limits
from fusefft.model.operations import Dim, Shape
from fusefft.model.schedule import EARLY_LOAD_BYTES, RESERVED_BYTES, TICKET_BYTES, LineGroup
from fusefft.planning.gpu.workload import Access, Sharing, Workload

Array = Any
"""A NumPy array with an entry for each schedule, or a number that holds for all."""

_MOST_REGISTERS = 255
_MOST_BLOCKS = 16
_MOST_VALUES = 64
"""In one thread and step. More compile slowly, so they are a last resort."""


@dataclass(frozen=True)
class Rates:
    """Bytes and cycles are for one core; a `*_run` is a run's bytes at which its cost doubles."""

    memory_bytes: float
    cache_bytes: float
    core_load_bytes: float
    core_store_bytes: float
    load_run: float
    store_run: float
    short_run: float
    cache_load_run: float
    cache_store_run: float
    misaligned: float
    instruction: float
    double: float
    point_instructions: float
    wavefront: float
    conflict: float
    lookup: float
    request: float
    latency: float
    barrier: float
    serial_instruction: float
    overlap: float
    spill: float
    cluster_latency: float
    remote_bytes: float
    cluster_loss: float
    ticket: float
    queue_cache: float
    launch: float
    sharpness: float
    base_registers: float
    value_registers: float
    held_registers: float
    fused_registers: float


@cache
def fitted_rates() -> Rates:
    return Rates(**json.loads(files(__package__).joinpath("rates.json").read_text()))


class Demand(NamedTuple):
    """The cycles for which a whole pass needs each resource."""

    loads: Array
    stores: Array
    cache: Array
    issue: Array
    on_chip: Array
    latency: Array

    def time(self, rates: Rates) -> Array:
        parts = (self.loads + self.stores, *self[2:])
        return sum(part**rates.sharpness for part in parts) ** (1 / rates.sharpness) + rates.launch


@dataclass(frozen=True)
class Trial:
    """Schedules that share a staging, and all but the last group's width.

    Attributes:
        lines: The extents that `groups` cut; for a pass in a queue, those of one item.
        repeats: The items of a queue.
        blocks: None for as many as fit.
    """

    work: Workload
    lines: Shape
    groups: Sequence[LineGroup]
    last_width: Array
    threads: Array
    width: int = 1
    sharing: Sharing | None = None
    cluster: int = 1
    blocks: Array | None = None
    repeats: int = 1

    @property
    def widths(self) -> list[Array]:
        return [*(group.width for group in self.groups[:-1]), self.last_width]


class Estimate(NamedTuple):
    demand: Demand
    blocks: Array
    fits: Array
    tiles: Array


def estimate(trial: Trial, limits: Limits, rates: Rates, in_queue: bool = False) -> Estimate:
    work, threads, lanes = trial.work, trial.threads, limits.subgroup
    tile_lines = math.prod(trial.widths)
    tiles = math.prod(
        np.ceil(math.prod(trial.lines[dim] for dim in group.dims) / width)
        for group, width in zip(trial.groups, trial.widths, strict=True)
    )
    share = tile_lines / trial.cluster
    load, store = _runs(trial, work.load, True), _runs(trial, work.store, False)
    loaded, stored = work.load.line_bytes * share, work.store.line_bytes * share

    words, is_double = work.value_bytes / 4, work.value_bytes > 8
    issue = on_chip = serial = registers = longest = 0.0
    for number, step in enumerate(work.steps):
        is_first, is_last = number == 0, number == len(work.steps) - 1
        together = trial.width if is_first or is_last else 1
        rounds = np.ceil(step.points * share / (threads * together)) * together
        warps = np.ceil(step.points * share / lanes) * lanes / 32
        instructions = step.arithmetic * (rates.double if is_double else 1) + step.bookkeeping
        instructions += step.lookups + 2 * step.values + rates.point_instructions
        accesses = (2 - is_first - is_last) * step.values
        accesses *= 1 + rates.conflict * bool(step.values & (step.values - 1))
        step_on_chip = warps * words * rates.wavefront * (accesses + step.lookups * rates.lookup)
        if is_first:
            early = np.minimum(rounds * step.values * words, EARLY_LOAD_BYTES / 4)
            batches = np.ceil(rounds * step.values * words / np.maximum(early, step.values * words))
        held = early if is_first else rounds * step.values * words * step.holds_all
        working = (
            step.values * words * rates.value_registers + rates.fused_registers * step.is_fused
        )
        registers = np.maximum(registers, np.maximum(working, held * rates.held_registers))
        step_issue = warps * instructions * rates.instruction
        serial = (
            serial
            + rates.barrier
            + np.maximum(
                (step_issue + step_on_chip) * rates.overlap,
                rounds * instructions * rates.serial_instruction,
            )
        )
        issue, on_chip = issue + step_issue, on_chip + step_on_chip
        longest = np.maximum(longest, rounds * step.values)
    on_chip = on_chip + rates.request * (loaded / load.request + stored / store.request)

    registers = registers + rates.base_registers
    shared = work.tile_bytes * share + TICKET_BYTES * in_queue
    blocks = trial.blocks
    if blocks is None:
        blocks = np.minimum(
            limits.core_registers // (np.ceil(registers / 8 - 0.3) * 8 * threads), _MOST_BLOCKS
        )
        blocks = np.minimum(blocks, limits.core_threads // threads)
        blocks = np.minimum(blocks, limits.core_tile_bytes // (shared * 1.04 + RESERVED_BYTES))
        blocks = np.maximum(blocks, 1)
    allotted = np.ceil(threads * blocks / (4 * lanes)) * 4 * lanes  # by quarters of a core
    spilled = np.maximum(
        registers - np.minimum(limits.core_registers // allotted // 8 * 8, _MOST_REGISTERS), 0
    )
    on_chip = on_chip + rates.spill * spilled * len(work.steps) * threads / 16
    fits = (shared <= limits.tile_bytes) & (
        threads * blocks <= max(limits.core_threads, limits.block_threads)
    )
    fits = fits & ((blocks == 1) | ((shared + RESERVED_BYTES) * blocks <= limits.core_tile_bytes))

    latency = serial + rates.latency * batches + rates.ticket * in_queue
    latency = latency + loaded / rates.core_load_bytes + stored / rates.core_store_bytes
    latency = latency * np.maximum(longest / _MOST_VALUES, 1) ** 2
    cached = loaded * (1 + rates.cache_load_run / load.lanes + rates.misaligned * load.waste)
    cached = cached + stored * (
        1 + rates.cache_store_run / store.lanes + rates.misaligned * store.waste
    )
    cores = limits.cores * (1 - rates.cluster_loss * (trial.cluster - 1))
    if trial.sharing:
        is_both_ways = trial.sharing.at_load is not None and trial.sharing.at_store is not None
        remote = shared * (1 - 1 / trial.cluster) * (1 + is_both_ways) / rates.remote_bytes
        on_chip, latency = on_chip + remote, latency + remote + rates.cluster_latency

    count = tiles * trial.cluster * trial.repeats
    turns = np.maximum(count / cores, 1)
    used = math.prod(trial.lines.values()) / (tiles * tile_lines)
    memory = count * used / limits.cores / rates.memory_bytes
    demand = Demand(
        memory * loaded * _slowdown(load.tile, rates.load_run, rates),
        memory * stored * _slowdown(store.tile, rates.store_run, rates),
        turns * used * cached / rates.cache_bytes,
        turns * issue,
        turns * on_chip,
        latency * (turns / blocks + (0 if in_queue else 1 - np.minimum(turns / blocks, 1) / 2)),
    )
    return Estimate(demand, blocks, fits, tiles)


def _slowdown(run: Array, half_speed: float, rates: Rates) -> Array:
    return 1 + (half_speed / run) ** 2 + rates.short_run / run


class _Runs(NamedTuple):
    """Contiguous bytes: across the threads, in a whole tile, and in one request to the cache."""

    lanes: Array
    tile: Array
    request: Array
    waste: Array


def _runs(trial: Trial, access: Access, is_load: bool) -> _Runs:
    holder = None
    if trial.sharing:
        holder = trial.sharing.at_load if is_load else trial.sharing.at_store
    dims: list[tuple[int, Dim, Array]] = [
        (access.strides[dim], dim, extent)
        for dim, extent in access.extents.items()
        if dim not in trial.lines and extent > 1
    ]
    for group, width in zip(trial.groups, trial.widths, strict=True):
        for dim in group.dims:
            dims.append((access.strides[dim], dim, np.minimum(width, trial.lines[dim])))
            width = np.maximum(width // trial.lines[dim], 1)
    dims = sorted((each for each in dims if each[0]), key=lambda each: each[0])

    def run_through(without: Dim | None) -> Array:
        run: Array = access.element_bytes
        goes_on = True
        for stride, dim, extent in dims:
            if dim == holder and trial.sharing:
                extent = trial.sharing.radix // trial.cluster
            is_first = stride == dims[0][0] and stride < 32  # small gaps waste what they waste
            goes_on = goes_on & ((extent == 1) | ((dim != without) & ((stride == run) | is_first)))
            run = np.where(goes_on & (extent > 1), stride * extent, run)
        return run

    lanes, tile = run_through(access.digit), run_through(None)
    bytes_a_request = min(128, 32 * access.element_bytes * trial.width)
    is_aligned = all(stride % 32 == 0 or stride < 32 for stride, _, _ in dims) & (lanes % 32 == 0)
    waste = np.where(is_aligned, 0, 24 / np.minimum(lanes, 256))
    return _Runs(lanes, tile, np.minimum(lanes, bytes_a_request), waste)
