"""AMD GPUs, through AMD's hip-python."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Self

from hip import hip

from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import hiprtc
from fusefft.runtime.device import Binary, BrokenDriverError
from fusefft.runtime.driver import Bindings, DriverDevice, GpuList
from fusefft.runtime.fork import ForkGuard
from fusefft.runtime.launcher import DriverFunctions
from fusefft.runtime.targets import HIP_LARGEST_GRID, TARGETS

_guard = ForkGuard("HIP")

_BINDINGS = Bindings(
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
        super().__init__(ordinal, _BINDINGS, _guard, bool(card.memoryPoolsSupported))
        self.architecture: str = card.gcnArchName
        family = self.architecture.partition(":")[0]
        self.model = f"{card.name} ({family})"
        # The figures of known cards come first, since the driver's have not been seen on one.
        reported = card.regsPerMultiprocessor or card.regsPerBlock
        registers = TARGETS[family][1].core_registers if family in TARGETS else reported
        self.limits = Limits(
            tile_bytes=card.sharedMemPerBlock,
            block_threads=card.maxThreadsPerBlock,
            subgroup=card.warpSize,
            shuffles=True,
            cores=card.multiProcessorCount,
            core_tile_bytes=card.maxSharedMemoryPerMultiProcessor,
            core_threads=card.maxThreadsPerMultiProcessor,
            core_registers=registers,
            cache_bytes=card.l2CacheSize,
            largest_grid=HIP_LARGEST_GRID,
        )

    def facts(self) -> dict[str, str]:
        version = hiprtc.version()
        return {"driver": f"HIP {version}", "compiler": "hipRTC", "target": self.architecture}

    def compile(self, source: str) -> Binary:
        return hiprtc.compile_for(source, self.architecture)

    @contextmanager
    def _made_current(self) -> Iterator[None]:
        before = self._checked(hip.hipGetDevice())
        self._checked(hip.hipSetDevice(self.ordinal))
        try:
            yield
        finally:
            hip.hipSetDevice(before)

    def _failure(self, status: int) -> Exception:
        # HIP remembers a failure, and PyTorch would later report it as one of its own kernels'.
        hip.hipGetLastError()
        if status == hip.hipError_t.hipErrorOutOfMemory:
            return MemoryError(f"{self} is out of memory")
        return DeviceError(f"{self} failed with {hip.hipError_t(status).name}")

    def _open_path(self, other: Self) -> None:
        if self._call(hip.hipDeviceCanAccessPeer, self.ordinal, other.ordinal):
            with suppress(DeviceError):  # it may be open already; copies work all the same
                self._call(hip.hipDeviceEnablePeerAccess, other.ordinal, 0)

    def _native_functions(self) -> tuple[DriverFunctions, int]:
        library = ctypes.CDLL("libamdhip64.so")  # the bindings have loaded it under this name

        def find(name: str) -> int:
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0

        names = "hipModuleLaunchKernel", "hipMemsetD32Async", "hipStreamIsCapturing", "hipGetDevice"
        functions = DriverFunctions(*[*map(find, names), self.ordinal])
        return functions, find("hipThreadExchangeStreamCaptureMode")


_GPUS = GpuList(HipDevice, _count, _guard)
hip_device, hip_devices = _GPUS.device, _GPUS.devices
