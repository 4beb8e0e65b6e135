"""A signal's length is a count of frames or blocks, so a new one compiles nothing."""

import dataclasses

import numpy as np
import pytest
import scipy.signal
from support.accuracy import assert_within, random_array

import fusefft
from fusefft import signal
from fusefft.runtime import discovery


def spectra(x, order):
    z = scipy.signal.stft(x, nperseg=32, noverlap=24)[2] * np.linspace(1, 2j, 17)[:, None]
    return z.astype(np.result_type(x, 1j), order=order)


CALLS = {
    "stft": lambda s, x, **k: s.stft(x, nperseg=32, **k),
    "spectrogram": lambda s, x, **k: s.spectrogram(x, nperseg=32, **k),
    "istft": lambda s, z, **k: s.istft(z, noverlap=24, **k),
    "istft of a copy": lambda s, z, **k: s.istft(z, noverlap=24, **k),
    "welch": lambda s, x, **k: s.welch(x, nperseg=32, **k),
    "csd": lambda s, x, **k: s.csd(x[0], x[1], nperseg=32, **k),
    "coherence": lambda s, x, **k: s.coherence(x[0], x[1], nperseg=32, **k),
    "short filter": lambda s, x, **k: (s.oaconvolve(x, x[:1, :9].copy(), "same", 1, **k),),
}


def check(name, lengths, device, counts):
    """Compare with SciPy at each length. Only the first may compile."""
    for length in lengths:
        x = random_array((2, length), "f4", length)
        x = spectra(x, "C" if name.endswith("copy") else "K") if "istft" in name else x
        expected = CALLS[name](scipy.signal, x.astype(np.promote_types(x.dtype, "f8")))[-1]
        assert_within(CALLS[name](signal, x, device=device)[-1], expected, 2e-6)
        if length == lengths[0]:
            counts.restart()
    assert counts.compiles == 0


@pytest.mark.parametrize("name", CALLS)
def test_a_new_length_compiles_nothing(name, device, counts):
    check(name, [4808, 5000, 4216], device, counts)


@pytest.mark.parametrize("name", ["istft", "istft of a copy", "welch", "csd", "coherence"])
def test_nor_where_a_pass_combines_the_frames(name, accelerator, counts, monkeypatch):
    device = discovery.find(accelerator)
    monkeypatch.setattr(device, "limits", dataclasses.replace(device.limits, cache_bytes=1 << 12))
    check(name, [2504, 2808, 2216], accelerator, counts)


@pytest.mark.parametrize("name", ["istft", "welch", "csd", "coherence"])
def test_a_long_recording_is_read_once_by_one_kernel(name):
    def plan(length):
        x = np.empty((2, length), "f4")
        x = np.empty((4, length // 8, 17), "c8").mT if name == "istft" else x
        planned = fusefft.plan(
            fusefft.fuse(lambda x: CALLS[name](signal, x)[-1]), x, target="sm_90"
        )
        assert planned.traffic_bytes < 1.6 * x.nbytes
        return planned.sources()

    assert plan(2**24 + 56) == plan(2**24 + 5**6 * 8)


def test_measuring_an_average_of_many_frames(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path))
    x = random_array(600, "f4")
    planned = fusefft.plan(signal.welch, x, nperseg=32, detrend=False, effort="measure")
    expected = scipy.signal.welch(x.astype("f8"), nperseg=32, detrend=False)[1]
    assert_within(planned(x, nperseg=32, detrend=False)[1], expected, 2e-6)
