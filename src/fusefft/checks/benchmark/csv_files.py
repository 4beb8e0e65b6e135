"""Reads the CSV files that users give the benchmark, and says in which line one is wrong."""

from __future__ import annotations

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from fusefft.checks.errors import WrongCallError

Row = TypeVar("Row")


def read(
    path: Path, what: str, columns: Sequence[str], convert: Callable[[dict[str, str]], Row]
) -> list[Row]:
    """Return the converted rows, of which there is at least one. Lines after # are comments.

    Args:
        what: What the file should be, for the refusal.
        columns: Those that it must have.
        convert: Raises ValueError for a wrong row.
    """
    rows, where = [], ""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader("\n" if line.startswith("#") else line for line in file)
        try:
            header: list[str] = next(filter(None, reader), [])
            if missing := [column for column in columns if column not in header]:
                raise ValueError(f"it has no column {missing[0]!r}")
            for cells in filter(None, reader):
                where = f"in line {reader.line_num}, "
                if len(cells) != len(header):
                    raise ValueError(f"there are {len(cells)} cells for {len(header)} columns")
                rows.append(convert(dict(zip(header, cells, strict=True))))
            if not rows:
                raise ValueError("it has no rows")
        except (csv.Error, ValueError) as error:
            raise WrongCallError(f"{path} is not {what}: {where}{error}") from None
    return rows
