"""Check the library's results on this machine, against a reference in higher precision."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from fusefft.checks.errors import WrongCallError
from fusefft.checks.installed import is_installed
from fusefft.checks.kinds import TransformKind
from fusefft.checks.verify import runner, suite, trial
from fusefft.checks.verify.programs import ProgramSpec
from fusefft.cli import common, problem_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--level", choices=suite.LEVELS, help="default: smoke")
    add("--family", choices=suite.NAMES, nargs="+", action="extend", help="default: all")
    add("--seed", type=common.integer_from(0), default=0, help="of the cases and of their input")
    add("--reference", choices=trial.REFERENCES, default="numpy")
    add("--compare", action="store_true", help="measure an installed peer's errors too")
    add("--plot", type=common.chart_path, metavar="FILE.png", help="draw error against length")
    common.add_jobs(parser)
    common.add_json(parser)
    problem_flags.add_arguments(parser, list(TransformKind), takes_any_token=True)


def _suite(arguments: argparse.Namespace) -> list[suite.Case]:
    families = arguments.family or suite.NAMES
    cases = suite.cases(arguments.level or "smoke", families, arguments.seed)
    if arguments.precision:
        cases = [case for case in cases if case.precision == arguments.precision]
    if arguments.transformType is not None:
        cases = [case for case in cases if getattr(case, "kind", None) is arguments.transformType]
    if not cases:
        raise WrongCallError("no case of this level matches")
    return cases


def _described(arguments: argparse.Namespace) -> suite.Case | None:
    if (arguments.token or "").startswith("fused_"):
        problem_flags.refuse_beside_token(arguments, "scalefactor")
        return ProgramSpec.parse(arguments.token)
    return problem_flags.described(arguments, filters=("precision", "transformType"))


def _cells(figures: dict[str, Any]) -> list[str]:
    return [
        "not finite" if figure is None else format(figure, ".3g" * isinstance(figure, float))
        for figure in figures.values()
    ]


def _print_summary(summary: dict[str, Any]) -> None:
    header = ["precision", "cases", "max l-inf epsilon", "max L2 error", "max share of the gate"]
    blank = {"cases": "", "max_linf_epsilon": ""}
    rows = [[name, *_cells(blank | figures)] for name, figures in summary["precisions"].items()]
    common.print_table([header, *rows])
    header = ["precision", "peer", "cases", "our median", "its median", "its max", "over the gate"]
    common.print_table([header, *map(_cells, summary["peers"])])
    print(
        "{device} ({model}): {passed} passed, {skipped} skipped, {failed} failed".format(**summary)
    )


def run(arguments: argparse.Namespace) -> int:
    if one := _described(arguments):
        common.refuse_beside(arguments, dict.fromkeys(["level", "family"]), "one transform")
    package = trial.REFERENCES[arguments.reference].partition(".")[0]
    if not is_installed(package):
        raise WrongCallError(f"--reference {arguments.reference} needs the package {package}")
    cases: Sequence[suite.Case] = [one] if one else _suite(arguments)
    device, outcomes = common.chosen_device(arguments), []
    options = trial.VerifyOptions(arguments.seed, arguments.reference, arguments.compare)
    workers = 0 if one and arguments.jobs is None else arguments.jobs
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        results = runner.run(cases, device, options, workers)
        for outcome in bar.track(results, len(cases), description=f"verifying {device}"):
            outcomes.append(outcome)
            if outcome.status != runner.PASSED and not arguments.json:
                command = runner.repeating_command(outcome.case, device, arguments.seed)
                print(f"{outcome.status.upper()}: {outcome.reason}\n  {command}", flush=True)
    places = {case: place for place, case in enumerate(cases)}
    outcomes.sort(key=lambda outcome: places[outcome.case])
    summary = runner.summary(outcomes, device, arguments.seed)
    if arguments.json:
        common.print_json(summary)
    else:
        _print_summary(summary)
    if arguments.plot:
        runner.draw(outcomes, device.model, arguments.plot)
    if not (summary[runner.PASSED] or summary[runner.FAILED]):
        print("fusefft verify: nothing was checked, as every case was skipped", file=sys.stderr)
    return 0 if summary[runner.PASSED] and not summary[runner.FAILED] else 1
