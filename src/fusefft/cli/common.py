"""Holds what several commands share: the choice of device, kinds of argument, and output."""

from __future__ import annotations

import argparse
import errno
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fusefft.checks.errors import WrongCallError
from fusefft.checks.installed import is_installed
from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import discovery
from fusefft.runtime.device import Device


def chosen_device(arguments: argparse.Namespace) -> Device:
    """Return the device of `--device` or $FUSEFFT_DEVICE, or the first GPU, or the CPU."""
    if arguments.device is not None:
        return named_device(arguments.device)
    name = os.environ.get("FUSEFFT_DEVICE")
    return named_device(name) if name else discovery.best()


def named_device(name: str) -> Device:
    try:
        return discovery.find(name)
    except DeviceError as error:
        raise WrongCallError(str(error)) from None


def need_double(limits: Limits, where: object) -> None:
    if not limits.fp64:
        raise WrongCallError(f"{where} has no double precision: use single, or another device")


def refuse_beside(arguments: argparse.Namespace, flags: Mapping[str, object], other: str) -> None:
    """Refuse flags, given with their defaults, that would be silently ignored beside `other`."""
    for flag, default in flags.items():
        if getattr(arguments, flag) != default:
            raise WrongCallError(f"--{flag} does not go with {other}")


def integer_from(lowest: int, highest: int = 2**63 - 1) -> Callable[[str], int]:
    """Return an argparse type for the integers from `lowest` to `highest`."""

    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}, not {text}")
        if int(text) > highest:
            raise argparse.ArgumentTypeError(f"must be at most {highest}, not {text}")
        return int(text)

    return integer


def output_path(text: str) -> Path:
    """Refuse at once, rather than after the work, a path at which no file can be written."""
    path = Path(text)
    try:
        if path.is_dir():
            raise argparse.ArgumentTypeError(f"{text}: {os.strerror(errno.EISDIR)}")
        if path.exists():
            if not os.access(path, os.W_OK):
                raise argparse.ArgumentTypeError(f"{text} is read-only")
        elif not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise argparse.ArgumentTypeError(f"{path.parent} is not a folder that can be written")
    except OSError as error:  # such as a name that is too long
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def chart_path(text: str) -> Path:
    """Refuse at once a path at which no chart can be saved."""
    if not is_installed("matplotlib"):
        raise argparse.ArgumentTypeError("a chart needs Matplotlib; install fusefft[plot]")
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text} must end in .png, .svg or .pdf")
    return output_path(text)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    about = "worker processes (default: as many as fit); 0 does all the work in this one"
    parser.add_argument("--jobs", type=integer_from(0, 1024), help=about)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows under the first one, which is the header and is never printed alone."""
    if len(rows) == 1:
        return
    table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 240
    console.print(table)
