"""Chooses the device for a call, and checks that its arrays and its scratch fit there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, cast

from fusefft.arrays.library import ArraySpec, device_name
from fusefft.arrays.operands import imported_libraries
from fusefft.jit.cache import CALLS
from fusefft.jit.environment import host_device
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.runtime import discovery
from fusefft.runtime.device import Device
from fusefft.runtime.driver import DriverDevice

WORKSPACE_OVERLAP = "workspace overlaps an input, a parameter or out"

_SMALL = 8 << 20
"""Bytes. Asking what is free would take longer than a call that needs less."""


def choose_device(lead: ArraySpec, arrays: Mapping[str, ArraySpec], wanted: Any) -> Device:
    """Choose where to compute. Only arrays on the host are ever copied to get there.

    Args:
        lead: The input whose device counts, if it is on one.
        arrays: All that the call uses, by their names in errors.
        wanted: The user's `device=`.
    """
    if lead.device is not None:
        device = lead.device
        check_not_moved("the input", device, wanted, discovery.find)
    else:
        device = discovery.find(host_device() if wanted is None else wanted)
        # Arrays in the user's own OpenCL context are on that device too, and say which context.
        others = [spec.device for spec in arrays.values() if spec.device is not None]
        device = next((other for other in others if str(other) == str(device)), device)
    for label, spec in arrays.items():
        if spec.device is not None and spec.device is not device:
            raise misplaced(label, spec, device)
    return device


def misplaced(label: str, spec: ArraySpec, device: Device) -> ValueError:
    context = " in another context" if str(spec.device) == str(device) else ""
    return ValueError(
        f"{label} lies on another device, {device_name(spec.device)}{context}, "
        f"but the transform runs on {device}"
    )


def check_not_moved(what: str, device: Device, wanted: Any, find: Callable[[Any], Device]) -> None:
    """Check that the user's `device=` can mean the device on which an array already lies."""
    loose_names = (None, device.dialect, "gpu" if discovery.is_gpu(device) else None)
    if wanted not in loose_names and str(find(wanted)) != str(device):
        raise ValueError(
            f"{what} lies on {device}, not on the device {wanted} that was asked for; "
            "only host arrays are copied to a device"
        )


def lies_on(spec: ArraySpec, device: Device) -> bool:
    return spec.device is (None if device.limits.is_cpu else device)


def check_workspace(spec: ArraySpec, device: Device) -> None:
    """Check the array that a user lends a plan as its workspace."""
    if not lies_on(spec, device):
        raise ValueError(f"workspace lies on {device_name(spec.device)}, but the plan on {device}")
    plane = spec.planes[0]
    if spec.is_wrapped or plane.low or plane.high != plane.nbytes or spec.overlaps_itself:
        raise ValueError("workspace must be one contiguous array")


def aligned_start(spec: ArraySpec, position: int, needed: int) -> int:
    """Count the bytes to the workspace's first aligned address, if `needed` more follow it."""
    skipped, nbytes = -position % WIDEST_ACCESS, spec.planes[0].high
    if nbytes < needed + skipped:
        reason = f", as it starts {skipped} short of an aligned address" if skipped else ""
        raise ValueError(
            f"workspace has {nbytes} bytes, but this call needs {needed + skipped}{reason}"
        )
    return skipped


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
