"""Predicts a kernel's time, in cycles, for many schedules at once.

A kernel is as slow as its scarcest resource: main memory, the path to the cache, instruction
issue, on-chip memory, or the latency of a block that too few others overlap. The prediction is a
smooth maximum of the five. Devices differ by their Limits alone.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fusefft.model.limits import Limits
from fusefft.model.passes import Pass
from fusefft.model.schedule import CACHE_LINE, EARLY_LOAD_BYTES, RESERVED_BYTES
from fusefft.planning.gpu.grid import Array, ContiguousRuns, ScheduleGrid
from fusefft.planning.gpu.rates import Rates

_MOST_REGISTERS = 255
_MOST_BLOCKS = 16
_ROUNDING_BYTES = 128
"""A block's on-chip memory is rounded up by at most so much."""

_ADDRESS_REGISTERS = 6
"""What a point keeps from its loads to its stores, if no barrier parts them."""

_SCHEDULERS = 4
"""A core's registers are split evenly among these, and a subgroup lives in one."""

_NEAREST_INSTRUCTIONS, _CACHED_INSTRUCTIONS = 2048, 8192
"""Beyond these lengths a butterfly, and a whole kernel, outgrow a cache of instructions."""

_MOST_VALUES = 64
"""In one thread and step. More compile slowly, so they are a last resort."""


class Demand(NamedTuple):
    """Holds the cycles for which a whole pass needs each resource."""

    loads: Array
    stores: Array
    cache: Array
    issue: Array
    on_chip: Array
    latency: Array

    def time(self, rates: Rates) -> Array:
        parts = (self.loads + self.stores, *self[2:])
        return sum(part**rates.sharpness for part in parts) ** (1 / rates.sharpness) + rates.launch


class Estimate(NamedTuple):
    """Holds each schedule's demand, its blocks on a core, and whether it fits."""

    demand: Demand
    blocks: Array
    fits: Array


def least_time(pass_: Pass, limits: Limits, rates: Rates) -> float:
    """Return the time to move the source and the target, which no schedule beats."""
    moved = pass_.fetched_bytes + pass_.target.layout.nbytes
    return moved / limits.cores / rates.memory_bytes + rates.launch


