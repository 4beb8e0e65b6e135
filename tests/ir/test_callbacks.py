"""`load`, `store` and `params`: what they see, how often they apply, and what is refused."""

import functools
import inspect
import math
import random

import numpy as np
import pytest
from support.accuracy import assert_close, assert_within, random_array, reference, relative_error
from support.functions import ALL, FROM_REAL, TRIGONOMETRIC
from support.guarded import Guarded
from support.resident import to_device, to_host

import fusefft
from fusefft import Pairs, Planar, Table
from fusefft.counters import COUNTERS


def on_arrays(callback, values, params):
    """The callback as its own reference."""
    known = {"index": tuple(np.indices(values.shape)), **params}
    names = list(inspect.signature(callback).parameters)[1:]
    return np.broadcast_to(callback(values, *[known[name] for name in names]), values.shape)


def test_a_windowed_power_spectrum_takes_one_pass(device):
    frames, window = random_array((12, 400), "f4"), np.hanning(400)
    keywords = {
        "load": lambda v, window: v * window,
        "store": lambda z: z.real**2 + z.imag**2,
        "params": {"window": window},
        "device": device,
    }
    power = fusefft.rfft(frames, **keywords)
    assert power.dtype == np.float32, "a double parameter must not widen the transform"
    assert_close(power, abs(reference("rfft", frames * window)) ** 2)
    assert fusefft.plan(fusefft.rfft, frames, **keywords).passes == 1


@pytest.mark.parametrize(
    ("name", "shape", "in_place"),
    [
        ("fft", (3, 1), False),
        ("fft", (3, 67), True),
        ("ifft", (2**17,), True),
        ("fft", (40009,), False),
        ("fftn", (150, 3, 260), True),
        ("irfft2", (5, 8), False),
        ("dct", (2, 12), True),
    ],
)
def test_callbacks_apply_once_and_add_no_pass(name, shape, in_place, device):
    values, function = random_array(shape, "c8"), getattr(fusefft, name)
    keywords = {"load": lambda v: 2 * v + 0.01, "store": lambda z, index: z * 3 - index[-1] % 2}
    x = to_device(values, device)
    out = x if in_place else None
    plain = fusefft.plan(function, x, out=out).passes
    assert fusefft.plan(function, x, out=out, scale=0.5, **keywords).passes == plain
    expected = 0.5 * reference(name, keywords["load"](values.astype("c16")))
    actual = to_host(function(x, out=out, scale=0.5, **keywords))
    assert_close(actual, on_arrays(keywords["store"], expected, {}))


def test_load_sees_the_users_own_coordinates_and_no_padding(device):
    x = np.zeros((3, 5), "f4")
    ramp = np.add.outer(10 * np.arange(3), np.arange(5)) + 1.0
    actual = fusefft.fft2(
        x, (4, 3), load=lambda v, index: 10 * index[0] + index[1] + 1, device=device
    )
    assert_close(actual, reference("fft2", ramp, (4, 3)))
    keywords = {"load": lambda v, index: index[1] - 4, "store": lambda z, index: z * index[1]}
    expected = np.fft.fftshift(np.fft.fft(np.fft.ifftshift(np.arange(5) - 4))) * np.arange(5)
    assert_close(fusefft.fft(x, center=True, device=device, **keywords)[0], expected)


def test_callbacks_decide_whether_the_data_is_complex():
    x = random_array(8, "f4")
    assert_close(fusefft.dct(x, load=lambda v: v * 1j), 1j * reference("dct", x))
    assert_close(fusefft.rfft(x + 1j, load=lambda v: v.real), reference("rfft", x))
    assert_close(fusefft.irfft(x, store=lambda v: v * 1j), 1j * reference("irfft", x))
    assert fusefft.fft(x, store=np.abs).dtype == fusefft.fft(x, store=abs).dtype == np.float32
    assert fusefft.fft(x, store=lambda z: abs(z) > 0).tolist() == [1.0] * 8
    with pytest.raises(TypeError, match="real sequence"):
        fusefft.rfft(x, load=lambda v: v * 1j)


