"""Runs many checks at once, leaves out those that cannot fit, and sums up."""

from __future__ import annotations

import math
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from fusefft.checks import processes, tokens
from fusefft.checks.kinds import TRANSFORM_TYPES
from fusefft.checks.operands import storages
from fusefft.checks.reference import gate, ratio
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.checks.verify import programs, trial
from fusefft.checks.verify.programs import ProgramSpec
from fusefft.checks.verify.suite import Case
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

PASSED, SKIPPED, FAILED = "passed", "skipped", "failed"

_SHARING_BYTES = 3 << 29
"""A case that needs more than this runs with no other beside it."""


@dataclass(frozen=True)
class Outcome:
    case: Case
    status: str
    reason: str = ""
    error: float | None = None
    gate: float = 0
    linf_epsilon: float | None = None
    peer_errors: dict[str, float] = field(default_factory=dict)


def token(case: Case) -> str:
    return str(case) if isinstance(case, ProgramSpec) else tokens.spell(case)


def repeating_command(case: Case, device: Device, seed: int) -> str:
    """Return the command that verifies this case again, with the same input."""
    words = ["fusefft", "verify", "--device", str(device), "--seed", str(seed)]
    words += ["--token", token(case)]
    if isinstance(case, TransformSpec) and case.scale not in (1, tokens.TOKEN_SCALE):
        words.append(f"--scalefactor={case.scale!r}")
    return shlex.join(words)


def _bytes_needed(transform: Case, device: Device) -> tuple[int, int, int]:
    """Estimate the bytes on the host, on the device, and in the largest buffer."""
    if isinstance(transform, ProgramSpec):  # a loop keeps up to ten values, each of which may grow
        return 1200 * transform.largest, 400 * transform.largest, 64 * transform.largest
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


def _reason_to_skip(case: Case, device: Device, host_free: int, device_free: int) -> str:
    on_host, on_device, largest = _bytes_needed(case, device)
    if case.precision is Precision.DOUBLE and not device.limits.fp64:
        return f"{device} has no double precision"
    if largest > (allowed := device.limits.largest_buffer):
        return f"it needs a buffer of {largest} bytes; {device} allows {allowed}"
    if on_device > device_free:
        return f"it needs {on_device} bytes on {device}; {device_free} are free"
    if on_host > host_free:
        return f"it needs {on_host} bytes on the host; {host_free} are free"
    return ""


def _check(options: trial.VerifyOptions, case: Case, device: Device) -> trial.Findings:
    if isinstance(case, ProgramSpec):
        return programs.check(options.seed, case, device)
    return trial.check(options, case, device)


def _unchecked(case: Case, status: str, reason: str) -> Outcome:
    return Outcome(case, status, reason, None, gate(case) if isinstance(case, TransformSpec) else 0)


def _outcome(case: Case, found: trial.Findings | processes.Failure) -> Outcome:
    if isinstance(found, processes.Failure):
        return _unchecked(case, SKIPPED if found.out_of_memory else FAILED, found.message)
    figures = found.error, found.gate, found.linf_epsilon, found.peer_errors
    return Outcome(case, FAILED if found.faults else PASSED, "; ".join(found.faults), *figures)


def run(
    cases: Sequence[Case], device: Device, options: trial.VerifyOptions, workers: int | None
) -> Iterator[Outcome]:
    """Check each case, in `workers` processes: with None as many as fit, with 0 this one."""
    if workers is None:
        workers = processes.affordable_workers(device, _SHARING_BYTES)
    free = discovery.find("cpu").free_bytes(), device.free_bytes()
    small: list[Case] = []
    large: list[Case] = []
    for case in cases:
        if reason := _reason_to_skip(case, device, *free):
            yield _unchecked(case, SKIPPED, reason)
        else:
            (large if _bytes_needed(case, device)[0] > _SHARING_BYTES else small).append(case)
    for group, count in ((small, workers), (large, min(workers, 1))):
        for case, found in processes.run_each(partial(_check, options), group, device, count):
            yield _outcome(case, found)


def _finite(figure: float | None) -> float | None:
    """Replace an infinity, which JSON lacks, by None."""
    return figure if figure is None or math.isfinite(figure) else None


def _comparisons(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Sum up, by precision and peer, both libraries' errors over the cases that both ran."""
    groups = defaultdict(list)
    for each in outcomes:
        for peer, error in each.peer_errors.items():
            figures = each.error or 0, error, each.gate
            groups[each.case.precision, peer].append(figures)
    return [
        {
            "precision": precision,
            "peer": peer,
            "cases": len(figures),
            "median_error": _finite(statistics.median(ours for ours, _, _ in figures)),
            "peer_median_error": _finite(statistics.median(theirs for _, theirs, _ in figures)),
            "peer_max_error": _finite(max(theirs for _, theirs, _ in figures)),
            "peer_over_gate": sum(theirs > most for _, theirs, most in figures),
        }
        for (precision, peer), figures in sorted(groups.items())
    ]


def _row(case: Case) -> str:
    """Name the row of the summary in which a case counts."""
    if isinstance(case, ProgramSpec):
        return f"fused {case.precision}"
    return "other types" if case.has_other_types else str(case.precision)


def summary(outcomes: Sequence[Outcome], device: Device, seed: int) -> dict[str, Any]:
    """Make the document that `--json` prints."""
    counts = {s: sum(each.status == s for each in outcomes) for s in (PASSED, SKIPPED, FAILED)}
    precisions = {}
    for row in (*map(str, Precision), "other types", "fused single", "fused double"):
        if ran := [each for each in outcomes if each.error is not None and _row(each.case) == row]:
            precisions[row] = {
                "cases": len(ran),
                "max_linf_epsilon": _finite(max(each.linf_epsilon or 0 for each in ran)),
                "max_error": _finite(max(each.error or 0 for each in ran)),
                "max_share_of_gate": _finite(max(ratio(o.error or 0, o.gate) for o in ran)),
            }
            if isinstance(ran[0].case, ProgramSpec):  # rocFFT's measure needs a length
                del precisions[row]["max_linf_epsilon"]
    cases = [
        {
            "token": token(each.case),
            "status": each.status,
            "reason": each.reason,
            "error": _finite(each.error),
            "gate": _finite(each.gate),
            "linf_epsilon": _finite(each.linf_epsilon),
            "peer_errors": {name: _finite(error) for name, error in each.peer_errors.items()},
            "command": repeating_command(each.case, device, seed),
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
            if isinstance(each.case, TransformSpec) and _row(each.case) == precision and each.error:
                ours = {"gate": each.gate, "fusefft": each.error}
                for name, error in (ours | each.peer_errors).items():
                    series.setdefault(name, []).append((math.prod(each.case.lengths), error))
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
