"""Roots of unity and butterflies, against sums in exact or extended arithmetic."""

import decimal

import numpy as np
import pytest

from fusefft.algorithms.bluestein import Chirp
from fusefft.algorithms.butterflies import butterfly
from fusefft.algorithms.roots import unit_root, unit_roots
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar

PI = decimal.Decimal("3.14159265358979323846264338327950288419716939937510582097494459")


def exact_root(exponent, order):
    """Rounded once from 60 digits."""
    with decimal.localcontext(prec=60):
        angle, term = -2 * PI * (exponent % order) / order, decimal.Decimal(1)
        sums = [0, 0, 0, 0]
        for power in range(100):
            sums[power % 4] += term
            term = term * angle / (power + 1)
        return complex(*(round(part, 45) for part in (sums[0] - sums[2], sums[1] - sums[3])))


@pytest.mark.parametrize("order", [1, 2, 4, 7, 12, 2431, 65537 * 2, 2**28, 5**13])
def test_roots_are_rounded_once(order):
    exponents = np.random.default_rng(order).integers(0, order, 60)
    exponents = np.concatenate([exponents, np.arange(9) * order // 8, [-1, order + 1]])
    expected = np.array([exact_root(int(exponent), order) for exponent in exponents])
    assert (unit_roots(exponents, order) == expected).all()
    single = unit_roots(exponents, order, Scalar.FLOAT32).view(np.float32)
    assert (abs(single - expected.view(float)) <= abs(np.spacing(single)) / 2 + 2e-15).all()
    assert [unit_root(int(exponent), order) for exponent in exponents] == list(expected)


def test_a_long_chirp_keeps_its_phase():
    length = 2**17 + 29
    chirp = Chirp("x", length).values(Scalar.FLOAT64)
    for position in (65536, 65537, 99991, length - 1):
        assert chirp[position] == exact_root(position**2, 2 * length)


@pytest.mark.parametrize("radix", [*range(1, 38), 49, 61, 64])
def test_a_butterfly_is_a_dft(radix):
    real, imag = np.random.default_rng(radix).uniform(-0.5, 0.5, (2, radix, 200))
    result = butterfly([Complex(*pair) for pair in zip(real, imag, strict=True)])
    expected = np.fft.fft((real + 1j * imag).astype(np.clongdouble), axis=0)
    error = np.array([each.real + 1j * each.imag for each in result]) - expected
    assert np.linalg.norm(error) / np.linalg.norm(expected) < 2.5 * 2.0**-53
