"""Finds devices by name. A back end is imported only when a name asks for it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any

from fusefft.errors import DeviceError
from fusefft.runtime.device import Device

_EXTRAS = {
    "cuda": "fusefft[cuda13] or fusefft[cuda12]",
    "hip": "fusefft[hip]",
    "opencl": "fusefft[opencl]",
}
BACK_ENDS = ("cpu", *_EXTRAS)


def devices_of(back_end: str) -> Sequence[Device]:
    """List a back end's devices, or raise a DeviceError that says why it has none."""
    if back_end == "cpu":
        from fusefft.runtime.cpu import cpu_device

        return [cpu_device()]
    try:
        module = import_module(f"fusefft.runtime.{back_end}")
    except ImportError as error:
        raise DeviceError(f"install {_EXTRAS[back_end]} ({error})") from error
    found: Sequence[Device] = getattr(module, f"{back_end}_devices")()
    if not found:
        raise DeviceError("its driver shows no device")
    return found


def survey() -> tuple[list[Device], dict[str, str]]:
    """List every device, and for each back end that has none, the reason."""
    found: list[Device] = []
    reasons = {}
    for back_end in BACK_ENDS:
        try:
            found += devices_of(back_end)
        except DeviceError as error:
            reasons[back_end] = str(error)
    return found, reasons


def devices() -> list[Device]:
    return survey()[0]


def broken_platforms() -> list[str]:
    """Describe each OpenCL platform that is installed but does not answer."""
    try:
        from fusefft.runtime import opencl

        return opencl.broken_platforms()
    except (ImportError, DeviceError):
        return []


def is_gpu(device: Device) -> bool:
    return getattr(device, "is_gpu", False)


def is_simulator(device: Device) -> bool:
    return getattr(device, "is_simulator", False)


def compiler_failure(device: Device) -> str:
    """Say why an OpenCL driver can compile nothing here, as an old one on a new processor."""
    return getattr(device, "compiler_failure", "")


def best() -> Device:
    """Return the first GPU whose driver works, or else the CPU."""
    gpu = _first_gpu()
    return gpu if gpu and not compiler_failure(gpu) else find("cpu")


def find(name: str | Device) -> Device:
    """Find the device that a user's `device=` means. A device stands for itself."""
    if isinstance(name, str):
        return _find(name)
    if not hasattr(name, "dialect"):
        raise TypeError(f'device must be a name such as "cuda:0", not {type(name).__name__}')
    return name


@lru_cache(maxsize=64)
def _find(name: str) -> Device:
    device = _first_gpu() if name == "gpu" else _match(name)
    if device is None:
        found, reasons = survey()
        present = ", ".join(f"{device} ({device.model})" for device in found)
        absent = "".join(f" No {back_end}: {reason}." for back_end, reason in reasons.items())
        raise DeviceError(f"no device matches {name!r}. There is {present}.{absent}")
    return device


def _present(back_end: str) -> Sequence[Any]:
    try:
        return devices_of(back_end) if back_end in BACK_ENDS else []
    except DeviceError:
        return []


def _first_gpu() -> Device | None:
    return _first_working(d for back_end in _EXTRAS for d in _present(back_end) if is_gpu(d))


def _first_working(candidates: Iterable[Device]) -> Device | None:
    """Pass over drivers that cannot compile. If none can, the first says why when it is used."""
    first = None
    for device in candidates:
        if not compiler_failure(device):
            return device
        first = first or device
    return first


def _match(name: str) -> Device | None:
    back_end, colon, text = name.partition(":")
    matches = sorted(_present(back_end), key=lambda d: (is_simulator(d), not is_gpu(d)))
    # Digits are a device's number, unless there are enough for a model's, as in "opencl:4090".
    if back_end == "opencl" and not re.fullmatch(r"\d\d?(\.\d+)?", text):
        matches = [device for device in matches if text.lower() in device.model.lower()]
    elif colon:
        matches = [device for device in matches if str(device) == name]
    return matches[0] if len(matches) == 1 else _first_working(matches)
