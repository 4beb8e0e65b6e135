"""Runs each probe several times, and reads the pattern of the failures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum

from fusefft.checks import processes
from fusefft.checks.doctor import probes
from fusefft.checks.doctor.probes import Reading
from fusefft.checks.doctor.survey import Patient
from fusefft.checks.processes import Failure
from fusefft.runtime.device import Device


class Verdict(StrEnum):
    """The earlier ones explain the later: a barrier that is lost makes other results differ too."""

    BAD_MEMORY = "memory does not keep what is written: suspect the device"
    WRONG = "always wrong: suspect the compiler or this library"
    UNSTEADY = "differs from run to run: suspect the device"
    HUNG = "does not answer: suspect the driver or the device"
    BROKEN = "cannot run: suspect the driver, the compiler or this library"
    HEALTHY = "healthy"


@dataclass(frozen=True)
class Examination:
    """`timeout` is in seconds, for one run of one test with its compiling."""

    repeats: int = 8
    memory_bytes: int = 256 << 20
    side: int = 2048
    timeout: int = 120


@dataclass(frozen=True)
class Finding:
    test: str
    verdict: Verdict
    detail: str = ""


class _Prober:
    """Runs a test once, by its name. It keeps that test prepared, or its failure to prepare."""

    def __init__(self, examination: Examination) -> None:
        self._examination = examination
        self._prepared: dict[str, probes.Probe | Exception] = {}

    def __call__(self, test: str, device: Device) -> Reading:
        if test not in self._prepared:
            self._prepared.clear()  # which frees the last test's memory
            sizes = self._examination.memory_bytes, self._examination.side
            try:
                self._prepared[test] = probes.offered(device.limits, *sizes)[test](device)
            except (RuntimeError, MemoryError) as error:
                self._prepared[test] = error
        probe = self._prepared[test]
        if isinstance(probe, Exception):
            raise probe
        return probe()


def _finding(test: str, runs: Sequence[Reading | Failure]) -> Finding:
    readings = [run for run in runs if isinstance(run, Reading)]
    failures = [run for run in runs if isinstance(run, Failure)]
    faults = [reading.fault for reading in readings if reading.fault]
    versions = len({reading.digest for reading in readings})
    if test == "memory" and faults:
        return Finding(test, Verdict.BAD_MEMORY, faults[0])
    if versions > 1:
        detail = f"{len(readings)} runs gave {versions} different results"
        return Finding(test, Verdict.UNSTEADY, "; ".join([detail, *faults[:1]]))
    if failures:
        last = failures[-1]
        return Finding(test, Verdict.HUNG if last.timed_out else Verdict.BROKEN, last.message)
    return Finding(test, Verdict.WRONG, faults[0]) if faults else Finding(test, Verdict.HEALTHY)


def examine(patient: Patient, examination: Examination, workers: int) -> list[Finding]:
    """With one worker, a driver's crash is only a finding. So is a hang, which is the last."""
    tests = probes.offered(patient.limits, examination.memory_bytes, examination.side)
    cases = [test for test in tests for _ in range(examination.repeats)]
    results = processes.run_each(
        _Prober(examination), cases, patient.name, workers, timeout=examination.timeout
    )
    runs: dict[str, list[Reading | Failure]] = defaultdict(list)
    with closing(results):
        for test, result in results:
            runs[test].append(result)
            if isinstance(result, Failure) and result.timed_out:
                break
    return [_finding(test, each) for test, each in runs.items()]


def verdict(findings: Sequence[Finding]) -> Verdict:
    return min((finding.verdict for finding in findings), key=list(Verdict).index)
