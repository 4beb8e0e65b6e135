"""`fusefft.signal`, against `scipy.signal` in higher precision."""

import inspect
import random
import sys
import warnings

import numpy as np
import pytest
import scipy.signal
from support.accuracy import assert_close, assert_within, random_array
from support.resident import to_device, to_host

import fusefft
from fusefft import signal
from fusefft.signal.windows import NamedWindow

CALLS = {
    "stft": lambda s, x, **k: s.stft(x, 8.0, nperseg=16, noverlap=11, boundary="odd", **k),
    "istft": lambda s, x, **k: s.istft(x.reshape(2, 9, 10) * (1 + 2j), noverlap=11, **k),
    "spectrogram": lambda s, x, **k: s.spectrogram(x, nperseg=20, **k),
    "periodogram": lambda s, x, **k: s.periodogram(x, 3, "hann", detrend="linear", **k),
    "welch": lambda s, x, **k: s.welch(x, 3, nperseg=12, **k),
    "median": lambda s, x, **k: s.welch(x, nperseg=20, average="median", **k),
    "csd": lambda s, x, **k: s.csd(x, x[:, 5:], window=abs(x[0, :10]), **k),
    "coherence": lambda s, x, **k: s.coherence(x[0], x[1], nperseg=16, **k),
    "fftconvolve": lambda s, x, **k: s.fftconvolve(x, x[:, :7], "same", **k),
    "oaconvolve": lambda s, x, **k: s.oaconvolve(x, x[:, :3], axes=1, **k),
    "correlate": lambda s, x, **k: s.correlate(x[0], x[1, :39], "valid", **k),
    "hilbert": lambda s, x, **k: s.hilbert(x, 96, **k),
    "resample": lambda s, x, **k: s.resample(x, 50, axis=1, window="hann", **k),
    "czt": lambda s, x, **k: s.czt(x, 20, 0.995 - 0.1j, 1.01j, **k),
    "zoom_fft": lambda s, x, **k: s.zoom_fft(x, [0.1, 0.3], 30, endpoint=True, **k),
}
SAMPLES = random_array((2, 90), "f4")


def results_of(returned):
    return returned if isinstance(returned, tuple) else (returned,)


def assert_like_scipy(actual, call, *arrays, roundoffs=30):
    """The types are those of SciPy's own results, and the values those of it in double."""
    wide = [x.astype(np.promote_types(x.dtype, "f8")) for x in arrays]
    usual, exact = (results_of(call(scipy.signal, *given)) for given in (arrays, wide))
    for found, same, right in zip(results_of(actual), usual, exact, strict=True):
        assert found.dtype == same.dtype
        is_single = np.finfo(found.dtype).bits == 32 or arrays[0].dtype.char in "fF"
        assert_within(found, right, roundoffs * 2.0**-24 if is_single else 1e-12)


@pytest.mark.parametrize("name", signal.__all__)
def test_a_signature_is_scipys_with_a_device(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (signal, scipy.signal))
    *shared, device = [(p.name, p.kind, p.default) for p in ours.values()]
    assert shared == [(p.name, p.kind, p.default) for p in theirs.values()]
    assert device == ("device", inspect.Parameter.KEYWORD_ONLY, None)


@pytest.mark.parametrize("name", CALLS)
def test_each_function_alone_and_inside_a_fused_one(name):
    call = CALLS[name]
    assert_like_scipy(call(signal, SAMPLES), call, SAMPLES)
    assert_like_scipy(fusefft.fuse(lambda x: call(signal, x))(SAMPLES), call, SAMPLES)


@pytest.mark.parametrize(
    "name",
    [n if n in ("stft", "istft") else pytest.param(n, marks=pytest.mark.full) for n in CALLS],
)
def test_each_function_on_an_accelerator(name, accelerator):
    assert_like_scipy(CALLS[name](signal, SAMPLES, device=accelerator), CALLS[name], SAMPLES)


def test_an_array_on_a_device_gives_one_there(accelerator):
    x = to_device(SAMPLES, accelerator)
    for name in "spectrogram", "median":
        found = CALLS[name](signal, x)[-1]
        assert type(found) is type(x)
        assert_within(to_host(found), CALLS[name](scipy.signal, SAMPLES.astype("f8"))[-1], 2e-6)


