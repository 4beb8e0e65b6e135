"""Clusters and queues at their real sizes, with callbacks, narrow types, streams and graphs."""

import numpy as np
import pytest
from support.accuracy import gate

import fusefft

SHAPES = [(48, 512, 512), (200, 256, 256), (100, 2**17), (400, 2**15)]


def noise(cupy, shape):
    parts = cupy.random.default_rng(0).random((*shape, 2), dtype=np.float32) - 0.5
    return parts.view(np.complex64)[..., 0]


def error(cupy, actual, expected):
    return float(cupy.linalg.norm(actual - expected) / cupy.linalg.norm(expected))


def test_these_shapes_reach_both_schedules(cupy):
    if cupy.cuda.Device().compute_capability != "90":
        pytest.skip("the shapes were chosen for Hopper")
    plans = [fusefft.plan(fusefft.fftn, noise(cupy, s), axes=range(1, len(s))) for s in SHAPES]
    explained = "".join(plan.explain() for plan in plans)
    assert "a queue of" in explained and "cluster of" in explained


@pytest.mark.parametrize("shape", SHAPES)
def test_callbacks_and_a_narrow_result(shape, cupy):
    x, axes = noise(cupy, shape), tuple(range(1, len(shape)))
    weights = noise(cupy, shape[1:]) * 4000
    options = {
        "axes": axes,
        "load": lambda v, weights: v * weights,
        "store": lambda z, index: z * (1 + index[0] % 3),
        "params": {"weights": weights},
        "out_dtype": "complex32",
    }
    expected = cupy.fft.fftn(x.astype(complex) * weights, axes=axes)
    expected *= (1 + cupy.arange(len(x)) % 3).reshape(-1, *[1] * len(axes))
    with pytest.raises(fusefft.RangeError) as raised:
        fusefft.fftn(x, **options)
    assert raised.value.peak == pytest.approx(float(abs(expected.view(float)).max()), rel=1e-5)
    pairs, factor = fusefft.fftn(x, scale="auto", **options)
    assert error(cupy, pairs.array.astype(float).view(complex)[..., 0] / factor, expected) < 3e-4


@pytest.mark.parametrize("shape", SHAPES)
def test_in_place_on_two_streams_and_in_a_graph(shape, cupy):
    x, axes = noise(cupy, shape), tuple(range(1, len(shape)))
    first, second, third = (x.copy() for _ in range(3))
    plan = fusefft.plan(fusefft.fftn, first, axes=axes, out=first)
    workspace = cupy.empty(plan.workspace_bytes + 1, np.uint8)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    cupy.cuda.Device().synchronize()
    for stream, array in zip(streams, (first, second), strict=True):
        with stream:
            plan(array, out=array)
    with streams[0]:
        streams[0].begin_capture()
        plan(third, out=third, workspace=workspace)
        graph = streams[0].end_capture()
        for _ in range(2):
            third[...] = x
            graph.launch()
    cupy.cuda.Device().synchronize()
    expected = cupy.fft.fftn(x.astype(complex), axes=axes)
    assert error(cupy, first, expected) < gate(np.float32, shape[1:])
    assert (first == second).all() and (first == third).all()
