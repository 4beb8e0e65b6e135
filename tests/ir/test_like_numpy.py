"""A traced callback gives what the same function gives on plain arrays, or it is refused."""

import copy
import random
import warnings

import numpy as np
import pytest
from scipy import special

import fusefft
from fusefft.ir.boolean import TRUE
from fusefft.ir.evaluate import evaluate
from fusefft.ir.scalar import Scalar
from fusefft.ir.traced import Origin, Traced
from fusefft.ir.tracing import ParameterType, Tracer

COUNT = 48


def inputs(dtype):
    generator = np.random.default_rng(0)
    z = generator.uniform(-3, 3, (COUNT, 2)).view(complex)[:, 0].astype(np.result_type(dtype, "c8"))
    params = {
        "w": generator.uniform(-2, 2, COUNT).astype(dtype),
        "k": generator.integers(-9, 9, COUNT),
        "mask": generator.random(COUNT) < 0.5,
    }
    return z, {**params, "gain": 0.7, "n": 3, "flag": True}


def both_ways(function, dtype="f8", device="cpu"):
    """Takes a function of the element and a dictionary with the other arguments."""

    def store(z, index, w, k, mask, gain, n, flag):
        names = {"w": w, "k": k, "mask": mask, "gain": gain, "n": n, "flag": flag}
        return function(z, {**names, "i": index[0]})

    z, params = inputs(dtype)
    with np.errstate(all="ignore"):
        expected = store(z.copy(), (np.arange(COUNT),), **copy.deepcopy(params))
    out = np.zeros(COUNT, "c16")
    fusefft.fftn(z, axes=(), store=store, params=params, out=out, device=device)
    return out, np.broadcast_to(expected, COUNT)


def an_alias(z, given):
    u = z
    u *= 2
    return u + z


def a_part(z, given):
    part, before = z.real, z.conj()
    part += given["w"]
    z.imag *= 3
    z /= 2j
    return part + z + before


def a_part_that_is_set(z, given):
    z.real, z.imag = z.imag.copy(), 0
    return z


def what_numpy_does_not_copy(z, given):
    w = given["w"]
    for same in (w.real, w.conj(), w.astype(w.dtype, copy=False), np.real(w)):
        same += 1
    return w


def what_numpy_copies(z, given):
    w = given["w"]
    copies = [w.copy(), copy.copy(w), copy.deepcopy(z.real), np.copy(w), +w, np.conj(w)]
    for other in (*copies, w.astype(w.dtype), np.nan_to_num(w), w.clip(None, None)):
        other += 1
    return w + z


def the_index(z, given):
    centred = given["i"]
    centred -= 5
    return given["i"] * centred


def a_scalar_is_not_updated(z, given):
    gain, root = given["gain"], np.sqrt(given["gain"])
    other = root
    gain *= 2
    other *= z
    return gain + given["gain"] + root + other


def an_update_keeps_the_type(z, given):
    narrow = given["w"].astype("f4")
    narrow /= np.float64(3)
    return narrow


def an_output_argument(z, given):
    np.multiply(given["k"], 3, out=z.imag)
    w = np.where(given["mask"], np.nan, 1.0)
    np.nan_to_num(w, copy=False)
    return z + w


def python_bools(z, given):
    flag, gain = given["flag"], given["gain"]
    numbers = flag + flag, (gain > 0) + (gain < 1), flag * flag + given["mask"], -flag, flag - flag
    truths = np.add(flag, flag), flag + given["mask"], (flag & flag) + given["mask"]
    return sum(each * 3.0**place for place, each in enumerate((*numbers, *truths)))


def integers_stay_integers(z, given):
    return np.full_like(given["k"], 2.5) + np.reciprocal(given["k"] | 1)


@pytest.mark.parametrize(
    "function",
    [
        an_alias,
        a_part,
        a_part_that_is_set,
        what_numpy_does_not_copy,
        what_numpy_copies,
        the_index,
        a_scalar_is_not_updated,
        an_update_keeps_the_type,
        an_output_argument,
        python_bools,
        integers_stay_integers,
    ],
)
def test_updates_and_python_numbers(function):
    np.testing.assert_allclose(*both_ways(function), rtol=1e-14)


def test_an_update_that_numpy_would_refuse_gives_a_new_value():
    def load(v):
        v *= 1j
        return v

    assert fusefft.fft([2.0], load=load) == 2j


def test_numpys_bools_add_up_to_true():
    tracer = Tracer({"flag": ParameterType(Scalar.BOOL, is_numpy=True)}, Scalar.FLOAT32)
    callback = tracer.trace("load", lambda v, flag: flag + flag, (1,), False)
    assert evaluate([callback.real], lambda node, args: TRUE.data) == [1]


def test_inverting_a_python_bool_gives_a_warning():
    with pytest.warns(RuntimeWarning, match="np.logical_not"):
        assert fusefft.fft([1.0], load=lambda v, flag: ~flag, params={"flag": False}) == 1


def is_array(value):
    return value.origin is Origin.ARRAY if isinstance(value, Traced) else value.ndim > 0


SMOOTH = [
    lambda a, b: a * 1 + b,
    lambda a, b: a * 1 - b,
    lambda a, b: a * b,
    lambda a, b: a / (abs(b) + 1),
    lambda a, b: np.sin(np.real(a) * 1.0) * 0.3,
    lambda a, b: np.exp(1j * np.real(a)),
    lambda a, b: np.sqrt(abs(a) + 1.0),
    lambda a, b: (a * 1) ** 2 / 4,
    lambda a, b: special.erf(np.real(a) * 1.0),
    lambda a, b: special.expit(np.real(a) * 1.0),
    lambda a, b: np.hypot(np.real(a) * 1.0, np.real(b)),
    lambda a, b: np.maximum(np.real(a), np.real(b)),
    lambda a, b: np.clip(np.real(a) * 1, -1, 2),
    lambda a, b: np.tanh(np.real(a) * 1.0) + np.imag(b),
    lambda a, b: np.conjugate(a),
    lambda a, b: np.where(np.real(a) > 0.123, a, b),
    lambda a, b: np.real(a) > np.real(b) + 0.123,
    lambda a, b: np.ones_like(a) * 2 + b,
]
CASTS = [
    lambda a, b: np.add(a, 0, dtype="c16" if np.iscomplexobj(a) else "f8"),
    lambda a, b: np.add(a, 0, dtype="c8" if np.iscomplexobj(a) else "f4"),
]


def random_callback(seed, operations):
    def function(z, given):
        draw = random.Random(seed)
        values = [z, z.imag, *given.values(), 0.25, 2]
        for _ in range(10):
            a, b = draw.choice(values[-4:] + values), draw.choice(values)
            values.append(draw.choice(operations)(a, b))
            target = draw.choice(values)
            if isinstance(target, type(z)) and target.dtype.kind in "fc" and is_array(target):
                target *= 0.5
        return sum(values, z)

    return function


def check_random_callback(seed, device):
    dtype, has_casts = ("f4", "f8")[seed % 2], seed % 4 > 1
    function = random_callback(seed, SMOOTH + CASTS * 3 * has_casts)
    with warnings.catch_warnings(action="error"):
        actual, expected = both_ways(function, dtype, device)
    roundoff = np.finfo("f4" if has_casts else dtype).eps
    assert np.abs(actual - expected).max() <= 64 * roundoff * np.abs(expected).max()


@pytest.mark.parametrize("seed", range(48))
def test_random_callbacks(seed):
    check_random_callback(seed, "cpu")