@pytest.mark.parametrize("name", CALLS)
def test_tensors_give_tensors(name, torch, torch_device):
    results = results_of(CALLS[name](signal, torch.tensor(SAMPLES, device=torch_device)))
    assert {result.device.type for result in results} == {torch_device}
    assert_like_scipy(tuple(x.cpu().numpy() for x in results), CALLS[name], SAMPLES)


@pytest.mark.parametrize("name", CALLS)
def test_cupy_arrays_give_cupy_arrays(name, cupy):
    results = results_of(CALLS[name](signal, cupy.asarray(SAMPLES)))
    assert_like_scipy(tuple(x.get() for x in results), CALLS[name], SAMPLES)


@pytest.mark.parametrize("name", ["stft", "istft", "median", "czt"])
def test_jax_arrays_keep_to_32_bits_also_under_jit(name):
    jax = pytest.importorskip("jax")
    expected = results_of(CALLS[name](scipy.signal, SAMPLES.astype("f8")))
    for run in (lambda function: function), jax.jit:
        results = results_of(run(lambda x: CALLS[name](signal, x))(jax.numpy.asarray(SAMPLES)))
        for found, right in zip(results, expected, strict=True):
            assert isinstance(found, jax.Array)
            assert_within(np.asarray(found), right, 2e-6)


@pytest.mark.parametrize(
    "name",
    [n if n in ("stft", "welch") else pytest.param(n, marks=pytest.mark.full) for n in CALLS],
)
def test_gradients(name, torch):
    x = torch.tensor(SAMPLES, dtype=torch.float64, requires_grad=True)

    def function(x):
        return results_of(CALLS[name](signal, x))[-1]

    assert torch.autograd.gradcheck(function, x, fast_mode=True, check_forward_ad=True)
    torch.testing.assert_close(torch.vmap(function)(torch.stack([-x, x]))[1], function(x))


def test_a_function_spelled_in_pytorch_may_call_them(torch):
    window = torch.hann_window(16)

    def function(x):
        return torch.log1p(signal.spectrogram(torch.tanh(x), window=window)[2]).sum(dim=1)

    expected = scipy.signal.spectrogram(np.tanh(SAMPLES.astype("f8")), window=window.numpy())[2]
    found = fusefft.fuse(function)(torch.tensor(SAMPLES))
    assert_close(found.numpy(), np.log1p(expected).sum(1))


@pytest.mark.parametrize(
    "name", [n if n == "stft" else pytest.param(n, marks=pytest.mark.full) for n in CALLS]
)
def test_torch_compile_makes_one_graph(name, torch):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: CALLS[name](signal, x), backend="aot_eager", fullgraph=True)
    results = results_of(compiled(torch.tensor(SAMPLES)))
    assert_like_scipy(tuple(x.numpy() for x in results), CALLS[name], SAMPLES)


def random_call(draw):
    """Choose a function, its options, and the shapes and types of its arrays."""
    name = draw.choice(["stft", "spectrogram", "welch", "csd", "istft", "resample", "hilbert"])
    length, n, axis = draw.choice([7, 8, 12, 25]), draw.randint(40, 120), draw.choice([0, -1, 1])
    shape = [draw.randint(1, 3) for _ in range(3 if axis == 1 else draw.randint(1, 3))]
    shape[axis], dtype = n, draw.choice(["f4", "f8", "c8", "c16", "i2", "i4"])
    names = ["hamming", "boxcar", ("tukey", 0.9), ("kaiser", 3.0), "triang", "hamming_symmetric"]
    window = draw.choice([*names, np.linspace(1, 2, length)])
    if name == "hilbert":
        return name, [(shape, "f4")], {"N": draw.choice([None, 33, 128]), "axis": axis}
    if name == "resample":
        window = draw.choice([None, *names, np.linspace(1, 2, n), lambda f: 1 - f])
        options = {"num": draw.choice([n, 1, 2, 30, 31, 150, 151]), "axis": axis, "window": window}
        domain = draw.choice(["time", "freq"]) if dtype[0] == "c" else "time"
        return name, [(shape, dtype)], {**options, "domain": domain}
    options = {"fs": 3, "window": window, "nperseg": length, "noverlap": draw.randrange(length)}
    options["nfft"] = draw.choice([length, length + 1, 32])
    if name == "istft":
        axes, is_onesided = draw.sample(range(3), 2), draw.random() < 0.5
        shape = [2, 2, 2]
        shape[axes[0]] = draw.choice([2, 3, 30])
        shape[axes[1]] = options["nfft"] // 2 + 1 if is_onesided else options["nfft"]
        options |= {"time_axis": axes[0], "freq_axis": axes[1], "input_onesided": is_onesided}
        options |= {"boundary": draw.random() < 0.5, "scaling": draw.choice(["spectrum", "psd"])}
        return name, [(shape, draw.choice(["c8", "c16"]))], options
    options |= {"detrend": draw.choice([False, "constant", "linear"]), "axis": axis}
    options["return_onesided"] = dtype[0] != "c" and draw.random() < 0.7
    options["scaling"] = draw.choice(["spectrum", "psd" if name == "stft" else "density"])
    if name == "stft":
        options["boundary"] = draw.choice([None, "even", "odd", "constant", "zeros"])
        options["padded"] = draw.random() < 0.5
    elif name == "spectrogram":
        options["mode"] = draw.choice(["psd", "complex", "magnitude"])
    else:
        options["average"] = draw.choice(["mean", "median"])
    return name, [(shape, dtype)] * (2 if name == "csd" else 1), options


