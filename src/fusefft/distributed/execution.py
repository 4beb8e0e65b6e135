"""Compiles one rank's commands for its devices, and runs them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from fusefft.distributed.arena import arena
from fusefft.distributed.commands import (
    Command,
    Copy,
    LocalTransform,
    ReducePeak,
    StartMessages,
    WaitMessages,
    Zero,
)
from fusefft.distributed.group import ProcessGroup
from fusefft.distributed.regions import Region, is_contiguous, same_bytes, same_elements
from fusefft.distributed.transport import DeviceStream, Transport, copy_bytes, staging_need
from fusefft.engine.executable import Executable, check_range, fitting_factor
from fusefft.ir.names import SOURCE, TARGET, imag_name
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import WIDEST_ACCESS, Layout
from fusefft.model.problem import Kind, Overflow, Problem
from fusefft.runtime.device import Address, Device, Memory
from fusefft.runtime.host import array_at

Addresses = dict[Hashable, Sequence[Address]]
"""By buffer, the address of each plane."""

_MOST_COMPILERS = 8


class Execution:
    """Holds one rank's compiled commands. It is immutable, and has no user arrays or scratch.

    Attributes:
        workspace_bytes: For each device.
        executables: Those of the commands that launch a kernel.
    """

    def __init__(
        self,
        commands: Sequence[Command],
        devices: Mapping[int, Device],
        spare: Sequence[Region],
        build: Callable[[Problem, Device], Executable],
    ) -> None:
        """Compile the commands. `spare` is memory that nothing uses before the last stage."""
        self.commands, self.devices = commands, devices
        wanted = {
            number: (problem, devices[device])
            for number, command in enumerate(commands)
            for problem, device in _kernel_of(command, devices)
        }
        distinct = list(dict.fromkeys(wanted.values()))
        with ThreadPoolExecutor(_MOST_COMPILERS) as pool:
            built = dict(zip(distinct, pool.map(lambda key: build(*key), distinct), strict=True))
        self.executables = {number: built[key] for number, key in wanted.items()}
        self._tables: dict[Hashable, Memory] = {}
        for number, command in enumerate(commands):
            if isinstance(command, LocalTransform):
                command.workspace.nbytes = self.executables[number].workspace_bytes
                self._upload_tables(command)
        contiguous = [
            r for r in spare if is_contiguous(r.layout) and r.layout.alignment == WIDEST_ACCESS
        ]
        self._lenders = {r.device: r for r in sorted(contiguous, key=lambda r: r.layout.nbytes)}
        lent = {device: region.layout.nbytes for device, region in self._lenders.items()}
        self._arenas = {device: arena(commands, device, lent.get(device, 0)) for device in devices}
        self.workspace_bytes = {device: found.nbytes for device, found in self._arenas.items()}

    def _upload_tables(self, run: LocalTransform) -> None:
        number = run.workspace.device
        for roots in run.stage.tables.values():
            if (roots, number) not in self._tables:
                values, device = roots.values(run.problem.precision), self.devices[number]
                memory = self._tables[roots, number] = device.allocate(values.nbytes)
                device.upload(memory.address, values)

    def staging(self, group: ProcessGroup) -> np.ndarray[Any, Any] | None:
        """Return the host memory that a run needs."""
        if group.size == 1 or all(map(group.can_send_from, self.devices.values())):
            return None
        device, nbytes = staging_need(self.commands, self.devices, group)
        return None if device is None else group.staging(device, nbytes)

    def run(
        self,
        group: ProcessGroup,
        streams: Mapping[int, DeviceStream],
        arrays: Addresses,
        workspaces: Mapping[int, Address],
        staging: np.ndarray[Any, Any] | None,
        numbers: Mapping[str, Any],
        workers: int,
    ) -> float:
        """Run on all ranks together. Return the factor that Overflow.RESCALE applied, or 1."""
        addresses: Addresses = {**arrays, **{k: [m.address] for k, m in self._tables.items()}}
        for device, (_, own, borrowed) in self._arenas.items():
            addresses |= {buffer: [workspaces[device] + at] for buffer, at in own.items()}
            for buffer, at in borrowed.items():
                addresses[buffer] = [arrays[self._lenders[device].buffer][0] + at]
        call = _RunState(group, streams, addresses, staging, numbers, workers)
        for number, command in enumerate(self.commands):
            call.take(command, self.executables.get(number))
        return call.factor


def _kernel_of(command: Command, devices: Mapping[int, Device]) -> list[tuple[Problem, int]]:
    if isinstance(command, LocalTransform):
        return [(command.problem, command.workspace.device)]
    if not isinstance(command, Copy):
        return []
    source, target, device = command.source.layout, command.target.layout, command.source.device
    is_one_block = same_bytes(source, target) and is_contiguous(source)
    if is_one_block or (devices[device].limits.is_cpu and same_elements(source, target)):
        return []
    is_double = Scalar.FLOAT64 in (source.scalar, target.scalar)
    precision = Scalar.FLOAT64 if is_double else Scalar.FLOAT32
    copying = Problem(Kind.COMPLEX, _squeezed(source), _squeezed(target), precision, (), ())
    return [(copying, device)]


def _squeezed(layout: Layout) -> Layout:
    """Drop the axes of length 1, whose strides would only tell equal problems apart."""
    axes = [axis for axis, extent in enumerate(layout.shape) if extent > 1] or [0]

    def picked(values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(values[axis] for axis in axes)

    layout = replace(layout, shape=picked(layout.shape), strides=picked(layout.strides))
    return replace(layout, imag_strides=layout.imag_strides and picked(layout.imag_strides))


class _RunState:
    """Carries out the commands of one run."""

    def __init__(
        self,
        group: ProcessGroup,
        streams: Mapping[int, DeviceStream],
        addresses: Addresses,
        staging: np.ndarray[Any, Any] | None,
        numbers: Mapping[str, Any],
        workers: int,
    ) -> None:
        self._group, self._streams, self._addresses = group, streams, addresses
        self._numbers, self._workers = numbers, workers
        self._transport = Transport(
            group, streams, lambda r: addresses[r.buffer][0] + r.offsets[0], staging
        )
        self._peak, self.factor = 0.0, 1.0
        self._unstored: dict[LocalTransform, tuple[Executable, dict[str, Any]]] = {}

    def take(self, command: Command, executable: Executable | None) -> None:
        match command:
            case LocalTransform():
                assert executable is not None
                self._transform(command, executable)
            case Copy():
                self._copy(command, executable)
            case Zero(target):
                device, stream = self._streams[target.device]
                device.zero(self._planes(target)[0], target.layout.nbytes, stream)
            case StartMessages():
                self._transport.start(command)
            case WaitMessages(start):
                self._transport.finish(start)
            case ReducePeak():
                self._reduce_peak(command)

    def _planes(self, region: Region) -> list[Address]:
        bases = self._addresses[region.buffer]
        return [base + offset for base, offset in zip(bases, region.offsets, strict=True)]

    def _named(self, arrays: Mapping[str, Region]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, region in arrays.items():
            values.update(zip((name, imag_name(name)), self._planes(region), strict=False))
        return values

    def _transform(self, run: LocalTransform, executable: Executable) -> None:
        values = {**self._numbers, **run.numbers, **self._named(run.arrays)}
        workspace = self._addresses[run.workspace][0] if run.workspace.nbytes else None
        stream = self._streams[run.workspace.device].stream
        if run.problem.overflow is Overflow.IGNORE:
            executable.run(values, workspace, stream, self._workers)
            return
        peak = executable.run_to_peak(values, workspace, stream, self._workers)
        self._peak, self._unstored[run] = max(self._peak, peak), (executable, values)

    def _copy(self, command: Copy, executable: Executable | None) -> None:
        queue = self._streams[command.source.device]
        if executable is not None:
            values = self._named({SOURCE: command.source, TARGET: command.target})
            executable.run(values, None, queue.stream, self._workers)
        elif queue.device.limits.is_cpu:
            np.copyto(self._on_host(command.target), self._on_host(command.source))
        else:
            (source,), (target,) = map(self._planes, command)
            copy_bytes(queue, target, queue, source, command.source.layout.nbytes)

    def _on_host(self, region: Region) -> np.ndarray[Any, Any]:
        layout, size = region.layout, region.layout.scalar.size
        strides = [stride * size for stride in layout.strides]
        opaque = "c16" if layout.element_bytes == 16 else f"u{layout.element_bytes}"
        return array_at(self._planes(region)[0], layout.shape, strides, opaque)

    def _reduce_peak(self, command: ReducePeak) -> None:
        peak = max(self._group.allgather(self._peak))
        if command.problem.overflow is Overflow.RAISE:
            check_range(command.problem, peak)
            return
        self.factor = fitting_factor(command.problem, peak)
        for run in command.reruns:
            executable, values = self._unstored[run]
            stream = self._streams[run.workspace.device].stream
            executable.store_with_gain(values, self.factor, stream, self._workers)
