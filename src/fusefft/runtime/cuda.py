"""NVIDIA GPUs, in the primary context that CuPy, PyTorch and JAX use too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, Self

from cuda.bindings import driver

from fusefft.errors import DeviceError
from fusefft.model.limits import Limits
from fusefft.runtime import fork, nvrtc
from fusefft.runtime.device import Binary, BrokenDriverError, Entry, Launcher
from fusefft.runtime.driver import SLOTS, Calls, DriverDevice, Owned, Roster, packer

PORTABLE_CLUSTER = 8

_WRECKING = {214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721}
"""The statuses that every later call in the context repeats: ECC, bad addresses, traps."""

_guard = fork.ForkGuard("CUDA")

_CALLS = Calls(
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
    """Listing a GPU does not open it: its context is retained at first use."""

    dialect = "cuda"

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = self._checked(driver.cuDeviceGet(ordinal))
        ask = self._attribute
        super().__init__(ordinal, _CALLS, _guard, bool(ask("MEMORY_POOLS_SUPPORTED")))
        major, minor = ask("COMPUTE_CAPABILITY_MAJOR"), ask("COMPUTE_CAPABILITY_MINOR")
        self.architecture = f"sm_{major}{minor}"
        name: bytes = self._checked(driver.cuDeviceGetName(256, self._handle))
        self.model = name.partition(b"\0")[0].decode()
        self.limits = Limits(
            tile_bytes=ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            block_threads=ask("MAX_THREADS_PER_BLOCK"),
            subgroup=ask("WARP_SIZE"),
            shuffles=True,
            cores=ask("MULTIPROCESSOR_COUNT"),
            core_tile_bytes=ask("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            core_threads=ask("MAX_THREADS_PER_MULTIPROCESSOR"),
            core_registers=ask("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            cluster=PORTABLE_CLUSTER if major >= 9 and ask("CLUSTER_LAUNCH") else 1,
            cache_bytes=ask("L2_CACHE_SIZE"),
            blocks_can_wait=True,
            largest_grid=ask("MAX_GRID_DIM_X"),
        )

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._checked(driver.cuDeviceGetAttribute(attribute, self._handle)))

    def facts(self) -> dict[str, str]:
        version = self._checked(driver.cuDriverGetVersion())
        return {
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "compiler": "NVRTC {}.{}".format(*nvrtc.version()),
            "target": self.architecture,
        }

    def compile(self, source: str) -> Binary:
        return nvrtc.compile_for(source, self.architecture)

    @cached_property
    def _context(self) -> int:
        return int(self._checked(driver.cuDevicePrimaryCtxRetain(self._handle)))

    @contextmanager
    def _current(self) -> Iterator[None]:
        self._checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _failure(self, status: Any) -> Exception:
        return _failure(str(self), status)

    def _open_path(self, other: Self) -> None:
        if self._call(driver.cuDeviceCanAccessPeer, self._handle, other._handle):
            with self._current():
                # It may be open already, or one path too many; copies work all the same.
                driver.cuCtxEnablePeerAccess(other._context, 0)

    def _allow(self, function: Any, name: str, value: int) -> None:
        attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        self._call(driver.cuFuncSetAttribute, function, attribute, value)

    def _launcher(self, module: Owned, function: Any, entry: Entry) -> Launcher:
        threads, shared = entry.threads, entry.shared_bytes
        if shared:
            self._allow(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", shared)
        if entry.cluster > PORTABLE_CLUSTER:
            self._allow(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        pack, context = packer(entry.signature), self._context
        current_context, start = driver.cuCtxGetCurrent, driver.cuLaunchKernel

        def launch(
            blocks: int, arguments: Sequence[Any], stream: int | None, _alive: Owned = module
        ) -> None:
            values, table = SLOTS.values_and_table
            pack(values, 0, *arguments)
            stream = stream or None
            if _guard.forked or int(current_context()[1] or 0) != context:
                self._call(start, function, blocks, 1, 1, threads, 1, 1, shared, stream, table, 0)
                return
            status = start(function, blocks, 1, 1, threads, 1, 1, shared, stream, table, 0)[0]
            if status:
                raise self._failure(status)

        return launch


_ROSTER = Roster(CudaDevice, _count, _guard)
cuda_device, cuda_devices = _ROSTER.device, _ROSTER.devices
