"""Streams, graphs, threads and allocators on a GPU.

A stream is held up by a kernel that spins, so that work on a wrong stream sees stale data.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference
from support.foreign import Exported, Interfaced

import fusefft

VALUES = random_array((40, 130, 66), "c8")
EXPECTED = reference("irfftn", VALUES)


@pytest.fixture
def delay(cupy):
    source = """extern "C" __global__ void spin(long long ticks) {
        long long start = clock64(); while (clock64() - start < ticks) {} }"""
    kernel = cupy.RawKernel(source, "spin")
    kernel.compile()
    return lambda: kernel((1,), (1,), (np.int64(400_000_000),))


def warm_arrays(cupy, *calls):
    """Values, and an input and an output that are zero, after each call has been made once."""
    values, x = cupy.asarray(VALUES), cupy.zeros(VALUES.shape, "c8")
    out = cupy.zeros(EXPECTED.shape, "f4")
    cupy.copyto(x, x.copy())
    for call in calls:
        call(x, out)
    cupy.cuda.Device().synchronize()
    return values, x, out


@pytest.mark.parametrize("keywords", [{}, {"scale": 1}])
def test_cupys_current_stream(keywords, cupy, delay):
    values, x, _ = warm_arrays(cupy, lambda x, out: fusefft.irfftn(x, **keywords))
    with cupy.cuda.Stream(non_blocking=True):
        delay()
        x[...] = values
        assert_close(fusefft.irfftn(x, **keywords).get(), EXPECTED)


def test_a_call_does_not_wait(cupy, delay):
    values = cupy.asarray(VALUES)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for held_up in (False, True):
            stream.synchronize()
            if held_up:
                delay()
            fusefft.irfftn(values)
            fusefft.fft(values, out_dtype="complex32", on_overflow="ignore")
        assert not stream.done
        stream.synchronize()


@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("is_bare", [False, True])
def test_a_named_stream(has_out, is_bare, cupy, delay):
    planned = fusefft.plan(fusefft.irfftn, cupy.asarray(VALUES))
    values, x, out = warm_arrays(cupy, planned)
    stream = cupy.cuda.Stream(non_blocking=True)
    bare = type("Bare", (), {"__cuda_stream__": lambda self: (0, stream.ptr)})()
    with stream:
        delay()
        x[...] = values
    result = planned(x, out if has_out else None, stream=bare if is_bare else stream)
    assert cupy.cuda.get_current_stream().ptr != stream.ptr
    stream.synchronize()
    assert_close(result.get(), EXPECTED)
    assert_close(planned(x, stream=cupy.cuda.Stream.null).get(), EXPECTED)


@pytest.mark.parametrize("wrap", [Exported, Interfaced])
def test_a_foreign_arrays_stream(wrap, cupy, delay):
    values, x, out = warm_arrays(cupy, lambda x, out: fusefft.irfftn(wrap(x), out=wrap(out)))
    with cupy.cuda.Stream(non_blocking=True):
        delay()
        x[...] = values
        fusefft.irfftn(wrap(x), out=wrap(out))
        assert_close(out.get(), EXPECTED)


def test_two_streams_and_four_threads_on_one_plan_give_the_serial_bits(cupy):
    inputs = [cupy.asarray(random_array((8, 2**18), "c8", seed)) for seed in range(4)]
    planned = fusefft.plan(fusefft.fft, inputs[0])
    serial = [planned(x).get() for x in inputs]

    def work(x):
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        results = [planned(x, stream=stream) for stream in streams * 4]
        for stream in streams:
            stream.synchronize()
        return [result.get() for result in results]

    with ThreadPoolExecutor(4) as pool:
        for expected, results in zip(serial, pool.map(work, inputs), strict=True):
            assert all(np.array_equal(result, expected) for result in results)


@pytest.mark.parametrize("shape", [(64, 1024), (4, 2**20), (3, 40009)])
def test_a_plan_is_captured_in_a_graph(shape, cupy):
    values = random_array(shape, "c8")
    x, out = cupy.zeros(shape, "c8"), cupy.zeros(shape, "c8")
    planned = fusefft.plan(fusefft.fft, x, out=out)
    workspace = cupy.empty(planned.workspace_bytes, "u1")
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, cupy.cuda.using_allocator(lambda nbytes: pytest.fail("something was allocated")):
        stream.begin_capture()
        planned(x, out=out, workspace=workspace)
        graph = stream.end_capture()
    for gain in (1, 2):
        x.set(values * gain)
        cupy.cuda.Device().synchronize()
        graph.launch(stream)
        stream.synchronize()
        assert_close(out.get(), gain * reference("fft", values))


def test_cupys_pool_serves_and_a_cached_plan_holds_nothing_of_it(cupy):
    x, pool = cupy.asarray(VALUES), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = fusefft.fftconvolve(x, x, "same")
        assert result.nbytes <= pool.used_bytes() < result.nbytes + 512 < pool.total_bytes()
        del result
        assert pool.used_bytes() == 0


def test_a_pool_that_runs_out_gives_a_memory_error(cupy):
    x, pool = cupy.asarray(VALUES), cupy.cuda.MemoryPool()
    fusefft.fft(x)
    pool.set_limit(size=1024)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="needs"):
        fusefft.fft(x)
    assert_close(fusefft.fft(x).get(), reference("fft", VALUES))


def test_the_device_comes_from_the_array(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is one GPU")
    for ordinal in (1, 0, 1):
        with cupy.cuda.Device(ordinal):
            x = cupy.asarray(VALUES)
        result = fusefft.irfftn(x)
        assert (result.device.id, cupy.cuda.Device().id) == (ordinal, 0)
        assert_close(result.get(), EXPECTED)


@pytest.mark.parametrize("is_named", [False, True])
def test_pytorchs_streams(is_named, cuda_torch):
    torch = cuda_torch
    values = torch.tensor(VALUES, device="cuda")
    x, stream = torch.zeros_like(values), torch.cuda.Stream()
    planned = fusefft.plan(fusefft.irfftn, x)
    planned(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(400_000_000)
        x.copy_(values)
        result = None if is_named else planned(x)
    if is_named:
        result = planned(x, stream=stream)
    stream.synchronize()
    assert_close(result.cpu().numpy(), EXPECTED)
    assert torch.equal(planned(x, stream=torch.cuda.default_stream()), result)


def test_a_function_is_captured_in_pytorchs_graph(cuda_torch):
    torch = cuda_torch
    x, graph = (
        torch.zeros(VALUES.shape, dtype=torch.complex64, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    planned = fusefft.plan(fusefft.irfftn, x)
    with torch.cuda.graph(graph):
        result = planned(x)
    x.copy_(torch.tensor(VALUES))
    graph.replay()
    assert_close(result.cpu().numpy(), EXPECTED)


def test_two_libraries_on_two_streams_in_one_call(cupy, cuda_torch, delay):
    torch = cuda_torch
    out = torch.zeros(EXPECTED.shape, device="cuda")
    values, x, _ = warm_arrays(cupy, lambda x, _: fusefft.irfftn(x, out=out))
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        delay()
        x[...] = values
        fusefft.irfftn(x, out=out)
        assert_close(out.cpu().numpy(), EXPECTED)
