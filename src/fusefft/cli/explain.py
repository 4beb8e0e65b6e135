"""Show the passes of one transform, and its kernels, for a device or an absent target."""

from __future__ import annotations

import argparse
import dataclasses

from fusefft.checks import tokens
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TRANSFORM_TYPES
from fusefft.checks.problems import problem_of
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.cli import common, problem_flags
from fusefft.engine import build
from fusefft.runtime.device import Device
from fusefft.runtime.targets import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", action="store_true", help="print the kernels too")
    parser.add_argument("--target", choices=TARGETS, help="plan for this instead of a device")
    problem_flags.add_arguments(parser, TRANSFORM_TYPES)


def _for_target(transform: TransformSpec, target: str) -> tuple[str, str, list[str]]:
    """Return the target's name, the explanation and the sources."""
    dialect, limits = TARGETS[target]
    if transform.precision is Precision.DOUBLE:
        common.need_double(limits, target)
    return target, *build.describe(problem_of(transform), limits, dialect)


def _for_device(transform: TransformSpec, device: Device) -> tuple[str, str, list[str]]:
    def check_memory(workspace_bytes: int) -> None:
        """Refuse a size whose tables, as large as one transform of the batch, may not fit."""
        one = dataclasses.replace(transform.packed, batch=1)
        needed = workspace_bytes // transform.batch + one.nbytes(False) + one.nbytes(True)
        if needed > (free := device.free_bytes()):
            raise MemoryError(
                f"one transform needs {needed} bytes on {device}, and {free} are free; "
                "--target plans for any size"
            )

    if transform.precision is Precision.DOUBLE:
        common.need_double(device.limits, device)
    executable = build.build(problem_of(transform), device, check_memory=check_memory)
    return f"{device} ({device.model})", executable.explain(), executable.sources()


def run(arguments: argparse.Namespace) -> int:
    transform = problem_flags.described(arguments)
    if transform is None:
        raise WrongCallError("describe a transform with --length or --token")
    if arguments.target:
        common.refuse_beside(arguments, {"device": None}, "--target")
        where, explanation, sources = _for_target(transform, arguments.target)
    else:
        where, explanation, sources = _for_device(transform, common.chosen_device(arguments))
    print(f"{tokens.spell(transform)}\non {where}\n{explanation}")
    for source in sources if arguments.source else ():
        print(f"\n{source}")
    return 0
