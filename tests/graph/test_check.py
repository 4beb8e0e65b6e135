"""`explain_difference` passes what rounding explains, and catches what it does not."""

import numpy as np
import pytest
from support.accuracy import random_array, reference
from support.graphs import call_graph, traced_call

import fusefft
from fusefft.graph.check import explain_difference
from fusefft.graph.geometry import Request

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LENGTH = 1000
TONE = np.exp(2j * np.pi * 37 / LENGTH * np.arange(LENGTH))


def awkward_lines(dtype):
    """Lines whose spectra have exact zeros, ties, a huge peak, and values that are not finite."""
    x = random_array((9, LENGTH), np.complex128)
    x[1], x[2], x[3], x[4] = TONE, 0.1, np.arange(LENGTH) == 3, x[4].real + 1e4
    x[5, 7], x[6, 9], x[7] = np.inf, np.nan, 0
    x[8] *= np.finfo(dtype).max / 30
    return x.astype(dtype)


ILL_CONDITIONED = {
    "plain": {},
    "logarithm": {"store": lambda z: np.log(abs(z))},
    "angle": {"store": np.angle},
    "threshold": {"store": lambda z: np.where(abs(z) >= 1, z, 0)},
    "whitening": {"store": lambda z: z / abs(z)},
    "cancellation": {"store": lambda z: (z.real + 1e4) - 1e4},
    "not finite": {"store": lambda z: np.nan_to_num(z.real) + np.isnan(z.imag)},
    "overflow": {"store": lambda z: 1 / np.exp(z.real)},
    "large phase": {"load": lambda v, index: v * np.exp(2j * np.pi * 100.1 * index[1])},
}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_no_false_alarm(name, dtype):
    x, options = awkward_lines(dtype), ILL_CONDITIONED[name]
    found = fusefft.fft(x, device="cpu", **options)
    assert explain_difference(*call_graph("fft", x, **options), [found]) is None


@pytest.mark.parametrize("length", [1 << 16, 10007])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_no_false_alarm_on_a_long_tone_or_impulse(length, dtype):
    at = np.arange(length)
    x = np.stack([np.exp(2j * np.pi * (1234 * at % length) / length), at == 77]).astype(dtype)
    for found in (fusefft.fft(x, device="cpu"), reference("fft", x).astype(dtype)):
        assert explain_difference(*call_graph("fft", x), [found]) is None


def test_a_filter_may_remove_nearly_all_of_its_input():
    x = (TONE.real + 1e-5 * random_array(LENGTH, np.float64)).astype(np.float32)
    graph = call_graph(
        Request("fftfilter", None, None), x, spectral=lambda z, index: z * (index[0] > 99)
    )
    spectrum = np.fft.rfft(x) * (np.arange(LENGTH // 2 + 1) > 99)
    assert explain_difference(*graph, [np.fft.irfft(spectrum)]) is None
    assert explain_difference(*graph, [np.fft.irfft(spectrum) + 1e-3])


def test_half_precision_may_round_and_overflow():
    x = random_array((2, 256), np.float32) * np.float32([[1e-7], [3000]])
    graph = call_graph(Request("dct", None, -1, trig_type=2), x, out_dtype=np.float16)
    found = reference("dct", x).astype(np.float16).astype(np.float32)
    assert np.isinf(found).any()
    assert explain_difference(*graph, [found]) is None
    assert explain_difference(*graph, [found * 1.01])


@pytest.mark.parametrize(("dtype", "error"), [(np.complex64, 1e-3), (np.complex128, 1e-9)])
@pytest.mark.parametrize("name", ["plain", "logarithm", "whitening"])
def test_a_small_error_is_caught(name, dtype, error):
    x, options = random_array((3, 4096), dtype), ILL_CONDITIONED[name]
    right = options.get("store", np.copy)(reference("fft", x))
    right = right.astype(dtype if np.iscomplexobj(right) else x.real.dtype)
    graph = call_graph("fft", x, **options)
    assert explain_difference(*graph, [right]) is None
    assert explain_difference(*graph, [right * (1 + error)])


@pytest.mark.parametrize("wrong", [0, np.nan, np.inf])
def test_one_wrong_element_is_caught_beside_larger_and_broken_lines(wrong):
    x = awkward_lines(np.complex64)
    found = reference("fft", x).astype(np.complex64)
    found[0, 123] = wrong
    message = explain_difference(*call_graph("fft", x), [found])
    assert message.startswith("1 of the 9000 elements of result 0 differ")
    assert "(0, 123)" in message


def explained(function, x, result):
    traced, leaves = traced_call(function, x)
    return explain_difference(traced.graph.outputs, dict(enumerate(leaves)), [np.asarray(result)])


def test_any_of_several_tied_maxima_passes_but_no_other_place():
    x = np.zeros(LENGTH, np.float32)
    x[[100, 110, 120]] = 1

    def peak(x):
        return np.fft.irfft(np.fft.rfft(x)).argmax()

    assert [explained(peak, x, place) for place in (100, 110, 120)] == [None] * 3
    assert explained(peak, x, 500)


def test_a_sum_that_cancels_is_judged_by_its_terms():
    x = random_array(LENGTH, np.float32)
    x = np.concatenate([x, -x])
    assert explained(np.sum, x, np.float32(1e-5)) is None
    assert explained(np.sum, x, np.float32(0.5))


def test_integers_must_be_exact():
    n = np.array([2**60, 5])
    assert explained(lambda n: n + 1, n, n + 1) is None
    assert explained(lambda n: n + 1, n, n + np.array([0, 1])).startswith("1 of the 2")
