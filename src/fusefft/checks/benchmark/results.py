"""Writes and reads result files: CSV, with one row for each library in each case."""

from __future__ import annotations

import csv
import dataclasses
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_type_hints

from fusefft.checks.benchmark import csv_files


@dataclass(frozen=True)
class Measurement:
    """Holds one library's figures for one case. A figure that was not measured is None.

    Attributes:
        copies: The time as a multiple of a copy's that moves the input's and the output's bytes.
        speedup: In a peer's row, its time over ours.
        error: Relative L2, over a few rows of the batch, against a reference one precision up.
        peak_bytes: The memory taken beyond the operands: plan, tables and scratch.
        first_plan_seconds: In a worker that planned ahead; `plan_seconds` found its kernels cached.
        vkfft_h100_copies: Filled only in the files of release 0.1.0, which must still open.
    """

    family: str
    kind: str
    precision: str
    lengths: str
    batch: int
    library: str
    seconds: float | None = None
    copies: float | None = None
    speedup: float | None = None
    gflops: float | None = None
    error: float | None = None
    passes: int | None = None
    workspace_bytes: int | None = None
    peak_bytes: int | None = None
    plan_seconds: float | None = None
    first_plan_seconds: float | None = None
    vkfft_h100_copies: float | None = None
    effort: str = ""
    threads: int | None = None
    version: str = ""
    device: str = ""
    failure: str = ""

    @property
    def case(self) -> tuple[str, str, str, str, int]:
        return self.family, self.kind, self.precision, self.lengths, self.batch

    @property
    def setting(self) -> str:
        """Where it ran. Figures from two settings are never compared or averaged."""
        if not self.threads:
            return self.device
        return f"{self.device}, {self.threads} {'thread' if self.threads == 1 else 'threads'}"


_FIELDS = {name: get_args(hint) or (hint,) for name, hint in get_type_hints(Measurement).items()}
"""The types that each column may hold, in the order of the columns."""


def written(path: Path, cases: Iterable[list[Measurement]]) -> Iterator[list[Measurement]]:
    """Pass each case on once it is in the file, so that a run cut short loses nothing."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_FIELDS)
        for rows in cases:
            for row in map(dataclasses.astuple, rows):
                writer.writerow(f"{cell:.5g}" if isinstance(cell, float) else cell for cell in row)
            file.flush()
            yield rows


def _cell(name: str, text: str) -> Any:
    if name not in _FIELDS:
        raise ValueError(f"the column {name!r} is unknown")
    if str in _FIELDS[name]:
        return text
    if not text and NoneType in _FIELDS[name]:
        return None
    figure = (int if int in _FIELDS[name] else float)(text)
    if not (0 <= figure < math.inf or (name == "error" and figure > 0)):
        raise ValueError(f"{name} is {text}")
    return figure


def _measurement(row: dict[str, str]) -> Measurement:
    return Measurement(**{name: _cell(name, text) for name, text in row.items()})


def read(path: Path) -> list[Measurement]:
    columns = "family", "kind", "precision", "lengths", "batch", "library"
    return csv_files.read(path, "a result file of the benchmark", columns, _measurement)
