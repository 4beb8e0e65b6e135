"""Any OpenCL 1.2 device. A stream is a command queue, and an address a buffer with an offset."""

from __future__ import annotations

import os
import re
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary, Device, Entry, Launcher, TooManyThreadsError
from fusefft.runtime.fork import ForkGuard
from fusefft.runtime.host import HostArray
from fusefft.runtime.pyopencl_internals import build_program

_BUILT_FROM_SOURCE = ("Portable Computing Language", "Oclgrind")
"""These keep a cache of their own or only interpret, so asking for a binary doubles the work."""

_DRIVER_VARIABLES = ("POCL_", "OCLGRIND_", "RUSTICL_", "AMD_OCL_", "IGC_", "CL_CONFIG_")
"""How the names of the environment variables begin that change what a driver compiles."""

_PACK = {letter: struct.Struct(letter).pack for letter in "qfd"}

_guard = ForkGuard("OpenCL")
_opening = threading.RLock()
_by_context: weakref.WeakValueDictionary[tuple[int, int], OpenCLDevice]
_by_context = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class BufferAddress:
    buffer: Any
    byte_offset: int = 0

    def __add__(self, nbytes: int) -> BufferAddress:
        return BufferAddress(self.buffer, self.byte_offset + nbytes)


@dataclass(frozen=True, eq=False)
class BufferMemory:
    """An allocation. OpenCL itself keeps a released buffer until its queued work is done."""

    address: BufferAddress


def opencl_devices() -> list[OpenCLDevice]:
    """List the devices of every platform that answers, each in a context of its own."""
    _guard.check()
    with _opening:
        return [device for device in _survey() if isinstance(device, OpenCLDevice)]


def broken_platforms() -> list[str]:
    _guard.check()
    with _opening:
        return [failure for failure in _survey() if isinstance(failure, str)]


@cache
def _survey() -> list[OpenCLDevice | str]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise DeviceError("no OpenCL platform is installed") from error
    found: list[OpenCLDevice | str] = []
    for number, platform in enumerate(platforms):
        try:
            for place, handle in enumerate(platform.get_devices()):
                found.append(OpenCLDevice(f"opencl:{number}.{place}", handle))
        except cl.Error as error:
            if error.code != cl.status_code.DEVICE_NOT_FOUND:
                found.append(f"OpenCL platform {number} does not answer: {error}")
    return found


def device_for_queue(queue: Any) -> OpenCLDevice:
    """Find the device in the queue's own context. Each context has an object of its own."""
    _guard.check()
    context, handle = queue.context, queue.device
    key = context.int_ptr, handle.int_ptr
    with _opening:
        device = _by_context.get(key)
        if device is None:
            names = [str(listed) for listed in opencl_devices() if listed.handle == handle]
            name = names[0] if names else f"opencl:{handle.name}"  # a sub-device is not listed
            device = _by_context[key] = OpenCLDevice(name, handle, context)
        return device


