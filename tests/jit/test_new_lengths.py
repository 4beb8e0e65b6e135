"""A plain call on a line of a new length reuses the kernels of a rounder one, and is right."""

import numpy as np
import pytest
from support.accuracy import (
    assert_close,
    assert_within,
    gate,
    random_array,
    reference,
    reference_convolution,
)

import fusefft
from fusefft.jit.cache import CALLS

LENGTHS = 4101, 4878, 5119
"""An odd one, an even one, and the last that shares their kernels. Their neighbours are rough."""


def check(name, x, length, **keywords):
    result = getattr(fusefft, name)(x, **keywords)
    expected = reference(name, x, **keywords)
    assert result.dtype.kind == expected.dtype.kind and result.flags.c_contiguous
    assert result.real.dtype == (np.float64 if x.dtype.kind == "i" else x.real.dtype)
    assert_within(result, expected, gate(result.dtype, [length], keywords.get("type", 0)))
    return result


@pytest.mark.parametrize("precision", ["f4", "f8"])
def test_every_fourier_transform(precision, counts):
    for length in LENGTHS:
        counts.restart()
        real = random_array(length, precision)
        z = random_array(length, np.result_type(real, "c8"))
        for norm in (None, "ortho"):
            for name in ("fft", "ifft", "fftn"):
                check(name, z, length, norm=norm), check(name, real, length, norm=norm)
            for name in ("rfft", "ihfft"):
                check(name, real, length, norm=norm)
            for name in ("irfft", "hfft"):
                check(name, z, length, n=length, norm=norm)
        assert (counts.traces == 0) == (length != LENGTHS[0])


@pytest.mark.parametrize("precision", ["f4", "f8"])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_every_cosine_and_sine_transform(name, precision, counts):
    for length in LENGTHS[:2]:
        x = random_array(length, precision)
        x[[0, -1]] = 50  # the ends have weights of their own
        for trig_type in (1, 2, 3, 4):
            for keywords in ({}, {"norm": "ortho"}, {"norm": "forward", "orthogonalize": True}):
                check(name, x, length, type=trig_type, **keywords)
    assert counts.traces == 2


def test_strides_padding_cropping_integers_and_two_lines():
    x = random_array((9000, 2), "f4").T
    check("rfft", x[:, ::-2], 4101, n=4101), check("rfft", x[:, :3000], 4101, n=4101)
    check("rfft", random_array(4101, "i2"), 4101), check("irfft", x[0, :900], 4101, n=4101)


@pytest.mark.parametrize("length", LENGTHS[:2])
def test_the_symmetries_of_real_data_are_exact(length):
    x = random_array(length, "f4")
    whole, half = fusefft.fft(x), fusefft.rfft(x)
    assert np.array_equal(whole, np.roll(whole[::-1], 1).conj())
    ends = [0, -1][: 2 - length % 2]
    expected = fusefft.irfft(half, length)
    assert not half.imag[ends].any()
    half.imag[ends] = np.nan
    assert np.array_equal(fusefft.irfft(half, length), expected)


@pytest.mark.parametrize("size", [1e-30, 1e33])
def test_the_convolution_takes_no_range_away(size):
    check("fft", random_array(4101, "c8") * np.float32(size), 4101)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(mode, counts):
    for n, m in (4101, 33), (4862, 40), (5120, 37), (34, 4200):
        x, taps = random_array(2 * n, "f4")[::2], random_array(m, "f4", 1)
        assert_close(fusefft.fftconvolve(x, taps, mode), reference_convolution(x, taps, mode))
    assert counts.traces == 2


def test_the_bits_do_not_depend_on_earlier_calls(counts):
    x = random_array(5000, "f4")
    alone = fusefft.rfft(x[:4101])
    CALLS.drop()
    for length in range(4100, 5000, 41)[:20]:  # more than have their tables kept
        fusefft.rfft(x[:length])
    assert np.array_equal(fusefft.rfft(x[:4101]), alone)
