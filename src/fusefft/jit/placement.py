"""Chooses the device for a call, and checks that its arrays can be used there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fusefft.arrays.library import ArraySpec, device_name
from fusefft.jit.environment import host_device
from fusefft.runtime import discovery
from fusefft.runtime.device import Device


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
