"""FUSEFFT_CHECK passes right results, and catches planted wrong ones on their first run."""

import dataclasses

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference
from support.resident import to_device, to_host

import fusefft
from fusefft import Pairs, Planar, Table
from fusefft.engine import build
from fusefft.jit.cache import CALLS


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("FUSEFFT_CHECK", "1")
    CALLS.drop()
    yield
    CALLS.drop()


@pytest.fixture
def miscompiled(monkeypatch):
    """Every complex transform runs in the wrong direction."""
    right = build.build

    def wrong(problem, *arguments):
        return right(dataclasses.replace(problem, inverse=not problem.inverse), *arguments)

    monkeypatch.setattr(build, "build", wrong)


def test_right_results_pass(device):
    values = random_array((6, 20), "c8")
    x = to_device(values, device)
    assert_close(to_host(fusefft.fft(x, out=x)), reference("fft", values))
    params = {"w": random_array(20, "f8"), "k": 2 - 1j, "t": Table(np.arange(5)), "n": 3}
    halves, factor = fusefft.fft(
        Pairs(random_array((6, 20, 2), "i2")),
        load=lambda v, index, w, k, t, n: v * w * k + t[index[1] - n],
        store=lambda z: np.log(abs(z)),
        params=params,
        out_dtype="float16",
        scale="auto",
        device=device,
    )
    assert factor > 1 and halves.dtype == np.float16


def test_every_kind_of_call_passes():
    x, planes = random_array((5, 12), "f8"), Planar(np.empty((5, 7)), np.empty((5, 7)))
    assert fusefft.rfft(x, out=planes, scale=3) is planes
    assert fusefft.fftconvolve(x, x[:1, :3], "same", axes=1).shape == x.shape
    assert fusefft.idstn(x.astype(">f4"), type=4, s=(3, 14)).shape == (3, 14)
    assert fusefft.fft(x[:0], n=4).shape == (0, 4)
    assert not fusefft.fft(x[:, :0], n=4).any()
    assert np.isnan(fusefft.fft(np.array([np.nan, 1.0]))).all()
    spread = fusefft.distribute(x, ["cpu", "cpu"])
    result = fusefft.fft2(spread, load=lambda v, w: v * w, params={"w": x[0]})
    assert_close(result.gather(), reference("fft2", x * x[0]))


def test_a_wrong_result_is_an_error_every_time(miscompiled, device):
    x = random_array((3, 26), "c8")
    plan = fusefft.plan(fusefft.ifft, x[:2], device=device)
    for call in [lambda: fusefft.fft(x, device=device), lambda: plan(x[:2])] * 2:
        with pytest.raises(fusefft.DeviceError, match=r"FUSEFFT_CHECK.*fusefft doctor"):
            call()


def test_a_wrong_distributed_result_is_an_error(miscompiled):
    with pytest.raises(fusefft.DeviceError, match="FUSEFFT_CHECK"):
        fusefft.fft(fusefft.distribute(random_array((4, 34), "c16"), ["cpu", "cpu"]))


def test_only_the_first_run_is_checked(monkeypatch):
    x = random_array(38, "c8")
    fusefft.fft(x)
    monkeypatch.setattr("fusefft.jit.checking.explain_difference", lambda *_: "planted")
    fusefft.fft(x)
    with pytest.raises(fusefft.DeviceError, match="planted"):
        fusefft.ifft(x)


def test_without_the_variable_nothing_is_checked(miscompiled, monkeypatch):
    monkeypatch.setenv("FUSEFFT_CHECK", "0")
    x = random_array(46, "c8")
    assert_close(fusefft.fft(x), 46 * reference("ifft", x))
