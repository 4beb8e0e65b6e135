"""Times several libraries at the same work, in turns, so that drift hits all alike."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import fusefft
from fusefft.checks.device_buffers import array_library, scratch
from fusefft.checks.installed import own_version
from fusefft.runtime.device import Device

OURS = "fusefft"


@dataclass(frozen=True)
class TimingSettings:
    """Says what to time, and for how long.

    Attributes:
        efforts: Each gives an implementation of ours. "estimate" comes first.
        compare: Whether the installed peers take part.
        seconds: Roughly the time to spend on timing one case, all libraries together.
        trials: The timed samples of each implementation, of which the median counts.
        threads: For every library on the CPU.
    """

    efforts: tuple[str, ...] = ("estimate",)
    compare: bool = True
    seconds: float = 0.06
    trials: int = 7
    threads: int = 1


@dataclass
class Implementation:
    """Holds one library's plan for the work, and what was measured of it.

    `run` queues the work once, and returns the array that will hold the result.
    """

    library: str
    run: Callable[[], Any]
    version: str = ""
    workspace_bytes: int | None = None
    passes: int | None = None
    plan_seconds: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    failure: str = ""


@dataclass(frozen=True)
class Comparison:
    """Holds our implementations by effort, the peers', and a copy of as many bytes.

    Attributes:
        calls: How many calls an implementation's `run` makes.
        check_afterwards: Notes failures, where a check before the timing would spoil it.
    """

    ours: dict[str, Implementation]
    peers: list[Implementation]
    copy: Callable[[], object]
    calls: int = 1
    check_afterwards: Callable[[], None] = lambda: None


@contextmanager
def tuning_records(effort: str) -> Iterator[None]:
    """Hide the tuning records from the default effort, which is what a user has without one."""
    variable = "FUSEFFT_TUNING_DIR"
    before = os.environ.get(variable, "")
    os.environ[variable] = os.devnull if effort == "estimate" else before
    try:
        yield
    finally:
        os.environ[variable] = before


def planned(
    function: Callable[..., Any],
    operand: Any,
    device: Device,
    threads: int,
    effort: str,
    **options: Any,
) -> Implementation:
    """Return our plan bound to its arrays, with a workspace where no pool gives one."""
    if device.limits.is_cpu:
        options["workers"] = threads
    start = time.perf_counter()
    with tuning_records(effort):
        plan = fusefft.plan(function, operand, effort=effort, **options)
    seconds = time.perf_counter() - start
    arrays: dict[str, Any] = {name: options[name] for name in ("out", "params") if name in options}
    if plan.workspace_bytes and (device.limits.is_cpu or array_library(device) is None):
        arrays["workspace"] = scratch(device, plan.workspace_bytes)
    run = partial(plan, operand, **arrays)
    return Implementation(OURS, run, own_version(), plan.workspace_bytes, plan.passes, seconds)


def _repeat(run: Callable[[], object], count: int) -> None:
    for _ in range(count):
        run()


def interleaved_seconds(
    runs: Sequence[Callable[[], object]], device: Device, settings: TimingSettings
) -> list[float]:
    """Return the median time of one call of each run."""

    def sample(run: Callable[[], object], count: int) -> float:
        if not device.limits.is_cpu or count > 1:
            run()  # it warms the cache, and keeps a GPU busy while the timed calls are queued
        return device.time(partial(_repeat, run, count)) / count

    share = settings.seconds / (settings.trials * len(runs))
    counts = [math.ceil(share / max(sample(run, 2), 1e-7)) for run in runs]
    rounds = [list(map(sample, runs, counts)) for _ in range(settings.trials)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]
