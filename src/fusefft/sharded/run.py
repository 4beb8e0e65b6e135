"""Runs a compiled distributed call: first all that one rank may fail at, then the exchanges."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from fusefft.arrays import foreign_arrays
from fusefft.arrays.host_scratch import borrow
from fusefft.arrays.library import device_name
from fusefft.arrays.operands import Operand
from fusefft.arrays.staging import StagedArray, is_staged
from fusefft.arrays.streams import ordered
from fusefft.distributed.execution import Addresses
from fusefft.distributed.transport import DeviceStream
from fusefft.graph.lower import number_bindings
from fusefft.jit import placement
from fusefft.jit.arguments import NumberArgument, number_from
from fusefft.jit.environment import default_workers, is_checking
from fusefft.jit.numbers import single_reads
from fusefft.runtime.device import Address, Device, Stream
from fusefft.sharded.arguments import DistributedArguments
from fusefft.sharded.bricks import Bricks, DistributedSpec, assemble, bricks_of, spec_of
from fusefft.sharded.compile import INPUT, OUTPUT, CompiledRoute
from fusefft.sharded.operands import distributed_operand, new_bricks
from fusefft.sharded.transfers import gather


class RankRun:
    """A call with its result and scratch allocated and its streams chosen, until `stack` closes.

    Making it does not communicate. `kind` is the class of a new result.
    """

    def __init__(
        self,
        stack: ExitStack,
        compiled: CompiledRoute,
        arguments: DistributedArguments,
        kind: type[Bricks],
        out: Bricks | None,
        stream: Stream = None,
        lent: Sequence[Operand] = (),
    ) -> None:
        self._compiled, self._arguments = compiled, arguments
        source, execution = arguments.source, compiled.execution
        self._group = source.spec.group
        for read in single_reads([compiled.call.node]):
            read.check(arguments.given[read.position].parts)
        if out is None:
            _, distribution, dtype, devices = compiled.route
            stays_half = source.spec.stays_half and dtype.scalar.is_narrow
            spec = DistributedSpec(self._group, distribution, dtype, devices, stays_half)
            out = assemble(kind, spec, new_bricks(spec, list(source.bricks.values()), stream))
        self._out = out
        self._target = arguments.target or distributed_operand(spec_of(out), bricks_of(out))
        for brick in arguments.target.bricks.values() if arguments.target else ():
            if not all(map(brick.spec.library.before_write, brick.arrays)):
                raise ValueError("out is read-only")
        operands = [*arguments.operands, *self._target.filled.values()]
        residents: defaultdict[Device, list[Operand]] = defaultdict(list)
        for operand in (*operands, *lent):
            if operand.spec.device is not None:
                residents[operand.spec.device].append(operand)
        streams = {
            device: stack.enter_context(ordered(device, residents[device], stream))
            for device in set(execution.devices.values())
        }
        self._streams = {n: DeviceStream(d, streams[d]) for n, d in execution.devices.items()}
        self._owners: list[Any] = []
        self._workspaces = _divide(compiled, lent, operands) if lent else {}
        for number, nbytes in execution.workspace_bytes.items():
            if nbytes and not lent:
                device, queue = self._streams[number]
                self._workspaces[number] = self._scratch(nbytes, device, queue, residents[device])
        self._addresses: Addresses = {}
        self._staged_outputs: list[tuple[StagedArray, Operand]] = []
        for role, array in ((INPUT, source), (OUTPUT, self._target)):
            for number, brick in array.filled.items():
                device, queue = self._streams[array.spec.distribution.owners[number].device]
                self._addresses[role, number] = brick.addresses
                if is_staged(brick.spec, device):
                    self._owners.append(copy := StagedArray(brick.spec, device, queue))
                    self._addresses[role, number] = copy.addresses
                    if role == INPUT:
                        copy.upload(brick.addresses)
                    else:
                        self._staged_outputs.append((copy, brick))
        self._parts = compiled.parts.begin(self._group, arguments.parameters, self._streams)
        self._staging = execution.staging(self._group)

    def _scratch(
        self, nbytes: int, device: Device, stream: Stream, residents: list[Operand]
    ) -> Address:
        owner: Any
        if residents and residents[0].spec.library is not foreign_arrays.LIBRARY:
            spec, (like, *_), _ = residents[0]
            owner, address = spec.library.scratch(nbytes, like, stream)
        else:
            # Neither a peer nor MPI can be sure to reach memory from a stream's pool.
            is_private = len(self._streams) == 1 and not self._group.can_send_from(device)
            stream = stream if is_private else None
            owner = borrow(nbytes) if device.limits.is_cpu else device.allocate(nbytes, stream)
            address = owner.address
        self._owners.append(owner)
        return address

    def complete(self, workers: int | None) -> Any:
        """Run the call together with the other ranks, and return what the user's call does."""
        compiled, group, call = self._compiled, self._group, self._compiled.call
        # The ranks' caches may differ, and all of them have to take part in a check.
        is_checked = is_checking() and any(group.allgather(compiled.needs_check))
        given = self._whole_inputs() if is_checked else {}
        factor = self._run(workers or group.share_of_cores(default_workers()))
        if is_checked:
            from fusefft.jit.checking import compare

            compare(call.graph, given, [gather(self._target)], factor, "several devices")
            compiled.needs_check = False
        return (self._out, factor) if call.gives_factor else self._out

    def _run(self, workers: int) -> float:
        arguments, streams = self._arguments, self._streams
        addresses = self._addresses | self._parts.complete(arguments.parameters, streams)
        numbers: dict[Any, Any] = {}
        for name, (key, constant) in number_bindings(self._compiled.call.node).items():
            numbers[name] = constant
            if isinstance(key, tuple):
                value = arguments.given[key[0]].parts[key[1]]
                numbers[name] = value * constant if isinstance(constant, float) else value
        factor = self._compiled.execution.run(
            self._group, streams, addresses, self._workspaces, self._staging, numbers, workers
        )
        for copy, brick in self._staged_outputs:
            copy.download(brick.addresses)
        for spec, parts, _ in self._target.bricks.values():
            for part in parts:
                spec.library.after_write(part)
        return factor

    def _whole_inputs(self) -> dict[int, Any]:
        inputs = {}
        for node in self._compiled.call.graph.inputs:
            value = self._arguments.given[position := node.operation.position]
            is_number = isinstance(value, NumberArgument)
            inputs[position] = number_from(value.parts, node.dtype) if is_number else gather(value)
        return inputs


