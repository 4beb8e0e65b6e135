"""What several commands share: the choice of device, kinds of argument, and output."""

from __future__ import annotations

import argparse
import errno
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fusefft.checks.blocks import is_installed
from fusefft.runtime import discovery
from fusefft.runtime.device import Device


def chosen_device(arguments: argparse.Namespace) -> Device:
    """`--device`, or else $FUSEFFT_DEVICE, or else the first GPU, or else the CPU."""
    name = (
        os.environ.get("FUSEFFT_DEVICE") or None if arguments.device is None else arguments.device
    )
    return discovery.best() if name is None else discovery.find(name)


def at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}, not {text}")
        return int(text)

    return integer


def output_path(text: str) -> Path:
    """Refuses at once, rather than after the work, a place where no file can be written."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text}: {os.strerror(errno.EISDIR)}")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{path.parent} is not a folder that can be written to")
    return path


def chart_path(text: str) -> Path:
    if not is_installed("matplotlib"):
        raise argparse.ArgumentTypeError("a chart needs Matplotlib; install fusefft[plot]")
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .svg or .pdf")
    return output_path(text)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs",
        type=at_least(0),
        help="worker processes (default: as many as fit); 0 does all the work in this one",
    )


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header, which is not printed alone."""
    if len(rows) == 1:
        return
    table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    console.print(table)
