"""A repeated call is not traced again, yet notices everything that has changed since."""

import functools
import types

import numpy as np
import pytest
import scipy.signal
from support.accuracy import assert_close, random_array, reference
from support.resident import to_device, to_host

import fusefft
from fusefft import Pairs, Planar, Table
from fusefft.jit.fingerprints import fingerprint

GAIN = 2.0


@pytest.fixture
def resident(device):
    return functools.partial(to_device, device=device)


def load(v, index, window, gain, shift, table):
    return v * window * gain + table[index[1] - shift]


@pytest.mark.parametrize("is_planned", [False, True])
def test_views_and_every_kind_of_parameter(is_planned, resident, counts):
    for seed in range(4):
        pairs, window, table = (random_array(s, "f4", seed) for s in [(3, 8, 2), (8,), (5,)])
        scalars = {"gain": 1j + seed, "shift": seed - 1}
        params = {"window": resident(window), **scalars, "table": Table(resident(table))}
        x, out = (
            Pairs(resident(pairs)),
            Planar(*(resident(np.zeros((3, 8), "f4")) for _ in range(2))),
        )
        if not is_planned:
            fusefft.fft(x, out=out, load=load, params=params, scale=3)
        else:
            if seed == 0:
                plan = fusefft.plan(fusefft.fft, x, out=out, load=load, params=params, scale=3)
            plan(x, out, params)
        loaded = load(pairs @ [1, 1j], np.indices((3, 8)), window, table=Table(table), **scalars)
        assert_close(to_host(out.real) + 1j * to_host(out.imag), 3 * reference("fft", loaded))
    assert counts.traces == 1


def test_convolutions_and_narrow_results(resident, counts):
    for seed in range(4):
        kernel, signals = random_array((1, 5), "c8", seed), random_array((3, 20), "f4", seed)
        result = fusefft.fftconvolve(resident(kernel), resident(signals), axes=1)
        assert_close(
            to_host(result), scipy.signal.fftconvolve(kernel, signals.astype("f8"), axes=1)
        )
        narrow = fusefft.fft(resident(np.full(4, seed, "f4")), out_dtype="complex32")
        assert to_host(narrow.array)[0].tolist() == [4 * seed, 0]
    with pytest.raises(fusefft.RangeError):
        fusefft.fft(resident(np.full(4, 6e4, "f4")), out_dtype="complex32")
    assert counts.traces == 2


def test_a_plans_scalars_fall_back_on_the_examples():
    x = np.ones(4)
    plan = fusefft.plan(fusefft.fft, x, load=lambda v, a, b: v * a + b, params={"a": 2, "b": 1})
    given = [None, {"a": 3.0}, {"b": 0.0}, {"b": 0.0, "a": 1.0}, {"a": np.array(5.0)}, {"a": 4.0}]
    for _ in range(3):
        assert [plan(x, params=params)[0] for params in given] == [12, 16, 8, 4, 24, 20]


def test_a_parameter_that_comes_to_overlap_out():
    for start in (4096, 4096, 2048, 2050, 1026, 4096):
        block = random_array(8192, "c8")
        x, out, gains = (block[at : at + 1024].reshape(32, 32) for at in (0, 2048, start))
        expected = reference("fft2", x) * gains
        fusefft.fft2(x, out=out, store=lambda z, g: z * g, params={"g": gains})
        assert_close(out, expected)


def test_in_place_and_back_with_a_parameter():
    for start in (0, 0, 2048, 2048, 2, 0):
        block, window = random_array(4096, "c8"), random_array(32, "f4", start)
        x, out = (block[at : at + 1024].reshape(32, 32) for at in (0, start))
        expected = reference("fft2", x * window.astype("f8"))
        assert_close(
            fusefft.fft2(x, out=out, load=lambda v, w: v * w, params={"w": window}), expected
        )


