"""Several bricks on one GPU, a GPU beside the CPU, and the array libraries of each."""

import gc

import numpy as np
import pytest
import scenarios
from support.accuracy import assert_close, assert_within, random_array, reference
from support.worlds import World, in_rounds, on_threads

import fusefft

X = random_array((12, 10, 8), np.float32)


@pytest.mark.parametrize("scenario", [*scenarios.RESULTS, scenarios.large_in_rounds])
def test_four_bricks_on_one_gpu(gpu, scenario):
    scenario(World([gpu] * 4))


@pytest.mark.parametrize("scenario", [*scenarios.RESULTS, scenarios.large_in_rounds])
def test_a_gpu_beside_the_cpu(gpu, scenario):
    scenario(World(["cpu", gpu, gpu, "cpu"]))


def test_rounds_through_pinned_memory(gpu):
    with in_rounds():
        on_threads(2, scenarios.filtering, [gpu])


def test_host_bricks_go_there_and_back(gpu):
    result = fusefft.rfftn(fusefft.distribute(X, ["cpu"] * 2), device=gpu)
    assert all(isinstance(brick.array, np.ndarray) for brick in result.bricks)
    assert_close(result.gather(), reference("rfftn", X))


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_minimal_brick_is_shared_through_dlpack(gpu, library):
    module = pytest.importorskip(library)
    bricks = fusefft.rfftn(fusefft.distribute(X, [gpu] * 2)).bricks
    shared = [(brick.slices, module.from_dlpack(brick.array)) for brick in bricks]
    del bricks
    gc.collect()
    for slices, array in shared:
        values = array.get() if library == "cupy" else array.cpu().numpy()
        assert_close(values, reference("rfftn", X)[slices])


def test_cupy_bricks_on_a_stream(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(int(gpu.partition(":")[2])), cupy.cuda.Stream(non_blocking=True):
        xd = fusefft.distribute(cupy.asarray(X), [gpu, gpu, "cpu"])
        result = fusefft.rfftn(xd, load=lambda v, w: v * w, params={"w": cupy.asarray(X)})
        assert [type(b.array) for b in result.bricks] == [cupy.ndarray, cupy.ndarray, np.ndarray]
        assert_close(result.gather(), reference("rfftn", X * X))


def test_a_plan_takes_a_stream_and_a_workspace(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Device(int(gpu.partition(":")[2])):
        xd = fusefft.distribute(cupy.asarray(X), [gpu] * 2)
        plan, stream = fusefft.plan(fusefft.rfftn, xd), cupy.cuda.Stream(non_blocking=True)
        result = plan(xd, stream=stream, workspace=cupy.empty(plan.workspace_bytes, "u1"))
        stream.synchronize()
    assert_close(result.gather(), reference("rfftn", X))


def test_torch_bricks(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    xd = fusefft.distribute(torch.from_numpy(X), [gpu] * 2)
    result = fusefft.rfftn(xd, out_dtype="complex32")
    assert [(b.array.is_cuda, b.array.dtype) for b in result.bricks] == [
        (True, torch.complex32)
    ] * 2
    assert_within(result.gather(), reference("rfftn", X), 3e-4)


def test_jax_bricks(gpu):
    jax = pytest.importorskip("jax")
    if jax.default_backend() == "cpu" or not gpu.endswith(":0"):
        pytest.skip("JAX does not use this GPU")
    result = fusefft.rfftn(fusefft.distribute(jax.numpy.asarray(X), [gpu] * 2))
    for brick in result.bricks:
        assert isinstance(brick.array, jax.Array)
        assert_close(np.asarray(brick.array), reference("rfftn", X)[brick.slices])
