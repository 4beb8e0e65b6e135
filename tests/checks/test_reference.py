"""The checker's own arithmetic, against SciPy and against figures worked by hand."""

import math

import numpy as np
import pytest
import scipy.fft
import scipy.signal

from fusefft.checks import reference
from fusefft.checks.kinds import CONVOLUTIONS, TRANSFORM_TYPES, TRIGONOMETRIC, TransformKind
from fusefft.checks.transform import Precision, TransformSpec


def noise(transform):
    generator, count = np.random.default_rng(0), 1 + transform.is_complex(False)
    return [generator.random(transform.shape(False)) - 0.5 for _ in range(count)]


@pytest.mark.parametrize("kind", TRANSFORM_TYPES)
@pytest.mark.parametrize("lengths", [(1,), (4999,), (9000,), (6, 9), (3, 5, 8)])
def test_sampled_sums_agree_with_the_whole_reference(kind, lengths, monkeypatch):
    monkeypatch.setattr(reference, "_SLAB", 4096)
    transform = TransformSpec(kind, lengths, Precision.DOUBLE, scale=0.25, callbacks=True)
    parts = noise(transform)
    whole = reference.expected(transform, parts, 3)
    bins = [np.arange(40) * 131 % extent for extent in transform.shape(True)[1:]]
    sampled = reference.expected_at(transform, parts, 3, bins)
    tolerance = 50 * np.finfo(np.longdouble).eps * abs(whole).max()
    assert abs(sampled - whole[0][tuple(bins)]).max() <= tolerance


@pytest.mark.parametrize(
    "kind", [*TRIGONOMETRIC, *CONVOLUTIONS, TransformKind.HFFT, TransformKind.IHFFT]
)
@pytest.mark.parametrize("lengths", [(2,), (5, 8), (6, 3, 7)])
def test_the_reference_is_scipys_function_of_that_name(kind, lengths):
    transform = TransformSpec(kind, lengths, Precision.DOUBLE, batch=2)
    parts, (function, keywords) = noise(transform), transform.call()
    theirs = getattr(scipy.signal if kind in CONVOLUTIONS else scipy.fft, function.__name__)
    wanted = theirs(reference.joined(parts, np.dtype(float)), **keywords)
    np.testing.assert_allclose(reference.expected(transform, parts, 0), wanted, rtol=0, atol=1e-13)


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
    assert reference.gate(
        TransformSpec(TransformKind.FORWARD, lengths, precision)
    ) == pytest.approx(gate, abs=0)


@pytest.mark.parametrize(
    ("kind", "length", "factor"),
    [
        (TransformKind.DCT1, 256, 3),
        (TransformKind.DST1, 17, 1.25),
        (TransformKind.DCT2, 17, 3),
        (TransformKind.FILTER, 16, 1.25 * 2**0.5),
    ],
)
def test_the_gate_of_other_kinds(kind, length, factor):
    gate = factor * 2**-24 * math.sqrt(math.log2(length))
    assert reference.gate(TransformSpec(kind, (length,))) == pytest.approx(gate, abs=0)


def test_the_two_measures_of_error():
    deviation = reference.Deviation()
    deviation.add([np.array([3.0, 0.3]), np.array([0.0, 4.4])], np.array([3, 4j]))
    assert deviation.relative_l2 == pytest.approx(0.1)
    assert deviation.linf_epsilon(2) == pytest.approx(0.1 / math.log(2))
    assert deviation.linf_epsilon(1) is None
    deviation.add([np.array([np.nan])], np.array([1.0]))
    assert deviation.relative_l2 == deviation.linf_epsilon(2) == math.inf
