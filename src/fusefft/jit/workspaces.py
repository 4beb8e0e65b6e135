"""Checks the array that a user lends a plan as its workspace."""

from __future__ import annotations

from fusefft.arrays.library import ArraySpec, device_name
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.runtime.device import Device

OVERLAP = "workspace overlaps an input, a parameter or out"


def lies_on(spec: ArraySpec, device: Device) -> bool:
    return spec.device is (None if device.limits.is_cpu else device)


def check_workspace(spec: ArraySpec, device: Device) -> None:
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
