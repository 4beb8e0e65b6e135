"""One rank's steps, compiled for its devices."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from fusefft.distributed.arena import arena
from fusefft.distributed.regions import Region, is_block, same_bytes, same_elements
from fusefft.distributed.steps import Copy, Finish, Run, Settle, Start, Step, Zero
from fusefft.distributed.team import Team
from fusefft.distributed.transport import Lane, Transport, copy_bytes, host_array, staging_need
from fusefft.engine.executable import Executable, check_range, fitting_factor
from fusefft.ir.names import SOURCE, TARGET, imag_name
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import WIDEST_ACCESS, Layout
from fusefft.model.problem import Kind, Overflow, Problem
from fusefft.runtime.device import Address, Device, Memory

Addresses = dict[Hashable, Sequence[Address]]
"""By holder, the address of each plane."""

_MOST_COMPILERS = 8


class Execution:
    """Immutable, and free of user arrays and scratch.

    Attributes:
        workspace_bytes: For each device.
        executables: Those of the steps that launch a kernel.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        devices: Mapping[int, Device],
        spare: Sequence[Region],
        build: Callable[[Problem, Device], Executable],
    ) -> None:
        """`spare` is memory that nothing uses before the last stage."""
        self.steps, self.devices = steps, devices
        wanted = {
            number: (problem, devices[device])
            for number, step in enumerate(steps)
            for problem, device in _kernel_of(step, devices)
        }
        distinct = list(dict.fromkeys(wanted.values()))
        with ThreadPoolExecutor(_MOST_COMPILERS) as pool:
            built = dict(zip(distinct, pool.map(lambda key: build(*key), distinct), strict=True))
        self.executables = {number: built[key] for number, key in wanted.items()}
        self._tables: dict[Hashable, Memory] = {}
        for number, step in enumerate(steps):
            if isinstance(step, Run):
                step.workspace.nbytes = self.executables[number].workspace_bytes
                self._upload_tables(step)
        blocks = [r for r in spare if is_block(r.layout) and r.layout.alignment == WIDEST_ACCESS]
        self._lenders = {r.device: r for r in sorted(blocks, key=lambda r: r.layout.nbytes)}
        self._arenas = {
            device: arena(steps, device, lender.layout.nbytes if lender else 0)
            for device in devices
            for lender in [self._lenders.get(device)]
        }
        self.workspace_bytes = {device: found.nbytes for device, found in self._arenas.items()}

    def _upload_tables(self, run: Run) -> None:
        number = run.workspace.device
        for roots in run.stage.tables.values():
            if (roots, number) not in self._tables:
                values, device = roots.values(run.problem.precision), self.devices[number]
                memory = self._tables[roots, number] = device.allocate(values.nbytes)
                device.upload(memory.address, values)

    def staging(self, team: Team) -> np.ndarray[Any, Any] | None:
        """The host memory that a run needs."""
        if team.size == 1 or all(map(team.can_send_from, self.devices.values())):
            return None
        device, nbytes = staging_need(self.steps, self.devices, team)
        return None if device is None else team.staging(device, nbytes)

    def run(
        self,
        team: Team,
        lanes: Mapping[int, Lane],
        arrays: Addresses,
        workspaces: Mapping[int, Address],
        staging: np.ndarray[Any, Any] | None,
        numbers: Mapping[str, Any],
        workers: int,
    ) -> float:
        """Collective. Returns the factor that Overflow.RESCALE applied, or else 1."""
        addresses: Addresses = {**arrays, **{k: [m.address] for k, m in self._tables.items()}}
        for device, (_, own, borrowed) in self._arenas.items():
            addresses.update({block: [workspaces[device] + at] for block, at in own.items()})
            for block, at in borrowed.items():
                addresses[block] = [arrays[self._lenders[device].holder][0] + at]
        call = _Call(team, lanes, addresses, staging, numbers, workers)
        for number, step in enumerate(self.steps):
            call.take(step, self.executables.get(number))
        return call.factor