def registers_needed(grid: ScheduleGrid, rates: Rates) -> Array:
    """Estimate the fewest registers with which the compiler does not spill."""
    words, needed = grid.work.value_bytes / 4, 0.0
    ends_remotely = grid.cluster_option is not None and grid.cluster_option.at_store is None
    for number, (step, rounds) in enumerate(zip(grid.work.steps, grid.rounds, strict=True)):
        together = grid.width if number in (0, len(grid.rounds) - 1) else 1
        own, turns = step.values * words * together, rounds / together
        working = own * (rates.value_registers + rates.prime_registers * step.is_prime)
        working = working + step.lookups * words * rates.lookup_registers
        working = working + own * rates.fused_registers * step.is_fused
        working = working + np.minimum(turns - 1, 3) * rates.round_registers
        is_remote_end = ends_remotely and number == len(grid.rounds) - 1
        waiting = (turns - 1) * own * (step.holds_all or is_remote_end)
        if number == 0:
            waiting = np.minimum(turns - 1, max(EARLY_LOAD_BYTES // 4 // own - 1, 0))
            waiting = waiting * (own + _ADDRESS_REGISTERS * (len(grid.rounds) == 1))
        needed = np.maximum(needed, working + waiting * rates.held_registers)
    return needed + rates.base_registers


def register_cap(threads: Array, blocks: Array, limits: Limits) -> Array:
    """Return the registers that a thread may use if so many blocks share a core."""
    subgroups = np.ceil(threads * blocks / (_SCHEDULERS * limits.subgroup))
    share = limits.core_registers // (subgroups * _SCHEDULERS * limits.subgroup)
    return np.minimum(share // 8 * 8, _MOST_REGISTERS)


def _blocks_that_fit(threads: Array, registers: Array, shared: Array, limits: Limits) -> Array:
    row = _SCHEDULERS * limits.subgroup
    by_registers = limits.core_registers // (np.ceil(registers / 8) * 8 * row) * row // threads
    padded = np.maximum(shared * 1.03, shared + _ROUNDING_BYTES)
    by_memory = limits.core_tile_bytes // (padded + RESERVED_BYTES)
    by_threads = np.minimum(limits.core_threads // threads, _MOST_BLOCKS)
    return np.maximum(np.minimum(np.minimum(by_registers, by_threads), by_memory), 1)


def _computing(grid: ScheduleGrid, limits: Limits, rates: Rates) -> tuple[Array, Array, Array]:
    """Return a block's cycles of instruction issue, of on-chip memory, and of both if alone."""
    work, lanes = grid.work, limits.subgroup
    words, last = work.value_bytes / 4, len(work.steps) - 1
    issue = on_chip = alone = longest = code = 0.0
    for number, (step, rounds) in enumerate(zip(work.steps, grid.rounds, strict=True)):
        warps = np.ceil(step.points * grid.share / lanes) * lanes / 32
        instructions = step.arithmetic * (rates.double if words > 2 else 1) + step.lookups
        instructions = instructions * max(1, step.arithmetic / _NEAREST_INSTRUCTIONS)
        instructions = instructions + (step.bookkeeping + 2 * step.values) * rates.bookkeeping
        instructions = instructions + rates.point_instructions * min(step.values, 3) / 3
        conflicts = 1 + rates.conflict * bool(step.values & (step.values - 1))
        accesses = ((number > 0) + (number < last)) * step.values * conflicts
        accesses = accesses + step.permutations * step.values * rates.permutation
        own_issue = warps * (instructions * rates.instruction)
        own_on_chip = warps * (words * rates.wavefront * (accesses + step.lookups * rates.lookup))
        serial = instructions * rates.serial_instruction + step.lookups * rates.serial_lookup
        own_alone = np.hypot((own_issue + own_on_chip) * rates.overlap, rounds * serial)
        issue, on_chip = issue + own_issue, on_chip + own_on_chip
        alone, longest = (
            alone + own_alone + rates.barrier,
            np.maximum(longest, rounds * step.values),
        )
        code = code + rounds * instructions
    fetching = 1 + rates.long_code * code / 4096 + (code / _CACHED_INSTRUCTIONS) ** 8
    return issue * fetching, on_chip, alone * fetching * np.maximum(longest / _MOST_VALUES, 1) ** 3


def _remote(grid: ScheduleGrid, rates: Rates) -> Array:
    """Return the cycles in which a block's data crosses to and from the rest of its cluster."""
    if grid.cluster_option is None:
        return 0.0
    crossing = grid.work.tile_bytes * grid.share * (1 - 1 / grid.cluster)
    first, last = grid.cluster_option.at_load is None, grid.cluster_option.at_store is None
    storing = (1 + first * rates.remote_run / grid.load_runs.lanes) / rates.remote_store_bytes
    loading = (1 + last * rates.remote_run / grid.store_runs.lanes) / rates.remote_load_bytes
    return crossing * (storing * (first or not last) + loading * (last or not first))


def _in_memory(runs: ContiguousRuns, half_speed: float, ragged: float, rates: Rates) -> Array:
    """Return how much short or ragged runs slow main memory down.

    Even a plain copy nearly saturates the cache, so a sector asked for twice costs time.
    """
    short = rates.short_run + rates.split_sector * runs.splits_sectors
    repeated = ragged * runs.splits_sectors / np.maximum(runs.lanes, CACHE_LINE)
    return 1 + (half_speed / runs.tile) ** 2 + short / runs.tile + repeated


def _in_cache(runs: ContiguousRuns, run: float, split: float, rates: Rates) -> Array:
    extra = run + split * runs.splits_sectors + rates.split_line * runs.splits_lines
    return 1 + extra / np.minimum(runs.lanes, 2 * CACHE_LINE)


def estimate(grid: ScheduleGrid, limits: Limits, rates: Rates) -> Estimate:
    """Predict what each schedule of a grid demands of the device."""
    work, threads, is_queued = grid.work, grid.threads, grid.items is not None
    load, store = grid.load_runs, grid.store_runs
    loaded, stored = work.load.line_bytes * grid.share, work.store.line_bytes * grid.share

    registers = registers_needed(grid, rates)
    shared = work.tile_bytes * grid.share
    blocks = grid.blocks
    if blocks is None:
        blocks = _blocks_that_fit(threads, registers, shared, limits)
    is_crowded = (shared + RESERVED_BYTES + _ROUNDING_BYTES) * blocks > limits.core_tile_bytes
    is_crowded = is_crowded | (threads * blocks > limits.core_threads)
    fits = (shared <= limits.tile_bytes) & ((blocks == 1) | np.logical_not(is_crowded))

    issue, on_chip, alone = _computing(grid, limits, rates)
    for moved, runs, access in ((loaded, load, work.load), (stored, store, work.store)):
        widest = min(CACHE_LINE, 32 * access.element_bytes * grid.width)
        on_chip = on_chip + rates.request * moved / np.minimum(runs.lanes, widest)
    spilled = np.maximum(registers - register_cap(threads, blocks, limits), 0)
    detours = rates.spill * spilled * len(work.steps) * threads / 16 + _remote(grid, rates)

    # The first level of cache is what on-chip memory leaves, and loads under way wait in it.
    filled = np.minimum(shared * blocks / max(limits.core_tile_bytes, limits.tile_bytes), 1)
    crowding = filled**rates.crowded_sharpness
    first_bytes = grid.rounds[0] * work.steps[0].values * work.value_bytes
    waits = np.minimum(np.ceil(first_bytes / EARLY_LOAD_BYTES), grid.rounds[0])
    latency = alone + detours + rates.latency * waits + rates.queue_latency * is_queued
    latency = latency + loaded / rates.core_load_bytes + stored / rates.core_store_bytes
    latency = latency + rates.cluster_latency * np.log2(grid.cluster)
    latency = latency * (1 + rates.crowded_latency * crowding)
    cached = loaded * _in_cache(load, rates.cache_load_run, rates.split_load, rates)
    cached = cached + stored * _in_cache(store, rates.cache_store_run, rates.split_store, rates)
    cached = cached + work.table_bytes * grid.share * rates.table_traffic
    across = np.minimum(grid.last_width * work.value_bytes, CACHE_LINE)
    cached = cached + work.crosswise_bytes * grid.share * rates.crosswise_run / across
    cached = cached * (1 + rates.crowded_traffic * crowding)
    cached = cached + (loaded + stored) * rates.queue_traffic * is_queued

    count = grid.tiles * grid.cluster * (grid.items or 1)
    # A cluster must find room on neighbouring cores, which come in groups of about sixteen.
    stranded = rates.cluster_loss + rates.odd_cluster_loss * (16 % grid.cluster != 0)
    turns = np.maximum(count / limits.cores * (1 + stranded * (grid.cluster - 1) / blocks), 1)
    used = math.prod(grid.lines.values()) / (grid.tiles * grid.cluster * grid.share)
    memory = count * used / limits.cores / rates.memory_bytes
    waves, fetched = turns / blocks, work.fetched_bytes * grid.share
    delay = _in_memory(load, rates.load_run, rates.ragged_load, rates) - 1
    demand = Demand(
        memory * (fetched + np.minimum(fetched, loaded) * delay),
        memory * stored * _in_memory(store, rates.store_run, rates.ragged_store, rates),
        turns * used * cached / rates.cache_bytes,
        turns * issue,
        turns * (on_chip + detours),
        latency * (waves if is_queued else np.maximum(waves + 0.5, 1)),
    )
    idle = 1 - work.steps[0].points * grid.share / (grid.rounds[0] * threads)
    slowness = 1 + rates.neighbours * (grid.width > 1) + rates.idle * idle**2
    return Estimate(Demand(*(part * slowness for part in demand)), blocks, fits)
