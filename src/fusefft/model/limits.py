"""Describes hardware as numbers, so that any device's plan can be made and tested anywhere."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Says what the planner and the generators may assume of a device.

    Attributes:
        tile_bytes: The on-chip memory one block may use; on a CPU, the cache one thread may fill.
        block_threads: The most threads in a block; 1 on a CPU.
        vector_bytes: The width of a CPU's vector registers; 0 on a device that runs blocks.
        subgroup: The threads that run in step: a warp, or a wave.
        shuffles: Whether a subgroup's threads can read each other's registers.
        cores: Multiprocessors, compute units or CPU cores.
        core_tile_bytes, core_threads, core_registers: What the blocks on one core share. Registers
            are 32 bits wide.
        cluster: The most blocks that can reach each other's on-chip memory.
        cache_bytes: The last level of cache.
        blocks_can_wait: Whether a block may wait for one with a lower number: blocks start in
            order, and one that has started is sure to go on.
        prefetches: Whether it pays to ask the cache for a later block's tile.
        largest_buffer: The bytes of the largest single allocation.
        largest_grid: The most blocks in one launch.
        fp64: Whether there is double precision.
    """

    tile_bytes: int
    block_threads: int
    vector_bytes: int = 0
    subgroup: int = 32
    shuffles: bool = False
    cores: int = 1
    core_tile_bytes: int = 0
    core_threads: int = 2048
    core_registers: int = 65536
    cluster: int = 1
    cache_bytes: int = 0
    blocks_can_wait: bool = False
    prefetches: bool = False
    largest_buffer: int = 2**62
    largest_grid: int = 2**31 - 1
    fp64: bool = True

    @property
    def is_cpu(self) -> bool:
        return self.vector_bytes > 0
