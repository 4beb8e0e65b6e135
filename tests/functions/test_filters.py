"""`fftfilter` and `fftconvolve`."""

import random

import numpy as np
import pytest
import scipy.signal
from support.accuracy import (
    assert_close,
    assert_within,
    random_array,
    reference,
    reference_convolution,
    widened,
)
from support.guarded import Guarded
from support.resident import to_device, to_host

import fusefft
from fusefft import Pairs


def filtered(x, spectral, s, axes, real):
    forward, inverse = ("rfftn", "irfftn") if real else ("fftn", "ifftn")
    s = [x.shape[axis] for axis in axes] if s is None else s
    result = reference(inverse, spectral(reference(forward, x, s, axes)), s, axes)
    return result[tuple(map(slice, x.shape))]


@pytest.mark.parametrize(
    ("shape", "dtype", "s", "axes"),
    [
        ((5, 256), "c8", None, (1,)),
        ((3, 50), "f4", (128,), (1,)),
        ((45, 3), "f8", None, (0,)),
        ((2, 67), "c16", None, (1,)),
        ((12, 4, 10), "f4", (7, 20), (2, 0)),
        ((300, 200), "c8", (512, 256), (0, 1)),
        ((100_000,), "f4", (2**18,), (0,)),
    ],
)
def test_a_nonlinear_filter_with_a_parameter(shape, dtype, s, axes, device):
    x, real = random_array(shape, dtype), dtype[0] == "f"
    bins = reference("rfftn" if real else "fftn", x, s, axes).shape
    response = random_array([n if axis in axes else 1 for axis, n in enumerate(bins)], "c8")

    def spectral(z, h=response):
        return z * h / (1 + abs(z) / 100)

    actual = fusefft.fftfilter(x, spectral, s, axes, params={"h": response}, device=device)
    assert actual.dtype == dtype
    assert_within(actual, filtered(x, spectral, s, axes, real), 12 * np.finfo(dtype).eps)


def test_a_hilbert_filter_of_real_data(device):
    x = random_array((3, 90), "f4")

    def analytic(z, index):
        return z * np.where(index[1] % 45 == 0, 1, np.where(index[1] < 45, 2, 0))

    actual = fusefft.fftfilter(x, analytic, axes=-1, real=False, device=device)
    assert_close(actual, scipy.signal.hilbert(x.astype("f8")))


def test_every_option_of_a_filter_in_place(device):
    values = random_array((4, 60), "f4")
    x = to_device(values, device)
    keywords = {"load": lambda v, k: v + k, "store": lambda v, k: v * v - k, "params": {"k": 0.5}}
    assert fusefft.fftfilter(x, abs, axes=[1], scale=3, out=x, **keywords) is x
    expected = (3 * filtered(values + 0.5, abs, None, (1,), True)) ** 2 - 0.5
    assert_close(to_host(x), expected)


def test_a_complex_load_makes_the_filter_complex():
    x = random_array(12, "f8")
    assert_close(fusefft.fftfilter(x, lambda z: z, load=lambda v: v * 1j), x * 1j)


def test_the_passes_of_filters(device):
    def passes(shape, dtype, **keywords):
        x = np.empty(shape, dtype)
        return fusefft.plan(fusefft.fftfilter, x, abs, device=device, **keywords).passes

    assert passes((16, 1024), "c8", axes=1) == passes((16, 500), "f4", s=1024) == 1
    assert passes((1024, 1024), "c8") <= 3


def test_bad_filters():
    x = np.ones((4, 6))
    for keywords, error, phrase in (
        ({"spectral": None}, TypeError, "spectral must be a function"),
        ({"x": x + 1j, "real": True}, TypeError, "real sequence"),
        ({"axes": ()}, ValueError, "at least 1 axis"),
        ({"center": True}, TypeError, "unexpected keyword argument 'center'"),
        ({"spectral": lambda z, h: z * h, "params": {"h": x}}, ValueError, r"shape \(4, 4\)"),
    ):
        with pytest.raises(error, match=phrase):
            fusefft.fftfilter(**{"x": x, "spectral": abs, **keywords})


