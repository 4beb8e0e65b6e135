"""The module as a back end of `scipy.fft`."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from support.accuracy import assert_close, random_array, reference
from support.functions import ALL

import fusefft

VALUES = random_array((4, 6), "f4")


@pytest.mark.parametrize("name", ALL)
def test_every_transform_reaches_us(name, counts):
    with scipy.fft.set_backend(fusefft, only=True):
        result = getattr(scipy.fft, name)(x=VALUES, norm="ortho")
    assert counts.traces == 1
    assert np.array_equal(result, getattr(fusefft, name)(VALUES, norm="ortho"))


def test_positional_arguments_and_wrong_calls():
    with scipy.fft.set_backend(fusefft, only=True):
        result = scipy.fft.dct(VALUES.tolist(), 3, 5, 0, "ortho", False, 1, False)
        with pytest.raises(TypeError, match="multiple values"):
            scipy.fft.fft(VALUES, 4, n=4)
    assert_close(result, reference("dct", VALUES, 3, 5, 0, "ortho", orthogonalize=False))


def test_scipys_other_modules_come_through_it(counts):
    with scipy.fft.set_backend(fusefft, only=True):
        result = scipy.signal.fftconvolve(VALUES[0], VALUES[1])
    assert counts.launches
    assert_close(result, np.convolve(VALUES[0].astype("f8"), VALUES[1]))


@pytest.mark.skipif(np.finfo(np.longdouble).bits == 64, reason="long double is double here")
def test_long_double_is_declined():
    wide = VALUES.astype(np.longdouble)
    with scipy.fft.set_backend(fusefft):
        assert scipy.fft.fft(wide).dtype == np.clongdouble
    with scipy.fft.set_backend(fusefft, only=True):
        for call in (lambda: scipy.fft.fft(list(wide)), lambda: scipy.fft.fht(wide, 0.1, 0)):
            with pytest.raises(NotImplementedError):
                call()
