"""Test each device's memory, its steadiness and its compiler, and say which is at fault."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from fusefft.checks.doctor import diagnosis, survey
from fusefft.checks.doctor.diagnosis import DoctorOptions, Verdict
from fusefft.checks.installed import own_version
from fusefft.cli import common
from fusefft.cli.common import integer_from

_DEFAULTS = DoctorOptions()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(**vars(_DEFAULTS), mebibytes=_DEFAULTS.memory_bytes >> 20)
    add = parser.add_argument
    add("--repeats", type=integer_from(2, 10**6), help="runs of each test")
    add("--mebibytes", type=integer_from(1), help="of memory to test")
    add("--side", type=int, choices=[1 << n for n in range(6, 14)], help="of the 2-D transforms")
    waiting = "for a driver to start, and for each run of a test"
    add("--timeout", type=integer_from(1, 10**6), metavar="SECONDS", help=waiting)
    add("--in-process", action="store_true", help="as for a debugger; then nothing times out")
    common.add_json(parser)


def _report(
    described: survey.DeviceDescription, options: DoctorOptions, workers: int
) -> dict[str, Any]:
    findings = diagnosis.examine(described, options, workers)
    verdict = diagnosis.verdict(findings)
    return {
        **dataclasses.asdict(described),
        "tests": list(map(dataclasses.asdict, findings)),
        "verdict": verdict,
        "healthy": verdict is Verdict.HEALTHY,
    }


def _print(report: dict[str, Any]) -> None:
    print(f"{report['name']}: {report['model']}")
    limits = ", ".join(f"{name} {value}" for name, value in report["limits"].items())
    for name, text in (report["facts"] | {"limits": limits}).items():
        print(f"  {name:18}{text}")
    for test in report["tests"]:
        status = "passed" if test["verdict"] is Verdict.HEALTHY else "FAILED"
        print(f"  {test['test']:18}{': '.join(filter(None, [status, test['detail']]))}")
    print(f"  {'verdict':18}{report['verdict']}\n", flush=True)


def run(arguments: argparse.Namespace) -> int:
    nbytes, workers = arguments.mebibytes << 20, 0 if arguments.in_process else 1
    options = DoctorOptions(arguments.repeats, nbytes, arguments.side, arguments.timeout)
    found, reports = survey.take(arguments.device, workers, arguments.timeout), []
    if not arguments.json:
        print(f"fusefft {own_version()}\n", flush=True)
    for described in found.devices:
        reports.append(_report(described, options, workers))
        if not arguments.json:
            _print(reports[-1])
    healthy = [report["name"] for report in reports if report["healthy"]]
    if arguments.json:
        others = {"absent": found.absent, "broken": found.broken}
        common.print_json({"version": own_version(), "devices": reports, **others})
    else:
        for back_end, reason in found.absent.items():
            print(f"no {back_end}: {reason}")
        for line in found.broken:
            print(f"BROKEN: {line}")
        print(f"healthy: {', '.join(healthy) or 'none'}")
    return 0 if 0 < len(healthy) == len(reports) and not found.broken else 1