def check_a_random_convolution(seed, device):
    draw = random.Random(seed)
    rank = draw.choice([1, 1, 2, 2, 3])
    axes = draw.choice([None, draw.sample(range(-rank, 0), draw.randint(1, rank))])
    shapes = [[draw.choice([1, 2, 3, 8, 13, 30]) for _ in range(rank)] for _ in range(2)]
    for axis in range(-rank, 0):
        if axes and axis not in axes and draw.random() < 0.9:
            shapes[draw.randint(0, 1)][axis] = draw.choice([1, shapes[0][axis], shapes[1][axis]])
    dtypes = [draw.choice(["f4", "f4", "c8", "f8", "c16", "i2"]) for _ in shapes]
    operands = [
        Guarded(random_array(shape, dtype, seed + k), steps=[draw.choice([1, -2]) for _ in shape])
        for k, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
    ]
    arrays, mode = [operand.array for operand in operands], draw.choice(["full", "same", "valid"])
    try:
        expected = reference_convolution(*arrays, mode, axes)
    except ValueError as error:
        with pytest.raises(ValueError, match=str(error)[:20]):
            fusefft.fftconvolve(*arrays, mode, axes, device=device)
        return
    actual = fusefft.fftconvolve(*arrays, mode, axes, device=device)
    assert actual.dtype == np.result_type(*["f8" if d == "i2" else d for d in dtypes])
    assert actual.shape == expected.shape
    # Rounding errors go with the operands' norms, however little of the result is kept.
    size = np.prod([np.linalg.norm(widened(array).ravel()) for array in arrays])
    assert abs(actual - expected).max() <= 8 * np.finfo(actual.dtype).eps * size
    for operand in operands:
        operand.assert_unchanged()


@pytest.mark.parametrize("seed", range(70))
def test_random_convolutions(seed):
    check_a_random_convolution(seed, "cpu")


@pytest.mark.parametrize("seed", range(100, 110))
def test_random_convolutions_on_accelerators(seed, accelerator):
    check_a_random_convolution(seed, accelerator)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(200, 400))
def test_many_more_random_convolutions(seed, device):
    check_a_random_convolution(seed, device)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_long_convolution_against_the_direct_sum(mode, device):
    x, kernel = random_array(70_001, "f4"), random_array(300, "f4", 1)
    actual = fusefft.fftconvolve(to_device(x, device), kernel, mode)
    assert_close(to_host(actual), np.convolve(x.astype("f8"), kernel, mode))


@pytest.mark.parametrize(
    ("shapes", "dtypes", "mode", "axes"),
    [
        ([(3, 5003), (3, 30)], "c8 f4", "full", 1),
        ([(1, 4000), (2, 101)], "f4 f4", "same", 1),
        ([(9, 2), (3001, 2)], "i2 f8", "valid", 0),
        ([(301, 407), (6, 9)], "f4 f4", "same", None),
        ([(11, 2, 3000), (10, 1, 8)], "f4 c8", "full", (2, 0)),
        ([(70, 90, 80), (2, 3, 2)], "f4 f4", "valid", None),
    ],
)
def test_a_short_filter_runs_in_blocks(shapes, dtypes, mode, axes, device):
    arrays = [random_array(*each, seed=1) for each in zip(shapes, dtypes.split(), strict=True)]
    expected = reference_convolution(*arrays, mode, axes)
    planned = fusefft.plan(fusefft.fftconvolve, *arrays, mode, axes, device=device)
    assert "flatten" in planned.explain()
    out = Guarded(np.zeros(expected.shape, planned(*arrays).dtype))
    assert_close(planned(*arrays), expected)
    assert_close(fusefft.fftconvolve(*arrays, mode, axes, out=out.array, device=device), expected)
    out.assert_only_elements_changed()


@pytest.mark.parametrize(("rows", "length", "count"), [(1, 8191, 4096), (3, 5000, 33)])
def test_blocks_in_place_write_only_their_signal(rows, length, count, device):
    values, taps = random_array((4, rows, length), "c8"), random_array((1, count), "c8", 1)
    memory = to_device(values, device)
    x = memory[0]
    fusefft.fftconvolve(x, taps, "same", 1, out=x)
    found = to_host(memory)
    assert_close(found[0], reference_convolution(values[0], taps, "same", 1))
    assert np.array_equal(found[1:], values[1:])


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_blocks_take_pairs_of_integers(dtype, device):
    pairs, taps = random_array((2, 5000, 2), dtype), random_array((1, 31), "f4", 1)
    expected = reference_convolution(pairs.astype("f8").view("c16")[..., 0], taps, "same", 1)
    assert_close(
        fusefft.fftconvolve(fusefft.Pairs(pairs), taps, "same", 1, device=device), expected
    )


