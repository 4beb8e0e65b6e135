"""Runs a prepared distributed call: first all that one rank may fail at, then the exchanges."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from fusefft.api.arrays import foreign_arrays, numpy_arrays
from fusefft.api.arrays.library import place_name
from fusefft.api.arrays.operands import Operand
from fusefft.api.call import announce_write, hand_back
from fusefft.api.distributed.arguments import Arrays
from fusefft.api.distributed.arrays import DistributedArray
from fusefft.api.distributed.preparing import INPUT, OUTPUT, Prepared
from fusefft.api.distributed.spreads import Spread, held, new_distributed
from fusefft.api.environment import default_workers
from fusefft.api.running import holds_workspace, ordered, workspace_address
from fusefft.api.staging import Staged, is_staged
from fusefft.distributed.execution import Addresses
from fusefft.distributed.transport import DeviceStream
from fusefft.ir.names import SCALE
from fusefft.runtime.device import Address, Device, Stream


class Launch:
    """A call with its result and scratch allocated and its streams chosen, until `stack` closes."""

    def __init__(
        self,
        stack: ExitStack,
        prepared: Prepared,
        arrays: Arrays,
        out: DistributedArray | None,
        stream: Stream = None,
        workspaces: Sequence[Operand] = (),
    ) -> None:
        self._prepared, self._arrays, self._is_new = prepared, arrays, out is None
        source, execution = arrays.source, prepared.execution
        self._team = source.spread.team
        if out is None:
            _, distribution, element, devices = prepared.course
            stays_half = source.spread.stays_half and element.scalar.is_narrow
            spread = Spread(self._team, distribution, element, devices, stays_half)
            out = new_distributed(spread, list(source.bricks.values()), stream)
        self._out, self._target = out, arrays.target or held(out)
        operands = [*arrays.operands, *self._target.filled.values()]
        residents: dict[Device, list[Operand]] = {}
        for operand in (*operands, *workspaces):
            if operand.form.place is not None:
                residents.setdefault(operand.form.place, []).append(operand)
        streams = {
            device: stack.enter_context(ordered(device, residents[device], stream))
            for device in set(execution.devices.values()) & residents.keys()
        }
        self._lanes = {
            n: DeviceStream(d, streams.get(d, stream)) for n, d in execution.devices.items()
        }
        self._owners: list[Any] = []
        self._workspaces = _carved(prepared, workspaces, operands) if workspaces else {}
        for number, nbytes in execution.workspace_bytes.items():
            if nbytes and not workspaces:
                lane = self._lanes[number]
                self._workspaces[number] = self._scratch(lane, nbytes, residents.get(lane.device))
        self._addresses: Addresses = {}
        self._twins: dict[str, list[Staged]] = {INPUT: [], OUTPUT: []}
        for role, array in ((INPUT, source), (OUTPUT, self._target)):
            for number, brick in array.filled.items():
                lane = self._lanes[array.spread.distribution.owners[number].device]
                self._addresses[role, number] = brick.addresses
                if is_staged(brick.form, lane.device):
                    self._twins[role].append(twin := Staged(brick, *lane))
                    self._addresses[role, number] = twin.addresses
        for twin in self._twins[INPUT]:
            twin.upload()
        self._delivery = prepared.supplies.begin(self._team, arrays.parameters, self._lanes)
        self._staging = execution.staging(self._team)

    def _scratch(self, lane: DeviceStream, nbytes: int, residents: list[Operand] | None) -> Address:
        device, stream = lane
        if device.limits.is_cpu:
            owner, address = numpy_arrays.LIBRARY.scratch(nbytes, None, None)
        elif residents and residents[0].form.library is not foreign_arrays.LIBRARY:
            owner, address = residents[0].form.library.scratch(
                nbytes, residents[0].arrays[0], stream
            )
        else:
            # Neither a peer nor MPI can be sure to reach memory from a stream's pool.
            is_private = len(self._lanes) == 1 and not self._team.can_send_from(device)
            owner = device.allocate(nbytes, stream if is_private else None)
            address = owner.address
        self._owners.append(owner)
        return address

    def run(self, scale: float, workers: int | None) -> Any:
        """Collective. Returns what the user's call does."""
        team, arrays, lanes = self._team, self._arrays, self._lanes
        specification, settings, _ = self._prepared.intent
        addresses = self._addresses | self._delivery.complete(arrays.parameters, lanes)
        numbers = {SCALE: scale * specification.geometry.factor, **arrays.numbers}
        workers = workers or team.share_of_cores(default_workers())
        factor = self._prepared.execution.run(
            team, lanes, addresses, self._workspaces, self._staging, numbers, workers
        )
        for twin in self._twins[OUTPUT]:
            twin.download()
        if not self._is_new:
            for brick, operand in zip(self._out.bricks, self._target.bricks.values(), strict=True):
                announce_write(operand)
                hand_back(brick.array, operand)
        return (self._out, factor) if settings.auto_scale else self._out


def workspace_needs(prepared: Prepared) -> dict[Device, int]:
    needs: dict[Device, int] = {}
    for number, nbytes in prepared.execution.workspace_bytes.items():
        device = prepared.execution.devices[number]
        needs[device] = needs.get(device, 0) + nbytes
    return needs


def _carved(
    prepared: Prepared, workspaces: Sequence[Operand], operands: Sequence[Operand]
) -> dict[int, Address]:
    """Each place's scratch, out of the user's array on its device."""
    execution, needs, free = prepared.execution, workspace_needs(prepared), {}
    for workspace in workspaces:
        device = next((d for d in needs if holds_workspace(d, workspace)), None)
        if device is None:
            place = place_name(workspace.form.place)
            raise ValueError(f"a workspace lies on {place}, where the plan does not run")
        free[device] = workspace_address(workspace, needs[device], operands)
    found = {}
    for number, nbytes in execution.workspace_bytes.items():
        device = execution.devices[number]
        if nbytes and device not in free:
            raise ValueError(f"there is no workspace on {device}; pass a list with one a device")
        if nbytes:
            found[number], free[device] = free[device], free[device] + nbytes
    return found
