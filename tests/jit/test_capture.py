"""CUDA graphs: what they use stays alive, and nothing that we do breaks a capture."""

import contextlib
import gc
import threading

import numpy as np
import pytest
from support.accuracy import assert_close, assert_within, random_array, reference

import fusefft
from fusefft.jit.cache import CALLS


class TorchGraphs:
    """PyTorch captures in the strictest mode, on a stream that does not block."""

    def __init__(self, torch):
        self.torch = torch

    def to_device(self, array):
        return self.torch.tensor(array, device="cuda")

    def to_host(self, tensor):
        return tensor.cpu().numpy()

    @contextlib.contextmanager
    def capture(self):
        self.graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(self.graph):
            yield

    def replay(self):
        self.graph.replay()
        self.torch.cuda.synchronize()


class CuPyGraphs:
    """This stream blocks, so any use of the default stream would end its capture."""

    def __init__(self, cupy):
        self.to_device, self.to_host, self.cupy = cupy.asarray, cupy.asnumpy, cupy
        self.stream = cupy.cuda.Stream()

    @contextlib.contextmanager
    def capture(self):
        with self.stream:
            self.stream.begin_capture()
            try:
                yield
            finally:
                self.graph = self.stream.end_capture()

    def replay(self):
        self.graph.launch(self.stream)
        self.stream.synchronize()


@pytest.fixture(params=["torch", "cupy"])
def graphs(request, gpu):
    gc.collect()  # an earlier test's graph must not be destroyed during this one's capture
    if request.param == "cupy":
        return CuPyGraphs(request.getfixturevalue("cupy"))
    return TorchGraphs(request.getfixturevalue("cuda_torch"))


def drop_everything(graphs):
    """Empty the cache, and let other tables and code take the memory that was freed."""
    CALLS.drop()
    gc.collect()
    for length in (3000, 2000):
        fusefft.fft(graphs.to_device(np.ones((4, length), "c8")))


@pytest.mark.parametrize("shape", [(64, 4096), (3, 40009), (4, 2**20)])
def test_a_graph_outlives_the_cache(shape, graphs):
    values = random_array(shape, "c8")
    x = graphs.to_device(values)
    fusefft.fft(x)
    with graphs.capture():
        y = fusefft.fft(x)
    drop_everything(graphs)
    graphs.replay()
    assert_close(graphs.to_host(y), reference("fft", values))


def test_a_graph_outlives_its_plan(graphs):
    values = random_array((8, 1234), "c8")
    x = graphs.to_device(values)
    plan = fusefft.plan(fusefft.fft, x)
    with graphs.capture():
        y = plan(x)
    del plan
    drop_everything(graphs)
    graphs.replay()
    assert_close(graphs.to_host(y), reference("fft", values))


def test_a_graph_that_torch_compile_made_outlives_the_cache(cuda_torch):
    graphs, values = TorchGraphs(cuda_torch), random_array((16, 2310), "f4")
    function = cuda_torch.compile(lambda x: fusefft.dct(x) * 2, backend="cudagraphs")
    for _ in range(5):
        result = function(graphs.to_device(values))
        assert_close(graphs.to_host(result), 2 * reference("dct", values))
        del result
        drop_everything(graphs)


def test_a_graphs_scratch_is_not_lent_to_anyone_else(cupy):
    graphs, values = CuPyGraphs(cupy), random_array((3, 5000), "f4")
    x = graphs.to_device(values)
    nbytes = fusefft.plan(fusefft.fftconvolve, x, x, axes=1).workspace_bytes
    with graphs.capture():
        y = fusefft.fftconvolve(x, x, axes=1)
    with graphs.stream:
        later = [cupy.zeros(nbytes, "u1") for _ in range(3)]
    graphs.replay()
    assert not any(array.any() for array in later)
    assert_close(y.get(), [np.convolve(row, row) for row in values.astype("f8")])


@pytest.mark.parametrize("in_thread", [False, True])
def test_dropping_a_plan_does_not_break_a_capture(in_thread, graphs):
    values = random_array((4, 1430 + in_thread), "c8")
    x = graphs.to_device(values)
    plans = [fusefft.plan(fusefft.ifft, x)]
    plans[0](x), fusefft.fft(x)
    with graphs.capture():
        thread = threading.Thread(target=plans.clear)
        if in_thread:
            thread.start()
            thread.join()
        plans.clear()
        y = fusefft.fft(x)
    graphs.replay()
    assert_close(graphs.to_host(y), reference("fft", values))


def test_a_first_call_and_a_new_alignment_can_be_captured(graphs, counts):
    length = 1540 + 2 * isinstance(graphs, CuPyGraphs)
    values = random_array(length + 1, "f4")
    block = graphs.to_device(values)
    plan = fusefft.plan(fusefft.rfft, block[:-1])
    counts.restart()
    with graphs.capture():
        shifted, new = plan(block[1:]), fusefft.dst(block[1:])
    assert counts.compiles == 2
    graphs.replay()
    assert_close(graphs.to_host(shifted), reference("rfft", values[1:]))
    assert_close(graphs.to_host(new), reference("dst", values[1:]))


def test_what_has_to_wait_is_refused_and_the_capture_goes_on(graphs):
    values = random_array((4, 64), "f8")
    x = graphs.to_device(values)
    with graphs.capture():
        with pytest.raises(fusefft.DeviceError, match='on_overflow="ignore"'):
            fusefft.dct(x, out_dtype="float16")
        with pytest.raises(fusefft.DeviceError, match="on the host cannot be used"):
            fusefft.dct(x, load=lambda v, w: v * w, params={"w": np.ones(64)})
        narrowed = fusefft.dct(x, out_dtype="float32")
    graphs.replay()
    assert_within(graphs.to_host(narrowed), reference("dct", values), 1e-7)
