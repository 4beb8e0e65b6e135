"""Lists the devices to examine. A worker asks each driver, since even starting one can hang."""

from __future__ import annotations

from dataclasses import dataclass, field

from fusefft.checks import processes
from fusefft.checks.errors import WrongCallError
from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import discovery
from fusefft.runtime.device import BrokenDriverError, Device


@dataclass(frozen=True)
class DeviceDescription:
    """A device's description. `facts` are its driver and its compiler, for people to read."""

    name: str
    model: str
    facts: dict[str, str]
    limits: Limits


@dataclass
class Survey:
    """The devices found, why each `absent` back end has none, and the drivers that are `broken`."""

    devices: list[DeviceDescription] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)


def _facts(device: Device) -> dict[str, str]:
    try:
        return device.facts()
    except RuntimeError as error:
        return {"compiler": str(error)}


def _describe(device: Device) -> DeviceDescription:
    return DeviceDescription(str(device), device.model, _facts(device), device.limits)


def _of_back_end(back_end: str, host: Device) -> Survey:
    survey = Survey()
    try:
        found = discovery.devices_of(back_end)
        survey.devices = [_describe(each) for each in found if not discovery.is_simulator(each)]
    except BrokenDriverError as error:
        survey.broken.append(f"{back_end}: {error}")
    except DeviceError as error:
        survey.absent[back_end] = str(error)
    if back_end == "opencl":
        survey.broken += discovery.broken_platforms()
    return survey


def _of_name(name: str, host: Device) -> Survey:
    try:
        return Survey([_describe(discovery.find(name))])
    except DeviceError as error:
        back_end = name.partition(":")[0]
        broken = _of_back_end(back_end, host).broken if back_end in discovery.BACK_ENDS else []
        return Survey(broken=broken) if broken else Survey(absent={name: str(error)})


def take(name: str | None, workers: int, timeout: float) -> Survey:
    """Describe the device with this name, or with None every device."""
    ask, questions = (_of_back_end, discovery.BACK_ENDS) if name is None else (_of_name, (name,))
    whole = Survey()
    for question, part in processes.run_each(ask, questions, "cpu", workers, timeout=timeout):
        if isinstance(part, processes.Failure):
            part = Survey(broken=[f"{question}: {part.message}"])
        whole.devices += part.devices
        whole.absent |= part.absent
        whole.broken += part.broken
    if name is not None and whole.absent:
        raise WrongCallError(whole.absent[name])
    return whole
