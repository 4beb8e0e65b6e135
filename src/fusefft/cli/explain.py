"""Show the passes of one transform, and its kernels, for a device or an absent target."""

from __future__ import annotations

import argparse

from fusefft.checks import tokens
from fusefft.checks.problems import problem_of
from fusefft.cli import common, problem_flags
from fusefft.engine import build
from fusefft.runtime.targets import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", action="store_true", help="print the kernels too")
    parser.add_argument("--target", choices=TARGETS, help="plan for this instead of a device")
    problem_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    transform = problem_flags.described(arguments)
    if transform is None:
        raise ValueError("describe a transform with --length or --token")
    if arguments.target and arguments.device:
        raise ValueError("give --target or --device, not both")
    problem = problem_of(transform)
    if arguments.target:
        dialect, limits = TARGETS[arguments.target]
        place = arguments.target
        explanation, sources = build.describe(problem, limits, dialect)
    else:
        device = common.chosen_device(arguments)
        place, executable = f"{device} ({device.model})", build.build(problem, device)
        explanation, sources = executable.explain(), executable.sources()
    print(f"{tokens.spell(transform)}\non {place}\n{explanation}")
    for source in sources if arguments.source else ():
        print(f"\n{source}")
    return 0
