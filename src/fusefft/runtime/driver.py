"""What CUDA and HIP have in common: the same driver calls under two spellings.

Addresses and streams are plain integers. Every call runs with the device made current, and leaves
the thread's current device as it found it.
"""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fusefft.errors import DeviceError
from fusefft.runtime.device import Binary, Device, Entry, Launcher
from fusefft.runtime.fork import ForkGuard

Call = Callable[..., tuple[Any, ...]]
"""A function of the bindings. It returns a status, which is zero for success, then its results."""

MOST_ARGUMENTS = 512
UNLOAD_TOGETHER = 32
_NON_BLOCKING = 1
_FOR_EVERY_DEVICE = 1
_TIMED, _UNTIMED = 0, 2
_SLOT_FORMATS = {"P": "Q", "q": "q", "f": "f4x", "d": "d"}


@dataclass(frozen=True)
class Calls:
    """A driver's functions. Their arguments are those of CUDA's driver interface."""

    memory_info: Call
    allocate: Call
    free: Call
    allocate_on_stream: Call
    free_on_stream: Call
    allocate_host: Call
    free_host: Call
    copy: Call
    fill_words: Call
    create_stream: Call
    destroy_stream: Call
    synchronize_stream: Call
    synchronize_device: Call
    create_event: Call
    destroy_event: Call
    record_event: Call
    synchronize_event: Call
    wait_for_event: Call
    elapsed_milliseconds: Call
    load_module: Call
    unload_module: Call
    get_function: Call
    most_threads: Call


class Owned(int):
    """A driver's handle or address, given back when the last reference to it goes."""

    release: Callable[[int], object]

    @classmethod
    def of(cls, handle: Any, release: Callable[[int], object]) -> Owned:
        owned = cls(int(handle))
        owned.release = release
        return owned

    @property
    def address(self) -> int:
        return int(self)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            with suppress(DeviceError):  # a wrecked or forked driver has nothing to take back
                self.release(int(self))


class _ArgumentSlots(threading.local):
    """Eight bytes an argument, and the table of pointers to them that a launch takes.

    The driver copies the arguments before a launch returns, so one set serves a whole thread.
    """

    def __init__(self) -> None:
        values = (ctypes.c_uint64 * MOST_ARGUMENTS)()
        start = ctypes.addressof(values)
        self._table = (ctypes.c_void_p * MOST_ARGUMENTS)(
            *range(start, start + 8 * MOST_ARGUMENTS, 8)
        )
        self.values_and_table = values, ctypes.addressof(self._table)


SLOTS = _ArgumentSlots()


def packer(signature: str) -> Callable[..., None]:
    """`pack(values, 0, *arguments)` fills the slots."""
    if len(signature) > MOST_ARGUMENTS:
        raise DeviceError(
            f"the callbacks have too many params: a kernel takes at most {MOST_ARGUMENTS} "
            "arguments. A fusefft.Table holds many numbers in one"
        )
    return struct.Struct("".join(_SLOT_FORMATS[letter] for letter in signature)).pack_into


