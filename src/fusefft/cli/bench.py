"""Time one transform, or suites of them, beside the other FFT libraries that are installed."""

from __future__ import annotations

import argparse
import dataclasses
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from fusefft import signal
from fusefft.checks import tokens
from fusefft.checks.benchmark import (
    cases,
    chart,
    jobs,
    loops,
    ranks,
    report,
    results,
    runner,
    training_steps,
)
from fusefft.checks.benchmark.comparison import OURS, TimingSettings
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TIMED
from fusefft.checks.transform import TransformSpec
from fusefft.cli import common, problem_flags
from fusefft.runtime.device import Device

_DEFAULTS = TimingSettings()

# Flags with their defaults, by what they are for.
_SUITE_FLAGS = dict.fromkeys(["suite", "cases", "family", "kind", "lengths", "mebibytes"])
_RANDOM_FLAGS = {"count": 50, "seed": 0}
_ON_ONE_DEVICE = {"compare": None, "effort": ["estimate"], "threads": 1, "cold": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(ntrial=_DEFAULTS.trials, milliseconds=round(_DEFAULTS.seconds * 1000))
    parser.set_defaults(**_RANDOM_FLAGS)
    add, count = parser.add_argument, common.integer_from(1, 2**31 - 1)
    either_way = argparse.BooleanOptionalAction
    add("--compare", action=either_way, help="add the peers (default in a suite)")
    add("--effort", choices=["estimate", "measure"], nargs="+", default=list(_DEFAULTS.efforts))
    add("-N", "--ntrial", type=count, help="timed samples of each library")
    add("--milliseconds", type=count, help="spent timing a case")
    add("--threads", type=count, default=_DEFAULTS.threads, help="of every library on the CPU")
    add("--output", type=common.output_path, metavar="FILE.csv", help="written case by case")
    add("--chart", type=common.chart_path, metavar="FILE.png", help="draw the speed-ups")
    common.add_json(parser)
    add = parser.add_argument_group("suites").add_argument
    add("--suite", choices=cases.suite_names(), nargs="+", action="extend")
    add("--cases", type=Path, metavar="FILE.csv", help="a suite of your own")
    add("--family", nargs="+", action="extend", help="only these; --precision filters too")
    add("--kind", nargs="+", action="extend", help="only these, such as c2c or r2c")
    add("--lengths", nargs="+", action="extend", help="only these, such as 4096 or 64x64")
    add("--mebibytes", type=count, help="resize each batch to so much input")
    add("--count", type=common.integer_from(1, 10**4), help="of the random suite's sizes")
    add("--seed", type=common.integer_from(0), help="of the random suite's sizes")
    add("--ranks", type=count, help="instead, time real 3-D transforms on so many MPI ranks")
    add("--cold", action="store_true", help="start from an empty kernel cache")
    about = "print results as Markdown, and run nothing"
    add("--report", type=Path, nargs="+", metavar="FILE.csv", help=about)
    common.add_jobs(parser)
    problem_flags.add_arguments(parser, TIMED)


def _suites(arguments: argparse.Namespace, device: Device) -> list[cases.Case]:
    nbytes = arguments.mebibytes and arguments.mebibytes << 20
    default = "cpu" if device.limits.is_cpu else "batched"
    chosen = cases.read(arguments.cases, nbytes) if arguments.cases else []
    for name in arguments.suite or ([] if arguments.cases else [default]):
        chosen += cases.suite(name, arguments.count, arguments.seed, nbytes, device.limits.is_cpu)
    families = sorted({case.family for case in chosen})
    if unknown := set(arguments.family or ()) - set(families):
        raise WrongCallError(f"there is no family {min(unknown)!r} among {', '.join(families)}")
    kinds = dict.fromkeys([*TIMED, *jobs.WORK, *loops.FULL, *cases.CHANGING, *signal.__all__])
    kinds |= dict.fromkeys(training_steps.KINDS)
    if unknown := set(arguments.kind or ()) - set(kinds):
        raise WrongCallError(f"there is no kind {min(unknown)!r} among {', '.join(kinds)}")
    chosen = [
        case
        for case in chosen
        if case.family in (arguments.family or families)
        and case.work.kind in (arguments.kind or [case.work.kind])
        and case.lengths in (arguments.lengths or [case.lengths])
        and arguments.precision in (None, case.work.precision)
        and (isinstance(case.work, TransformSpec) or jobs.can_run(case.work, device))
    ]
    if not chosen:
        raise WrongCallError(f"no case matches, of those that can run on {device}")
    return chosen


def _print_one(transform: TransformSpec, rows: Sequence[Measurement]) -> None:
    print(f"{tokens.spell(transform)}\n{rows[0].device}")
    common.print_table(report.library_table(rows))
    if transform != transform.packed and any(row.library != OURS for row in rows):
        print("The peers ran out of place, on packed arrays, with no scale and no callbacks.")
    for row in rows:
        if row.failure:
            print(f"{row.library} FAILED: {row.failure}")


def _print_report(rows: Sequence[Measurement]) -> None:
    parts = []
    for setting, own in report.by_setting(rows).items():
        tables = report.summary_table(own), report.cost_table(own), report.case_table(own)
        parts += [f"## {setting}", *map(report.markdown, tables)]
    print("\n\n".join(parts))


def _print_json(rows: Sequence[Measurement]) -> None:
    measurements = [
        {name: None if cell == math.inf else cell for name, cell in dataclasses.asdict(row).items()}
        for row in rows
    ]
    settings = report.by_setting(rows).values()
    summary = [dataclasses.asdict(each) for own in settings for each in report.summarise(own)]
    common.print_json({"measurements": measurements, "summary": summary})


def _started(
    arguments: argparse.Namespace, one: TransformSpec | None
) -> Iterable[list[Measurement]]:
    if arguments.ranks:
        return ranks.measure(arguments.ranks, ranks.POINTS, arguments.ntrial)
    device = common.chosen_device(arguments)
    chosen = [cases.Case("given", one)] if one else _suites(arguments, device)
    compare = not one if arguments.compare is None else arguments.compare
    if arguments.chart and not compare:
        raise WrongCallError("--chart draws the speed-ups over the peers, so it needs --compare")
    seconds = arguments.milliseconds / 1000
    efforts = tuple(sorted(set(arguments.effort)))
    settings = TimingSettings(efforts, compare, seconds, arguments.ntrial, arguments.threads)
    workers = arguments.jobs
    if one and workers is None and not arguments.cold:
        workers = 0
    return runner.run(chosen, device, settings, workers, arguments.cold)


def _measure(arguments: argparse.Namespace, one: TransformSpec | None) -> list[Measurement]:
    start = time.perf_counter()
    finished = _started(arguments, one)
    rows = []
    for case in results.written(arguments.output, finished) if arguments.output else finished:
        rows += case
        if not one and not arguments.json:
            print(report.line(case), flush=True)
    if one and not arguments.json:
        _print_one(one, rows)
        if arguments.compare and all(row.library == OURS for row in rows):
            print("No peer that is installed has this transform on this device.")
    elif not arguments.json:
        common.print_table(report.summary_table(rows))
        common.print_table(report.cost_table(rows))
        failed, taken = len(_failures(rows)), time.perf_counter() - start
        count = len({row.case for row in rows})
        print(f"{rows[0].device}: {count} cases in {taken:.0f} s; {failed} failed")
    return rows


def _failures(rows: Sequence[Measurement]) -> list[Measurement]:
    return [row for row in rows if row.failure and row.library == OURS]


def _check_together(arguments: argparse.Namespace, one: TransformSpec | None) -> None:
    own_cases = _SUITE_FLAGS | _RANDOM_FLAGS | dict.fromkeys(["precision", "length", "token"])
    if arguments.report:
        running = _ON_ONE_DEVICE | dict.fromkeys(["output", "ranks", "device", "jobs"])
        common.refuse_beside(arguments, own_cases | running, "--report, which runs nothing")
    elif arguments.ranks:
        flags = own_cases | _ON_ONE_DEVICE | ({} if arguments.device == "cpu" else {"device": None})
        common.refuse_beside(arguments, flags, "--ranks, which has its own cases, on the CPU")
    elif one:
        common.refuse_beside(arguments, _SUITE_FLAGS | _RANDOM_FLAGS, "one transform")
    elif not set(cases.RANDOM_SUITES) & set(arguments.suite or ()):
        common.refuse_beside(arguments, _RANDOM_FLAGS, "any suite but random, single and changing")
    if arguments.cold and arguments.jobs == 0:
        raise WrongCallError("--cold needs a process of its own, so it does not go with --jobs 0")


def run(arguments: argparse.Namespace) -> int:
    one = problem_flags.described(arguments, filters=("precision",))
    _check_together(arguments, one)
    if arguments.report:
        rows = [row for path in arguments.report for row in results.read(path)]
    else:
        rows = _measure(arguments, one)
    if arguments.json:
        _print_json(rows)
    elif arguments.report:
        _print_report(rows)
    if arguments.chart:
        chart.draw(rows, arguments.chart)
    return 1 if _failures(rows) and not arguments.report else 0
