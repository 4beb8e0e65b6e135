"""Holds the cost model's constants, which tools/fit_rates.py fits to timings on an H100."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class Rates:
    """Holds the constants of the cost model.

    Cycles and bytes a cycle are for one core. A `*_run` is in bytes: shorter runs cost more.
    """

    # Main memory and the cache
    memory_bytes: float
    load_run: float
    store_run: float
    short_run: float
    split_sector: float
    ragged_load: float
    ragged_store: float
    cache_bytes: float
    cache_load_run: float
    cache_store_run: float
    split_load: float
    split_store: float
    split_line: float
    table_traffic: float
    crosswise_run: float
    crowded_traffic: float
    crowded_sharpness: float
    # Instructions and on-chip memory
    instruction: float
    double: float
    bookkeeping: float
    point_instructions: float
    long_code: float
    wavefront: float
    conflict: float
    permutation: float
    lookup: float
    request: float
    spill: float
    # One block's latency
    latency: float
    core_load_bytes: float
    core_store_bytes: float
    barrier: float
    serial_instruction: float
    serial_lookup: float
    overlap: float
    crowded_latency: float
    # Clusters
    cluster_latency: float
    remote_load_bytes: float
    remote_store_bytes: float
    remote_run: float
    cluster_loss: float
    odd_cluster_loss: float
    # Queues
    queue_latency: float
    queue_cache: float
    queue_share: float
    queue_sharpness: float
    queue_lead: float
    queue_stall: float
    queue_traffic: float
    ring: float
    ring_stall: float
    queue_part: float
    # The whole
    neighbours: float
    idle: float
    launch: float
    sharpness: float
    # Registers
    base_registers: float
    value_registers: float
    prime_registers: float
    lookup_registers: float
    held_registers: float
    fused_registers: float
    round_registers: float


@cache
def fitted_rates() -> Rates:
    return Rates(**json.loads(files(__package__).joinpath("rates.json").read_text()))
