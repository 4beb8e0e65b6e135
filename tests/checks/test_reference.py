"""The checker's own arithmetic, against SciPy and against figures worked by hand."""

import math

import numpy as np
import pytest
import scipy.fft

from fusefft.checks import reference
from fusefft.checks.transform import TRANSFORM_TYPES, Kind, Precision, Transform


def noise(transform):
    generator, count = np.random.default_rng(0), 1 + transform.is_complex(False)
    return [generator.random(transform.shape(False)) - 0.5 for _ in range(count)]


@pytest.mark.parametrize("kind", TRANSFORM_TYPES)
@pytest.mark.parametrize("lengths", [(1,), (4999,), (9000,), (6, 9), (3, 5, 8)])
def test_sampled_sums_agree_with_the_whole_reference(kind, lengths, monkeypatch):
    monkeypatch.setattr(reference, "_SLAB", 4096)
    transform = Transform(kind, lengths, Precision.DOUBLE, scale=0.25, callbacks=True)
    parts = noise(transform)
    whole = reference.expected(transform, parts, 3)
    bins = [np.arange(40) * 131 % extent for extent in transform.shape(True)[1:]]
    sampled = reference.expected_at(transform, parts, 3, bins)
    tolerance = 50 * np.finfo(np.longdouble).eps * abs(whole).max()
    assert abs(sampled - whole[0][tuple(bins)]).max() <= tolerance


def test_the_cosine_transform_is_scipys():
    transform = Transform(Kind.DCT, (5, 8), batch=2)
    (values,) = noise(transform)
    expected = scipy.fft.dctn(values, axes=(1, 2))
    np.testing.assert_allclose(reference.expected(transform, [values], 0), expected, atol=1e-13)


@pytest.mark.parametrize(
    ("lengths", "precision", "gate"),
    [
        ((2,), Precision.SINGLE, 2.5 * 2**-24),
        ((256, 256), Precision.SINGLE, 5 * 2**-24),
        ((13, 17), Precision.SINGLE, 3 * 2**-24 * math.sqrt(math.log2(221))),
        ((4096,), Precision.HALF, 3e-4),
    ],
)
def test_the_gate(lengths, precision, gate):
    assert reference.gate(Transform(Kind.FORWARD, lengths, precision)) == pytest.approx(gate, abs=0)


def test_the_two_measures_of_error():
    deviation = reference.Deviation()
    deviation.add([np.array([3.0, 0.3]), np.array([0.0, 4.4])], np.array([3, 4j]))
    assert deviation.relative_l2 == pytest.approx(0.1)
    assert deviation.linf_epsilon(2) == pytest.approx(0.1 / math.log(2))
    assert deviation.linf_epsilon(1) is None
    deviation.add([np.array([np.nan])], np.array([1.0]))
    assert deviation.relative_l2 == math.inf
