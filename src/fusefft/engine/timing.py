"""Checks and times candidate plans, on scratch arrays that are laid out like a problem's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from fusefft.engine.compiled_pass import CompiledPass
from fusefft.engine.extremes import largest_difference
from fusefft.engine.program import Program
from fusefft.engine.workspace import place_regions
from fusefft.ir.names import SCALE, SOURCE, TARGET, imag_name, parameter_name
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import WIDEST_ACCESS, Layout
from fusefft.model.problem import Problem
from fusefft.runtime.device import Accelerator, Address, Device, Memory

_NOISE_ELEMENTS = 1_000_003 * 4
"""The period of the data. Its large prime factor keeps lines from repeating each other."""

_TOLERANCE = {
    Scalar.FLOAT16: 4e-3,
    Scalar.BFLOAT16: 3e-2,
    Scalar.FLOAT32: 1e-5,
    Scalar.FLOAT64: 2e-14,
}
"""For the largest difference between two right results, as a share of their peak."""

_TIMED_SECONDS = 1e-3


class PlanTimer:
    """Times plans, on a CPU with one thread. The first gives the result that all must match."""

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.device = problem, device
        self.values: dict[Any, Any] = {SCALE: 1 / math.sqrt(math.prod(problem.lengths))}
        self._inputs = [self._noise(SOURCE, problem.source)]
        for slot, layout in enumerate(problem.parameters):
            self.values |= {parameter_name(slot, imag): 1 for imag in (False, True)}
            self._inputs += [self._noise(parameter_name(slot), layout)] if layout else []
        self._target_bytes = _extent(problem.target)[1]
        self._expected: Memory | None = None
        self._target = device.allocate(self._target_bytes)
        self._workspace: tuple[Memory | None, int] = None, 0

    def seconds(
        self, passes: Sequence[CompiledPass], timed: int, regions: Mapping[str, int]
    ) -> float:
        """Time pass number `timed`, or return infinity if the whole plan's result is wrong."""
        device, values = self.device, self.values
        offsets, nbytes = place_regions(regions)
        if nbytes > self._workspace[1]:
            self._workspace = None, 0
            self._workspace = device.allocate(nbytes), nbytes
        if workspace := self._workspace[0]:
            values |= {name: workspace.address + offset for name, offset in offsets.items()}
        if self._expected is None:
            self._expected = device.allocate(self._target_bytes)
            self._run(passes, self._expected)
        self._run(passes, self._target)
        if not self._agrees(self._expected.address):
            return math.inf

        program = Program(device, [passes[timed]])
        given = [values[key] for key in program.formats]

        def timing(repeats: int) -> float:
            def work() -> None:
                for _ in range(repeats):
                    program.run(given, None, 1)

            return device.time(work) / repeats

        repeats = min(50, max(2, round(_TIMED_SECONDS / max(timing(1), 1e-6))))
        return min(timing(repeats) for _ in range(3))

    def _run(self, passes: Sequence[CompiledPass], target: Memory) -> None:
        self.device.zero(target.address, self._target_bytes)
        self._point(TARGET, self.problem.target, target)
        Program(self.device, passes).run_by_name(self.values, None)

    def _agrees(self, expected: Address) -> bool:
        scalar = self.problem.target.scalar
        flat = Layout.contiguous([self._target_bytes // scalar.size], scalar, False)
        difference, peak = largest_difference(flat, self._target.address, expected, self.device)
        return difference <= peak * max(_TOLERANCE[scalar], _TOLERANCE[self.problem.precision])

    def _point(self, name: str, layout: Layout, memory: Memory) -> None:
        for plane, start in zip((name, imag_name(name)), _extent(layout)[0], strict=False):
            self.values[plane] = memory.address + start

    def _noise(self, name: str, layout: Layout) -> Memory:
        device, nbytes = self.device, _extent(layout)[1]
        memory, block = device.allocate(nbytes), _noise_block(layout.scalar)[:nbytes]
        device.upload(memory.address, block)
        for start in range(len(block), nbytes, len(block)):
            count = min(len(block), nbytes - start)
            if device.limits.is_cpu:
                device.upload(memory.address + start, block[:count])
            else:
                cast(Accelerator, device).copy(memory.address + start, memory.address, count)
        self._point(name, layout, memory)
        return memory


def _extent(layout: Layout) -> tuple[list[int], int]:
    """Where each plane's element zero lies in one aligned allocation, and its bytes."""
    starts, end = [], 0
    for plane in layout.planes:
        starts.append(_aligned(end - plane.reach.start))
        end = _aligned(starts[-1] + plane.reach.stop)
    return starts, end


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % WIDEST_ACCESS


@lru_cache(maxsize=2)
def _noise_block(scalar: Scalar) -> np.ndarray[Any, Any]:
    numbers = np.random.default_rng(0).random(_NOISE_ELEMENTS, np.float32) - np.float32(0.5)
    if scalar is Scalar.BFLOAT16:
        return (numbers.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    # An integer may stand for the last position of a sum's terms, of which there are at least two.
    return (numbers if scalar.is_float else numbers > 0).astype(scalar.value).view(np.uint8)
