"""Each operation of a callback, compiled and compared with NumPy running the same function."""

import numpy as np
import pytest
from scipy import special

import fusefft
from fusefft.ir import trace_complex, trace_real

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-20, np.inf, -np.inf, np.nan]
REALS = np.concatenate([SPECIAL, np.random.default_rng(0).uniform(-4, 4, 21)])
ORDINARY = np.array([0.0, -0.0, 1e-9, -0.3, 0.8, 2.0, -3.5, 30.0])
COMPLEXES = np.stack(np.meshgrid(ORDINARY, ORDINARY), -1).view(complex).reshape(-1)
INTEGERS = np.array([0, 1, -1, 2, -2, 3, 5, -7, 12, 63, 64, -100])


def run_all(functions, x, other, device, kernel=None):
    """One kernel for them all, as compiling is what takes time. Row k has function k.

    With `kernel`, the transform has that precision, and the arguments are cast to their own.
    """

    def each(_, index, a, b):
        if kernel:
            a, b = a.astype(x.dtype), b.astype(x.dtype)
        return np.select(
            [index[0] == k for k in range(len(functions))], [f(a, b) for f in functions]
        )

    precision = "f4" if x.real.dtype == np.float32 else "f8"
    blank = np.zeros((len(functions), len(x), len(other)), kernel or precision)
    keywords = {"axes": (), "params": {"a": x[:, None], "b": other}, "device": device}
    if kernel:
        out = np.zeros(blank.shape, np.result_type(x, "c8"))
        return fusefft.fftn(blank, store=each, out=out, **keywords)
    return fusefft.fftn(blank, load=each, **keywords)


def check(functions, x, device, roundoffs, kernel=None):
    results = run_all(list(functions.values()), x, x, device, kernel)
    results = results.real if kernel and x.dtype.kind == "f" else results
    for (name, function), actual in zip(functions.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = np.broadcast_to(function(x[:, None], x), actual.shape).astype(actual.dtype)
        tolerance = roundoffs * np.finfo(actual.dtype).eps
        if x.dtype.kind == "c":
            defined = np.isfinite(expected)
            actual, expected = actual[defined], expected[defined]
        np.testing.assert_allclose(actual, expected, tolerance, 1e-37, err_msg=name)
        if x.dtype.kind == "f" and name not in (
            "fmin",
            "fmax",
            "minimum",
            "maximum",
            "floor_divide",
        ):
            zeros = expected == 0
            assert np.array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros])), name


def ufuncs(names):
    def of(ufunc):
        return ufunc if ufunc.nin == 2 else lambda a, b: ufunc(a)

    return {name: of(getattr(np, name, None) or getattr(special, name)) for name in names}


@pytest.mark.parametrize(
    ("dtype", "kernel"), [("f4", None), ("f8", None), ("f8", "f4"), ("f4", "f8")]
)
def test_real_ufuncs_keep_zeros_infinities_and_nan(dtype, kernel, device):
    functions = ufuncs([*trace_real.REAL, *trace_real.LOGICAL])
    functions["nan_to_num"] = lambda a, b: np.nan_to_num(a, neginf=-7)
    check(functions, REALS.astype(dtype), device, 16, kernel)


@pytest.mark.parametrize("half", [0, 1])
def test_complex_ufuncs_on_every_branch(half, device):
    check_complex_ufuncs(half, device)


@pytest.mark.parametrize("half", [0, 1])
def test_complex_ufuncs_in_double_inside_a_single_transform(half):
    check_complex_ufuncs(half, "cpu", "f4")


def check_complex_ufuncs(half, device, kernel=None):
    names = [
        name for name in trace_complex.COMPLEX if name not in ("log1p", "power", "float_power")
    ]
    check(ufuncs(names[half::2]), COMPLEXES, device, 32, kernel)


def test_complex_powers(device):
    functions = {str(p): lambda a, b, p=p: a**p for p in (0, 1, 2, 5, -1, -3, 0.5, 1.7, 1j)}
    check({**functions, "any": np.power, "base": lambda a, b: 2**a}, COMPLEXES / 8, device, 512)


def test_complex_functions_keep_small_and_large_arguments():
    x = np.array([1e-30 + 1e-30j, 1e300 + 1e300j])
    functions = [lambda a, b: np.log1p(a), lambda a, b: a / (2 * a), lambda a, b: abs(a)]
    logarithm, ratio, magnitude = run_all(functions, x, x[:1], "cpu")[..., 0]
    np.testing.assert_allclose(logarithm, [x[0], np.log(x[1])], 1e-15)
    np.testing.assert_allclose([ratio, magnitude], [[0.5, 0.5], abs(x)], 1e-15)


def test_integer_ufuncs(device):
    names = [name for name in trace_real.INTEGER if name not in ("power", "reciprocal")]
    powers = {
        "reciprocal": lambda a, b: np.reciprocal(a | 1),
        "cube": lambda a, b: a**3,
        "sign": lambda a, b: (-1) ** abs(b),
        "two": lambda a, b: 2 ** (abs(b) % 40),
        "any": lambda a, b: (a % 7 - 3) ** (abs(b) % 20),
    }
    check({**ufuncs(names), **powers}, INTEGERS, device, 0)


def test_truth_values(device):
    check(ufuncs([*trace_real.BOOLEAN, "equal", "less"]), np.array([False, True]), device, 0)


def in_place(a, b):
    a = a + b
    a *= 2
    return a


def test_functions_methods_and_constants(device):
    functions = {
        "where": lambda a, b: np.where((a > 0) & ~(b > 1), a, 2),
        "clip": lambda a, b: np.clip(a, -1, b) + a.clip(max=2),
        "round": lambda a, b: np.round(a) + b.round(1),
        "sinc": lambda a, b: np.sinc(a / 4.3),
        "angle": lambda a, b: np.angle(a + 1j * b + 0.1j, deg=True),
        "parts": lambda a, b: np.real(a * 2j + b).conj() + np.imag(a) + (a * 1j).imag,
        "likes": lambda a, b: np.zeros_like(a) + np.ones_like(a) * np.full_like(b, 3),
        "casts": lambda a, b: (a * 100).astype(int).astype("i1") + b.astype(int) + a.astype(bool),
        "divmod": lambda a, b: divmod(a, 0.75)[0] - 7 % (abs(b) + 1),
        "powers": lambda a, b: a**2 + abs(a) ** 0.5 + b**3 + (abs(b) + 1) ** -1,
        "numpy scalars": lambda a, b: np.float32(-2) * a - np.array(-0.5) / np.int8(4),
        "infinity": lambda a, b: np.where(a > 0, np.inf, np.where(b > 0, -np.inf, np.nan)),
        "polynomial": lambda a, b: np.polyval([2, 0, 30.5], a) + (a > b).astype(a.dtype),
        "in place": in_place,
    }
    check(functions, REALS[len(SPECIAL) :], device, 256)


def test_multiplying_by_zero_is_not_simplified_away(device):
    x = np.array([np.inf, np.nan, -2.0], "f4")
    result = fusefft.fftn(x, axes=(), load=lambda v: v * 0, device=device)
    assert np.isnan(result[:2]).all() and np.signbit(result[2])
    with pytest.warns(RuntimeWarning, match="becomes inf"):
        huge = fusefft.fftn(x, axes=(), load=lambda v: v * 1e300, device=device)
    assert huge[2] == -np.inf
