"""Runs cases in two phases, so that the device is timed alone and never waits for a compiler.

First many workers make every plan, which fills the kernel cache. Then one measures.
"""

from __future__ import annotations

import gc
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fusefft.checks import processes
from fusefft.checks.benchmark import jobs, transforms
from fusefft.checks.benchmark.cases import Case
from fusefft.checks.benchmark.contest import OURS, Settings, interleaved_seconds
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.blocks import array_library
from fusefft.checks.operands import Operands
from fusefft.checks.transform import Transform
from fusefft.runtime.device import Device


def _start_case(device: Device) -> None:
    """Select the device for CuPy, and free what the last case left."""
    if not device.limits.is_cpu and (cupy := array_library(device)):
        cupy.cuda.Device(int(str(device).partition(":")[2])).use()
        cupy.fft.config.get_plan_cache().clear()
    gc.collect(1)


def _plan_ahead(settings: Settings, case: Case, device: Device) -> float | None:
    _start_case(device)
    if isinstance(case.work, Transform):
        return transforms.ours(
            case.work, Operands(case.work, device), device, settings
        ).plan_seconds
    return jobs.ours(case.work, device, settings).plan_seconds


def _blank(settings: Settings, case: Case, device: Device) -> Measurement:
    work, threads = case.work, settings.threads if device.limits.is_cpu else None
    key = case.family, str(work.kind), str(work.precision), case.lengths, work.batch
    return Measurement(*key, OURS, effort=settings.effort, threads=threads, device=device.model)


def _measure(settings: Settings, case: Case, device: Device) -> list[Measurement]:
    _start_case(device)
    work = case.work
    if isinstance(work, Transform):
        contest, operations = transforms.contest(work, device, settings), work.operations
    else:
        contest, operations = jobs.contest(work, device, settings), 0
    assert contest.copy
    sound = {c.library: c.run for c in contest.contenders if not c.failure}
    copy_seconds, *times = interleaved_seconds([contest.copy, *sound.values()], device, settings)
    seconds = dict(zip(sound, times, strict=True))
    rows = []
    for contender in contest.contenders:
        facts = {name: value for name, value in vars(contender).items() if name != "run"}
        row = replace(_blank(settings, case, device), **facts)
        if taken := seconds.get(row.library):
            gflops = operations / taken / 1e9 or None
            row = replace(row, seconds=taken, copies=taken / copy_seconds, gflops=gflops)
            if row.library != OURS and OURS in seconds:
                row = replace(row, speedup=taken / seconds[OURS])
        rows.append(row)
    return rows


def run(
    cases: Sequence[Case],
    device: Device,
    settings: Settings,
    workers: int | None,
    cold: bool = False,
) -> Iterator[list[Measurement]]:
    """Each case's rows, ours first. A case that fails has no time, and the run goes on.

    Args:
        workers: The processes that plan ahead: with None as many as fit, and with 0 all the work
            is done in this process.
        cold: Whether to start from an empty kernel cache.
    """
    if workers is None:
        sizes = [c.work.nbytes(False) if isinstance(c.work, Transform) else 1 << 29 for c in cases]
        workers = processes.affordable_workers(device, 4 * sum(sizes) // len(sizes))
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as records:
        shared = {"FUSEFFT_CACHE_DIR": cache, "POCL_CACHE_DIR": cache} if cold else {}
        # What workers time while they share the device must not be kept as a tuning record.
        apart = {"FUSEFFT_TUNING_DIR": records} if settings.effort == "measure" else {}
        plan, measure = partial(_plan_ahead, settings), partial(_measure, settings)
        first = (
            dict(processes.run_each(plan, cases, device, workers, shared | apart))
            if workers
            else {}
        )
        for case, rows in processes.run_each(measure, cases, device, min(workers, 1), shared):
            if isinstance(rows, processes.Failure):
                rows = [replace(_blank(settings, case, device), failure=rows.message)]
            seconds = first.get(case)
            rows[0] = replace(
                rows[0],
                first_plan_seconds=seconds if isinstance(seconds, float) else None,
                vkfft_h100_copies=case.vkfft_h100_copies if "H100" in device.model else None,
            )
            yield rows
