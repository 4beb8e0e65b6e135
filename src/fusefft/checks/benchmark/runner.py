"""Runs cases in two phases, so that the device is timed alone and never waits for a compiler.

First many workers make every plan, which fills the kernel cache; where they tune, they take
turns on the device. Then one measures.
"""

from __future__ import annotations

import gc
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from fusefft.checks import processes
from fusefft.checks.benchmark import jobs, loop_comparison, plain_calls, signals, transforms
from fusefft.checks.benchmark.cases import Case
from fusefft.checks.benchmark.comparison import (
    OURS,
    Comparison,
    Implementation,
    TimingSettings,
    interleaved_seconds,
)
from fusefft.checks.benchmark.loops import InnerLoop
from fusefft.checks.benchmark.plain_calls import ChangingShapes, SingleArray
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.benchmark.training_steps import Step
from fusefft.checks.device_buffers import array_library, device_ordinal
from fusefft.checks.operands import Operands
from fusefft.checks.transform import TransformSpec
from fusefft.runtime.device import Device


def _start_case(device: Device) -> None:
    """Select the device for CuPy, and free what the last case left."""
    if not device.limits.is_cpu and (cupy := array_library(device)):
        cupy.cuda.Device(device_ordinal(device)).use()
        cupy.fft.config.get_plan_cache().clear()
    gc.collect(1)


def _training(step: Step, device: Device, settings: TimingSettings) -> Comparison:
    from fusefft.checks.benchmark import training  # it imports PyTorch

    return training.comparison(step, device, settings)


def _plan_ahead(settings: TimingSettings, case: Case, device: Device) -> dict[str, float | None]:
    """Return the seconds that each effort's plan took."""
    _start_case(device)
    if isinstance(case.work, Step):  # the peers too, since they take longer to compile than we do
        own = _training(case.work, device, settings).ours["estimate"]
        return {"estimate": own.plan_seconds}
    if isinstance(case.work, SingleArray):
        own = plain_calls.single_array(case.work, device, settings).ours["estimate"]
        return {"estimate": own.plan_seconds}
    assert not isinstance(case.work, ChangingShapes)
    if isinstance(case.work, TransformSpec):
        make = partial(transforms.ours, case.work, Operands(case.work, device))
    elif isinstance(case.work, signals.SignalCall):
        make = partial(signals.ours, case.work)
    elif isinstance(case.work, InnerLoop):
        make = partial(loop_comparison.ours, case.work)
    else:
        make = partial(jobs.ours, case.work)
    return {
        effort: make(device, settings.threads, effort).plan_seconds for effort in settings.efforts
    }


def _blank(settings: TimingSettings, case: Case, device: Device, effort: str) -> Measurement:
    work, threads = case.work, settings.threads if device.limits.is_cpu else None
    key = case.family, str(work.kind), str(work.precision), case.lengths, work.batch
    return Measurement(*key, OURS, effort=effort, threads=threads, device=device.model)


def _measure(settings: TimingSettings, case: Case, device: Device) -> list[list[Measurement]]:
    """Return our row and then the peers', for each effort. The peers are timed only once."""
    _start_case(device)
    work = case.work
    if isinstance(work, TransformSpec):
        comparison, operations = transforms.comparison(work, device, settings), work.operations
    elif isinstance(work, signals.SignalCall):
        comparison, operations = signals.comparison(work, device, settings), 0
    elif isinstance(work, Step):
        comparison, operations = _training(work, device, settings), 0
    elif isinstance(work, InnerLoop):
        comparison, operations = loop_comparison.comparison(work, device, settings), 0
    elif isinstance(work, SingleArray):
        comparison, operations = plain_calls.single_array(work, device, settings), 0
    elif isinstance(work, ChangingShapes):
        comparison, operations = plain_calls.changing_shapes(work, device, settings), 0
    else:
        comparison, operations = jobs.comparison(work, device, settings), 0
    sound = [
        each.run for each in (*comparison.ours.values(), *comparison.peers) if not each.failure
    ]
    timer = (
        loop_comparison.seconds_in_flight if isinstance(work, InnerLoop) else interleaved_seconds
    )
    timer = plain_calls.seconds_once if isinstance(work, ChangingShapes) else timer
    comparison.copy()
    copy_seconds, *times = timer([comparison.copy, *sound], device, settings)
    seconds = {run: taken / comparison.calls for run, taken in zip(sound, times, strict=True)}
    comparison.check_afterwards()

    def row(implementation: Implementation, effort: str) -> Measurement:
        facts = {name: value for name, value in vars(implementation).items() if name != "run"}
        if taken := seconds.get(implementation.run):
            facts |= {"seconds": taken, "copies": taken / copy_seconds}
            facts["gflops"] = operations / taken / 1e9 or None
            if implementation.library != OURS and (own := seconds.get(comparison.ours[effort].run)):
                facts["speedup"] = taken / own
        return replace(_blank(settings, case, device, effort), **facts)

    return [
        [row(each, effort) for each in (own, *comparison.peers)]
        for effort, own in comparison.ours.items()
    ]


@contextmanager
def _confined(cores: int | None) -> Iterator[None]:
    """Keep new threads and processes to so many cores: XLA and BLAS take all that they see."""
    if cores is None or not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-cores:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def run(
    cases: Sequence[Case],
    device: Device,
    settings: TimingSettings,
    workers: int | None,
    cold: bool = False,
) -> Iterator[list[Measurement]]:
    """Yield the rows of each case and effort, ours first. A failed case does not end the run.

    Args:
        workers: The processes that plan ahead: with None as many as fit, and with 0 all the work
            is done in this process.
        cold: Whether to start from an empty kernel cache.
    """
    for case in (case for case in cases if isinstance(case.work, ChangingShapes)):
        yield from _run([case], [], device, settings, 1, cold=True)
    if not (cases := [case for case in cases if not isinstance(case.work, ChangingShapes)]):
        return
    if workers is None:
        sizes = [
            c.work.nbytes(False)
            if isinstance(c.work, TransformSpec)
            else 1 << (31 if isinstance(c.work, Step) else 29)
            for c in cases
        ]
        workers = processes.affordable_workers(device, 4 * sum(sizes) // len(sizes))
    yield from _run(cases, cases if workers else [], device, settings, workers, cold)


def _run(
    cases: Sequence[Case],
    planned_ahead: Sequence[Case],
    device: Device,
    settings: TimingSettings,
    workers: int,
    cold: bool,
) -> Iterator[list[Measurement]]:
    is_confined = device.limits.is_cpu and any(
        isinstance(case.work, InnerLoop | ChangingShapes) for case in cases
    )
    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        variables = {"FUSEFFT_CACHE_DIR": cache, "POCL_CACHE_DIR": cache} if cold else {}
        plan, measure = partial(_plan_ahead, settings), partial(_measure, settings)
        ahead = dict(processes.run_each(plan, planned_ahead, device, workers, variables))
        stack.enter_context(_confined(settings.threads if is_confined else None))
        for case, result in processes.run_each(measure, cases, device, min(workers, 1), variables):
            if isinstance(result, processes.Failure):
                blanks = [_blank(settings, case, device, effort) for effort in settings.efforts]
                result = [[replace(blank, failure=result.message)] for blank in blanks]
            first = ahead.get(case)
            for own, *peers in result:
                seconds = first[own.effort] if isinstance(first, dict) else None
                yield [replace(own, first_plan_seconds=seconds), *peers]
