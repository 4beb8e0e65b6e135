"""`precision`, and numbers that do not fit single precision."""

import warnings

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference
from support.functions import ALL

import fusefft

REAL_TYPES = {"single": np.float32, "double": np.float64}


@pytest.mark.parametrize(("dtype", "precision"), [("i2", "single"), ("f4", "double")])
@pytest.mark.parametrize("name", ALL)
def test_precision_sets_the_arithmetic_and_the_result(name, dtype, precision):
    x = random_array((4, 6), dtype)
    result = getattr(fusefft, name)(x, precision=precision)
    assert result.real.dtype == REAL_TYPES[precision]
    assert_close(result, reference(name, x.astype("f8")))


@pytest.mark.parametrize(("dtype", "precision"), [("f8", "single"), ("f2", "double")])
def test_precision_of_filters_plans_and_distributed_arrays(dtype, precision, device):
    x, taps = random_array(24, dtype), random_array(5, dtype, 1)
    keywords, wide = {"precision": precision, "device": device}, x.astype("f8")
    results = [
        (fusefft.fftconvolve(x, taps, **keywords), np.convolve(wide, taps)),
        (fusefft.fftfilter(x, lambda z: 2 * z, **keywords), 2 * wide),
        (fusefft.plan(fusefft.dct, x, **keywords)(x), reference("dct", wide)),
        (fusefft.dct(fusefft.distribute(x), **keywords).gather(), reference("dct", wide)),
    ]
    for result, expected in results:
        assert result.dtype == REAL_TYPES[precision]
        assert_close(result, expected)


def test_out_dtype_still_chooses_how_the_result_is_stored():
    x = random_array(4096, "f4")
    result = fusefft.fft(x, precision="double", out_dtype="complex64")
    assert np.array_equal(result, reference("fft", x.astype("f8")).astype("c8"))


def test_precision_has_a_gradient(torch):
    x = torch.ones(6, requires_grad=True)
    y = fusefft.fftconvolve(fusefft.dct(x, precision="double"), x[:1], precision="double")
    assert y.dtype == torch.float64 and abs(y[1:]).max() < 1e-14
    y[0].backward()
    assert x.grad.dtype == torch.float32 and x.grad.tolist() == [14, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("precision", ["half", np.float32, 32, ["single"]])
def test_an_unknown_precision_is_refused(precision):
    with pytest.raises(ValueError, match='precision must be "single" or "double"'):
        fusefft.fft(np.ones(4), precision=precision)


def test_a_double_result_that_is_stored_in_single_precision_is_checked(device):
    x, keywords = np.full(4, 1e300), {"out_dtype": "complex64", "device": device}
    with pytest.raises(fusefft.RangeError, match="does not fit float32") as caught:
        fusefft.fft(x, **keywords)
    assert caught.value.peak == pytest.approx(4e300, 1e-5)
    result, factor = fusefft.fft(x, scale="auto", **keywords)
    assert float(result[0].real) / factor == pytest.approx(4e300, 1e-7)
    assert fusefft.fft(x, on_overflow="ignore", **keywords)[0] == np.inf
    result, factor = fusefft.fft(x / 1e300, scale="auto", **keywords)
    assert (result[0], factor) == (4, 1)


def test_so_is_what_a_store_computed_in_double_precision():
    with pytest.raises(fusefft.RangeError):
        fusefft.dct(np.ones(4, "f4"), store=lambda v: v.astype(np.float64) * 1e100)


@pytest.mark.parametrize("value", [1e-60, -1e60, 1 + 1e60j, np.float64(1e-60)])
@pytest.mark.parametrize("way", ["function", "plan", "distributed"])
def test_a_scalar_that_single_precision_cannot_hold_is_a_warning(way, value):
    x, keywords = np.ones(4, "c8"), {"store": lambda z, a: z * a}
    harmless = {"a": type(value)(2)}
    plan = fusefft.plan(fusefft.fft, x, params=harmless, **keywords)
    x = fusefft.distribute(x) if way == "distributed" else x

    def call(params):
        return (
            plan(x, params=params) if way == "plan" else fusefft.fft(x, params=params, **keywords)
        )

    with warnings.catch_warnings(action="error"):
        call(harmless), call({"a": type(value)(0)}), call({"a": type(value)(np.inf)})
    with pytest.warns(RuntimeWarning, match="'a' has the size 1e.60, which single precision"):
        call({"a": value})


def test_a_scalar_that_is_read_in_double_precision_is_none():
    def in_double(z, a, b):
        return z * (a.astype(np.float64) * b.astype(np.float64))

    params = {"a": 1e-60, "b": 1e60}
    with warnings.catch_warnings(action="error"):
        assert fusefft.fft(np.ones(4, "c8"), store=in_double, params=params)[0] == 4
        result = fusefft.fft(np.ones(4), store=lambda z, a, b: z * a * b, params=params)
    assert result[0] == pytest.approx(4)


def test_numpys_truth_values_add_as_numpys_and_pythons_as_pythons():
    for flag in (True, np.True_, True):
        result = fusefft.fft([1.0], load=lambda v, a: v * (a + a), params={"a": flag})
        assert result[0] == flag + flag
