"""The form of a step that threads take far from the ends of a padded or cropped array."""

import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.accuracy import assert_close, random_array, reference_convolution
from support.graphs import on, simulated
from support.programs import assert_agrees

import fusefft
from fusefft.codegen.gpu import body, interior
from fusefft.runtime import discovery


@pytest.fixture
def doubled(monkeypatch):
    """Lists, for each step that is generated, whether it got both forms."""
    found = []

    def noting(statements):
        found.append((result := interior.with_interior(statements)) != statements)
        return result

    monkeypatch.setattr(body, "with_interior", noting)
    return found


@pytest.fixture
def cacheless(accelerator, monkeypatch):
    """A device for which every pass is large."""
    device = discovery.find(accelerator)
    monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, cache_bytes=1 << 12))
    return accelerator


def spectra(mode):
    def function(x):
        padded = np.pad(x, ((0, 0), (201, 90)), mode)
        return np.fft.rfft(sliding_window_view(padded, 256, 1)[:, ::200])

    return function


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_padded_frames(mode, cacheless):
    assert_agrees(on(cacheless), spectra(mode), random_array((2, 3001), "f4"))


def test_no_access_leaves_its_array(doubled):
    assert_agrees(simulated, spectra("constant"), random_array((2, 2501), "f8"))
    assert any(doubled)


@pytest.mark.parametrize(("dtype", "mode"), [("f4", "full"), ("c8", "same")])
def test_a_filter_at_every_distance_from_the_end(dtype, mode, cacheless):
    taps = random_array((1, 33), dtype)
    for length in range(2000, 2240, 7):
        x = random_array((2, length), dtype, length)
        found = fusefft.fftconvolve(x, taps, mode, 1, device=cacheless)
        assert_close(found, reference_convolution(x, taps, mode=mode, axes=1))


def test_a_long_filter_takes_one_pass_whose_ends_have_both_forms(doubled):
    x, taps = np.empty((16, 2**22), "f4"), np.empty((1, 513), "f4")
    planned = fusefft.plan(fusefft.fftconvolve, x, taps, axes=1, target="sm_90")
    assert planned.traffic_bytes < 2.001 * x.nbytes
    assert doubled[0] and doubled[-1]
