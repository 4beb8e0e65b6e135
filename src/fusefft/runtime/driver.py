"""What CUDA and HIP have in common: the same driver calls under two spellings.

Addresses and streams are plain integers. Every call runs with the device made current, and leaves
the thread's current device as it found it. Calls run in the driver's relaxed mode of capture, so
that allocating, loading and freeing do not break a graph that some stream is recording.
"""

from __future__ import annotations

import ctypes
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Generic, Protocol, Self, TypeVar, cast

from fusefft.errors import DeviceError
from fusefft.runtime.device import (
    Argument,
    Binary,
    Device,
    Entry,
    Launch,
    Launcher,
    Run,
    TooManyThreadsError,
)
from fusefft.runtime.fork import ForkGuard
from fusefft.runtime.host import HostArray, array_at
from fusefft.runtime.launcher import (
    CAPTURED,
    OTHER_DEVICE,
    STARTS_EARLY,
    DriverFunctions,
    native_launcher,
)

Call = Callable[..., tuple[Any, ...]]
"""A function of the bindings. It returns a status, which is zero for success, then its results."""

_NON_BLOCKING = 1
_FOR_EVERY_DEVICE = 1
_TIMED, _UNTIMED = 0, 2
_RELAXED_CAPTURE = 2

_in_graphs: set[object] = set()
"""Modules and tables that a captured graph uses. It may be replayed at any time, so they stay."""


@dataclass(frozen=True)
class Bindings:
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


class Pool(Protocol):
    """The memory that an array library keeps for reuse on one device."""

    def idle_bytes(self) -> int: ...

    def release(self) -> None:
        """Give the driver back whatever can be given back."""

    def allocate(self, nbytes: int) -> tuple[object, int]:
        """Return an owner and its address, or raise MemoryError."""


@dataclass(frozen=True, eq=False)
class LoadedKernel:
    """A kernel on a device. Calling it launches it alone."""

    device: DriverDevice
    module: Owned
    native: tuple[int, int, int]
    signature: str

    def __call__(self, blocks: int, arguments: Sequence[Any], stream: int | None) -> None:
        typed = zip(self.signature, arguments, strict=True)
        launch = Launch(self, blocks, [Argument(letter, None, value) for letter, value in typed])
        self.device.link([launch], {})([], stream, 1)


