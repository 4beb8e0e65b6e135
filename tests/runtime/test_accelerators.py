"""The device protocol on every CUDA, HIP and OpenCL device present, with a hand-written kernel."""

import ctypes
import dataclasses
import gc
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import fusefft
from fusefft.errors import DeviceError
from fusefft.runtime import discovery
from fusefft.runtime.device import Argument, Entry, Launch
from fusefft.runtime.launcher import STARTS_EARLY, DriverFunctions, native_launcher
from fusefft.runtime.targets import TARGETS

THREADS = 64
ENTRY = Entry("mirror", "PfqP", THREADS, shared_bytes=4 * THREADS)
CUDA = """
extern "C" __global__ void mirror(const float* x, float factor, long long addend, float* y) {
  extern __shared__ float tile[];
  int start = blockIdx.x * 64;
  tile[threadIdx.x] = x[start + threadIdx.x];
  __syncthreads();
  y[start + threadIdx.x] = tile[63 - threadIdx.x] * factor + (float)(addend >> 32);
}"""
OPENCL = """
kernel void mirror(global float* x, long x_at, float factor, long addend,
                   global float* y, long y_at) {
  local float tile[64];
  tile[get_local_id(0)] = x[x_at / 4 + get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  y[y_at / 4 + get_global_id(0)] = tile[63 - get_local_id(0)] * factor + (float)(addend >> 32);
}"""
DATA = np.arange(4 * THREADS, dtype=np.float32)
MIRRORED = DATA.reshape(4, THREADS)[:, ::-1].ravel()


@pytest.fixture
def gpu(accelerator):
    return discovery.find(accelerator)


@pytest.fixture
def cuda(gpu):
    if gpu.dialect != "cuda":
        pytest.skip("CUDA only")
    return gpu


def mirror(gpu, **changes):
    binary = gpu.compile(OPENCL if gpu.dialect == "opencl" else CUDA)
    return gpu.load(binary, dataclasses.replace(ENTRY, **changes))


def filled(gpu, array, stream=None):
    memory = gpu.allocate(array.nbytes, stream)
    gpu.upload(memory.address, array, stream)
    return memory


def read(gpu, address, count=DATA.size, stream=None):
    array = np.empty(count, np.float32)
    gpu.download(array, address, stream)
    return array


def test_arguments_and_offsets_reach_the_kernel(gpu):
    x, y = filled(gpu, DATA), filled(gpu, np.zeros_like(DATA))
    mirror(gpu)(2, [x.address + 4 * THREADS, 2.0, -3 << 32, y.address + 4], None)
    expected = np.zeros_like(DATA)
    expected[1 : 1 + 2 * THREADS] = 2 * MIRRORED[THREADS : 3 * THREADS] - 3
    np.testing.assert_array_equal(read(gpu, y.address), expected)


def test_zero_and_copy_touch_only_their_bytes(gpu):
    x, y = filled(gpu, DATA), filled(gpu, -DATA)
    gpu.zero(y.address + 4, 8)
    gpu.copy(y.address + 16, x.address + 40, 8)
    np.testing.assert_array_equal(read(gpu, y.address + 4, 6), [0, 0, -3, 10, 11, -6])


def test_locked_host_memory_lives_as_long_as_its_views(gpu):
    locked, x = gpu.allocate_host(DATA.nbytes + 4)[4:].view(np.float32), filled(gpu, DATA)
    gc.collect()
    gpu.download(locked, x.address)
    np.testing.assert_array_equal(locked, DATA)
    assert gpu.allocate_host(0).shape == (0,)


def test_a_device_reaches_itself_but_not_the_host(gpu):
    assert gpu.reach(gpu) and not gpu.reach(discovery.find("cpu"))


def test_threads_share_a_launcher(gpu):
    launch, x = mirror(gpu), filled(gpu, DATA)

    def work(number):
        stream = gpu.new_stream()
        y = gpu.allocate(DATA.nbytes, stream)
        for _ in range(20):
            launch(4, [x.address, 1.0, number << 32, y.address], stream)
        return read(gpu, y.address, stream=stream)

    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(work, range(16))):
            np.testing.assert_array_equal(result, MIRRORED + number)


def test_one_stream_waits_for_another(gpu):
    launch, first, second = mirror(gpu), gpu.new_stream(), gpu.new_stream()
    x = filled(gpu, DATA)
    for _ in range(200):
        launch(4, [x.address, 1.0, 1 << 32, x.address], first)
    gpu.wait(gpu.mark(first), second)
    np.testing.assert_array_equal(read(gpu, x.address, stream=second), DATA + 200)


def test_queued_work_outlives_its_launcher(gpu):
    x, count = filled(gpu, DATA), 4
    for _ in range(count):
        mirror(gpu)(4, [x.address, 1.0, 1 << 32, x.address], None)
    gc.collect()
    np.testing.assert_array_equal(read(gpu, x.address), DATA + count)


