"""Draws the speed-ups: every case as a dot, by family and peer, and each mean as a bar."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fusefft.checks.benchmark import report
from fusefft.checks.benchmark.results import Measurement
from fusefft.checks.errors import WrongCallError

Ratios = Mapping[tuple[str, str], Sequence[float]]
"""By family and peer, the peer's time over ours in each case."""


def _panels(rows: Sequence[Measurement]) -> dict[str, Ratios]:
    """Group the ratios by title, a panel for each setting. Of two efforts, show "measure"."""
    panels: dict[str, Ratios] = {}
    for setting, own_rows in report.by_setting(rows).items():
        if pairs := report.copies_in_pairs(own_rows):
            shown = max(effort for effort, _, _ in pairs)
            panels[f'{setting}, effort="{shown}"'] = {
                (family, peer): [theirs / ours for ours, theirs in pairs[effort, family, peer]]
                for effort, family, peer in pairs
                if effort == shown
            }
    return panels


def _draw_panel(axes: Any, title: str, panel: Ratios) -> None:
    peers = list(dict.fromkeys(peer for _, peer in panel))
    for row, ((_, peer), ratios) in enumerate(panel.items()):
        mean, colour = statistics.geometric_mean(ratios), f"C{peers.index(peer)}"
        heights = [row + (number * 0.618 % 1 - 0.5) / 2 for number in range(len(ratios))]
        axes.barh(row, mean - 1, left=1, color=colour, alpha=0.3)
        axes.scatter(ratios, heights, s=9, color=colour)
        axes.text(1.01, row, f"{mean:.2f}", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    labels = [f"{family}, against {peer}" for family, peer in panel]
    axes.set_yticks(range(len(panel)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("the peer's time over ours: a dot a case, and a bar for the geometric mean")
    axes.set_title(title, parse_math=False)


def draw(rows: Sequence[Measurement], path: Path) -> None:
    """Save the chart of `rows` to `path`."""
    from matplotlib.figure import Figure

    panels = _panels(rows)
    if not panels:
        raise WrongCallError("there is nothing to chart: no peer was measured")
    heights = [1.3 + 0.34 * len(panel) for panel in panels.values()]
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, panel) in zip(grid.flat, panels.items(), strict=True):
        _draw_panel(axes, title, panel)
    figure.savefig(path, dpi=130)