def test_new_params_compile_nothing(device):
    x, compiles = random_array((2, 10), "f4"), set()
    for seed, (gain, shift, flag) in enumerate(
        [(2, 1, True), (0.5, -3, False), (np.float32(3), 0, True)]
    ):
        params = {"w": random_array(10, "f4", seed), "gain": gain, "shift": shift, "flag": flag}

        def load(v, index, w, gain, shift, flag):
            return np.where(flag, v, -v) * w * gain + (index[1] + shift) % 3

        actual = fusefft.fft(x, load=load, params=params, device=device)
        assert_close(actual, reference("fft", on_arrays(load, x, params)))
        compiles.add(COUNTERS.compiles)
    assert len(compiles) == 1


def test_a_callback_is_known_by_what_it_computes():
    x, gain = np.ones(4), 2.0

    def store(z):
        return z * gain

    assert fusefft.fft(x, store=store)[0] == 8
    compiles = COUNTERS.compiles
    assert fusefft.fft(x, store=lambda other: other * 2.0)[0] == 8
    assert COUNTERS.compiles == compiles
    gain = 3.0
    assert fusefft.fft(x, store=store)[0] == 12


def test_a_parameters_name_never_reaches_a_kernel(device):
    keywords = {"load": lambda v, zebra_é: v * zebra_é, "params": {"zebra_é": np.ones(4)}}
    planned = fusefft.plan(fusefft.fft, np.ones(4), device=device, **keywords)
    assert not any("zebra" in source for source in planned.sources())


def test_every_kind_of_signature():
    class Gain:
        def __call__(self, v, /, a, *, b, c=5):
            return v * a * b * c

    params = {"a": 2, "b": np.array(3.0), "unused": [1, 2]}
    assert fusefft.fft([1.0], load=Gain(), params=params) == 30
    assert fusefft.fft([1.0], load=functools.partial(Gain(), c=1j), params=params) == 6j
    assert fusefft.fft([1.0], load=lambda v, a, /, **rest: v * a, params=params) == 2
    assert fusefft.fft([1.0], load=lambda v, c=5, a=0, /: v * c + a, params={"a": 2}) == 7


