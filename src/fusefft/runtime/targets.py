"""The limits of well-known devices, for planning and compiling where they are not present."""

from __future__ import annotations

from typing import NamedTuple

from fusefft.model.limits import Limits

KIB = 1 << 10
MIB = 1 << 20

HIP_LARGEST_GRID = (2**32 - 1) // 1024
"""A HIP launch counts its threads, not its blocks, in 32 bits."""


class AbsentDevice(NamedTuple):
    """All that planning needs of a device."""

    model: str
    dialect: str
    limits: Limits

    def __str__(self) -> str:
        return f"an absent {self.model}"


def _nvidia(
    capability: int, cores: int, core_kib: int, core_threads: int, cache_mib: int
) -> tuple[str, Limits]:
    # From sm_80 the driver keeps 1 KiB of each block's share. Before sm_70 there is no opt-in.
    tile_kib = core_kib - 1 if capability >= 80 else core_kib if capability >= 70 else 48
    return "cuda", Limits(
        tile_bytes=tile_kib * KIB,
        block_threads=1024,
        shuffles=True,
        cores=cores,
        core_tile_bytes=core_kib * KIB,
        core_threads=core_threads,
        cluster=8 if capability >= 90 else 1,
        cache_bytes=cache_mib * MIB,
        blocks_can_wait=capability >= 70,
        prefetches=capability >= 90,
    )


def _amd(cores: int, wave: int, core_registers: int, cache_mib: int) -> tuple[str, Limits]:
    return "hip", Limits(
        tile_bytes=64 * KIB,
        block_threads=1024,
        subgroup=wave,
        shuffles=True,
        cores=cores,
        core_tile_bytes=64 * KIB,
        core_registers=core_registers,
        cache_bytes=cache_mib * MIB,
        largest_grid=HIP_LARGEST_GRID,
    )


TARGETS: dict[str, tuple[str, Limits]] = {
    "sm_60": _nvidia(60, cores=56, core_kib=64, core_threads=2048, cache_mib=4),  # P100
    "sm_70": _nvidia(70, cores=80, core_kib=96, core_threads=2048, cache_mib=6),  # V100
    "sm_75": _nvidia(75, cores=40, core_kib=64, core_threads=1024, cache_mib=4),  # T4
    "sm_80": _nvidia(80, cores=108, core_kib=164, core_threads=2048, cache_mib=40),  # A100
    "sm_86": _nvidia(86, cores=82, core_kib=100, core_threads=1536, cache_mib=6),  # RTX 3090
    "sm_89": _nvidia(89, cores=128, core_kib=100, core_threads=1536, cache_mib=72),  # RTX 4090
    "sm_90": _nvidia(90, cores=132, core_kib=228, core_threads=2048, cache_mib=50),  # H100
    "gfx90a": _amd(cores=110, wave=64, core_registers=131072, cache_mib=8),  # half an MI250X
    "gfx942": _amd(cores=304, wave=64, core_registers=131072, cache_mib=4),  # MI300X
    "gfx1030": _amd(cores=80, wave=32, core_registers=65536, cache_mib=4),  # RX 6900 XT
    "gfx1100": _amd(cores=96, wave=32, core_registers=98304, cache_mib=6),  # RX 7900 XTX
    "opencl-small": (
        "opencl",
        Limits(
            tile_bytes=16 * KIB,
            block_threads=64,
            core_tile_bytes=16 * KIB,
            largest_buffer=128 * MIB,
            fp64=False,
        ),
    ),
}
"""By name, the dialect and the limits."""
