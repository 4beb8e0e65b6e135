"""The one protocol that every back end implements."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime.host import HostArray

Result = TypeVar("Result")

Address = Any
"""A place in a device's memory, to which bytes can be added: an int, or a buffer and an offset."""

Stream = Any
"""A back end's own handle of an in-order queue; None is the device's default one."""


class BrokenDriverError(DeviceError):
    """A driver is installed, but fails as it starts. The doctor tells that from an absent one."""


class TooManyThreadsError(DeviceError):
    """A kernel asks for larger blocks than the driver allows it, though the device has them."""

    def __init__(self, device: object, wanted: int, allowed: int) -> None:
        super().__init__(str(device), wanted, allowed)
        self.allowed = allowed

    def __str__(self) -> str:
        return "{0} runs this kernel with {2} threads, not {1}".format(*self.args)


class WrongResultError(DeviceError):
    """A device failed a check against a known answer."""

    def __init__(self, device: str, fault: str) -> None:
        super().__init__(device, fault)
        self.fault = fault

    def __str__(self) -> str:
        return (
            "{0} cannot be trusted: {1}. Run `fusefft doctor --device {0}` to find the cause, or "
            "use another device"
        ).format(*self.args)


def with_allowed_threads(limits: Limits, compile_for: Callable[[Limits], Result]) -> Result:
    """Call `compile_for`, and again with smaller blocks for as long as the driver refuses them."""
    while True:
        try:
            return compile_for(limits)
        except TooManyThreadsError as refusal:
            if not 0 < refusal.allowed < limits.block_threads:
                raise
            limits = replace(limits, block_threads=refusal.allowed)


class Memory(Protocol):
    """An allocation, aligned to 256 bytes, alive as long as this object and its queued work."""

    @property
    def address(self) -> Address: ...


@dataclass(frozen=True)
class Binary:
    """Compiled code, with what the compiler said of it; zero where it said nothing."""

    code: bytes
    registers: int = 0
    spilled_bytes: int = 0

    @classmethod
    def reported(
        cls, code: bytes, registers: Sequence[int | str], spilled_bytes: Sequence[int | str]
    ) -> Binary:
        """From a compiler's figures for each function in the code, of which the largest count."""
        return cls(
            code, *[max(map(int, figures), default=0) for figures in (registers, spilled_bytes)]
        )


@dataclass(frozen=True)
class Entry:
    """How the kernel in a binary is launched.

    Attributes:
        signature: A letter an argument: "P" an Address, "q" int64, "f" float, "d" double. In
            OpenCL C an Address is two arguments: a buffer, and a `long` offset in bytes.
        shared_bytes: On-chip memory. CUDA and HIP request it at launch; OpenCL C declares it.
        cluster: The blocks in a cluster, which the source declares too.
        starts_early: It waits for the stream's earlier kernels by itself, so that its launch may
            overlap their end. That is CUDA's programmatic dependent launch.
    """

    name: str
    signature: str
    threads: int = 1
    shared_bytes: int = 0
    cluster: int = 1
    starts_early: bool = False


Launcher = Callable[[int, Sequence[Any], Stream], None]
"""`launch(blocks, arguments, stream)` queues a kernel. Several threads may call it at once."""


class Argument(NamedTuple):
    """One argument of a kernel: a constant, or the value that a run gives for `key`.

    Attributes:
        letter: Its type, as in `Entry.signature`.
        constant: With a key, it is added to an address or an integer, and multiplies a real.
    """

    letter: str
    key: Hashable | None
    constant: Any

    @classmethod
    def of(cls, key: Hashable, letter: str) -> Argument:
        """Make the argument that is the run's value unchanged."""
        return cls(letter, key, 1.0 if letter in "fd" else 0)

    @property
    def is_real(self) -> bool:
        return self.letter in "fd"

    def evaluate(self, values: Mapping[Hashable, Any]) -> Any:
        if self.key is None:
            return self.constant
        value = values[self.key]
        return value * self.constant if self.is_real else value + self.constant


class Launch(NamedTuple):
    """A loaded kernel with its grid. Without a kernel, it clears `blocks` words at an address."""

    kernel: Any
    blocks: int
    arguments: Sequence[Argument]


Run = Callable[[list[Any], Stream, int], None]
"""`run(values, stream, workers)` queues a list of launches. Several threads may call it at once."""


class Device(Protocol):
    """`str(device)` is its name, such as "cuda:0". A failure is a DeviceError or MemoryError."""

    @property
    def dialect(self) -> str:
        """The language that `compile` takes: "cuda", "hip", "opencl" or "llvm"."""

    @property
    def model(self) -> str:
        """The product's name, alike for two devices only if the same tuning suits both."""

    @property
    def limits(self) -> Limits: ...

    def facts(self) -> dict[str, str]:
        """The driver, the compiler and their settings. When one changes, it is tested again."""

    def compile(self, source: str) -> Binary:
        """Through the disk cache. Several threads may compile at once."""

    def load(self, binary: Binary, entry: Entry) -> Launcher:
        """The code stays loaded as long as the launcher lives, and its queued work."""

    def __hash__(self) -> int: ...

    def free_bytes(self) -> int: ...

    def allocate(self, nbytes: int, stream: Stream = None) -> Memory:
        """For use on `stream`; with None, for use on any stream once this returns."""

    def upload(self, address: Address, array: HostArray, stream: Stream = None) -> None:
        """Copy a contiguous host array to the device, after the stream's work, and wait."""

    def download(self, array: HostArray, address: Address, stream: Stream = None) -> None:
        """Fill a contiguous host array from the device, after the stream's work, and wait."""

    def zero(self, address: Address, nbytes: int, stream: Stream = None) -> None:
        """Queue the clearing of a multiple of four bytes."""

    def synchronize(self, stream: Stream = None) -> None: ...

    def time(self, work: Callable[[], object], stream: Stream = None) -> float:
        """The seconds that the device spends on what `work` queues."""


Event = Any
"""A back end's own handle of a point in a stream."""


class Accelerator(Device, Protocol):
    """What the CUDA, HIP and OpenCL devices add: several streams, and copies on the device."""

    @property
    def is_gpu(self) -> bool: ...

    def current(self) -> AbstractContextManager[object]:
        """Make this the thread's device for a while, for libraries that use the current one."""

    def is_capturing(self, stream: Stream) -> bool:
        """Whether work on `stream` is being recorded in a graph instead of run."""

    def new_stream(self) -> Stream:
        """A stream that lives as long as the returned object, and its queued work."""

    def mark(self, stream: Stream = None) -> Event:
        """The point after all that `stream` holds now."""

    def wait(self, event: Event, stream: Stream = None) -> None:
        """Hold the stream's later work until `event`, which any device of this back end marked."""

    def copy(self, target: Address, source: Address, nbytes: int, stream: Stream = None) -> None:
        """Queue a copy. Either end may be on a device that this one can `reach`."""

    def reach(self, other: Device) -> bool:
        """Whether `copy` can use what `other` allocated for any stream. It opens a direct path."""

    def allocate_host(self, nbytes: int) -> HostArray:
        """Page-locked bytes, which copy at full speed and live as long as the array."""


def upload_constant(device: Device, array: HostArray) -> Memory:
    """Copy a contiguous array to new memory, for use on any stream.

    The copy takes a stream of its own, so it waits for no other work and joins no graph.
    """
    memory = device.allocate(array.nbytes)
    stream = None if device.limits.is_cpu else cast(Accelerator, device).new_stream()
    device.upload(memory.address, array, stream)
    return memory