class DriverDevice(ABC):
    """The Accelerator protocol, but for what a subclass knows of its own compiler and hardware."""

    dialect: str
    is_gpu = True

    def __init__(self, ordinal: int, calls: Calls, guard: ForkGuard, has_pools: bool) -> None:
        self.ordinal = ordinal
        self._calls = calls
        self._guard = guard
        self._has_pools = has_pools
        self._retired_modules: deque[int] = deque()
        self._reached = {ordinal}

    def __str__(self) -> str:
        return f"{self.dialect}:{self.ordinal}"

    def __repr__(self) -> str:
        return f"<device {self}>"

    @abstractmethod
    def _current(self) -> AbstractContextManager[object]:
        """Make this the thread's device for a while."""

    @abstractmethod
    def _failure(self, status: Any) -> Exception: ...

    @abstractmethod
    def _launcher(self, module: Owned, function: Any, entry: Entry) -> Launcher:
        """It must keep `module` alive."""

    @abstractmethod
    def _open_path(self, other: Self) -> None:
        """Enable peer access if there is any. Without it, the driver copies through the host."""

    def _checked(self, result: Sequence[Any]) -> Any:
        if result[0]:
            raise self._failure(result[0])
        return result[1] if len(result) == 2 else result[1:]

    def _call(self, function: Call, *arguments: Any) -> Any:
        self._guard.check()
        with self._current():
            return self._checked(function(*arguments))

    def load(self, binary: Binary, entry: Entry) -> Launcher:
        if len(self._retired_modules) >= UNLOAD_TOGETHER:
            self._unload_retired()
        # Unloading must wait for the device, which a finalizer should not: so it only takes note.
        handle = self._call(self._calls.load_module, binary.code)
        module = Owned.of(handle, self._retired_modules.append)
        function = self._call(self._calls.get_function, int(module), entry.name.encode())
        allowed = self._call(self._calls.most_threads, function)
        if allowed < entry.threads:
            raise DeviceError(
                f"{self} runs this kernel with {allowed} threads, not {entry.threads}"
            )
        return self._launcher(module, function, entry)

    def _unload_retired(self) -> None:
        modules = []
        with suppress(IndexError):
            while True:
                modules.append(self._retired_modules.popleft())
        self._call(self._calls.synchronize_device)
        for module in modules:
            self._call(self._calls.unload_module, module)

    def free_bytes(self) -> int:
        return int(self._call(self._calls.memory_info)[0])

    def allocate(self, nbytes: int, stream: int | None = None) -> Owned:
        calls, size = self._calls, max(nbytes, 1)
        try:
            if stream is None or not self._has_pools:
                # This kind of free waits for the device's queued work by itself.
                return Owned.of(
                    self._call(calls.allocate, size), lambda at: self._call(calls.free, at)
                )
            return Owned.of(
                self._call(calls.allocate_on_stream, size, stream),
                lambda at: self._call(calls.free_on_stream, at, stream),
            )
        except MemoryError:
            raise MemoryError(
                f"{self} cannot allocate {nbytes} bytes; {self.free_bytes()} are free"
            ) from None

    def allocate_host(self, nbytes: int) -> np.ndarray[Any, Any]:
        address = self._call(self._calls.allocate_host, max(nbytes, 1), _FOR_EVERY_DEVICE)
        owner = Owned.of(address, lambda at: self._call(self._calls.free_host, at))
        interface = {"shape": (nbytes,), "typestr": "|u1", "data": (int(owner), False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def reach(self, other: Device) -> bool:
        if not isinstance(other, type(self)):
            return False
        if other.ordinal not in self._reached:
            self._open_path(other)
            self._reached.add(other.ordinal)
        return True

    def upload(self, address: int, array: np.ndarray[Any, Any], stream: int | None = None) -> None:
        self.copy(address, array.ctypes.data, array.nbytes, stream)
        self.synchronize(stream)

    def download(
        self, array: np.ndarray[Any, Any], address: int, stream: int | None = None
    ) -> None:
        self.copy(array.ctypes.data, address, array.nbytes, stream)
        self.synchronize(stream)

    def copy(self, target: int, source: int, nbytes: int, stream: int | None = None) -> None:
        """Addresses are unified, so either end may also be the host's."""
        if nbytes:
            self._call(self._calls.copy, target, source, nbytes, stream or 0)

    def zero(self, address: int, nbytes: int, stream: int | None = None) -> None:
        if nbytes:
            self._call(self._calls.fill_words, address, 0, nbytes // 4, stream or 0)

    def synchronize(self, stream: int | None = None) -> None:
        self._call(self._calls.synchronize_stream, stream or 0)

    def new_stream(self) -> Owned:
        stream = self._call(self._calls.create_stream, _NON_BLOCKING)
        return Owned.of(stream, lambda handle: self._call(self._calls.destroy_stream, handle))

    def _new_event(self, flags: int) -> Owned:
        event = self._call(self._calls.create_event, flags)
        return Owned.of(event, lambda handle: self._call(self._calls.destroy_event, handle))

    def mark(self, stream: int | None = None) -> Owned:
        event = self._new_event(_UNTIMED)
        self._call(self._calls.record_event, int(event), stream or 0)
        return event

    def wait(self, event: int, stream: int | None = None) -> None:
        self._call(self._calls.wait_for_event, stream or 0, int(event), 0)

    def time(self, work: Callable[[], object], stream: int | None = None) -> float:
        calls, start, end = self._calls, self._new_event(_TIMED), self._new_event(_TIMED)
        self._call(calls.record_event, int(start), stream or 0)
        work()
        self._call(calls.record_event, int(end), stream or 0)
        self._call(calls.synchronize_event, int(end))
        return float(self._call(calls.elapsed_milliseconds, int(start), int(end))) / 1000


Gpu = TypeVar("Gpu", bound=DriverDevice)


class Roster(Generic[Gpu]):
    """A driver's GPUs. One object stands for each, and is made when it is first asked for."""

    def __init__(self, kind: type[Gpu], count: Callable[[], int], guard: ForkGuard) -> None:
        self._dialect, self._count, self._guard = kind.dialect, count, guard
        self._make: Callable[..., Gpu] = kind
        self._made: dict[int, Gpu] = {}

    def device(self, ordinal: int) -> Gpu:
        device = self._made.get(ordinal)
        if device is None:
            self._guard.check()
            if not 0 <= ordinal < self._count():
                raise DeviceError(
                    f"there is no {self._dialect}:{ordinal}; the driver shows {self._count()} GPUs"
                )
            device = self._made.setdefault(ordinal, self._make(ordinal))
        return device

    def devices(self) -> list[Gpu]:
        self._guard.check()
        return list(map(self.device, range(self._count())))