@pytest.mark.parametrize(
    "seed", [*range(30), *(pytest.param(n, marks=pytest.mark.full) for n in range(30, 300))]
)
def test_random_calls(seed):
    name, descriptions, options = random_call(random.Random(seed))
    arrays = [random_array(*each, seed + k) for k, each in enumerate(descriptions)]

    def call(module, *given):
        with warnings.catch_warnings(action="ignore"):
            return getattr(module, name)(*given, **options)

    assert_like_scipy(call(signal, *arrays), call, *arrays)


@pytest.mark.parametrize(
    ("window", "noverlap", "scaling", "dtype"),
    [("hann", 5, "psd", "f8"), ("hann", 128, "spectrum", "f4"), ("boxcar", 255, "psd", "f8")],
)
def test_the_inverse_recovers_a_signal_from_scipys_spectra(window, noverlap, scaling, dtype):
    x = random_array(1024, dtype)
    options = {"window": window, "noverlap": noverlap, "scaling": scaling}
    z = scipy.signal.stft(x.astype("f8"), **options)[2].astype(np.result_type(x, 1j))
    # Where the windows barely overlap, their small weights magnify the rounding.
    limit = (3000 if noverlap == 5 else 8) * np.finfo(dtype).eps
    assert_within(signal.istft(z, **options)[1][:1024], x, limit)


@pytest.mark.parametrize("mode", ["angle", "phase"])
def test_phases(mode):
    x = random_array((200, 2), "c16")
    options = {"nperseg": 45, "mode": mode, "axis": 0, "return_onesided": False}
    expected = scipy.signal.spectrogram(x, **options)[2]
    assert_within(signal.spectrogram(x, **options)[2], expected, 1e-13)


def test_a_function_detrends_each_segment_by_itself():
    x = random_array(100, "f8")
    for name, detrend in ("welch", lambda s: s - s.max()), ("stft", lambda s: s - s.max(0)):
        ours, theirs = (
            getattr(m, name)(x, nperseg=20, detrend=detrend) for m in (signal, scipy.signal)
        )
        assert_within(ours[-1], theirs[-1], 1e-14)


def test_the_coherence_of_signals_of_different_lengths():
    def call(module, x):
        return module.coherence(x[0], x[1, :61], nperseg=16)

    assert_like_scipy(call(signal, SAMPLES), call, SAMPLES)


def test_an_empty_tensor_gives_empty_tensors(torch):
    for result in (*signal.stft(torch.ones(2, 0)), *signal.welch(torch.ones(2, 0))):
        assert isinstance(result, torch.Tensor) and result.shape == (2, 0)


def test_pairs_of_integers_are_a_complex_signal():
    pairs = random_array((300, 2), "i2")
    _, density = signal.welch(fusefft.Pairs(pairs), nperseg=32)
    assert density.dtype == np.float32
    assert_within(density, scipy.signal.welch(pairs @ [1, 1j], nperseg=32)[1], 1e-6)


@pytest.mark.parametrize("largest", [100, 2**31])
@pytest.mark.parametrize("fused", [False, True])
def test_integers_correlate_exactly(largest, fused):
    x, y = np.split(np.random.default_rng(0).integers(-largest, largest, 60), [50])
    correlate = fusefft.fuse(signal.correlate) if fused else signal.correlate
    np.testing.assert_array_equal(correlate(x, y), np.correlate(x, y, "full"), strict=True)


