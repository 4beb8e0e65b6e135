"""Runs each probe several times, and reads the pattern of the failures."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from fusefft.checks import processes
from fusefft.checks.doctor import probes
from fusefft.runtime.device import Device


class Verdict(StrEnum):
    """The earlier ones explain the later: a barrier that is lost makes other results differ too."""

    BAD_MEMORY = "memory does not keep what is written: suspect the device"
    WRONG = "always wrong: suspect the compiler or this library"
    UNSTEADY = "differs from run to run: suspect the device"
    BROKEN = "cannot run: suspect the driver, the compiler or this library"
    HEALTHY = "healthy"


@dataclass(frozen=True)
class Examination:
    repeats: int = 8
    memory_bytes: int = 256 << 20
    side: int = 2048


@dataclass(frozen=True)
class Finding:
    test: str
    verdict: Verdict
    detail: str = ""


def _finding(name: str, prepare: Callable[[], probes.Probe], repeats: int) -> Finding:
    probe = prepare()
    readings = [probe() for _ in range(repeats)]
    faults = [reading.fault for reading in readings if reading.fault]
    versions = len({reading.digest for reading in readings})
    if name == "memory" and faults:
        return Finding(name, Verdict.BAD_MEMORY, faults[0])
    if versions > 1:
        detail = f"{repeats} runs gave {versions} different results"
        return Finding(name, Verdict.UNSTEADY, "; ".join([detail, *faults[:1]]))
    return Finding(name, Verdict.WRONG, faults[0]) if faults else Finding(name, Verdict.HEALTHY)


def _findings(examination: Examination, device: Device) -> list[Finding]:
    findings = []
    for name, prepare in probes.for_device(
        device, examination.memory_bytes, examination.side
    ).items():
        try:
            findings.append(_finding(name, prepare, examination.repeats))
        except (RuntimeError, MemoryError) as error:
            findings.append(Finding(name, Verdict.BROKEN, " ".join(str(error).split())))
    return findings


def examine(device: Device, examination: Examination, isolated: bool = True) -> list[Finding]:
    """Isolated, it runs in a process of its own, so that a driver's crash is only a finding."""
    ((_, result),) = processes.run_each(_findings, [examination], device, int(isolated))
    if isinstance(result, processes.Failure):
        return [Finding("all", Verdict.BROKEN, result.message)]
    return result


def verdict(findings: Sequence[Finding]) -> Verdict:
    return min((finding.verdict for finding in findings), key=list(Verdict).index)


def facts(device: Device) -> dict[str, str]:
    """The driver and the compiler."""
    if device.limits.is_cpu:
        import llvmlite.binding as llvm

        version = ".".join(map(str, llvm.llvm_version_info))
        return {"driver": platform.platform(), "compiler": f"LLVM {version}"}
    try:
        return dict(device.facts())  # type: ignore[attr-defined]
    except RuntimeError as error:
        return {"compiler": str(error)}
