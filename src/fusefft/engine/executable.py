"""A problem that is planned and compiled for one device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.program import Program
from fusefft.engine.tables import LoadedTables
from fusefft.engine.workspace import place_regions
from fusefft.errors import RangeError
from fusefft.model import peak
from fusefft.model.problem import Problem
from fusefft.model.sizes import Formula, Sizes
from fusefft.runtime.device import Address, Device, Stream


class SizelessPass(Protocol):
    """A loaded kernel with its tables, which can be launched once its sizes are known."""

    tables: LoadedTables

    def at(self, sizes: Sizes) -> CompiledPass: ...


@dataclass(frozen=True, eq=False)
class Template:
    """The kernels that serve all problems of one template, and the bytes of their scratch."""

    kernels: Sequence[SizelessPass]
    regions: Mapping[str, Formula]

    def executable(self, problem: Problem, device: Device, sizes: Sizes) -> Executable:
        passes = [kernel.at(sizes) for kernel in self.kernels]
        return Executable(problem, device, passes, *place_regions(self.regions, sizes), self, sizes)


@dataclass(frozen=True, eq=False)
class Executable:
    """A problem's compiled passes. The program of a graph is linked from one or more of these.

    Code that runs a lone problem by the names of its arguments, as a stage of a distributed
    transform does, uses the methods here.

    Attributes:
        regions: Each part of the workspace by name, with its offset in bytes.
    """

    problem: Problem
    device: Device
    compiled_passes: Sequence[CompiledPass]
    regions: Mapping[str, int]
    workspace_bytes: int
    template: Template | None = None
    sizes: Sizes = field(default_factory=dict)

    @property
    def passes(self) -> int:
        return len(self.compiled_passes)

    @cached_property
    def table_bytes(self) -> int:
        return sum(compiled.table_bytes for compiled in self.compiled_passes)

    def sources(self) -> list[str]:
        return [source for compiled in self.compiled_passes for source in compiled.sources]

    def explain(self) -> str:
        return explain(self.compiled_passes)

    @cached_property
    def _program(self) -> Program:
        return Program(self.device, self.compiled_passes)

    def run(
        self, values: dict[str, Any], workspace: Address, stream: Stream, workers: int = 1
    ) -> None:
        """Queue the passes.

        Args:
            values: The addresses of element (0, ..., 0) of SOURCE, TARGET and array parameters,
                with scalar parameters and SCALE. The run adds entries of its own.
            workspace: `workspace_bytes` of scratch, aligned to 16 bytes; None if that is zero.
            workers: The most CPU threads to use.
        """
        values |= {name: workspace + offset for name, offset in self.regions.items()}
        self._program.run_by_name(values, stream, workers)

    def run_to_peak(
        self, values: dict[str, Any], workspace: Address, stream: Stream, workers: int = 1
    ) -> float:
        """Run, wait, and return the reported peak. With Overflow.RESCALE nothing is stored yet."""
        values[peak.GAIN] = 0.0
        self.clear_peak(workspace, stream)
        self.run(values, workspace, stream, workers)
        return self.read_peak(workspace, stream)

    def store_with_gain(
        self, values: dict[str, Any], gain: float, stream: Stream, workers: int = 1
    ) -> None:
        """After `run_to_peak` with the same values and Overflow.RESCALE, store the result."""
        last_pass = Program(self.device, self.compiled_passes[-1:])
        last_pass.run_by_name({**values, peak.GAIN: gain}, stream, workers)

    def clear_peak(self, workspace: Address, stream: Stream) -> None:
        self.device.zero(workspace + self.regions[peak.PEAK], 4 * peak.PEAK_SLOTS, stream)

    def read_peak(self, workspace: Address, stream: Stream) -> float:
        """Wait for the passes, and return the largest magnitude that the last one reported."""
        keys = np.empty(peak.PEAK_SLOTS, np.uint32)
        self.device.download(keys, workspace + self.regions[peak.PEAK], stream)
        return peak.peak_of(int(keys.max()), self.problem.precision)


def explain(passes: Sequence[CompiledPass]) -> str:
    return "\n".join(f"pass {n}: {compiled.explanation}" for n, compiled in enumerate(passes, 1))


def fitting_factor(problem: Problem, largest: float) -> float:
    return peak.fitting_factor(largest, problem.target.scalar, problem.precision)


def check_range(problem: Problem, largest: float) -> None:
    stored = problem.target.scalar
    if largest >= peak.OVERFLOWS_AT[stored]:
        factor = fitting_factor(problem, largest)
        raise RangeError(
            f"the result's peak of {largest:.6g} does not fit {stored}; times {factor!r} it "
            f'would. Pass that as scale=, or scale="auto", or on_overflow="ignore" for infinities',
            largest,
            factor,
        )
