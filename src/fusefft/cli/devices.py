"""List every device, and why a back end has none."""

from __future__ import annotations

import argparse
import dataclasses

from fusefft.cli import common
from fusefft.runtime import discovery
from fusefft.runtime.device import Device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_json(parser)


def _described(device: Device) -> dict[str, object]:
    about = {"name": str(device), "model": device.model, "gpu": discovery.is_gpu(device)}
    return {**about, "limits": dataclasses.asdict(device.limits)}


def run(arguments: argparse.Namespace) -> int:
    if arguments.device is None:
        found, reasons = discovery.survey()
    else:
        found, reasons = [common.named_device(arguments.device)], {}
    if arguments.json:
        common.print_json(list(map(_described, found)))
        return 0
    rows = [["name", "model", "cores", "on-chip KiB", "double"]]
    for device in found:
        limits = device.limits
        figures = limits.cores, limits.tile_bytes >> 10, "yes" if limits.fp64 else "no"
        rows.append([str(device), device.model, *map(str, figures)])
    common.print_table(rows)
    for back_end, reason in reasons.items():
        print(f"no {back_end}: {reason}")
    return 0
