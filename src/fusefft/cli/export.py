"""Write one transform as a C library that needs neither Python nor fusefft."""

from __future__ import annotations

import argparse
from collections.abc import Hashable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import fusefft
from fusefft.checks import tokens
from fusefft.checks.errors import WrongCallError
from fusefft.checks.operands import storages
from fusefft.checks.transform import TransformSpec
from fusefft.cli import explain
from fusefft.jit.export.folder import check_name
from fusefft.runtime.host import array_at


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="it is made if need be")
    parser.add_argument("--name", required=True, help="the library's, a C identifier")
    explain.add_arguments(parser)


def _example(transform: TransformSpec, output: bool) -> tuple[Any, list[int]]:
    """Make an array at an address that is never read, and give each plane's offset in bytes."""
    (storage,), side = storages(transform, output), transform.target if output else transform.source
    base = 1 << (12 if transform.in_place or not output else 62)

    def view(shape: Any, dtype: Any, strides: Any, offset: int) -> Any:
        return array_at(base + offset, shape, strides, dtype)

    buffer: Any = SimpleNamespace(view=view)
    size = storage.dtype.itemsize * (1 if storage.planar else len(storage.starts))
    return storage.array(buffer), [offset * size for offset in side.offsets]


def run(arguments: argparse.Namespace) -> int:
    transform, device = explain.requested(arguments)
    try:
        check_name(arguments.name)
    except ValueError as error:
        raise WrongCallError(str(error)) from None
    function, options = transform.call()
    where = arguments.target or str(device)
    options["device" if device else "target"] = where
    (x, x_offsets), (out, out_offsets) = _example(transform, False), _example(transform, True)
    params = transform.parameters()
    plan = fusefft.plan(function, x, out=out, params=params, **options)
    last = 1 + len(params) + ("scale" in options)
    starts: dict[Hashable, int] = {(0, part): start for part, start in enumerate(x_offsets)}
    starts |= {(last, part): start for part, start in enumerate(out_offsets)}
    plan._export(arguments.folder, arguments.name, starts)
    print(f"{tokens.spell(transform)}\non {where}\nis in {arguments.folder}")
    for source in plan.sources() if arguments.source else ():
        print(f"\n{source}")
    return 0
