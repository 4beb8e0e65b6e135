"""16-bit storage: its accuracy, overflow, scale="auto", and `value_range`."""

import math
import pickle

import numpy as np
import pytest
from support.accuracy import NARROW_GATES, assert_within, random_array, reference
from support.resident import to_device, to_host, view

import fusefft
from fusefft import Pairs, Planar


def narrow(name):
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else name)


def joined(pairs):
    return to_host(pairs.array).astype("f8").view("c16")[..., 0]


@pytest.mark.parametrize("stored", NARROW_GATES)
@pytest.mark.parametrize(
    ("name", "shape"),
    [("fft", (4, 1024)), ("ifft", (41, 101)), ("fft2", (64, 64)), ("fft", (100_000,))],
)
def test_complex_results_add_only_their_own_rounding(name, shape, stored, device):
    x = Pairs(random_array((*shape, 2), "f4").astype(narrow(stored)))
    out = Pairs(np.empty_like(x.array))
    getattr(fusefft, name)(x, norm="ortho", out=out, device=device)
    assert_within(joined(out), reference(name, joined(x), norm="ortho"), NARROW_GATES[stored])


@pytest.mark.parametrize("stored", NARROW_GATES)
@pytest.mark.parametrize("name", ["irfft", "dctn"])
def test_real_results_add_only_their_own_rounding(name, stored, device):
    x = random_array((45, 100), "f4").astype(narrow(stored))
    actual = getattr(fusefft, name)(x, out_dtype=stored, device=device)
    assert actual.dtype == x.dtype
    assert_within(actual.astype("f8"), reference(name, x.astype("f8")), NARROW_GATES[stored])


@pytest.mark.parametrize("stored", NARROW_GATES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_narrowing_rounds_to_nearest_even(stored, dtype, device):
    every = np.arange(2**16, dtype="u2").view(narrow(stored)).astype("f4")
    finite = np.sort(every[np.isfinite(every) & ((abs(every) > 1e-30) | (every == 0))])
    halfway = finite[:-1] / 2 + finite[1:] / 2
    x = np.concatenate([finite, halfway, halfway * np.float32(1.0001), [np.inf, np.nan]]).astype(
        dtype
    )
    actual = fusefft.fftn(x, axes=(), out_dtype=stored, device=device)
    np.testing.assert_array_equal(actual.astype("f4"), x.astype(narrow(stored)).astype("f4"))


def test_a_plan_for_bfloat16_pairs_allocates_pairs():
    out = Pairs(np.empty((4, 2), narrow("bfloat16")))
    result = fusefft.plan(fusefft.fft, np.ones(4), out=out)(np.ones(4))
    assert result.array.dtype == out.array.dtype and joined(result).tolist() == [4, 0, 0, 0]


@pytest.mark.parametrize("name", ["complex32", "bcomplex32"])
def test_numpys_added_complex_types_keep_their_imaginary_parts(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name, None)
    if dtype is None:
        pytest.skip(f"this ml_dtypes has no {name}")
    assert fusefft.fft(np.array([1 + 2j, 3j]).astype(dtype)).tolist() == [1 + 5j, 1 - 1j]


def radar_frame():
    samples, chirps = np.ogrid[:256, :128]
    echo = 4 * np.exp(2j * np.pi * (samples * 20 / 256 + chirps * 9 / 128))
    return Pairs(
        (echo + random_array(echo.shape, "c16")).view("f8").reshape(256, 128, 2).astype("f2")
    )


def test_a_radar_frame_whose_sum_passes_the_range(device):
    x, keywords = radar_frame(), {"out_dtype": "complex32", "device": device}
    expected = reference("fft2", joined(x))
    with pytest.raises(fusefft.RangeError, match="does not fit float16") as caught:
        fusefft.fft2(x, **keywords)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, OverflowError)
    assert error.peak == pytest.approx(abs(expected.astype("c16").view("f8")).max(), 1e-5)
    fitted = fusefft.fft2(x, scale=error.factor, **keywords)
    assert_within(joined(fitted), expected * error.factor, 5e-4)
    result, factor = fusefft.fft2(x, scale="auto", **keywords)
    assert factor == error.factor and 2**14 <= abs(result.array).max() <= 2**15
    assert_within(joined(result), expected * factor, 5e-4)
    assert np.isinf(fusefft.fft2(x, on_overflow="ignore", **keywords).array).sum() == 1


