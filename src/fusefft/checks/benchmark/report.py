"""Turns measurements into summaries and tables."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusefft.checks.benchmark.comparison import OURS
from fusefft.checks.benchmark.results import Measurement

PLAIN = "plain"
"""The summary's line for all families together, but for those that are more than a bare FFT."""

_NOT_PLAIN = (
    *("filter", "dct", "axis", "job", "loop", "training", "model", "call"),
    *("unbatched", "single", "captured", "changing", "signal"),
)
BEST = "the best peer"

Table = list[list[str]]


@dataclass(frozen=True)
class Summary:
    """Compares one family with one peer, over the cases that both ran. Means are geometric."""

    device: str
    threads: int | None
    effort: str
    family: str
    peer: str
    cases: int
    copies: float
    peer_copies: float
    speedup: float
    worst: float
    best: float


def by_setting(rows: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    """Group the rows by device and count of threads. Each table takes one group."""
    settings = defaultdict(list)
    for row in rows:
        settings[row.setting].append(row)
    return settings


def _by_case(rows: Iterable[Measurement]) -> list[dict[str, Measurement]]:
    """Group the rows by case, and within a case by library.

    Our row opens a case, so a later run replaces an earlier one with its peers.
    """
    cases: dict[object, dict[str, Measurement]] = defaultdict(dict)
    for row in rows:
        case = cases[row.case, row.effort]
        if row.library == OURS:
            case.clear()
        case[row.library] = row
    return [case for case in cases.values() if OURS in case]


def copies_in_pairs(
    rows: Iterable[Measurement],
) -> dict[tuple[str, str, str], list[tuple[float, float]]]:
    """Pair our copies with the peer's where both were right, by effort, family and peer."""
    pairs = defaultdict(list)
    for case in sorted(_by_case(rows), key=lambda case: case[OURS].effort):
        ours = case.pop(OURS)
        theirs = {name: row.copies for name, row in case.items() if not row.failure}
        if ours.family in ("loop", "training", "single", "signal"):
            theirs[BEST] = min(filter(None, theirs.values()), default=None)
        for peer, copies in theirs.items():
            if ours.copies and copies and not ours.failure:
                pairs[ours.effort, ours.family, peer].append((ours.copies, copies))
    return pairs


def summarise(rows: Sequence[Measurement]) -> list[Summary]:
    """Return a summary for each effort, family and peer."""
    pairs = copies_in_pairs(rows)
    plain = [key for key in pairs if key[1] not in _NOT_PLAIN]
    if len({family for _, family, _ in plain}) > 1:
        for effort, family, peer in plain:
            pairs[effort, PLAIN, peer] += pairs[effort, family, peer]
    summaries = []
    for key, figures in pairs.items():
        ours, theirs = (statistics.geometric_mean(side) for side in zip(*figures, strict=True))
        ratios = [peer_copies / copies for copies, peer_copies in figures]
        names, means = (rows[0].device, rows[0].threads, *key), (ours, theirs, theirs / ours)
        summaries.append(Summary(*names, len(figures), *means, min(ratios), max(ratios)))
    return summaries


def summary_table(rows: Sequence[Measurement]) -> Table:
    table = [["effort", "family", "peer", "cases", "our copies", "its copies", "speed-up"]]
    table[0] += ["worst", "best"]
    for each in summarise(rows):
        figures = each.copies, each.peer_copies, each.speedup, each.worst, each.best
        names = each.effort, each.family, each.peer, str(each.cases)
        table.append([*names, *(f"{figure:.2f}" for figure in figures)])
    return table


def _shown(figure: float | None, spec: str, unit: float = 1) -> str:
    return "" if figure is None else format(figure / unit, spec)


def case_table(rows: Sequence[Measurement]) -> Table:
    peers = list(dict.fromkeys(row.library for row in rows if row.library != OURS))
    table = [
        ["family", "kind", "precision", "lengths", "batch", "effort", "passes", "µs", "copies"]
    ]
    table[0] += [title for peer in peers for title in (f"{peer} copies", "speed-up")]
    for case in _by_case(rows):
        ours = case[OURS]
        line = [*map(str, ours.case), ours.effort, str(ours.passes or "")]
        line.append(_shown(ours.seconds, ".1f", 1e-6))
        line.append("failed" if ours.failure else _shown(ours.copies, ".2f"))
        for row in map(case.get, peers):
            if row is None or row.failure:
                line += ["failed" if row else "", ""]
            else:
                line += [_shown(row.copies, ".2f"), _shown(row.speedup, ".2f")]
        table.append(line)
    return table


def library_table(rows: Sequence[Measurement]) -> Table:
    """Tabulate one case, with a line for each library."""
    columns = {
        "µs": ("seconds", ".1f", 1e-6),
        "GFLOP/s": ("gflops", ".1f", 1),
        "copies": ("copies", ".2f", 1),
        "speed-up": ("speedup", ".2f", 1),
        "passes": ("passes", ".0f", 1),
        "plan, ms": ("plan_seconds", ".1f", 1e-3),
        "workspace, B": ("workspace_bytes", ".0f", 1),
        "error": ("error", ".1e", 1),
    }
    return [["library", "effort", *columns]] + [
        [
            row.library,
            row.effort,
            *(_shown(getattr(row, n), spec, unit) for n, spec, unit in columns.values()),
        ]
        for row in rows
    ]


def _label(row: Measurement) -> str:
    return f"{row.library} ({row.effort})" if row.library == OURS else row.library


def cost_table(rows: Sequence[Measurement]) -> Table:
    """Tabulate what each library spends before its first call, and holds during it."""
    table = [["library", "figure", "cases", "median", "mean", "worst"]]
    columns = {
        "first_plan_seconds": ("first plan, ms", 1e-3),
        "plan_seconds": ("plan, ms", 1e-3),
        "workspace_bytes": ("workspace, MiB", 1 << 20),
        "peak_bytes": ("peak memory, MiB", 1 << 20),
    }
    current = (row for case in _by_case(rows) for row in case.values())
    latest = {(row.case, _label(row)): row for row in current}.values()
    for library in dict.fromkeys(map(_label, latest)):
        for name, (title, unit) in columns.items():
            figures = [getattr(row, name) for row in latest if _label(row) == library]
            if known := [figure / unit for figure in figures if figure is not None]:
                cells = statistics.median(known), statistics.mean(known), max(known)
                table.append([library, title, str(len(known)), *(f"{x:.1f}" for x in cells)])
    return table


def line(rows: Sequence[Measurement]) -> str:
    """Format one case as the line that is printed when it finishes."""
    ours, *peers = rows
    is_loop = ours.family in ("loop", "training", "model", "signal")
    form = "{} {:17} {} {:>12} x {:<4} {:8}" if is_loop else "{:9} {:6} {:6} {:>11} x {:<8} {:8}"
    text = form.format(*ours.case, ours.effort)
    if ours.failure:
        return f"{text} FAILED: {ours.failure}"
    text += f" {_shown(ours.seconds, '9.1f', 1e-6)} µs {ours.copies:5.2f} copies"
    text += f" {ours.passes or '-'}p"
    for peer in peers:
        outcome = (
            f"failed: {peer.failure}"
            if peer.failure
            else f"{peer.copies:5.2f} ({peer.speedup:.2f}x)"
        )
        text += f" | {peer.library} {outcome}"
    if is_loop:
        costs = (
            f"{row.library} {row.first_plan_seconds or row.plan_seconds:.2f} s, "
            f"{_shown(row.peak_bytes, '.0f', 1 << 20) or '?'} MiB"
            for row in rows
            if not row.failure
        )
        text += f"\n     first call, peak: {' | '.join(costs)}"
    return text


def markdown(table: Table) -> str:
    header, *body = table
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *body])