def workspace_needs(compiled: CompiledRoute) -> dict[Device, int]:
    needs: Counter[Device] = Counter()
    for number, nbytes in compiled.execution.workspace_bytes.items():
        needs[compiled.execution.devices[number]] += nbytes
    return needs


def _divide(
    compiled: CompiledRoute, lent: Sequence[Operand], operands: Sequence[Operand]
) -> dict[int, Address]:
    """Take the scratch for each of the rank's devices out of the user's workspace there."""
    execution, needs, free = compiled.execution, workspace_needs(compiled), {}
    for workspace in lent:
        spec, (array, *_), (address, *_) = workspace
        device = next((d for d in needs if placement.lies_on(spec, d)), None)
        if device is None:
            where = device_name(spec.device)
            raise ValueError(f"a workspace lies on {where}, where the plan does not run")
        placement.check_workspace(spec, device)
        if not spec.library.before_write(array):
            raise ValueError("workspace is read-only")
        if needs[device]:
            skipped = placement.aligned_start(spec, spec.library.position(address), needs[device])
            free[device] = address + skipped
            if any(map(workspace.meets, operands)):
                raise ValueError(placement.WORKSPACE_OVERLAP)
    found = {}
    for number, nbytes in execution.workspace_bytes.items():
        device = execution.devices[number]
        if nbytes and device not in free:
            raise ValueError(f"there is no workspace on {device}; pass a list with one a device")
        if nbytes:
            found[number], free[device] = free[device], free[device] + nbytes
    return found
