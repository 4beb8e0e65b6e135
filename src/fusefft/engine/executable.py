"""A problem, planned and compiled for one device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusefft.engine.launch import Direct, Launch
from fusefft.errors import RangeError
from fusefft.model import peak
from fusefft.model.problem import Overflow, Problem
from fusefft.runtime.device import Address, Device, Stream


@dataclass(frozen=True, eq=False)
class Executable:
    """Immutable, and free of user arrays and scratch: any threads and streams may share it.

    Attributes:
        regions: Each part of the workspace by name, with its offset in bytes.
    """

    problem: Problem
    device: Device
    launches: Sequence[Launch]
    regions: Sequence[tuple[str, int]]
    workspace_bytes: int

    @property
    def passes(self) -> int:
        return len(self.launches)

    @property
    def table_bytes(self) -> int:
        return sum(launch.table_bytes for launch in self.launches)

    def sources(self) -> list[str]:
        return [source for launch in self.launches for source in launch.sources()]

    def explain(self) -> str:
        return "\n".join(
            f"pass {number}: {launch.explain()}" for number, launch in enumerate(self.launches, 1)
        )

    def direct(self) -> Direct | None:
        """The whole of a run, if it needs no scratch, no parameter and no second thread."""
        launches = [direct for launch in self.launches if (direct := launch.direct())]
        if self.regions or len(launches) < self.passes:
            return None

        def run(given: tuple[Address, Address, float], stream: Stream) -> None:
            for launch in launches:
                launch(given, stream)

        return run if len(launches) > 1 else launches[0]

    def run(
        self, values: dict[str, Any], workspace: Address, stream: Stream, workers: int = 1
    ) -> float:
        """Queue the transform, and return the factor that Overflow.RESCALE applied, or else 1.

        Args:
            values: The addresses of element (0, ..., 0) of SOURCE, TARGET and array parameters,
                with scalar parameters and SCALE. The run adds entries of its own.
            workspace: `workspace_bytes` of scratch, aligned to 16 bytes; None if that is zero.
            workers: The most CPU threads to use.
        """
        if self.problem.overflow is Overflow.IGNORE:
            for name, offset in self.regions:
                values[name] = workspace + offset
            for launch in self.launches:
                launch(values, stream, workers)
            return 1.0
        largest = self.run_to_peak(values, workspace, stream, workers)
        factor = fitting_factor(self.problem, largest)
        if self.problem.overflow is Overflow.RAISE:
            check_range(self.problem, largest)
            return 1.0
        self.store_with_gain(values, factor, stream, workers)
        return factor

    def run_to_peak(
        self, values: dict[str, Any], workspace: Address, stream: Stream, workers: int = 1
    ) -> float:
        """Run, wait, and return the reported peak. With Overflow.RESCALE nothing is stored yet."""
        for name, offset in self.regions:
            values[name] = workspace + offset
        values[peak.GAIN] = 0.0
        keys = np.empty(peak.PEAK_SLOTS, np.uint32)
        self.device.zero(values[peak.PEAK], keys.nbytes, stream)
        for launch in self.launches:
            launch(values, stream, workers)
        self.device.download(keys, values[peak.PEAK], stream)
        return peak.peak_of(int(keys.max()), self.problem.precision)

    def store_with_gain(
        self, values: dict[str, Any], gain: float, stream: Stream, workers: int = 1
    ) -> None:
        """After `run_to_peak` with the same values and Overflow.RESCALE, store the result."""
        values[peak.GAIN] = gain
        self.launches[-1](values, stream, workers)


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