def test_auto_scale_lifts_small_results_and_comes_after_store(device):
    values = random_array((16, 24), "f2")
    x = to_device(values, device)
    planned = fusefft.plan(fusefft.dctn, x, out=x, scale="auto", store=lambda v: 1e-12 * v * v)
    result, factor = planned(x, out=x)
    assert result is x and math.frexp(factor)[0] == 0.5 and factor > 2**30
    assert_within(to_host(x), 1e-12 * reference("dctn", values) ** 2 * factor, 4e-4)


def test_auto_scale_has_nothing_to_do_for_wide_types_zeros_or_nothing():
    assert fusefft.fft(np.ones(4), scale="auto")[1] == 1.0
    for x in (np.zeros((2, 4)), np.zeros((0, 4))):
        result, factor = fusefft.dct(x, scale="auto", out_dtype="float16")
        assert factor == 1.0 and result.shape == x.shape and not result.any()


@pytest.mark.parametrize("count", [1, 31, 33, 63, 65])
def test_the_peak_is_found_in_any_lane(count, device):
    for sign, place in ((1, 0), (-1, count - 1), (-1, count // 2)):
        x = np.full(count, sign * 3, "f4")
        x[place] = sign * 65520
        with pytest.raises(fusefft.RangeError) as caught:
            fusefft.fftn(x, axes=(), out_dtype="float16", device=device)
        assert caught.value.peak == 65520
        x[place] = sign * 65519
        assert abs(fusefft.fftn(x, axes=(), out_dtype="float16", device=device)).max() == 65504


def test_what_is_not_finite_is_no_overflow(device):
    x = np.array([[np.nan, 1], [np.inf, 1], [3, 1]], "f4")
    assert fusefft.dct(x, out_dtype="float16", device=device)[2, 0] == 8
    result, factor = fusefft.dct(x, out_dtype="float16", scale="auto", device=device)
    assert result[2, 0] == 8 * factor == 2**14


def test_scaling_comes_before_narrowing(device):
    x = np.full(1024, 60000, "f2")
    result = fusefft.rfft(x, norm="forward", out_dtype="complex32", device=device)
    assert isinstance(result, Pairs) and result.array.dtype == np.float16
    assert result.array[0].tolist() == [60000, 0]


@pytest.mark.parametrize("count", [1, 31, 33, 63, 65, 100_003])
def test_value_range_of_one_sign_and_of_nan(count, device):
    values = (2 + abs(random_array(count, "f4"))).astype("f2")
    for x in (values, -values):
        assert fusefft.value_range(to_device(x, device)) == (x.min(), x.max())
    values[-1] = np.nan
    assert all(map(math.isnan, fusefft.value_range(to_device(values, device))))


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", "f8", "c8"])
def test_value_range_of_views_of_any_type(dtype, device):
    values = random_array((9, 14), dtype)
    part = values[7::-2, 1::3]
    resident = view(
        to_device(values, device), part.shape, dtype, part.strides, 99 * values.itemsize
    )
    numbers = np.stack([part.real, part.imag]) if dtype == "c8" else part
    ends = fusefft.value_range(resident)
    assert ends == (numbers.min(), numbers.max()) and {*map(type, ends)} == {float}


def test_value_range_of_pairs_planes_and_nothing(device):
    parts = np.array([[1, -np.inf], [7, 2]], "f4")
    assert fusefft.value_range(Pairs(to_device(parts, device))) == (-np.inf, 7)
    assert fusefft.value_range(Planar(*(to_device(p, device) for p in parts))) == (-np.inf, 7)
    assert fusefft.value_range(parts.astype(narrow("bfloat16"))) == (-np.inf, 7)
    with pytest.raises(ValueError, match="empty"):
        fusefft.value_range(to_device(np.ones(0), device))
