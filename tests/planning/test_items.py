"""CPU passes that take the data item by item: which do, and that the result stays right."""

import numpy as np
import pytest
from support.accuracy import assert_within, gate, random_array, reference
from support.problems import make_case
from support.processors import processor

import fusefft
from fusefft.planning.items import in_items
from fusefft.planning.planner import plan_problem


@pytest.mark.parametrize(
    ("name", "shape", "axes", "followers"),
    [
        ("fft", (40, 64, 64), (1, 2), [False, True]),
        ("fft", (4, 32, 32), (1, 2), [False, False]),
        ("fft", (512, 512), (0, 1), [False, False]),
        ("fft", (64, 64, 40), (0, 1), [False, False]),
        ("fft", (64, 64, 64), (0, 1, 2), [False, True, False]),
        ("irfft", (64, 64, 128), (0, 1, 2), [False, False, True]),
    ],
)
def test_only_outer_dimensions_of_large_arrays_are_items(name, shape, axes, followers):
    problem, limits = make_case(name, shape, axes, dtype=np.float32).problem, processor(32).limits
    passes = in_items(problem, plan_problem(problem, limits).passes, limits)
    assert [each.follows for each in passes] == followers


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn", "dctn"])
@pytest.mark.parametrize(("shape", "axes"), [((37, 72, 66), (1, 2)), ((3, 40, 48, 66), (1, 2, 3))])
def test_items_on_any_count_of_threads(name, shape, axes):
    x = random_array(shape, np.complex128 if name in ("fftn", "irfftn") else np.float64)
    function = getattr(fusefft, name)
    result = function(x, axes=axes, workers=1)
    assert_within(result, reference(name, x, axes=axes), gate(x.dtype, shape[1:]))
    for workers in (2, 3, 16):
        assert np.array_equal(function(x, axes=axes, workers=workers), result)


def test_items_in_place_reversed_and_with_callbacks():
    whole = random_array((37, 72, 66), np.complex64)
    x, weights = whole[::-1], np.arange(1, 38, dtype=np.float32)[:, None, None]
    expected = reference("fftn", x * weights, axes=(1, 2))
    fusefft.fft2(x, load=lambda z, weights: z * weights, params={"weights": weights}, out=x)
    assert_within(x, expected, gate(x.dtype, x.shape[1:]))


def test_a_result_that_overwrites_later_items_waits_for_them():
    whole = random_array((40, 64, 130), np.float32)
    x = whole.reshape(-1)[: 40 * 64 * 128].reshape(40, 64, 128)
    expected = reference("rfftn", x, axes=(1, 2))
    result = fusefft.rfft2(x, out=whole.view(np.complex64))
    assert_within(result, expected, gate(x.dtype, x.shape[1:]))