def test_time_runs_the_work(gpu):
    x = filled(gpu, DATA)
    assert gpu.time(lambda: gpu.zero(x.address, DATA.nbytes)) > 0
    assert not read(gpu, x.address).any()


@pytest.mark.parametrize("on_stream", [False, True])
def test_too_much_memory_is_refused_and_the_next_call_works(gpu, on_stream):
    with pytest.raises(MemoryError, match=rf"{2**44} bytes; \d+ are free"):
        gpu.allocate(2**44, gpu.new_stream() if on_stream else None)
    x = filled(gpu, DATA)
    np.testing.assert_array_equal(read(gpu, x.address), DATA)


def test_too_many_threads_are_refused_at_load(gpu):
    with pytest.raises(DeviceError, match="threads"):
        mirror(gpu, threads=2**16)


def test_too_many_arguments_are_refused():
    def table(count):
        launch = Launch(None, 1, [Argument("f", None, 1.0)] * count)
        return native_launcher([launch], {}, DriverFunctions(launch_kernel=1))

    table(512)
    with pytest.raises(DeviceError, match=r"too many params.*512"):
        table(513)


def test_an_early_launch_is_spelt_as_the_driver_expects():
    seen = []

    @ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
    def launch_early(config, function, arguments, extra):
        *shape, stream, attributes, count = struct.unpack("7I2PI", ctypes.string_at(config, 52))
        seen.extend([function, shape, stream, count])
        seen.append(struct.unpack("I4xI", ctypes.string_at(attributes, 12)))
        return 0

    nothing = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)
    idle, early = (ctypes.cast(f, ctypes.c_void_p).value for f in (nothing, launch_early))
    launch = Launch(SimpleNamespace(native=(77, 96, 512 + STARTS_EARLY)), 5, [])
    driver = DriverFunctions(idle, idle, idle, idle, launch_early=early)
    assert native_launcher([launch], {}, driver)(9, []) == 0
    assert seen == [77, [5, 1, 1, 96, 1, 1, 512], 9, 1, (6, 1)]


@pytest.mark.parametrize("shape", [(2048,), (256, 256), (64, 128, 128)])
def test_a_kernel_that_starts_early_sees_all_of_the_last_ones_result(shape, cupy):
    start = cupy.asarray(np.random.default_rng(0).random(shape), "c8")
    results = []
    for between in (cupy.cuda.Device().synchronize, lambda: None):
        x = start.copy()
        for _ in range(100):
            x = fusefft.fftn(x, norm="ortho")
            between()
            fusefft.ifftn(x, out=x, norm="ortho")
            x += start
            between()
        results.append(x.get())
    np.testing.assert_array_equal(*results)


def test_a_compile_error_shows_the_log(gpu):
    with pytest.raises(DeviceError, match="no_such_type"):
        gpu.load(gpu.compile("no_such_type mirror;"), ENTRY)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_cannot_launch(gpu):
    launch, x = mirror(gpu), filled(gpu, DATA)
    if (child := os.fork()) == 0:
        status = 1
        try:
            launch(4, [x.address, 1.0, 0, x.address], None)
        except RuntimeError as error:
            status = 0 if "fork" in str(error) else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_all_of_the_on_chip_memory_can_be_had(cuda):
    x = filled(cuda, DATA)
    mirror(cuda, shared_bytes=cuda.limits.tile_bytes)(4, [x.address, 1.0, 0, x.address], None)
    np.testing.assert_array_equal(read(cuda, x.address), MIRRORED)


def test_a_launch_and_a_zero_can_be_captured(cuda):
    from cuda.bindings import driver as api

    launch, x, stream = mirror(cuda), filled(cuda, DATA), cuda.new_stream()
    cuda._call(
        api.cuStreamBeginCapture, stream, api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    )
    launch(4, [x.address, 1.0, 0, x.address], stream)
    cuda.zero(x.address, 4, stream)
    graph = cuda._call(api.cuStreamEndCapture, stream)
    np.testing.assert_array_equal(read(cuda, x.address), DATA)
    cuda._call(api.cuGraphLaunch, cuda._call(api.cuGraphInstantiate, graph, 0), stream)
    np.testing.assert_array_equal(read(cuda, x.address, stream=stream), [0, *MIRRORED[1:]])


def test_the_named_target_describes_the_real_card(gpu):
    named = {"NVIDIA H100 80GB HBM3": "sm_90", "AMD Instinct MI250X (gfx90a)": "gfx90a"}
    if gpu.model not in named:
        pytest.skip("the named targets describe other cards")
    assert TARGETS[named[gpu.model]] == (gpu.dialect, gpu.limits)
