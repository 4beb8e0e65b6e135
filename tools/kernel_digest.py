"""Prints a digest of the kernels' text for each of the benchmark's cases, with no GPU.

    python tools/kernel_digest.py > before.txt
    python tools/kernel_digest.py --compare before.txt --stride 10

Each case goes through `fusefft.plan` on host arrays whose pages are never touched. The problems
that it asks the engine to build are recorded, not compiled, and are then planned and rendered for
each target. So a digest covers all from the public call's arguments to the text.
"""

from __future__ import annotations

import argparse
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from fusefft.checks.benchmark import cases, jobs, transforms
from fusefft.checks.operands import Operands
from fusefft.engine import build
from fusefft.model.problem import Problem
from fusefft.runtime.cpu import cpu_device
from fusefft.runtime.cpu.device import cpu_limits
from fusefft.runtime.targets import TARGETS

SUITES = ("batched", "cpu", "unbatched", "jobs")
DEVICES = {"sm_90": TARGETS["sm_90"], "cpu": ("llvm", cpu_limits(vector_bytes=32))}
JOB_BATCH = 4
"""A job fills its input with noise, so it gets a small batch."""


def problems_of(case: cases.Case) -> list[Problem]:
    """Return the problems that the benchmark's public call hands to the engine."""
    device, work = cpu_device(), case.work

    def uncompiled(problem: Problem, *_: object, **__: object) -> mock.Mock:
        return mock.Mock(
            problem=problem, workspace_bytes=0, table_bytes=0, regions={}, compiled_passes=[]
        )

    with mock.patch.object(build, "build", side_effect=uncompiled) as built:
        if isinstance(work, jobs.Job):
            jobs.ours(replace(work, batch=JOB_BATCH), device, 1, "estimate")
        else:
            transforms.ours(work, Operands(work, device), device, 1, "estimate")
    if not built.call_args_list:
        raise RuntimeError(f"the call for {case} built nothing")
    return [call.args[0] for call in built.call_args_list]


def digests(suites: list[str], targets: list[str], stride: int) -> Iterator[tuple[str, str]]:
    """Yield each case's name on each target, with the digest of its kernels."""
    for suite in suites:
        for case in cases.suite(suite)[::stride]:
            work, problems = case.work, problems_of(case)
            name = f"{suite} {work.kind} {work.precision} {case.lengths} {work.batch}"
            for target in targets:
                dialect, limits = DEVICES[target]
                sources = [text for p in problems for text in build.describe(p, limits, dialect)[1]]
                digest = hashlib.sha256("\0".join(sources).encode()).hexdigest()
                yield f"{target} {name}", digest[:16]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--target", nargs="+", choices=DEVICES, default=DEVICES)
    parser.add_argument("--stride", type=int, default=1, help="take every so many cases")
    parser.add_argument("--compare", type=Path, help="print only what differs from this output")
    arguments = parser.parse_args()
    found = digests(arguments.suite, arguments.target, arguments.stride)
    if arguments.compare is None:
        for name, digest in found:
            print(name, digest, flush=True)
        return 0
    saved = dict(line.rsplit(" ", 1) for line in arguments.compare.read_text().splitlines())
    count = changed = 0
    for name, digest in found:
        count += 1
        if saved.get(name) != digest:
            changed += 1
            print(f"{name}: {digest}, was {saved.get(name, 'absent')}", flush=True)
    print(f"{changed} of {count} digests differ")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main())
