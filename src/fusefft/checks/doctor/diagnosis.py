"""Runs each probe several times, and reads the pattern of the failures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum

from fusefft.checks import processes
from fusefft.checks.doctor import probes
from fusefft.checks.doctor.probes import ProbeResult
from fusefft.checks.doctor.survey import DeviceDescription
from fusefft.checks.processes import Failure
from fusefft.runtime.device import Device, WrongResultError


class Verdict(StrEnum):
    """What the failures point to. An earlier verdict explains the later ones, and so counts."""

    BAD_MEMORY = "memory does not keep what is written: suspect the device"
    WRONG = "always wrong: suspect the compiler or this library"
    UNSTEADY = "differs from run to run: suspect the device"
    HUNG = "does not answer: suspect the driver or the device"
    BROKEN = "cannot run: suspect the driver, the compiler or this library"
    HEALTHY = "healthy"


@dataclass(frozen=True)
class DoctorOptions:
    """How hard to test. `timeout` is in seconds, for one run of one test with its compiling."""

    repeats: int = 8
    memory_bytes: int = 256 << 20
    side: int = 2048
    timeout: int = 120


@dataclass(frozen=True)
class Finding:
    test: str
    verdict: Verdict
    detail: str = ""


class _ProbeRunner:
    """Runs a test once, by its name. It keeps that test prepared, or its failure to prepare."""

    def __init__(self, options: DoctorOptions) -> None:
        self._options = options
        self._prepared: dict[str, probes.Probe | Exception] = {}

    def __call__(self, test: str, device: Device) -> ProbeResult:
        if test not in self._prepared:
            self._prepared.clear()  # which frees the last test's memory
            sizes = self._options.memory_bytes, self._options.side
            try:
                self._prepared[test] = probes.probes_for(device.limits, *sizes)[test](device)
            except (RuntimeError, MemoryError) as error:
                self._prepared[test] = error
        probe = self._prepared[test]
        try:
            if isinstance(probe, Exception):
                raise probe
            return probe()
        except WrongResultError as error:
            return ProbeResult(b"wrong", error.fault)


def _finding(test: str, runs: Sequence[ProbeResult | Failure]) -> Finding:
    results = [run for run in runs if isinstance(run, ProbeResult)]
    failures = [run for run in runs if isinstance(run, Failure)]
    faults = [result.fault for result in results if result.fault]
    versions = len({result.digest for result in results})
    if test == "memory" and faults:
        return Finding(test, Verdict.BAD_MEMORY, faults[0])
    if versions > 1:
        detail = f"{len(results)} runs gave {versions} different results"
        return Finding(test, Verdict.UNSTEADY, "; ".join([detail, *faults[:1]]))
    if failures:
        last = failures[-1]
        return Finding(test, Verdict.HUNG if last.timed_out else Verdict.BROKEN, last.message)
    if faults:
        return Finding(test, Verdict.WRONG, faults[0])
    return Finding(test, Verdict.HEALTHY, results[0].note)


def examine(described: DeviceDescription, options: DoctorOptions, workers: int) -> list[Finding]:
    """Run every test on a device. In a worker, a crash is only a finding, and a hang the last."""
    tests = probes.probes_for(described.limits, options.memory_bytes, options.side)
    cases = [test for test in tests for _ in range(options.repeats)]
    results = processes.run_each(
        _ProbeRunner(options), cases, described.name, workers, timeout=options.timeout
    )
    runs: dict[str, list[ProbeResult | Failure]] = defaultdict(list)
    with closing(results):
        for test, result in results:
            runs[test].append(result)
            if isinstance(result, Failure) and result.timed_out:
                break
    return [_finding(test, each) for test, each in runs.items()]


def verdict(findings: Sequence[Finding]) -> Verdict:
    return min((finding.verdict for finding in findings), key=list(Verdict).index)
