"""Shifts, frequencies and fast lengths."""

import random

import numpy as np
import pytest
import scipy.fft
from support.accuracy import random_array
from support.resident import to_device, to_host

import fusefft


@pytest.mark.parametrize("name", ["next_fast_len", "prev_fast_len"])
@pytest.mark.parametrize("real", [False, True])
def test_fast_lengths_are_scipys(name, real):
    generator = random.Random(0)
    targets = [
        *range(1200),
        *(generator.getrandbits(bits) for bits in range(11, 60, 2)),
        np.int8(97),
    ]
    for target in targets:
        assert getattr(fusefft, name)(target, real) == getattr(scipy.fft, name)(target, real)


@pytest.mark.parametrize("name", ["next_fast_len", "prev_fast_len"])
@pytest.mark.parametrize("target", [-1, 8.0, 2**62, 2**70])
def test_bad_targets_fail_as_in_scipy(name, target):
    with pytest.raises((ValueError, TypeError, OverflowError)) as theirs:
        getattr(scipy.fft, name)(target)
    with pytest.raises(theirs.type):
        getattr(fusefft, name)(target)


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, -1, (2, 0)])
def test_shifts_keep_the_array_on_its_device(name, axes, device):
    x = random_array((3, 4, 5), "c8")
    resident = to_device(x, device)
    shifted = getattr(fusefft, name)(resident, axes)
    assert type(shifted) is type(resident)
    assert np.array_equal(to_host(shifted), getattr(scipy.fft, name)(x, axes))


def test_shifts_of_views_and_lists():
    pairs = np.arange(10).reshape(5, 2)
    assert np.array_equal(fusefft.fftshift(fusefft.Pairs(pairs)).array, np.roll(pairs, 2, 0))
    assert np.array_equal(fusefft.ifftshift(fusefft.Planar(*pairs.T)).imag, [5, 7, 9, 1, 3])
    assert fusefft.fftshift([0, 1, -1]).tolist() == [-1, 0, 1]
    with pytest.raises(IndexError):
        fusefft.fftshift(fusefft.Pairs(pairs), axes=1)


def test_tensors(torch, torch_device):
    x = torch.arange(15, device=torch_device).reshape(3, 5)
    assert torch.equal(fusefft.fftshift(x), torch.fft.fftshift(x))
    assert torch.equal(fusefft.ifftshift(x, 1), torch.fft.ifftshift(x, 1))
    frequencies = fusefft.rfftfreq(4, 0.5, xp=torch, device=torch_device)
    assert (frequencies.device.type, frequencies.tolist()) == (torch_device, [0, 0.5, 1])


def test_frequencies():
    assert np.allclose(fusefft.fftfreq(5, d=0.1), [0, 2, 4, -4, -2])
    assert np.allclose(fusefft.rfftfreq(5, d=0.1), [0, 2, 4])
    with pytest.raises(ValueError, match="integer"):
        fusefft.fftfreq(4.0)