def test_tiny_arrays_are_correlated_by_plain_sums():
    x, y = np.arange(60.0), np.arange(7.0)
    np.testing.assert_array_equal(signal.correlate(x, y), np.correlate(x, y, "full"))


def test_the_direct_method_keeps_a_nan_to_its_neighbours():
    x, y = random_array((9, 12), "f8"), random_array((2, 3), "f8", 1)
    x[4, 4] = np.nan
    expected = scipy.signal.correlate(x, y, "same", "direct")
    np.testing.assert_allclose(signal.correlate(x, y, "same", "direct"), expected, atol=1e-14)


def test_windows_that_leave_gaps_are_warned_of():
    for window in "hann", np.hanning(16):
        with pytest.warns(UserWarning, match="NOLA") as caught:
            signal.istft(np.ones((9, 40), "c8"), window=window, noverlap=0)
        assert caught[0].filename == __file__


@pytest.mark.parametrize("length", [1, 2, 15, 64])
def test_the_common_windows_need_no_scipy(length, monkeypatch):
    names = ["boxcar", "hann", "hamming_symmetric", "blackman", "blackmanharris_periodic"]
    names += [("tukey", 0.3), ("tukey_symmetric", 1), ("kaiser", 7)]
    expected = [scipy.signal.get_window(name, length) for name in names]
    monkeypatch.setitem(sys.modules, "scipy.signal", None)
    for name, right in zip(names, expected, strict=True):
        np.testing.assert_allclose(NamedWindow(name, length)(), right, atol=1e-15, rtol=1e-14)
    with pytest.raises(ValueError, match="without SciPy the window 'flattop' is unknown"):
        NamedWindow("flattop", length)()


def test_new_rates_windows_and_bands_trace_nothing(counts):
    def run(number):
        signal.welch(SAMPLES, fs=number, window=np.hanning(16) + number)
        signal.zoom_fft(SAMPLES, [0, 1 / number], 10)

    run(2)
    counts.restart()
    run(3)
    assert counts.traces == counts.compiles == 0


def test_many_options_bring_no_warning_of_tracing():
    with warnings.catch_warnings(action="error"):
        for length in range(2, 12):
            signal.hilbert(np.ones((0, 4)), length)


def test_a_function_can_be_planned():
    planned = fusefft.plan(signal.welch, SAMPLES, 3.0, nperseg=12)
    assert_like_scipy(planned(SAMPLES, 3.0, nperseg=12), CALLS["welch"], SAMPLES)


def test_a_plan_takes_a_window_with_a_parameter():
    def call(module, x):
        return module.welch(x, window=("kaiser", 7.5), nperseg=12)

    planned = fusefft.plan(signal.welch, SAMPLES, window=("kaiser", 7.5), nperseg=12)
    assert_like_scipy(planned(SAMPLES, window=("kaiser", 7.5), nperseg=12), call, SAMPLES)
    with pytest.raises(ValueError, match="'window' does not match"):
        planned(SAMPLES, window=("kaiser", 2.0), nperseg=12)


@pytest.mark.parametrize("fs", [0, -1.0, np.nan])
def test_a_density_needs_a_positive_rate(fs):
    with pytest.raises(ValueError, match="must be positive"):
        signal.welch(SAMPLES, fs, nperseg=12)


def test_the_caller_shares_the_pass_of_a_spectrogram():
    def decibels(x):
        return 10 * np.log10(signal.spectrogram(x, detrend=False)[2] + 1e-3)

    x = random_array((3, 2000), "f4")
    assert fusefft.plan(fusefft.fuse(decibels), x, target="sm_90").passes == 1
    power = scipy.signal.spectrogram(x.astype("f8"), detrend=False)[2]
    assert_close(fusefft.fuse(decibels)(x), 10 * np.log10(power + 1e-3))


def test_a_mask_between_a_transform_and_its_inverse_takes_one_pass():
    def gated(module, x):
        z = module.stft(x, nperseg=64, noverlap=48)[2]
        return module.istft(z * np.tanh(abs(z)), noverlap=48)[1]

    fused, x = fusefft.fuse(lambda x: gated(signal, x)), random_array((2, 700), "f4")
    assert_like_scipy(fused(x), gated, x)
    assert fusefft.plan(fused, np.empty((2, 2**22), "f4"), target="sm_90").passes == 1
