"""NVIDIA GPUs, in the primary context that CuPy, PyTorch and JAX use too."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, Self

from cuda.bindings import driver

from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import fork, nvrtc
from fusefft.runtime.device import Binary, BrokenDriverError, Entry
from fusefft.runtime.driver import Bindings, DriverDevice, GpuList, Owned
from fusefft.runtime.launcher import DriverFunctions

PORTABLE_CLUSTER = 8

_INTERFACE_VERSION = 12000
_EARLY_IN_GRAPHS = 12030
"""From this driver on, a programmatic dependent launch can be captured."""

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() {ret;}\0"

_WRECKING = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721}
"""The statuses that every later call in the context repeats: ECC, bad addresses, traps."""

_guard = fork.ForkGuard("CUDA")

_BINDINGS = Bindings(
    memory_info=driver.cuMemGetInfo,
    allocate=driver.cuMemAlloc,
    free=driver.cuMemFree,
    allocate_on_stream=driver.cuMemAllocAsync,
    free_on_stream=driver.cuMemFreeAsync,
    allocate_host=driver.cuMemHostAlloc,
    free_host=driver.cuMemFreeHost,
    copy=driver.cuMemcpyAsync,
    fill_words=driver.cuMemsetD32Async,
    create_stream=driver.cuStreamCreate,
    destroy_stream=driver.cuStreamDestroy,
    synchronize_stream=driver.cuStreamSynchronize,
    synchronize_device=driver.cuCtxSynchronize,
    create_event=driver.cuEventCreate,
    destroy_event=driver.cuEventDestroy,
    record_event=driver.cuEventRecord,
    synchronize_event=driver.cuEventSynchronize,
    wait_for_event=driver.cuStreamWaitEvent,
    elapsed_milliseconds=driver.cuEventElapsedTime,
    load_module=driver.cuModuleLoadData,
    unload_module=driver.cuModuleUnload,
    get_function=driver.cuModuleGetFunction,
    most_threads=partial(
        driver.cuFuncGetAttribute,
        driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    ),
)


@cache
def _count() -> int:
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise DeviceError("NVIDIA's driver is not installed") from error
    if status in (driver.CUresult.CUDA_ERROR_NO_DEVICE, driver.CUresult.CUDA_ERROR_STUB_LIBRARY):
        return 0
    if status:
        raise BrokenDriverError(str(_failure("CUDA", status)))
    return int(driver.cuDeviceGetCount()[1])


def _failure(name: str, status: Any) -> Exception:
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError(f"{name} is out of memory")
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        return DeviceError(f"{name} cannot start, as happens after a fork; {fork.REMEDY}")
    if int(status) in _WRECKING:
        return DeviceError(
            f"the CUDA context of {name} was wrecked by an earlier kernel ({status.name}), which "
            "may be any library's in this process. Only a new process can use the GPU again; "
            "CUDA_LAUNCH_BLOCKING=1 shows which call was at fault"
        )
    return DeviceError(f"{name} failed with {status.name}")


class CudaDevice(DriverDevice):
    """An NVIDIA GPU. Listing it does not open it: its context is retained at first use."""

    dialect = "cuda"

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = self._checked(driver.cuDeviceGet(ordinal))
        ask = self._attribute
        super().__init__(ordinal, _BINDINGS, _guard, bool(ask("MEMORY_POOLS_SUPPORTED")))
        major, minor = ask("COMPUTE_CAPABILITY_MAJOR"), ask("COMPUTE_CAPABILITY_MINOR")
        self.architecture = f"sm_{major}{minor}"
        name: bytes = self._checked(driver.cuDeviceGetName(256, self._handle))
        self.model = name.partition(b"\0")[0].decode()
        self._major = major

    @cached_property
    def limits(self) -> Limits:
        ask = self._attribute
        tile_bytes = ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        has_clusters = self._major >= 9 and ask("CLUSTER_LAUNCH")
        return Limits(
            tile_bytes=tile_bytes,
            block_threads=ask("MAX_THREADS_PER_BLOCK"),
            subgroup=ask("WARP_SIZE"),
            shuffles=True,
            cores=ask("MULTIPROCESSOR_COUNT"),
            core_tile_bytes=ask("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            core_threads=ask("MAX_THREADS_PER_MULTIPROCESSOR"),
            core_registers=ask("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            cluster=self._largest_cluster(tile_bytes) if has_clusters else 1,
            cache_bytes=ask("L2_CACHE_SIZE"),
            blocks_can_wait=self._major >= 7,  # older cards lack the memory model that queues use
            prefetches=self._major >= 9,
            largest_grid=ask("MAX_GRID_DIM_X"),
        )

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._checked(driver.cuDeviceGetAttribute(attribute, self._handle)))

    def facts(self) -> dict[str, str]:
        version = self._checked(driver.cuDriverGetVersion())
        return {
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "compiler": nvrtc.build_name(),
            "target": self.architecture,
        }

    def compile(self, source: str) -> Binary:
        return nvrtc.compile_for(source, self.architecture)

    @cached_property
    def _context(self) -> int:
        return int(self._checked(driver.cuDevicePrimaryCtxRetain(self._handle)))

    @contextmanager
    def _made_current(self) -> Iterator[None]:
        self._checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _failure(self, status: int) -> Exception:
        return _failure(str(self), driver.CUresult(status))

    def _open_path(self, other: Self) -> None:
        if self._call(driver.cuDeviceCanAccessPeer, self._handle, other._handle):
            with self._made_current():
                # It may be open already, or one path too many; copies work all the same.
                driver.cuCtxEnablePeerAccess(other._context, 0)

    def _allow(self, function: Any, name: str, value: int) -> None:
        attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        self._call(driver.cuFuncSetAttribute, function, attribute, value)

    def _allow_launches(self, function: Any, entry: Entry) -> None:
        if entry.shared_bytes:
            self._allow(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", entry.shared_bytes)
        if entry.cluster > PORTABLE_CLUSTER:
            self._allow(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def _native_functions(self) -> tuple[DriverFunctions, int]:
        # Stream 0 must mean the same here as in the bindings, which this variable steers.
        per_thread = int(os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM") or 0)
        flags = _PER_THREAD_STREAM if per_thread else _LEGACY_STREAM

        def find(name: bytes) -> int:
            return int(self._checked(driver.cuGetProcAddress(name, _INTERFACE_VERSION, flags))[0])

        names = b"cuLaunchKernel", b"cuMemsetD32Async", b"cuStreamIsCapturing", b"cuCtxGetCurrent"
        can_start_early = self._major >= 9 and driver.cuDriverGetVersion()[1] >= _EARLY_IN_GRAPHS
        early = find(b"cuLaunchKernelEx") if can_start_early else 0
        functions = DriverFunctions._make([*map(find, names), self._context, per_thread, early])
        return functions, find(b"cuThreadExchangeStreamCaptureMode")

    def _largest_cluster(self, tile_bytes: int) -> int:
        """Ask how many blocks can form a cluster, which is fewer on a slice of a divided card."""
        with self.current():
            module = Owned.of(self._checked(driver.cuModuleLoadData(_EMPTY_KERNEL)), self._unload)
            function = self._checked(driver.cuModuleGetFunction(int(module), b"empty"))
            self._allow(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", tile_bytes)
            grid = driver.CUlaunchConfig()
            grid.gridDimX, grid.gridDimY, grid.gridDimZ = PORTABLE_CLUSTER, 1, 1
            grid.blockDimX, grid.blockDimY, grid.blockDimZ = 32, 1, 1
            grid.sharedMemBytes = tile_bytes
            largest = self._checked(driver.cuOccupancyMaxPotentialClusterSize(function, grid))
        return 1 << max(1, min(int(largest), PORTABLE_CLUSTER)).bit_length() - 1


_GPUS = GpuList(CudaDevice, _count, _guard)
cuda_device, cuda_devices = _GPUS.device, _GPUS.devices
