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
from fusefft.engine.executable import Executable
from fusefft.runtime.device import Device
from fusefft.runtime.targets import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", action="store_true", help="print the kernels too")
    parser.add_argument("--target", choices=TARGETS, help="plan for this instead of a device")
    problem_flags.add_arguments(parser, TRANSFORM_TYPES)


def requested(arguments: argparse.Namespace) -> tuple[TransformSpec, Device | None]:
    """Return the transform, and its device unless it is for a target."""
    transform, device = problem_flags.described(arguments), None
    if transform is None:
        raise WrongCallError("describe a transform with --length or --token")
    if arguments.target:
        common.refuse_beside(arguments, {"device": None}, "--target")
    else:
        device = common.chosen_device(arguments)
    if transform.precision is Precision.DOUBLE:
        limits = device.limits if device else TARGETS[arguments.target][1]
        common.need_double(limits, device or arguments.target)
    return transform, device


def _for_device(transform: TransformSpec, device: Device) -> Executable:
    def check_memory(workspace_bytes: int) -> None:
        """Refuse a size whose tables, as large as one transform of the batch, may not fit."""
        one = dataclasses.replace(transform.packed, batch=1)
        needed = workspace_bytes // transform.batch + one.nbytes(False) + one.nbytes(True)
        if needed > (free := device.free_bytes()):
            raise MemoryError(
                f"one transform needs {needed} bytes on {device}, and {free} are free; "
                "--target plans for any size"
            )

    return build.build(problem_of(transform), device, check_memory=check_memory)


def run(arguments: argparse.Namespace) -> int:
    transform, device = requested(arguments)
    if device:
        where, built = f"{device} ({device.model})", _for_device(transform, device)
    else:
        where = arguments.target
        built = build.build_for_target(problem_of(transform), where)
    print(f"{tokens.spell(transform)}\non {where}\n{built.explain()}")
    for source in built.sources() if arguments.source else ():
        print(f"\n{source}")
    return 0
