"""Parses the command line, and turns errors into one line and an exit status."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from fusefft.checks.errors import WrongCallError
from fusefft.checks.installed import own_version
from fusefft.cli import bench, demo, devices, doctor, explain, export, transform, verify
from fusefft.errors import DeviceError

COMMANDS = (devices, bench, verify, doctor, explain, export, transform, demo)

DEVICE_FAILED = 1
WRONG_CALL = 2
OWN_FAULT = 70
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    """Reports a wrong call in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(WRONG_CALL, f"{self.prog}: {' '.join(message.split())}\n")


def parser() -> argparse.ArgumentParser:
    # A flag's abbreviations would be promises too, which any new flag could break.
    root = _Parser("fusefft", description="FFTs that write their own kernels.", allow_abbrev=False)
    root.add_argument("--version", action="version", version=f"fusefft {own_version()}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument("--device", help="cpu, gpu, cuda:0, hip:0, opencl:0.0, opencl:TEXT")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return root


def main(words: Sequence[str] | None = None) -> int:
    """Run a command, and return 0 on success, 1 if a check failed, or 2 for a wrong call."""
    arguments = parser().parse_args(words)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes once more
        return BROKEN_PIPE
    except (DeviceError, MemoryError, OSError, WrongCallError) as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        print(f"fusefft {arguments.command}: {cause}", file=sys.stderr)
        return DEVICE_FAILED if isinstance(error, DeviceError) else WRONG_CALL
    except Exception:
        traceback.print_exc()
        print("This is a fault in fusefft, not in the call. Please report it.", file=sys.stderr)
        return OWN_FAULT
    return status