def test_blocks_take_every_option_and_may_overwrite_their_signal(device):
    values, taps = random_array((2, 3001), "f4"), random_array((1, 17), "f4", 1)
    bias, x = random_array(3001, "f4", 2), to_device(values, device)
    keywords = {"store": lambda v, b, index: v + b * index[0], "params": {"b": bias}, "scale": 3}
    fusefft.fftconvolve(x, taps, "same", 1, out=x, **keywords)
    expected = reference_convolution(values, taps, "same", 1)
    assert_close(to_host(x), 3 * expected + bias * [[0], [1]])
    with pytest.raises(fusefft.RangeError):
        fusefft.fftconvolve(values, taps, axes=1, scale=1e5, out_dtype="float16", device=device)


def test_a_long_signal_makes_one_trip_through_memory():
    x, taps = np.empty((16, 2**22), "f4"), np.empty((1, 513), "f4")
    planned = fusefft.plan(fusefft.fftconvolve, x, taps, axes=1, target="sm_90")
    assert planned.passes == 2  # the first is the spectrum of the taps
    assert planned.traffic_bytes < 2.01 * x.nbytes and planned.workspace_bytes < 2**16


@pytest.mark.parametrize("target", [0, 1])
def test_a_convolution_into_either_operand(target, device):
    values = [random_array((3, 20), "c8", seed) for seed in (0, 1)]
    arrays = [to_device(array, device) for array in values]
    fusefft.fftconvolve(*arrays, "same", 1, out=arrays[target])
    expected = scipy.signal.fftconvolve(*map(widened, values), "same", 1)
    assert_close(to_host(arrays[target]), expected)


def test_every_option_of_a_convolution(device):
    pairs, kernel = random_array((4, 30, 2), "i2"), random_array((1, 5), "f2")
    bias = random_array((4, 1), "f4")
    keywords = {"store": lambda z, b: abs(z) + b, "params": {"b": bias}, "out_dtype": "float16"}
    planned = fusefft.plan(
        fusefft.fftconvolve, kernel, Pairs(pairs), axes=1, scale="auto", device=device, **keywords
    )
    actual, factor = planned(kernel, Pairs(pairs), params={"b": bias})
    expected = scipy.signal.fftconvolve(kernel.astype("f8"), pairs @ [1, 1j], axes=1)
    assert_within(actual, (abs(expected) + bias) * factor, 4e-4)
    assert planned.passes == 2 and planned.workspace_bytes < 1024


def test_convolutions_of_nothing_and_of_scalars():
    assert fusefft.fftconvolve([], [1.0]).shape == (0,)
    assert fusefft.fftconvolve(2.0, 3j) == 6j


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (([1, 2], [[1, 2]]), "same dimensionality"),
        (([1, 2], [1, 2], "middle"), "acceptable mode flags"),
        (([1, 2], [1, 2], "full", []), "axes cannot be empty"),
        (([1, 2], [1, 2], "full", 1), "axes exceeds dimensionality"),
        ((np.ones((3, 2)), np.ones((2, 3)), "full", 0), "incompatible shapes"),
        ((np.ones((3, 2)), np.ones((2, 3)), "valid"), "at least as large as the other"),
    ],
)
def test_bad_convolutions_fail_as_in_scipy(arguments, phrase):
    for function in (scipy.signal.fftconvolve, fusefft.fftconvolve):
        with pytest.raises(ValueError, match=phrase):
            function(*arguments)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_one_signal_meets_every_filter_of_a_bank(mode):
    signal, bank = random_array((1, 50), "f8"), random_array((3, 7), "f8", 1)
    expected = [np.convolve(widened(signal[0]), widened(taps), mode) for taps in bank]
    assert_close(fusefft.fftconvolve(signal, bank, mode, axes=1), np.array(expected))
