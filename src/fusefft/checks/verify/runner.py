"""Runs many checks at once, leaves out those that cannot fit, and sums up."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from fusefft.checks import processes, reference, tokens
from fusefft.checks.kinds import TRANSFORM_TYPES
from fusefft.checks.operands import storages
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.checks.verify import trial
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

PASSED, SKIPPED, FAILED = "passed", "skipped", "failed"

_SHARING_BYTES = 3 << 29
"""A case that needs more than this runs with no other beside it."""


@dataclass(frozen=True)
class Outcome:
    transform: TransformSpec
    status: str
    reason: str = ""
    error: float | None = None
    linf_epsilon: float | None = None
    peer_errors: dict[str, float] = field(default_factory=dict)


def _bytes_needed(transform: TransformSpec, device: Device) -> tuple[int, int, int]:
    """Estimate the bytes on the host, on the device, and in the largest buffer."""
    buffers = [storage.nbytes for side in (False, True) for storage in storages(transform, side)]
    length, total = math.prod(transform.lengths), sum(buffers)
    on_host = 3 * total  # images of the buffers before and after, and the flags that compare them
    if trial.is_sampled(transform):
        on_host += 2 * transform.nbytes(False) // transform.batch
    else:  # several wide copies of some rows, which the other kinds' references also pad
        padding = 1 if transform.kind in TRANSFORM_TYPES else max(2, 1.5 ** len(transform.lengths))
        on_host += int(200 * padding * max(length, 1 << 20))
    if not discovery.is_gpu(device):
        # The buffers and their scratch, which a host may promise and then kill the process for.
        on_host += 3 * total
    return on_host, total, max(buffers)


def _reason_to_skip(
    transform: TransformSpec, device: Device, host_free: int, device_free: int
) -> str:
    on_host, on_device, largest = _bytes_needed(transform, device)
    if transform.precision is Precision.DOUBLE and not device.limits.fp64:
        return f"{device} has no double precision"
    if largest > (allowed := device.limits.largest_buffer):
        return f"it needs a buffer of {largest} bytes; {device} allows {allowed}"
    if on_device > device_free:
        return f"it needs {on_device} bytes on {device}; {device_free} are free"
    if on_host > host_free:
        return f"it needs {on_host} bytes on the host; {host_free} are free"
    return ""


def _outcome(transform: TransformSpec, result: trial.Findings | processes.Failure) -> Outcome:
    if isinstance(result, processes.Failure):
        return Outcome(transform, SKIPPED if result.out_of_memory else FAILED, result.message)
    status, reason = FAILED if result.faults else PASSED, "; ".join(result.faults)
    return Outcome(transform, status, reason, result.error, result.linf_epsilon, result.peer_errors)


def run(
    transforms: Sequence[TransformSpec],
    device: Device,
    options: trial.VerifyOptions,
    workers: int | None,
) -> Iterator[Outcome]:
    """Check each transform, in `workers` processes: with None as many as fit, with 0 this one."""
    if workers is None:
        workers = processes.affordable_workers(device, _SHARING_BYTES)
    free = discovery.find("cpu").free_bytes(), device.free_bytes()
    small: list[TransformSpec] = []
    large: list[TransformSpec] = []
    for transform in transforms:
        if reason := _reason_to_skip(transform, device, *free):
            yield Outcome(transform, SKIPPED, reason)
        else:
            is_large = _bytes_needed(transform, device)[0] > _SHARING_BYTES
            (large if is_large else small).append(transform)
    for cases, count in ((small, workers), (large, min(workers, 1))):
        for case, result in processes.run_each(partial(trial.check, options), cases, device, count):
            yield _outcome(case, result)


def _finite(figure: float | None) -> float | None:
    """Replace an infinity, which JSON lacks, by None."""
    return figure if figure is None or math.isfinite(figure) else None


def _comparisons(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Sum up, by precision and peer, both libraries' errors over the cases that both ran."""
    groups = defaultdict(list)
    for each in outcomes:
        for peer, error in each.peer_errors.items():
            figures = each.error or 0, error, reference.gate(each.transform)
            groups[each.transform.precision, peer].append(figures)
    return [
        {
            "precision": precision,
            "peer": peer,
            "cases": len(figures),
            "median_error": _finite(statistics.median(ours for ours, _, _ in figures)),
            "peer_median_error": _finite(statistics.median(theirs for _, theirs, _ in figures)),
            "peer_max_error": _finite(max(theirs for _, theirs, _ in figures)),
            "peer_over_gate": sum(theirs > gate for _, theirs, gate in figures),
        }
        for (precision, peer), figures in sorted(groups.items())
    ]


def summary(outcomes: Sequence[Outcome], device: Device, seed: int) -> dict[str, Any]:
    """Make the document that `--json` prints."""
    counts = {s: sum(each.status == s for each in outcomes) for s in (PASSED, SKIPPED, FAILED)}
    precisions = {}
    for precision in Precision:
        ran = [o for o in outcomes if o.transform.precision is precision and o.error is not None]
        if ran:
            precisions[str(precision)] = {
                "cases": len(ran),
                "max_linf_epsilon": _finite(max(each.linf_epsilon or 0 for each in ran)),
                "max_error": _finite(max(each.error or 0 for each in ran)),
                "max_share_of_gate": _finite(
                    max((each.error or 0) / reference.gate(each.transform) for each in ran)
                ),
            }
    cases = [
        {
            "token": tokens.spell(each.transform),
            "status": each.status,
            "reason": each.reason,
            "error": _finite(each.error),
            "gate": reference.gate(each.transform),
            "linf_epsilon": _finite(each.linf_epsilon),
            "peer_errors": {name: _finite(error) for name, error in each.peer_errors.items()},
            "command": tokens.repeating_command(each.transform, str(device), seed),
        }
        for each in outcomes
    ]
    about = {"device": str(device), "model": device.model, "seed": seed, **counts}
    return {**about, "precisions": precisions, "peers": _comparisons(outcomes), "cases": cases}


def draw(outcomes: Sequence[Outcome], title: str, path: Path) -> None:
    """Plot error against length, with the gates, for each precision."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle(title)
    for axes, precision in zip(figure.subplots(1, 3), Precision, strict=True):
        series: dict[str, list[tuple[int, float]]] = {"gate": [], "fusefft": []}
        for each in outcomes:
            if each.transform.precision is precision and each.error:
                ours = {"gate": reference.gate(each.transform), "fusefft": each.error}
                for name, error in (ours | each.peer_errors).items():
                    series.setdefault(name, []).append((math.prod(each.transform.lengths), error))
        axes.set(
            title=precision, xlabel="length (the product of all axes)", ylabel="relative L2 error"
        )
        if series["gate"]:
            for name, points in series.items():
                style = {"gate": ("grey", "_", 1), "fusefft": ("C0", ".", 3)}
                colour, marker, layer = style.get(name, ("C1", ".", 2))
                lengths, errors = zip(*points, strict=True)
                axes.scatter(lengths, errors, 14, colour, marker=marker, zorder=layer, label=name)
            axes.set(xscale="log", yscale="log")
            axes.legend()
    figure.savefig(path, dpi=110)
