"""The evaluator's transforms and callbacks, against SciPy in long double."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import scipy.special
from support.accuracy import assert_within, random_array, reference, widened
from support.graphs import call_graph, leaf

from fusefft.graph.evaluate import evaluate, rounded
from fusefft.graph.geometry import FAMILIES, Request
from fusefft.graph.lower import copy_of
from fusefft.ir.scalar import Scalar

LIMIT = 1e-15


def evaluated(*args, **options):
    return evaluate(*call_graph(*args, **options))[0]


@pytest.mark.parametrize("family", ["fft", "ifft", "rfft", "ihfft", "hfft", "irfft"])
def test_each_dft_at_any_length(family):
    dtype = np.float64 if family in ("rfft", "ihfft") else np.complex128
    for length in (1, 2, 3, 8, 15, 97, 1024, 4099):
        x = random_array((3, length), dtype)
        for n, norm in ((length, None), (length + 3, "ortho"), (length // 2 + 1, "forward")):
            found = evaluated(Request(family, n, -1, norm), x)
            assert_within(found, reference(family, x, n, norm=norm), LIMIT)


@pytest.mark.parametrize("family", FAMILIES)
def test_several_axes_padded_and_cropped(family):
    x = random_array((5, 2, 6, 7), np.float64 if family in ("rfft", "ihfft") else np.complex128)
    request = Request(family + "n", (4, 9, 7), (3, 0, 2), trig_type=2)
    expected = reference(family + "n", x, s=(4, 9, 7), axes=(3, 0, 2))
    assert_within(evaluated(request, x), expected, LIMIT)


@pytest.mark.parametrize("family", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("trig_type", [1, 2, 3, 4])
def test_each_cosine_and_sine_transform(family, trig_type):
    for length in (2, 7, 16, 101):
        x = random_array((length, 3), np.float64)
        for norm, orthogonalize in ((None, None), ("ortho", None), ("forward", True)):
            found = evaluated(Request(family, None, 0, norm, trig_type, orthogonalize), x)
            options = {"axis": 0, "norm": norm, "orthogonalize": orthogonalize}
            assert_within(found, reference(family, x, trig_type, **options), LIMIT)


def test_a_centred_transform_pads_and_crops_about_the_middle():
    x = random_array((4, 7), np.complex128)
    resized = np.pad(x, [(1, 2), (0, 0)])[:, 1:5]
    expected = np.fft.fftshift(reference("ifftn", np.fft.ifftshift(resized)))
    assert_within(evaluated(Request("ifftn", (7, 4), None), x, center=True), expected, LIMIT)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolutions(dtype, mode):
    x, taps = random_array((20, 13), dtype), random_array((4, 5), dtype, 1)
    found = evaluated(Request("fftconvolve", None, None, mode=mode), x, taps)
    assert_within(found, scipy.signal.convolve(widened(x), widened(taps), mode, "direct"), LIMIT)


def test_callbacks_with_every_kind_of_parameter():
    x, window = random_array((3, 10), np.int16), random_array(10, np.float64)
    table, response = random_array(4, np.complex128), random_array(7, np.complex128)
    found = evaluated(
        Request("fftfilter", (12,), (1,)),
        x,
        load=lambda v, window, index, shift: v * window + (index[1] + shift) % 3,
        spectral=lambda z, response, gain: z * response * gain,
        store=lambda v, index, table: scipy.special.erf(v / 500) * table[index[0] + 2],
        params={"window": window, "shift": 2, "response": response, "gain": 2j, "table": table},
        tables=["table"],
        scale=0.25,
    )
    loaded = x * widened(window) + (np.arange(10) + 2) % 3
    filtered = reference("irfft", reference("rfft", loaded, 12) * response * 2j)[:, :10] / 4
    expected = scipy.special.erf(np.float64(filtered / 500)) * np.append(table[2:], 0)[:, None]
    assert_within(found, expected, LIMIT)


def test_a_copy_keeps_every_bit_of_an_integer():
    x = np.array([2**63 - 1, -(2**62) - 1, 3])
    assert evaluate([copy_of(leaf(0, x))], {0: x})[0].tolist() == x.tolist()


@pytest.mark.parametrize("name", ["float16", "float32"])
def test_rounding_is_numpys(name):
    x = random_array(4000, np.float64) * 2.0 ** np.linspace(-160, 140, 4000)
    x = np.append(x, [0, np.inf, np.nan, 65519.9, 65520, 2049, 2051])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(rounded(x, Scalar(name)), x.astype(name))
