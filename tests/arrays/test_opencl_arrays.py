"""pyopencl's arrays: their queues, events, offsets and allocators."""

import importlib.util

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference

import fusefft
from fusefft.runtime import discovery

VALUES = random_array((6, 20), "c8")


@pytest.fixture(scope="module")
def cl(need):
    need("opencl", importlib.util.find_spec("pyopencl"))
    importlib.import_module("pyopencl.array")
    return importlib.import_module("pyopencl")


@pytest.fixture(scope="module")
def queue(cl, need):
    """In a context of the user's own."""
    found = [
        d for d in discovery.devices() if d.dialect == "opencl" and not discovery.is_simulator(d)
    ]
    need("opencl", found)
    return cl.CommandQueue(cl.Context([found[0].handle]))


def test_the_result_shares_queue_and_allocator(cl, queue):
    sizes = []

    def allocator(nbytes):
        sizes.append(nbytes)
        return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, nbytes)

    x = cl.array.to_device(queue, VALUES, allocator=allocator)[2:]
    result = fusefft.fft(x, device="opencl")
    assert (result.queue, result.allocator, sizes[1:]) == (queue, allocator, [x.nbytes])
    assert_close(result.get(), reference("fft", VALUES[2:]))
    fusefft.fftconvolve(x, x, "same")
    assert len(sizes) == 4, "the scratch comes from there too"


@pytest.mark.parametrize("is_ordered", [True, False])
def test_events_are_waited_for_and_left_behind(cl, queue, is_ordered):
    flags = 0 if is_ordered else cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    own, other = cl.CommandQueue(queue.context, properties=flags), cl.CommandQueue(queue.context)
    x, later = cl.array.to_device(own, 0 * VALUES), cl.array.to_device(other, VALUES)
    fusefft.fft(x).finish()
    gate = cl.UserEvent(queue.context)
    try:
        x.add_event(cl.enqueue_copy(other, x.data, later.data, wait_for=[gate]))
        result = fusefft.fft(x)
        assert result.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_close(result.get(queue), reference("fft", VALUES))


def test_two_queues_on_one_plan(cl, queue):
    inputs = [cl.array.to_device(queue, VALUES * k).with_queue(None) for k in (1, 2)]
    planned = fusefft.plan(fusefft.fft, inputs[0])
    streams = [cl.CommandQueue(queue.context) for _ in inputs]
    results = [planned(x, stream=stream) for x, stream in zip(inputs, streams, strict=True)]
    assert [result.queue for result in results] == streams
    for k, result in enumerate(results, 1):
        assert_close(result.get(), reference("fft", VALUES * k))
    with pytest.raises(TypeError, match="pyopencl queue"):
        planned(inputs[0], stream=0)


def test_a_sub_buffer_is_seen_to_overlap_its_parent(cl, queue):
    shift = queue.device.mem_base_addr_align // 64
    values = random_array((4096 + shift, 8), "c8")
    whole = cl.array.to_device(queue, values)
    part = whole.data.get_sub_region(shift * 64, 4096 * 64)
    out = cl.array.Array(queue, (4096, 8), "c8", data=part)
    assert_close(fusefft.fft(whole[:4096], out=out).get(), reference("fft", values[:4096]))


def test_a_memory_pool(cl, queue):
    tools = importlib.import_module("pyopencl.tools")
    pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
    x = cl.array.to_device(queue, VALUES, allocator=pool)
    assert_close(
        fusefft.irfft2(fusefft.fft(x, out=x)).get(), reference("irfft2", reference("fft", VALUES))
    )
    assert pool.active_blocks == 1


def test_refusals(cl, queue):
    x = cl.array.to_device(queue, VALUES)
    elsewhere = cl.CommandQueue(cl.Context([queue.device]))
    with pytest.raises(ValueError, match="in another context"):
        fusefft.fft(x, out=cl.array.to_device(elsewhere, VALUES))
    with pytest.raises(ValueError, match="another device or context"):
        fusefft.plan(fusefft.fft, x)(x, stream=elsewhere)
    with pytest.raises(ValueError, match="it is in another context"):
        fusefft.plan(fusefft.fft, x)(cl.array.to_device(elsewhere, VALUES))
    for strides in ((8,), (-8,)):
        with pytest.raises(ValueError, match="of a buffer of 960"):
            fusefft.fft(cl.array.Array(queue, (121,), "c8", data=x.data, strides=strides))
    frozen = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, x.nbytes)
    with pytest.raises(ValueError, match="read-only"):
        fusefft.fft(x, out=cl.array.Array(queue, x.shape, "c8", data=frozen))
    with pytest.raises(ValueError, match="not aligned"):
        fusefft.fft(cl.array.Array(queue, (4,), "f4", data=x.data, offset=2))


def test_empty_arrays(cl, queue):
    nothing = cl.array.empty(queue, (3, 0), "f4")
    assert fusefft.fft(nothing, axis=0).shape == (3, 0)
    assert np.array_equal(fusefft.rfft(nothing, n=4).get(), np.zeros((3, 3)))
