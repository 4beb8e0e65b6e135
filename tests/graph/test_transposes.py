"""Work that follows a transposed transform, and results that are transposed."""

import itertools

import numpy as np
import pytest
from numpy import fft
from support.accuracy import assert_close, random_array, reference
from support.graphs import on
from support.programs import assert_agrees

import fusefft


def updated(x):
    x[...] = fft.fft(x).swapaxes(0, 2).real
    return x


CASES = {
    "alone": lambda x: fft.rfft(x).T,
    "in both orders": lambda x: (z := fft.fft(x), z.T, z.T, z.swapaxes(0, 1) * 2),
    "with a broadcast": lambda x: abs(fft.rfft(x).mT) * x[0, :4, 0, None],
    "with an argument": lambda x: fft.fft(x).T * x,
    "in two orders": lambda x: (z := fft.fft(x[:, :1] * x[0, 0, :, None])).T + z.mT,
    "reduced": lambda x: ((p := abs(fft.rfft(x).T)).sum((0, 1)), p.argmax(0), p / p.max()),
    "there and back": lambda x: fft.irfft(np.tanh(abs(fft.rfft(x).mT)).mT),
    "with a unit axis": lambda x: fft.fft(x[:, :1]).transpose(2, 1, 0) + 1,
    "written to an argument": updated,
}


@pytest.mark.parametrize("name", CASES)
def test_the_values(name, device):
    assert_agrees(on(device), CASES[name], random_array((6, 5, 6), "f4"))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_any_order_takes_one_pass(order):
    x = random_array((3, 4, 16), "f4")
    fused = fusefft.fuse(lambda x: abs(fft.rfft(x).transpose(order)))
    expected = abs(reference("rfft", x).transpose(order))
    assert_close(fused(x), expected)
    assert fusefft.plan(fused, x, target="sm_90").passes == 1


def test_a_transposed_result_may_overwrite_the_argument():
    x = random_array((64, 64), "c8")
    expected = reference("fft", x).T
    fusefft.plan(fusefft.fuse(lambda x: fft.fft(x).T), x)(x, out=x)
    assert_close(x, expected)