def test_parameters_of_every_kind_on_the_host_and_on_the_device(device):
    x, parts = random_array((4, 6), "c8"), random_array((2, 6), "f2")
    host = {"mask": random_array((4, 1), "?"), "count": random_array(12, "i2")[::-2], "c": 1 - 2j}
    params = {
        **host,
        "pairs": Pairs(to_device(parts.T, device)),
        "planes": Planar(*parts),
    }

    def store(z, mask, count, c, pairs, planes):
        return np.where(mask, z, c) * (count // 3) + pairs - planes.conj()

    whole = parts[0].astype("f8") + 1j * parts[1]
    expected = on_arrays(store, reference("fft", x), {**host, "pairs": whole, "planes": whole})
    assert_close(to_host(fusefft.fft(to_device(x, device), store=store, params=params)), expected)


def test_the_largest_unsigned_parameters_do_not_wrap():
    params = {"w": np.array([2**63 + 2**20], "u8")}
    assert fusefft.fft([1.0], load=lambda v, w: v * w * (w > 0), params=params) == 2**63 + 2**20


def test_an_integer_to_a_power_that_might_be_negative_is_real():
    halving = fusefft.fftn(np.ones(3), axes=(), load=lambda v, index: 2 ** -index[0])
    assert halving.tolist() == [1, 0.5, 0.25]


def test_tables(device):
    x = np.array([[-3.0, -1, 0, 1.9, 2, 3, 1e30, np.nan]] * 2, "f4")
    params = {"t": Table(random_array((2, 3), "c8")), "order": Table([2, 0]), "none": Table([])}

    def load(v, index, t, order, none):
        return t[index[0], v.astype(int)] + t[1, order[index[1] - 1]] * len(t) + none[index[0]]

    with np.errstate(invalid="ignore"):
        expected = on_arrays(load, x, params)
    assert_close(fusefft.fftn(x, axes=(), load=load, params=params, device=device), expected)


def runaway(v):
    while True:
        v = v + 1


WINDOW = np.ones(4)


@pytest.mark.parametrize(
    ("load", "error", "phrase"),
    [
        (lambda v: v if v > 0 else 0, TypeError, "np.where"),
        (lambda v: max(v, 0), TypeError, "np.maximum"),
        (lambda v: math.sin(v), TypeError, "NumPy's functions"),
        (lambda v: v * WINDOW, TypeError, "params="),
        (lambda v, index: WINDOW[index[0]], TypeError, "Table"),
        (lambda v, index, w: w[index[0]], TypeError, "Table"),
        (lambda v, t: t[v], TypeError, "integers"),
        (lambda v, t: t[:2], TypeError, "slices"),
        (lambda v, t: t[0, 0], IndexError, "takes 1 indices"),
        (lambda v, t: v * t, TypeError, "params="),
        (lambda v: np.sum(v), TypeError, "does not support np.sum"),
        (lambda v: v.mean(), TypeError, r"does not support .mean\(\)"),
        (lambda v: np.add.accumulate(v), TypeError, "np.add.accumulate"),
        (lambda v: np.spacing(v), TypeError, "np.spacing of real numbers"),
        (lambda v: v * 1j > 0, TypeError, "np.greater of complex numbers"),
        (lambda v, index: np.where(index == 0, 0, v), TypeError, r"use index\[0\]"),
        (lambda v, index: v * index, TypeError, r"use index\[0\]"),
        (lambda v: v.abs(), AttributeError, "NumPy's functions"),
        (lambda v: None, TypeError, "must return one value"),
        (lambda v, index: index[0] * 2**62 * 8, OverflowError, "64 bits"),
        (lambda v, windw: v, TypeError, "'windw', which is missing from params"),
        (lambda v, long: v, ValueError, r"'long' of shape \(5,\) does not broadcast"),
        (lambda v, deep: v, ValueError, "does not broadcast"),
        (runaway, ValueError, "at most 2048 operations"),
        (lambda v: sum(np.arcsin(v * 1j + k) for k in range(99)), ValueError, "at most 2048"),
        (lambda v: np.float64(v), TypeError, r"\.astype\(\)"),
        (lambda v: np.complex64(v), TypeError, r"\.astype\(\)"),
        (lambda v: np.asarray(v, np.float64), TypeError, r"\.astype\(\)"),
        (lambda v: v.astype(np.uint64), TypeError, "cannot cast to uint64"),
        (lambda v: v.astype("m8[s]"), TypeError, "cannot cast to timedelta"),
        (lambda v: np.add(v, 1, where=v > 0), TypeError, "np.add with where="),
        (lambda v: np.add(v, 1, out=WINDOW), TypeError, "np.add with this out="),
        (lambda v: np.clip(v, 0, 1, out=v), TypeError, "np.clip with out="),
        (lambda v: np.frompyfunc(abs, 1, 1)(v), TypeError, "not NumPy's"),
        ("abs", TypeError, "load must be a function"),
    ],
)
def test_bad_callbacks_are_refused_before_anything_runs(load, error, phrase):
    compiles = COUNTERS.compiles
    params = {"w": WINDOW, "t": Table(WINDOW), "long": np.ones(5), "deep": np.ones((1, 4))}
    with pytest.raises(error, match=phrase):
        fusefft.fft(np.ones(4), load=load, params=params)
    assert COUNTERS.compiles == compiles


def test_bad_params(accelerator):
    keywords = {"x": np.ones(4), "load": lambda v, w: v * w}
    for params, error, phrase in (
        ([1], TypeError, "params must map"),
        ({"w": "text"}, TypeError, "a number, an array or a Table"),
        ({"w": 1, "index": 1}, ValueError, "coordinates"),
        ({"w": to_device(WINDOW, accelerator)}, ValueError, "'w' lies on another device"),
    ):
        with pytest.raises(error, match=phrase):
            fusefft.fft(params=params, **keywords)


def test_a_value_kept_from_another_trace_is_refused():
    kept = []
    with pytest.raises(TypeError, match="another callback"):
        fusefft.fft(np.ones(4), load=lambda v: kept.append(v) or v, store=lambda z: z * kept[0])


LOADS = [
    lambda v: v,
    lambda v, before: v * before,
    lambda v, index, gain: np.where(index[0] % 2 == 0, v, gain * v) + np.cos(index[-1] * 0.3),
]
STORES = [
    lambda z: z,
    lambda z: abs(z),
    lambda z, after, gain: z * after + gain,
    lambda z, index: z * np.exp(0.1j * index[-1]),
]


def check_options_drawn_together(seed, device):
    draw = random.Random(seed)
    name = draw.choice(ALL)
    shape = [draw.choice([2, 3, 8, 15, 19, 36]) for _ in range(draw.randint(2, 3))]
    keywords = {"type": draw.randint(1, 4)} if name in TRIGONOMETRIC else {}
    is_paired = name not in FROM_REAL and draw.random() < 0.6
    parts = random_array((*shape, 2), draw.choice(["f2", "f4", "i2" if is_paired else "f4"]), seed)
    source = Guarded(parts, draw.sample(range(parts.ndim), parts.ndim), offset=draw.randint(0, 1))
    x = Pairs(source.array) if is_paired else source.array[..., 0]
    values = parts[..., 0].astype("f8") + (1j * parts[..., 1].astype("f8") if is_paired else 0)
    load, store, scale = draw.choice(LOADS), draw.choice(STORES), draw.choice([0.01, -0.003])
    params = {"before": random_array(shape[-1], "f4"), "gain": 0.75}
    spectrum = scale * reference(name, on_arrays(load, values, params), **keywords)
    params["after"] = random_array((spectrum.shape[-2], 1), "c8")
    expected = on_arrays(store, spectrum, params)
    stored, is_complex = draw.choice(["f2", "f4"]), np.iscomplexobj(expected)
    blank = np.zeros((*expected.shape, 2), stored)
    target = Guarded(blank, steps=[draw.choice([1, -1, 2]) for _ in blank.shape])
    real, imag = target.array[..., 0], target.array[..., 1]
    out = draw.choice([Pairs(target.array), Planar(real, imag)]) if is_complex else real
    options = {"load": load, "store": store, "params": params, "scale": scale, "device": device}
    getattr(fusefft, name)(x, out=out, **options, **keywords)
    source.assert_unchanged()
    target.assert_only_elements_changed()
    rounded = expected.real.astype(stored) + 1j * expected.imag.astype(stored).astype("f8")
    limit = relative_error(rounded, expected) + 2e-6
    assert_within(real + 1j * imag.astype("f8"), expected, limit)


@pytest.mark.parametrize("seed", range(60))
def test_callbacks_scale_layout_and_narrow_types_together(seed):
    check_options_drawn_together(seed, "cpu")


@pytest.mark.parametrize("seed", range(100, 108))
def test_the_same_on_accelerators(seed, accelerator):
    check_options_drawn_together(seed, accelerator)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(200, 400))
def test_many_more_drawn_together(seed, device):
    check_options_drawn_together(seed, device)


@pytest.mark.parametrize("is_planned", [False, True])
def test_a_spare_name_is_ignored_unless_it_may_be_a_misspelling(is_planned):
    x = np.ones(4)
    call = functools.partial(fusefft.fft, load=lambda v, gain=1.0: v * gain, store=np.real)
    if is_planned:
        call = fusefft.plan(fusefft.fft, x, params={"gain": 1.0}, **call.keywords)
    for _ in range(2):
        assert call(x)[0] == 4
        assert call(x, params={"window": x, "gain": 2.0, "other": 1})[0] == 8
        with pytest.raises(ValueError, match="takes the parameter 'gian', while 'gain' would keep"):
            call(x, params={"gian": 2.0})
