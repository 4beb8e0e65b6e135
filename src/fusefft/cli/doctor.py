"""Test each device's memory, its steadiness and its compiler, and say which is at fault."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from fusefft.checks.doctor import diagnosis
from fusefft.checks.doctor.diagnosis import Examination, Verdict
from fusefft.cli import common
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

_DEFAULTS = Examination()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--repeats", type=common.at_least(2), default=_DEFAULTS.repeats, help="runs of each test")
    add(
        "--mebibytes",
        type=common.at_least(1),
        default=_DEFAULTS.memory_bytes >> 20,
        help="of memory to test",
    )
    add(
        "--side",
        type=int,
        choices=[1 << bits for bits in range(6, 14)],
        default=_DEFAULTS.side,
        help="of the 2-D transforms",
    )
    add("--in-process", action="store_true", help="start no process a device, as for a debugger")
    common.add_json(parser)


def _report(device: Device, arguments: argparse.Namespace) -> dict[str, Any]:
    examination = Examination(arguments.repeats, arguments.mebibytes << 20, arguments.side)
    findings = diagnosis.examine(device, examination, isolated=not arguments.in_process)
    verdict = diagnosis.verdict(findings)
    return {
        "name": str(device),
        "model": device.model,
        "facts": diagnosis.facts(device),
        "limits": dataclasses.asdict(device.limits),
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
        print(f"  {test['test']:18}{'FAILED: ' + test['detail'] if test['detail'] else 'passed'}")
    print(f"  {'verdict':18}{report['verdict']}\n", flush=True)


def run(arguments: argparse.Namespace) -> int:
    broken: list[str] = []
    if arguments.device is None:
        found, absent = discovery.survey()
        found = [device for device in found if not discovery.is_simulator(device)]
        broken = discovery.broken_platforms()
    else:
        found, absent = [discovery.find(arguments.device)], {}
    reports = []
    for device in found:
        reports.append(_report(device, arguments))
        if not arguments.json:
            _print(reports[-1])
    healthy = [report["name"] for report in reports if report["healthy"]]
    if arguments.json:
        common.print_json({"devices": reports, "absent": absent, "broken_platforms": broken})
    else:
        for line in broken + [f"no {back_end}: {reason}" for back_end, reason in absent.items()]:
            print(line)
        print(f"healthy: {', '.join(healthy) or 'none'}")
    return 0 if len(healthy) == len(reports) and not broken else 1