class DriverDevice(ABC):
    """Implements `Accelerator`, but for what a subclass knows of its compiler and hardware.

    Attributes:
        pools: Where `allocate` turns when the driver has nothing left.
    """

    dialect: str
    is_gpu = True

    def __init__(
        self, ordinal: int, bindings: Bindings, guard: ForkGuard, has_stream_pool: bool
    ) -> None:
        self.ordinal = ordinal
        self._bindings = bindings
        self._guard = guard
        self._has_stream_pool = has_stream_pool
        self.pools: Sequence[Pool] = ()
        self._reached = {ordinal}

    def __str__(self) -> str:
        return f"{self.dialect}:{self.ordinal}"

    def __repr__(self) -> str:
        return f"<device {self}>"

    @abstractmethod
    def _made_current(self) -> AbstractContextManager[object]:
        """Make this the thread's device for a while."""

    @abstractmethod
    def _failure(self, status: int) -> Exception: ...

    @abstractmethod
    def _native_functions(self) -> tuple[DriverFunctions, int]:
        """Find what the launcher calls, and the function that exchanges the mode of capture."""

    def _allow_launches(self, function: Any, entry: Entry) -> None:  # noqa: B027
        """Ask for whatever the kernel needs beyond the driver's defaults."""

    @abstractmethod
    def _open_path(self, other: Self) -> None:
        """Enable peer access if there is any. Without it, the driver copies through the host."""

    def _checked(self, result: Sequence[Any]) -> Any:
        if result[0]:
            raise self._failure(result[0])
        return result[1] if len(result) == 2 else result[1:]

    @cached_property
    def _native(self) -> SimpleNamespace:
        functions, exchange_mode = self._native_functions()
        status, word = ctypes.c_int, ctypes.POINTER(ctypes.c_int)
        return SimpleNamespace(
            functions=functions,
            exchange_mode=ctypes.CFUNCTYPE(status, word)(exchange_mode),
            is_capturing=ctypes.CFUNCTYPE(status, ctypes.c_void_p, word)(functions.is_capturing),
        )

    @contextmanager
    def current(self) -> Iterator[None]:
        self._guard.check()
        mode, exchange = ctypes.c_int(_RELAXED_CAPTURE), self._native.exchange_mode
        with self._made_current():
            exchange(mode)
            try:
                yield
            finally:
                exchange(mode)

    def _call(self, function: Call, *arguments: Any) -> Any:
        with self.current():
            return self._checked(function(*arguments))

    @property
    def driver_functions(self) -> DriverFunctions:
        return cast(DriverFunctions, self._native.functions)

    def is_capturing(self, stream: int | None) -> bool:
        self._guard.check()
        status = ctypes.c_int()
        self._native.is_capturing(stream, status)
        return bool(status)

    def load(self, binary: Binary, entry: Entry) -> Launcher:
        try:
            handle = self._call(self._bindings.load_module, binary.code)
        except MemoryError:
            self._release_pools()
            handle = self._call(self._bindings.load_module, binary.code)
        module = Owned.of(handle, self._unload)
        function = self._call(self._bindings.get_function, int(module), entry.name.encode())
        allowed = self._call(self._bindings.most_threads, function)
        if allowed < entry.threads:
            raise TooManyThreadsError(self, entry.threads, allowed)
        self._allow_launches(function, entry)
        is_early = entry.starts_early and self.driver_functions.launch_early != 0
        native = int(function), entry.threads, entry.shared_bytes + STARTS_EARLY * is_early
        return LoadedKernel(self, module, native, entry.signature)

    def _unload(self, module: int) -> None:
        self._wait_without_breaking_captures()
        self._call(self._bindings.unload_module, module)

    def _wait_without_breaking_captures(self) -> None:
        """Wait for all queued work. Freeing does that, where synchronising would end a capture."""
        self._call(self._bindings.free, self._call(self._bindings.allocate, 1))

    def link(
        self,
        launches: Sequence[Launch],
        formats: Mapping[Hashable, str],
        owners: Iterable[object] = (),
    ) -> Run:
        """Make the function that queues these launches with one native call."""
        call, guard = native_launcher(launches, formats, self.driver_functions), self._guard
        used = {*owners, *(launch.kernel for launch in launches)}

        def run(values: list[Any], stream: int | None, workers: int) -> None:
            status = OTHER_DEVICE if guard.forked else call(stream or 0, values)
            if not status:
                return
            if status == OTHER_DEVICE:
                with self.current():
                    status = call(stream or 0, values)
            if status == CAPTURED:
                _in_graphs.update(used)
            elif status:
                raise self._failure(status)

        return run

    def free_bytes(self) -> int:
        """Count what the driver has free, and what the array libraries' pools hold idle."""
        idle = sum(pool.idle_bytes() for pool in self.pools)
        return int(self._call(self._bindings.memory_info)[0]) + idle

    def allocate(self, nbytes: int, stream: int | None = None) -> Owned:
        size = max(nbytes, 1)
        with suppress(MemoryError):
            return self._allocate(size, stream)
        self._release_pools()
        with suppress(MemoryError):
            return self._allocate(size, stream)
        for pool in self.pools:  # a block that is partly in use cannot be given back
            with suppress(MemoryError):
                return self._borrow(pool, size)
        raise MemoryError(f"{self} cannot allocate {nbytes} bytes; {self.free_bytes()} are free")

    def _allocate(self, size: int, stream: int | None) -> Owned:
        bindings = self._bindings
        if stream is None or not self._has_stream_pool:
            # This kind of free waits for the device's queued work by itself.
            address = self._call(bindings.allocate, size)
            return Owned.of(address, lambda at: self._call(bindings.free, at))
        address = self._call(bindings.allocate_on_stream, size, stream)
        return Owned.of(address, lambda at: self._call(bindings.free_on_stream, at, stream))

    def _release_pools(self) -> None:
        for pool in self.pools:
            pool.release()

    def _borrow(self, pool: Pool, size: int) -> Owned:
        """Take memory from a pool. That orders its reuse on one stream only, so both ends wait."""
        owner, address = pool.allocate(size)
        self._call(self._bindings.synchronize_device)

        def give_back(address: int, _alive: object = owner) -> None:
            self._wait_without_breaking_captures()

        return Owned.of(address, give_back)

    def allocate_host(self, nbytes: int) -> HostArray:
        address = self._call(self._bindings.allocate_host, max(nbytes, 1), _FOR_EVERY_DEVICE)
        owner = Owned.of(address, lambda at: self._call(self._bindings.free_host, at))
        return array_at(int(owner), [nbytes], (), "u1", owner)

    def reach(self, other: Device) -> bool:
        if not isinstance(other, type(self)):
            return False
        if other.ordinal not in self._reached:
            self._open_path(other)
            self._reached.add(other.ordinal)
        return True

    def upload(self, address: int, array: HostArray, stream: int | None = None) -> None:
        self.copy(address, array.ctypes.data, array.nbytes, stream)
        self.synchronize(stream)

    def download(self, array: HostArray, address: int, stream: int | None = None) -> None:
        self.copy(array.ctypes.data, address, array.nbytes, stream)
        self.synchronize(stream)

    def copy(self, target: int, source: int, nbytes: int, stream: int | None = None) -> None:
        """Addresses are unified, so either end may also be the host's."""
        if nbytes:
            self._call(self._bindings.copy, target, source, nbytes, stream or 0)

    def zero(self, address: int, nbytes: int, stream: int | None = None) -> None:
        if nbytes:
            self._call(self._bindings.fill_words, address, 0, nbytes // 4, stream or 0)

    def synchronize(self, stream: int | None = None) -> None:
        self._call(self._bindings.synchronize_stream, stream or 0)

    def new_stream(self) -> Owned:
        stream = self._call(self._bindings.create_stream, _NON_BLOCKING)
        return Owned.of(stream, lambda handle: self._call(self._bindings.destroy_stream, handle))

    def _new_event(self, flags: int) -> Owned:
        event = self._call(self._bindings.create_event, flags)
        return Owned.of(event, lambda handle: self._call(self._bindings.destroy_event, handle))

    def mark(self, stream: int | None = None) -> Owned:
        event = self._new_event(_UNTIMED)
        self._call(self._bindings.record_event, int(event), stream or 0)
        return event

    def wait(self, event: int, stream: int | None = None) -> None:
        self._call(self._bindings.wait_for_event, stream or 0, int(event), 0)

    def time(self, work: Callable[[], object], stream: int | None = None) -> float:
        bindings, start, end = self._bindings, self._new_event(_TIMED), self._new_event(_TIMED)
        self._call(bindings.record_event, int(start), stream or 0)
        work()
        self._call(bindings.record_event, int(end), stream or 0)
        self._call(bindings.synchronize_event, int(end))
        return float(self._call(bindings.elapsed_milliseconds, int(start), int(end))) / 1000


Gpu = TypeVar("Gpu", bound=DriverDevice)


class GpuList(Generic[Gpu]):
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