def test_out_that_has_become_read_only_and_a_parameter_that_was_copied():
    x, out = np.ones(4), np.empty(4, complex)
    for gain in (1, 2, 3):
        params = {"w": np.full(4, gain, ">f8")}
        assert fusefft.fft(x, out=out, load=lambda v, w: v * w, params=params)[0] == 4 * gain
    for _ in range(2):
        fusefft.fft(x, out=out, load=lambda v, w: v * w, params={"w": x})
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fusefft.fft(x, out=out, load=lambda v, w: v * w, params={"w": x})


def amplified(v):
    return v * GAIN


def test_whatever_a_callback_reads_may_change(monkeypatch):
    settings, module, listed = types.SimpleNamespace(), types.ModuleType("settings"), [0]
    holder = np.zeros(())

    def with_attribute(v):
        return v * with_attribute.real

    for gain in (2.0, 2.0, 3.0, 3, -0.0, 0.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        settings.real = module.real = listed[0] = with_attribute.real = holder[()] = gain
        callbacks = [
            lambda v: v * gain,  # noqa: B023
            lambda v, k=gain: v * k,
            lambda v: v * GAIN,
            lambda v: amplified(v),
            lambda v: [v * GAIN for _ in range(1)][0],  # noqa: RUF015
            lambda v: v * settings.real,
            lambda v: v * module.real,
            lambda v: v * listed[0],
            lambda v: v * holder,
            lambda v: v * globals()["GAIN"],
            with_attribute,
            functools.partial(lambda v, k: v * k, k=gain),
        ]
        for callback in callbacks:
            (result,) = fusefft.fftn(np.ones(1), axes=(), load=callback)
            assert (result, np.signbit(result)) == (gain, np.signbit(gain))


def test_which_callbacks_have_a_fingerprint():
    def recursive(v):
        return recursive(v)

    usual = [abs, np.conj, amplified, load, lambda z: np.where(z.real > 0, np.exp(np.pi * z), 0)]
    assert all(fingerprint(callback) is not None for callback in usual)
    unsure = [lambda v: v * np.random.random(), lambda v: v * np.load("gain.npy"), recursive, "abs"]
    assert [fingerprint(callback) for callback in unsure] == [None] * 4


def test_lists_and_numpys_scalars_as_scale(counts):
    for gain in np.arange(1.0, 5.0):
        assert fusefft.fft([gain, 1.0], scale=gain)[0] == gain * (gain + 1)
    assert counts.traces == 1


def test_a_models_parameters_at_inference(torch, counts):
    for gain in (1.0, 2.0, 3.0):
        x, kernel = torch.ones(3), torch.nn.Parameter(torch.full((2,), gain))
        with torch.no_grad():
            spectrum, y = fusefft.fft(kernel), fusefft.fftconvolve(x, kernel)
        assert type(spectrum) is type(y) is torch.Tensor
        assert_close(spectrum.numpy(), [2 * gain, 0])
        assert_close(y.numpy(), np.array([1, 2, 2, 1]) * gain)
    assert counts.traces == 2
    assert fusefft.fft(kernel).requires_grad and fusefft.fftconvolve(x, kernel).requires_grad


def test_a_plans_shortcut_notices_whatever_differs_from_its_first_call():
    memory = np.random.default_rng(0).random(4 * 520).view(np.complex128)
    x, out = memory[:512].reshape(8, 64), np.empty((8, 64), complex)
    plan = fusefft.plan(fusefft.fft, x)
    shifted = memory.view(float)[1:1025].view(complex).reshape(8, 64)
    overlapping = memory[64:576].reshape(8, 64)
    for source, target in [(x, out), (x.copy(), out), (shifted, out), (x, overlapping), (x, x)]:
        expected = np.fft.fft(source)
        assert plan(source, out=target) is target
        np.testing.assert_allclose(target, expected, atol=1e-11)
    with pytest.raises(ValueError, match="does not match"):
        plan(x.T.copy().T, out=out)
    with pytest.raises(ValueError, match="does not match"):
        plan(x.view(np.complex64)[:, ::2], out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        plan(x, out=out)