def _limits(handle: Any, is_nvidia: bool, is_gpu: bool) -> Limits:
    threads = min(handle.max_work_group_size, handle.max_work_item_sizes[0], 1024)
    has_waves = is_gpu and "cl_amd_device_attribute_query" in handle.extensions.split()
    return Limits(
        # NVIDIA's compiler puts a few bytes of its own in local memory.
        tile_bytes=handle.local_mem_size - (64 if is_nvidia else 0),
        block_threads=threads,
        subgroup=handle.wavefront_width_amd if has_waves else 32,
        cores=handle.max_compute_units,
        # It also reports what a block may use, which is at most half of what a core has.
        core_tile_bytes=handle.local_mem_size * (2 if is_nvidia else 1),
        cache_bytes=handle.global_mem_cache_size,
        largest_buffer=min(handle.max_mem_alloc_size, 2**handle.address_bits - 1),
        largest_grid=min(2**31 - 1, (2**handle.address_bits - 1) // threads),
        fp64="cl_khr_fp64" in handle.extensions.split(),
    )


class OpenCLDevice:
    """One device in one context. Its context and queue are made at first use."""

    dialect = "opencl"

    def __init__(self, name: str, handle: Any, context: Any = None) -> None:
        self.handle = handle
        self.platform_name: str = handle.platform.name.strip()
        self.model = f"{handle.name.strip()} ({self.platform_name})"
        is_gpu, is_cpu = handle.type & cl.device_type.GPU, handle.type & cl.device_type.CPU
        self.is_simulator = bool(is_gpu and is_cpu)  # it claims to be every type of device
        self.is_gpu = bool(is_gpu and not is_cpu)
        self._is_nvidia = "cl_nv_compiler_options" in handle.extensions.split()
        self.limits = _limits(handle, self._is_nvidia, self.is_gpu)
        self._name = name
        self._context = context
        self._queue: Any = None
        self._options = b"-cl-nv-verbose" if self._is_nvidia else b""
        self._allocated: dict[int, int] = {}

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<device {self}>"

    def facts(self) -> dict[str, str]:
        settings = [
            f"{name}={value}"
            for name, value in sorted(os.environ.items())
            if name.startswith(_DRIVER_VARIABLES) and name != "POCL_CACHE_DIR"
        ]
        return {
            "driver": f"{self.handle.platform.version.strip()}; {self.handle.driver_version}",
            "compiler": self.handle.opencl_c_version.strip(),
            "target": self.handle.version.strip(),
            **({"settings": " ".join(settings)} if settings else {}),
        }

    @property
    def queue(self) -> Any:
        """The default stream."""
        if self._queue is None:
            with self._translated(), _opening:
                if self._context is None:
                    self._context = cl.Context([self.handle])
                    _by_context[self._context.int_ptr, self.handle.int_ptr] = self
                if self._queue is None:
                    self._queue = cl.CommandQueue(self._context, self.handle)
        return self._queue

    @property
    def context(self) -> Any:
        return self.queue.context

    @contextmanager
    def _translated(self) -> Iterator[None]:
        _guard.check()
        try:
            yield
        except cl.MemoryError as error:
            raise MemoryError(f"{self} is out of memory: {error}") from error
        except cl.Error as error:
            raise DeviceError(f"{self} failed: {error}") from error

    @contextmanager
    def _in_order(self, stream: Any) -> Iterator[Any]:
        """Give the queue, on which the next command follows all earlier ones."""
        with self._translated():
            queue = self.queue if stream is None else stream
            if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                cl.enqueue_barrier(queue)
            yield queue

    def compile(self, source: str) -> Binary:
        if self.platform_name in _BUILT_FROM_SOURCE:
            return Binary(source.encode())
        key = [self.model, *self.facts().values(), self._options.decode(), source]
        return disk_cache.fetch(key, lambda: self._compile(source))

    @cached_property
    def compiler_failure(self) -> str:
        """Why the driver cannot compile even an empty kernel on this machine; empty if it can."""

        def attempt() -> Binary:
            with self._translated():
                self._build("__kernel void nothing(void) {}")
            return Binary(b"")

        try:
            disk_cache.fetch(["compiles", self.model, *self.facts().values()], attempt)
        except DeviceError as error:
            return " ".join(str(error).split())
        return ""

    def _compile(self, source: str) -> Binary:
        with self._translated():
            program = self._build(source)
            log = program.get_build_info(self.handle, cl.program_build_info.LOG)
            place = program.get_info(cl.program_info.DEVICES).index(self.handle)
            private = cl.kernel_work_group_info.PRIVATE_MEM_SIZE
            spills = [k.get_work_group_info(private, self.handle) for k in program.all_kernels()]
            code = bytes(program.get_info(cl.program_info.BINARIES)[place])
            return Binary.reported(code, re.findall(r"Used (\d+) registers", log), spills)

    def _build(self, *contents: Any) -> Any:
        """Build a program from a source, or from a list of devices and one of binaries."""
        try:
            return build_program(self.context, self.handle, contents, self._options)
        except cl.Error as error:
            raise DeviceError(f"{self} refused a kernel: {str(error)[:2000]}") from error

    def load(self, binary: Binary, entry: Entry) -> Launcher:
        with self._translated():
            if self.platform_name in _BUILT_FROM_SOURCE:
                program = self._build(binary.code.decode())
            else:
                program = self._build([self.handle], [binary.code])
            kernel = cl.Kernel(program, entry.name)
            self._check_fit(kernel, entry)
        setting = threading.Lock()  # a kernel holds its arguments until it is queued

        def launch(blocks: int, arguments: Sequence[Any], stream: Any) -> None:
            values = []
            for letter, argument in zip(entry.signature, arguments, strict=True):
                if letter == "P":
                    values += [argument.buffer, _PACK["q"](argument.byte_offset)]
                else:
                    values.append(_PACK[letter](argument))
            with self._in_order(stream) as queue, setting:
                for place, value in enumerate(values):
                    kernel.set_arg(place, value)
                cl.enqueue_nd_range_kernel(
                    queue, kernel, (blocks * entry.threads,), (entry.threads,)
                )

        return launch

    def _check_fit(self, kernel: Any, entry: Entry) -> None:
        info = cl.kernel_work_group_info
        allowed = kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.handle)
        if self._is_nvidia:
            # Its driver answers 256 for any kernel, yet fits the registers to a required size.
            required = kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, self.handle)
            allowed = max(allowed, required[0])
        if allowed < entry.threads:
            raise TooManyThreadsError(self, entry.threads, allowed)

    def free_bytes(self) -> int:
        """Count all the memory less what `allocate` holds, since OpenCL does not tell."""
        return int(self.handle.global_mem_size) - sum(self._allocated.copy().values())

    def allocate(self, nbytes: int, stream: Any = None) -> BufferMemory:
        if nbytes > min(self.free_bytes(), self.limits.largest_buffer):
            raise MemoryError(
                f"{self} cannot allocate {nbytes} bytes; {self.free_bytes()} are free, and one "
                f"buffer holds at most {self.limits.largest_buffer}"
            )
        with self._translated():
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))
        memory = BufferMemory(BufferAddress(buffer))
        self._allocated[id(memory)] = nbytes
        weakref.finalize(memory, self._allocated.pop, id(memory))
        return memory

    def allocate_host(self, nbytes: int) -> HostArray:
        size, access = max(nbytes, 1), cl.map_flags.READ | cl.map_flags.WRITE
        if size > self.limits.largest_buffer:
            raise MemoryError(f"{self} locks at most {self.limits.largest_buffer} bytes at once")
        with self._translated():
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
            buffer = cl.Buffer(self.context, flags, size)
            array, _ = cl.enqueue_map_buffer(self.queue, buffer, access, 0, (size,), np.uint8)
        return np.asarray(array[:nbytes])

    def reach(self, other: Device) -> bool:
        return isinstance(other, OpenCLDevice) and other.context == self.context

    def upload(self, address: BufferAddress, array: HostArray, stream: Any = None) -> None:
        with self._in_order(stream) as queue:
            if array.size:
                cl.enqueue_copy(queue, address.buffer, array, dst_offset=address.byte_offset)

    def download(self, array: HostArray, address: BufferAddress, stream: Any = None) -> None:
        with self._in_order(stream) as queue:
            if array.size:
                cl.enqueue_copy(queue, array, address.buffer, src_offset=address.byte_offset)

    def copy(
        self, target: BufferAddress, source: BufferAddress, nbytes: int, stream: Any = None
    ) -> None:
        with self._in_order(stream) as queue:
            if nbytes:
                offsets = {"src_offset": source.byte_offset, "dst_offset": target.byte_offset}
                cl.enqueue_copy(queue, target.buffer, source.buffer, byte_count=nbytes, **offsets)

    def zero(self, address: BufferAddress, nbytes: int, stream: Any = None) -> None:
        with self._in_order(stream) as queue:
            if nbytes:
                word = np.uint32(0)
                cl.enqueue_fill_buffer(queue, address.buffer, word, address.byte_offset, nbytes)

    def synchronize(self, stream: Any = None) -> None:
        with self._in_order(stream) as queue:
            queue.finish()

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def is_capturing(self, stream: Any) -> bool:
        return False

    def new_stream(self) -> Any:
        with self._translated():
            return cl.CommandQueue(self.context, self.handle)

    def mark(self, stream: Any = None) -> Any:
        with self._in_order(stream) as queue:
            event = cl.enqueue_marker(queue)
            queue.flush()  # or another queue could wait for it for ever
            return event

    def wait(self, event: Any, stream: Any = None) -> None:
        with self._in_order(stream) as queue:
            if event.context == queue.context:
                cl.enqueue_barrier(queue, wait_for=[event])
            else:
                event.wait()  # only the host can wait across contexts

    def time(self, work: Callable[[], object], stream: Any = None) -> float:
        """Time the work by the host's clock, since a user's queue need not keep times."""
        self.synchronize(stream)
        start = time.perf_counter()
        work()
        self.synchronize(stream)
        return time.perf_counter() - start
