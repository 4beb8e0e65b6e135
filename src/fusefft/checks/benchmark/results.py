"""A result file: CSV, with one row for each library in each case, written as the run goes."""

from __future__ import annotations

import csv
import dataclasses
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusefft.checks.benchmark import sheets


@dataclass(frozen=True)
class Measurement:
    """A figure that was not measured is None.

    Attributes:
        copies: The time as a multiple of a copy's that moves the input's and the output's bytes.
        speedup: In a peer's row, its time over ours.
        error: Relative L2, over a few rows of the batch, against a reference one precision up.
        peak_bytes: The memory taken beyond the operands: plan, tables and scratch.
        first_plan_seconds: In a worker that planned ahead; `plan_seconds` found its kernels cached.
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
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" if self.threads else ""
        return self.device + threads


_FIELDS = {field.name: str(field.type) for field in dataclasses.fields(Measurement)}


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
    if _FIELDS[name] == "str":
        return text
    if not text and "None" in _FIELDS[name]:
        return None
    figure = (int if _FIELDS[name].startswith("int") else float)(text)
    if not (0 <= figure < math.inf or (name == "error" and figure > 0)):
        raise ValueError(f"{name} is {text}")
    return figure


def _measurement(row: dict[str, str]) -> Measurement:
    return Measurement(**{name: _cell(name, text) for name, text in row.items()})


def read(path: Path) -> list[Measurement]:
    columns = "family", "kind", "precision", "lengths", "batch", "library"
    return sheets.read(path, "a result file of the benchmark", columns, _measurement)
