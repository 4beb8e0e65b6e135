"""Runs a program whose results may overflow their type, and raises or rescales if they do."""

from __future__ import annotations

from typing import Any

from fusefft.arrays.streams import is_capturing
from fusefft.engine.executable import check_range, fitting_factor
from fusefft.errors import DeviceError
from fusefft.jit.linking import LinkedProgram
from fusefft.model.problem import Overflow
from fusefft.runtime.device import Stream


def run_watched(linked: LinkedProgram, values: list[Any], stream: Stream, workers: int) -> float:
    """Run, wait for the peaks, and return the factor that scale="auto" applied, or else 1."""
    workspace, first = values[-1], linked.watched[0][0]
    if linked.last_pass:
        values.append(0.0)
    if is_capturing(first.device, stream):
        # A single-precision result has always been free to be captured, unchecked.
        if linked.last_pass or any(e.problem.target.scalar.is_narrow for e, _ in linked.watched):
            raise DeviceError(
                "checking for overflow waits for the device, which a graph cannot capture; "
                'pass on_overflow="ignore", and a number as scale'
            )
        linked.program.run(values, stream, workers)
        return 1.0
    for executable, offset in linked.watched:
        executable.clear_peak(workspace + offset, stream)
    linked.program.run(values, stream, workers)
    for executable, offset in linked.watched:
        peak = executable.read_peak(workspace + offset, stream)
        if executable.problem.overflow is Overflow.RAISE:
            check_range(executable.problem, peak)
    if not linked.last_pass:
        return 1.0
    values[-1] = factor = fitting_factor(executable.problem, peak)
    linked.last_pass.run(values, stream, workers)
    return factor
