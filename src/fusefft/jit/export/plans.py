"""Exports a plan: compiles its graph for arrays that lie on the device, and writes the folder."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from fusefft.arrays.library import ArraySpec
from fusefft.engine.cross_compiler import CrossCompiler
from fusefft.graph.nodes import Transform, in_order
from fusefft.jit.compile import build_problems
from fusefft.jit.export.example import example_files
from fusefft.jit.export.folder import check_name, write_files
from fusefft.jit.export.interface import Interface
from fusefft.jit.export.library import Library
from fusefft.jit.overlaps import overlaps_of
from fusefft.jit.signature import Signature
from fusefft.jit.traced.trace import Formula
from fusefft.model.problem import Overflow
from fusefft.runtime.device import Device

_APART = 1 << 50
"""Bytes between the made-up positions of new results, which overlap nothing."""


def export(
    folder: str | os.PathLike[str],
    name: str,
    signature: Signature,
    examples: Sequence[Any],
    target: str | None,
    workers: int | None,
    formulas: Mapping[int, Formula],
    starts: Mapping[Hashable, int] | None,
) -> None:
    """Write a plan's library. `Interface` explains `examples`, `formulas` and `starts`."""
    check_name(name)
    path, operations = Path(folder), [node.operation for node in in_order(signature.graph.outputs)]
    if any(isinstance(x, Transform) and x.overflow is Overflow.RESCALE for x in operations):
        raise ValueError(
            'scale="auto" waits for the device in mid-run, which an exported library never does; '
            "plan with a number as scale, which becomes an argument"
        )
    device = cast(Device, CrossCompiler(target)) if target else signature.device
    examples = [*examples, *(-_APART * (n + 1) for n in range(len(signature.results)))]
    signature = _on_device(signature, device)
    interface = Interface(signature, examples, formulas, starts)
    lowered, executables = build_problems(signature, "estimate", overlaps_of(signature, examples))
    files = Library(name, interface, lowered, executables, workers).files()
    write_files(path, name, {**files, **example_files(interface)})


def _on_device(signature: Signature, device: Device) -> Signature:
    """Make the signature in which results are arguments, and no array is copied from the host."""

    def moved(spec: ArraySpec) -> ArraySpec:
        layout = replace(spec.layout, conjugated=False, negated=False)  # PyTorch's lazy flags
        if device.limits.is_cpu:  # it gains nothing from more than a C or Fortran array promises
            layout = replace(layout, alignment=layout.scalar.size)
        return replace(spec, layout=layout, device=None if device.limits.is_cpu else device)

    specs = [moved(spec) if isinstance(spec, ArraySpec) else spec for spec in signature.specs]
    graph = signature.graph._replace(targets=tuple(signature.targets))
    return Signature(graph, specs, [signature.lead], "cpu" if device.limits.is_cpu else None)
