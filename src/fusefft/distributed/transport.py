"""Moves contiguous bytes between the devices of a process, and between ranks.

Devices that reach each other copy on a stream of their own, held and awaited by events, so the
host never waits for them. All else passes through the host's memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from fusefft.distributed.commands import Command, Message, StartMessages, WaitMessages
from fusefft.distributed.group import ProcessGroup
from fusefft.distributed.regions import Region
from fusefft.runtime.device import Accelerator, Address, Device, Event, Stream
from fusefft.runtime.host import array_at


class DeviceStream(NamedTuple):
    """Pairs a device with the stream on which a call works there."""

    device: Device
    stream: Stream

    @property
    def accelerator(self) -> Accelerator:
        return cast(Accelerator, self.device)


def copy_bytes(
    to: DeviceStream, target: Address, origin: DeviceStream, source: Address, nbytes: int
) -> None:
    """Copy in the order of both streams, through the host if they are on two accelerators."""
    if origin.device.limits.is_cpu:
        to.device.upload(target, array_at(source, [nbytes], (), "u1"), to.stream)
    elif to.device.limits.is_cpu:
        origin.device.download(array_at(target, [nbytes], (), "u1"), source, origin.stream)
    elif to.device is origin.device:
        to.accelerator.copy(target, source, nbytes, to.stream)
    else:
        passing = np.empty(nbytes, np.uint8)
        origin.device.download(passing, source, origin.stream)
        to.device.upload(target, passing, to.stream)


@lru_cache(maxsize=64)
def _copy_stream(device: Accelerator) -> Stream:
    return device.new_stream()


def _own_end(message: Message) -> Region | None:
    """Return this rank's end of a message between two ranks, or None for a local message."""
    return None if message.source and message.target else message.source or message.target


def staging_need(
    commands: Iterable[Command], devices: Mapping[int, Device], group: ProcessGroup
) -> tuple[Accelerator | None, int]:
    """Return a device that MPI cannot reach, and the most bytes that are staged at once."""
    staged, now, most = None, 0, 0
    for command in commands:
        if isinstance(command, StartMessages | WaitMessages):
            start = command if isinstance(command, StartMessages) else command.start
            for message in start.messages:
                end = _own_end(message)
                if end and not group.can_send_from(devices[end.device]):
                    staged = cast(Accelerator, devices[end.device])
                    now += message.nbytes if command is start else -message.nbytes
                    most = max(most, now)
    return staged, most


class Transport:
    """Carries one call's messages. The two rounds under way use the two ends of `staging`."""

    def __init__(
        self,
        group: ProcessGroup,
        streams: Mapping[int, DeviceStream],
        locate: Callable[[Region], Address],
        staging: np.ndarray[Any, Any] | None,
    ) -> None:
        self._group, self._streams, self._locate, self._staging = group, streams, locate, staging
        self._finishing: dict[StartMessages, list[Callable[[], None]]] = {}
        self._is_odd = False

    def start(self, command: StartMessages) -> None:
        self._is_odd = not self._is_odd
        local = [message for message in command.messages if _own_end(message) is None]
        self._finishing[command] = self._between_ranks(list(filter(_own_end, command.messages)))
        if local:
            self._finishing[command] += self._within_process(local)

    def finish(self, command: StartMessages) -> None:
        for action in self._finishing.pop(command):
            action()

    def _within_process(self, messages: list[Message]) -> list[Callable[[], None]]:
        @cache
        def reached(queue: DeviceStream) -> Event:
            return queue.accelerator.mark(queue.stream)

        joined: dict[DeviceStream, set[DeviceStream]] = {}
        for *_, nbytes, source, target in messages:
            assert source and target
            origin, to = self._streams[source.device], self._streams[target.device]
            start, end = self._locate(source), self._locate(target)
            is_peer = to.device is not origin.device and not to.device.limits.is_cpu
            if not (is_peer and to.accelerator.reach(origin.device)):
                copy_bytes(to, end, origin, start, nbytes)
                continue
            stream = _copy_stream(to.accelerator)
            for queue in {origin, to} - joined.setdefault(to, set()):
                to.accelerator.wait(reached(queue), stream)
                joined[to].add(queue)
            to.accelerator.copy(end, start, nbytes, stream)
        actions: list[Callable[[], None]] = []
        for to, streams in joined.items():
            done = to.accelerator.mark(_copy_stream(to.accelerator))
            actions += [partial(queue.accelerator.wait, done, queue.stream) for queue in streams]
        return actions

    def _between_ranks(self, messages: list[Message]) -> list[Callable[[], None]]:
        group, room = self._group, self._staging
        requests: list[Any] = []
        uploads: list[Callable[[], None]] = []
        direct: list[DeviceStream] = []
        for message in sorted(messages, key=lambda message: message.target is None):
            end, nbytes = _own_end(message), message.nbytes
            assert end
            queue, address = self._streams[end.device], self._locate(end)
            device, stream = queue
            if not group.can_send_from(device):
                assert room is not None
                at = nbytes if self._is_odd else len(room) - nbytes
                staged, room = (room[:at], room[at:]) if self._is_odd else (room[at:], room[:at])
                if message.source:
                    device.download(staged, address, stream)
                else:
                    uploads.append(partial(device.upload, address, staged, stream))
                requests += self._post(message, staged.ctypes.data)
            elif device.limits.is_cpu:
                requests += self._post(message, address)
            else:
                if queue not in direct:  # MPI knows nothing of streams
                    device.synchronize(stream)
                    direct.append(queue)
                with queue.accelerator.current():  # MPI asks the driver about the address
                    requests += self._post(message, address)

        def wait() -> None:
            # MPI may copy only now. One device can be current, and most ranks have just one.
            with direct[0].accelerator.current() if direct else nullcontext():
                group.wait(requests)

        return [wait, *uploads]

    def _post(self, message: Message, address: int) -> list[Any]:
        if message.source:
            return self._group.send(address, message.nbytes, message.receiver.rank)
        return self._group.receive(address, message.nbytes, message.sender.rank)
