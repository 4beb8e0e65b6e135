"""Parses the command line, and turns errors into one line and an exit status."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from fusefft.cli import bench, demo, devices, doctor, explain, transform, verify
from fusefft.errors import DeviceError

COMMANDS = (devices, bench, verify, doctor, explain, transform, demo)

WRONG_CALL = 2
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(WRONG_CALL, f"{self.prog}: {' '.join(message.split())}\n")


def parser() -> argparse.ArgumentParser:
    root = _Parser(prog="fusefft", description="FFTs that write their own kernels.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--device", help="cpu, gpu, cuda:0, hip:0, opencl:0.0, opencl:TEXT")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return root


def main(words: Sequence[str] | None = None) -> int:
    """0 if all is well, 1 if a check failed, and 2 for a wrong call."""
    arguments = parser().parse_args(words)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exit flushes once more
        return BROKEN_PIPE
    except (DeviceError, MemoryError, OSError, OverflowError, TypeError, ValueError) as error:
        print(f"fusefft {arguments.command}: {' '.join(str(error).split())}", file=sys.stderr)
        return WRONG_CALL
    return status
