"""`fht`, `ifht` and `fhtoffset`, and the default number of threads."""

import threading
import warnings

import numpy as np
import pytest
import scipy.fft
from support.accuracy import assert_within, random_array

import fusefft


@pytest.mark.parametrize("name", ["fht", "ifht"])
@pytest.mark.parametrize(
    ("length", "mu", "offset", "bias"),
    [(64, 0.5, 0, 0), (33, 2, 0.3, -0.4), (64, -30.3, 0.1, 0.2), (64, -3, 0, 0), (64, -4, 0, 1)],
)
def test_values(name, length, mu, offset, bias):
    x = random_array((2, length), "f8")
    expected = getattr(scipy.fft, name)(x, 0.1, mu, offset, bias)
    assert_within(getattr(fusefft, name)(x, 0.1, mu, offset, bias), expected, 2e-13)


@pytest.mark.parametrize("name", ["fht", "ifht"])
@pytest.mark.parametrize(("mu", "bias"), [(-1.5, 0.5), (-1.5, -0.5)])
def test_a_singular_transform_warns_as_scipys_does(name, mu, bias):
    x, outcomes = random_array(64, "f8"), []
    for module in fusefft, scipy.fft:
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = getattr(module, name)(x, 0.1, mu, bias=bias)
        outcomes.append((result, [str(warning.message) for warning in caught]))
    assert_within(outcomes[0][0], outcomes[1][0], 2e-13)
    assert outcomes[0][1] == outcomes[1][1]


def test_a_gaussian_is_its_own_transform(device):
    r = np.logspace(-7, 1, 128)
    dln = np.log(r[1] / r[0])
    offset = fusefft.fhtoffset(dln, 1, initial=-6 * np.log(10))
    k = np.exp(offset) / r[::-1]
    found = fusefft.fht((r**2 * np.exp(-(r**2) / 2)).astype("f4"), dln, 1, offset, device=device)
    assert found.dtype == np.float32
    assert_within(found, k**2 * np.exp(-(k**2) / 2), 1e-5)


def test_offsets():
    for arguments in (0.1, 0), (0.003, 2.5, 1.0, 0.3), (0.5, -7.2, -2.0, -1.0):
        expected = scipy.fft.fhtoffset(*arguments)
        assert fusefft.fhtoffset(*arguments) == pytest.approx(expected, abs=1e-13)


def test_scipy_hands_it_over_also_in_a_fused_function(counts):
    x = random_array(20, "f8")
    expected = scipy.fft.fht(x, 0.1, 1)
    with scipy.fft.set_backend(fusefft, only=True):
        assert_within(scipy.fft.fht(a=x, dln=0.1, mu=1), expected, 1e-13)
    assert counts.launches
    assert_within(fusefft.fuse(lambda x: scipy.fft.fht(x, 0.1, 1))(x), expected, 1e-13)


def test_bad_input():
    with pytest.raises(TypeError, match="real sequence"):
        fusefft.fht([1j, 2], 0.1, 0)
    with pytest.raises(ValueError, match="invalid number of data points"):
        fusefft.ifht([], 0.1, 0)


def test_workers_are_set_for_a_block_and_a_thread():
    usual, elsewhere = fusefft.get_workers(), []
    with fusefft.set_workers(7):
        with fusefft.set_workers(5):
            assert fusefft.get_workers() == 5
        thread = threading.Thread(target=lambda: elsewhere.append(fusefft.get_workers()))
        thread.start()
        thread.join()
        assert fusefft.get_workers() == 7
    assert [fusefft.get_workers()] == [usual] == elsewhere
    with pytest.raises(ValueError, match="zero"), fusefft.set_workers(0):
        pass


def test_it_can_be_planned():
    x = random_array((3, 64), "f8")
    planned = fusefft.plan(fusefft.fht, x, 0.1, 0.5, bias=0.2)
    assert_within(planned(x, 0.1, 0.5, bias=0.2), scipy.fft.fht(x, 0.1, 0.5, bias=0.2), 1e-13)
