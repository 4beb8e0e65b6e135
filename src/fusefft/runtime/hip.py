"""AMD GPUs, through AMD's hip-python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Self

from hip import hip

from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import hiprtc
from fusefft.runtime.device import Binary, BrokenDriverError, Entry, Launcher
from fusefft.runtime.driver import SLOTS, Calls, DriverDevice, Owned, Roster, packer
from fusefft.runtime.fork import ForkGuard
from fusefft.runtime.targets import HIP_LARGEST_GRID, TARGETS

_guard = ForkGuard("HIP")

_CALLS = Calls(
    memory_info=hip.hipMemGetInfo,
    allocate=hip.hipMalloc,
    free=hip.hipFree,
    allocate_on_stream=hip.hipMallocAsync,
    free_on_stream=hip.hipFreeAsync,
    allocate_host=hip.hipHostMalloc,
    free_host=hip.hipHostFree,
    copy=lambda target, source, nbytes, stream: hip.hipMemcpyAsync(
        target, source, nbytes, hip.hipMemcpyKind.hipMemcpyDefault, stream
    ),
    fill_words=hip.hipMemsetD32Async,
    create_stream=hip.hipStreamCreateWithFlags,
    destroy_stream=hip.hipStreamDestroy,
    synchronize_stream=hip.hipStreamSynchronize,
    synchronize_device=hip.hipDeviceSynchronize,
    create_event=hip.hipEventCreateWithFlags,
    destroy_event=hip.hipEventDestroy,
    record_event=hip.hipEventRecord,
    synchronize_event=hip.hipEventSynchronize,
    wait_for_event=hip.hipStreamWaitEvent,
    elapsed_milliseconds=hip.hipEventElapsedTime,
    load_module=hip.hipModuleLoadData,
    unload_module=hip.hipModuleUnload,
    get_function=hip.hipModuleGetFunction,
    most_threads=lambda function: hip.hipFuncGetAttribute(
        hip.hipFunction_attribute.HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function
    ),
)


@cache
def _count() -> int:
    hiprtc.version()  # which says what to install, if the libraries are missing
    status, count = hip.hipGetDeviceCount()
    if status == hip.hipError_t.hipErrorNoDevice:
        return 0
    if status:
        raise BrokenDriverError(f"HIP failed with {status.name}")
    return int(count)


class HipDevice(DriverDevice):
    dialect = "hip"

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        card = self._checked(hip.hipGetDeviceProperties(ordinal))
        super().__init__(ordinal, _CALLS, _guard, bool(card.memoryPoolsSupported))
        self.architecture: str = card.gcnArchName
        family = self.architecture.partition(":")[0]
        self.model = f"{card.name} ({family})"
        # The driver tells the registers of a block, but not those of a compute unit.
        _, known = TARGETS.get(family, TARGETS["gfx1030"])
        self.limits = Limits(
            tile_bytes=card.sharedMemPerBlock,
            block_threads=card.maxThreadsPerBlock,
            subgroup=card.warpSize,
            shuffles=True,
            cores=card.multiProcessorCount,
            core_tile_bytes=card.maxSharedMemoryPerMultiProcessor,
            core_threads=card.maxThreadsPerMultiProcessor,
            core_registers=known.core_registers,
            cache_bytes=card.l2CacheSize,
            largest_grid=HIP_LARGEST_GRID,
        )

    def facts(self) -> dict[str, str]:
        version = hiprtc.version()
        return {"driver": f"HIP {version}", "compiler": "hipRTC", "target": self.architecture}

    def compile(self, source: str) -> Binary:
        return hiprtc.compile_for(source, self.architecture)

    @contextmanager
    def _current(self) -> Iterator[None]:
        before = self._checked(hip.hipGetDevice())
        self._checked(hip.hipSetDevice(self.ordinal))
        try:
            yield
        finally:
            hip.hipSetDevice(before)

    def _failure(self, status: Any) -> Exception:
        # HIP remembers a failure, and PyTorch would later report it as one of its own kernels'.
        hip.hipGetLastError()
        if status == hip.hipError_t.hipErrorOutOfMemory:
            return MemoryError(f"{self} is out of memory")
        return DeviceError(f"{self} failed with {status.name}")

    def _open_path(self, other: Self) -> None:
        if self._call(hip.hipDeviceCanAccessPeer, self.ordinal, other.ordinal):
            with suppress(DeviceError):  # it may be open already; copies work all the same
                self._call(hip.hipDeviceEnablePeerAccess, other.ordinal, 0)

    def _launcher(self, module: Owned, function: Any, entry: Entry) -> Launcher:
        threads, shared, pack = entry.threads, entry.shared_bytes, packer(entry.signature)

        def launch(
            blocks: int, arguments: Sequence[Any], stream: int | None, _alive: Owned = module
        ) -> None:
            values, table = SLOTS.values_and_table
            pack(values, 0, *arguments)
            call = (function, blocks, 1, 1, threads, 1, 1, shared, stream, table, None)
            self._call(hip.hipModuleLaunchKernel, *call)

        return launch


_ROSTER = Roster(HipDevice, _count, _guard)
hip_device, hip_devices = _ROSTER.device, _ROSTER.devices
