"""A program: compiled passes in order, launched together, with their arguments by position."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

from fusefft.counters import COUNTERS
from fusefft.engine.compiled_pass import CompiledPass
from fusefft.runtime.device import Device, Launch, Run, Stream
from fusefft.runtime.driver import DriverDevice
from fusefft.runtime.launcher import SCRATCH


class Program:
    """It is immutable and holds no user's array, so any threads and streams may share it.

    Args:
        formats: The key of each value that a run is given, in order, with "d" for a real number
            and "q" for an integer or an address. By default, those that the passes ask for.
        owners: Whatever else the launches refer to, which must outlive them.

    Attributes:
        run: ``run(values, stream, workers)`` queues the passes.
        is_serial: Whether `workers` makes no difference.
    """

    def __init__(
        self,
        device: Device,
        passes: Sequence[CompiledPass],
        formats: Mapping[Hashable, str] | None = None,
        owners: Sequence[object] = (),
    ) -> None:
        launches = [launch for compiled in passes for launch in compiled.launches]
        self.passes = passes
        self.formats = _formats_of(launches) if formats is None else formats
        self._owners = [*owners, *(compiled.tables for compiled in passes)]
        self.is_serial = True
        self.run: Run
        if device.limits.is_cpu:
            from fusefft.engine import cpu

            self.is_serial = all(launch.kernel.most_threads == 1 for launch in launches)
            self.run = cpu.link(launches, self.formats)
        elif device.dialect == "opencl":
            self.run = _link_in_python(device, launches, self.formats)
        else:
            self.run = cast(DriverDevice, device).link(launches, self.formats, self._owners)

    def run_by_name(self, values: Mapping[Any, Any], stream: Stream, workers: int = 1) -> None:
        self.run([values[key] for key in self.formats], stream, 1 if self.is_serial else workers)


def _formats_of(launches: Sequence[Launch]) -> dict[Hashable, str]:
    return {
        argument.key: "d" if argument.is_real else "q"
        for launch in launches
        for argument in launch.arguments
        if argument.key not in (None, SCRATCH)
    }


def _link_in_python(
    device: Device, launches: Sequence[Launch], formats: Mapping[Hashable, str]
) -> Run:
    """An OpenCL address is a Python object, so those kernels are launched one by one."""

    def run(values: Sequence[Any], stream: Stream, workers: int) -> None:
        by_key = dict(zip(formats, values, strict=True))
        for kernel, blocks, arguments in launches:
            given = [argument.evaluate(by_key) for argument in arguments]
            if kernel is None:
                device.zero(given[0], 4 * blocks, stream)
            else:
                COUNTERS.launches += 1
                kernel(blocks, given, stream)

    return run