def _kernel_of(step: Step, devices: Mapping[int, Device]) -> list[tuple[Problem, int]]:
    if isinstance(step, Run):
        return [(step.problem, step.workspace.device)]
    if not isinstance(step, Copy):
        return []
    source, target, device = step.source.layout, step.target.layout, step.source.device
    if _is_one_block(step) or (devices[device].limits.is_cpu and same_elements(source, target)):
        return []
    is_double = Scalar.FLOAT64 in (source.scalar, target.scalar)
    precision = Scalar.FLOAT64 if is_double else Scalar.FLOAT32
    return [
        (Problem(Kind.COMPLEX, _squeezed(source), _squeezed(target), precision, (), ()), device)
    ]


def _is_one_block(step: Copy) -> bool:
    return same_bytes(step.source.layout, step.target.layout) and is_block(step.source.layout)


def _squeezed(layout: Layout) -> Layout:
    """Without the axes of length 1, whose strides would only tell equal problems apart."""
    axes = [axis for axis, extent in enumerate(layout.shape) if extent > 1] or [0]

    def picked(values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(values[axis] for axis in axes)

    return replace(
        layout,
        shape=picked(layout.shape),
        strides=picked(layout.strides),
        imag_strides=layout.imag_strides and picked(layout.imag_strides),
    )


class _Call:
    """The state of one run."""

    def __init__(
        self,
        team: Team,
        lanes: Mapping[int, Lane],
        addresses: Addresses,
        staging: np.ndarray[Any, Any] | None,
        numbers: Mapping[str, Any],
        workers: int,
    ) -> None:
        self._team, self._lanes, self._addresses = team, lanes, addresses
        self._numbers, self._workers = numbers, workers
        self._transport = Transport(
            team, lanes, lambda r: addresses[r.holder][0] + r.offsets[0], staging
        )
        self._peak, self.factor = 0.0, 1.0
        self._unstored: dict[Run, tuple[Executable, dict[str, Any]]] = {}

    def take(self, step: Step, executable: Executable | None) -> None:
        match step:
            case Run():
                assert executable is not None
                self._transform(step, executable)
            case Copy():
                self._copy(step, executable)
            case Zero(target):
                device, stream = self._lanes[target.device]
                device.zero(self._planes(target)[0], target.layout.nbytes, stream)
            case Start():
                self._transport.start(step)
            case Finish(start):
                self._transport.finish(start)
            case Settle():
                self._settle(step)

    def _planes(self, region: Region) -> list[Address]:
        bases = self._addresses[region.holder]
        return [base + offset for base, offset in zip(bases, region.offsets, strict=True)]

    def _named(self, arrays: Mapping[str, Region]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, region in arrays.items():
            values.update(zip((name, imag_name(name)), self._planes(region), strict=False))
        return values

    def _transform(self, run: Run, executable: Executable) -> None:
        values = {**self._numbers, **run.numbers, **self._named(run.arrays)}
        workspace = self._addresses[run.workspace][0] if run.workspace.nbytes else None
        stream = self._lanes[run.workspace.device].stream
        if run.problem.overflow is Overflow.IGNORE:
            executable.run(values, workspace, stream, self._workers)
            return
        peak = executable.run_to_peak(values, workspace, stream, self._workers)
        self._peak, self._unstored[run] = max(self._peak, peak), (executable, values)

    def _copy(self, step: Copy, executable: Executable | None) -> None:
        lane = self._lanes[step.source.device]
        if executable is not None:
            values = self._named({SOURCE: step.source, TARGET: step.target})
            executable.run(values, None, lane.stream, self._workers)
        elif lane.device.limits.is_cpu:
            np.copyto(self._on_host(step.target), self._on_host(step.source))
        else:
            (source,), (target,) = map(self._planes, step)
            copy_bytes(lane, target, lane, source, step.source.layout.nbytes)

    def _on_host(self, region: Region) -> np.ndarray[Any, Any]:
        layout, size = region.layout, region.layout.scalar.size
        strides = [stride * size for stride in layout.strides]
        return host_array(self._planes(region)[0], layout.shape, strides, layout.element_bytes)

    def _settle(self, step: Settle) -> None:
        peak = max(self._team.everyones(self._peak))
        if step.problem.overflow is Overflow.RAISE:
            check_range(step.problem, peak)
            return
        self.factor = fitting_factor(step.problem, peak)
        for run in step.reruns:
            executable, values = self._unstored[run]
            stream = self._lanes[run.workspace.device].stream
            executable.store_with_gain(values, self.factor, stream, self._workers)
