"""Refuses a call that cannot fit in its device's memory, before anything is compiled for it."""

from __future__ import annotations

from typing import cast

from fusefft.arrays.operands import imported_libraries
from fusefft.jit.cache import CALLS
from fusefft.runtime.device import Device
from fusefft.runtime.driver import DriverDevice

_SMALL = 8 << 20
"""Bytes. Asking what is free would take longer than a call that needs less."""


def check_memory(device: Device, needed: int, largest: int = 0) -> None:
    """Raise MemoryError unless `needed` bytes fit, of which one buffer takes `largest`.

    The cache is emptied if that makes room. The device also learns here of the libraries' pools.
    """
    if device.dialect in ("cuda", "hip"):
        pools = [library.pool(device) for library in imported_libraries().values()]
        cast(DriverDevice, device).pools = [pool for pool in pools if pool is not None]
    if largest > device.limits.largest_buffer:
        raise MemoryError(
            f"{out_of_memory(device, needed)}; one buffer takes {largest} bytes, "
            f"and the device allows {device.limits.largest_buffer}"
        )
    if needed > _SMALL and needed > (free := device.free_bytes()):
        if needed <= free + CALLS.table_bytes:
            CALLS.drop()
        if needed > device.free_bytes():
            raise out_of_memory(device, needed)


def out_of_memory(device: Device, needed: int) -> MemoryError:
    return MemoryError(
        f"this transform needs {needed} bytes on {device}, and {device.free_bytes()} are free"
    )
