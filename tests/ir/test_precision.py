"""Mixed precision: `astype` in callbacks, and casts in expressions that are built by hand."""

import importlib.util
import warnings

import numpy as np
import pytest
from support.accuracy import assert_within, random_array, reference
from support.copies import Copy, layout_of
from support.processors import WIDTHS, processor

import fusefft
from fusefft.engine.build import describe
from fusefft.engine.records import _digest
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_int, parameter_real
from fusefft.ir.names import parameter_name
from fusefft.ir.real import as_real, real_variable
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import apply_ufunc, cast
from fusefft.ir.tracing import ParameterType, Tracer
from fusefft.model.problem import Kind, Overflow, Problem
from fusefft.runtime import discovery
from fusefft.runtime.targets import TARGETS

SINGLE, DOUBLE = Scalar.FLOAT32, Scalar.FLOAT64
F2, F4, F8 = map(np.dtype, ("f2", "f4", "f8"))


@pytest.fixture
def capable(device):
    if not discovery.find(device).limits.fp64:
        pytest.skip("the device has no double precision")
    return device


def mapped(function, x, device="cpu", **params):
    """Stores the callback's real result as float64, which shows all that it computed."""
    out = np.zeros(x.shape)
    return fusefft.fftn(x, axes=(), store=function, params=params, out=out, device=device)


def test_a_phase_computed_in_double(capable):
    def propagate(z, f, wavelength):  # light, over one metre
        return z * np.exp(2j * np.pi * np.sqrt(wavelength**-2 - f.astype(np.float64) ** 2))

    field = random_array((3, 256), "c8")
    params = {"f": np.fft.fftfreq(256, 3.45e-6), "wavelength": 532e-9}
    actual = fusefft.fftfilter(field, propagate, params=params, device=capable)
    assert actual.dtype == np.complex64
    assert_within(actual, np.fft.ifft(propagate(np.fft.fft(field.astype("c16")), **params)), 1e-6)


def test_every_kind_of_parameter_is_read_whole(capable):
    x = random_array((3, 40), "f4")
    params = {"w": random_array(40, "c16"), "t": fusefft.Table(random_array(50, "f8"))}
    params |= {"big": np.arange(40) + 2**30, "gain": 0.1, "n": 2**24 + 1, "c": 0.1 + 0.7j}

    def store(v, index, w, t, big, gain, n, c):
        wide = v.astype(np.float64)
        terms = w.conj().astype("c16").imag, t[index[1] + 20].astype("f8"), (wide * c).imag
        return sum(terms) + wide * (gain / 3) + (big.astype("f8") - 2**30) + (wide * n) / 2**24

    def both(v, index, w, t, big, gain, n, c):
        narrow = v.real * gain + w.real  # the same parameters, in single precision
        return np.where(narrow > 99, narrow, store(v.real, index, w, t, big, gain, n, c))

    expected = store(x, np.indices(x.shape), **params)
    np.testing.assert_allclose(mapped(both, x, capable, **params), expected, rtol=0, atol=1e-13)


def test_single_precision_inside_a_double_transform(capable):
    x = random_array((2, 40), "f8")

    def store(v, gain):
        narrow = np.astype(v.real, np.float32)
        return (narrow * gain * 0.1).astype(np.float64) - v.real

    np.testing.assert_array_equal(mapped(store, x, capable, gain=0.3), store(x, 0.3))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("precision", ["f4", "f8"])
def test_16_bit_casts_round_once_and_compute_in_single(name, precision, capable):
    dtype = np.dtype(name if name == "float16" else pytest.importorskip("ml_dtypes").bfloat16)
    step = 2.0 ** (-10 if name == "float16" else -7)
    near_ties = 1 + np.arange(40) // 2 * step + step / 2 + np.resize([-1e-12, 1e-12], 40)
    rounded = 1 + (np.arange(40) + 1) // 2 * step

    def store(v, w):
        return w.astype(np.float64).astype(dtype) * 1.1

    actual = mapped(store, np.zeros(40, precision), capable, w=near_ties)
    np.testing.assert_array_equal(actual, rounded.astype("f4") * np.float32(1.1))


SHAPES = [
    ("fft", (2**18,)),
    ("fft", (2, 67)),
    ("rfft", (3, 90)),
    ("irfft2", (6, 9)),
    ("dct", (2, 12)),
]


def check_double_at_both_ends(name, shape, device):
    def load(v, w):
        return v + (w.astype(np.float64) - 2**30).astype(np.float32)

    def store(z, index):
        return (z.astype(np.complex128) * np.exp(1j * (1e8 + index[-1] * 0.1))).real

    x, w = random_array(shape, "f4"), random_array(shape[-1], "f8") + 2**30
    actual = getattr(fusefft, name)(x, load=load, store=store, params={"w": w}, device=device)
    spectrum = reference(name, load(x, w))
    assert actual.dtype == np.float32
    assert_within(actual, store(spectrum, np.indices(spectrum.shape)), 1e-6)


@pytest.mark.parametrize(("name", "shape"), SHAPES)
def test_double_at_both_ends_of_each_kind_of_transform(name, shape):
    check_double_at_both_ends(name, shape, "cpu")


def test_double_at_both_ends_of_several_passes(capable):
    check_double_at_both_ends(*SHAPES[0], capable)


def test_a_16_bit_parameter_is_not_rounded_to_its_own_type():
    w = random_array(40, "f2")
    plans = [
        fusefft.plan(fusefft.fft, np.ones(40, "f4"), load=load, params={"w": w}, device="cpu")
        for load in (lambda v, w: v * w, lambda v, w: v * w.astype(np.float16))
    ]
    assert plans[0].sources() == plans[1].sources()


def traced(function, precision, **kinds):
    tracer = Tracer(kinds, precision)
    return tracer.trace("store", function, (4,), False), tracer.bindings


SCALAR, ARRAY = ParameterType(DOUBLE), ParameterType(DOUBLE, shape=(4,))


@pytest.mark.parametrize(
    "function",
    [
        lambda v, gain, w: v.astype("f4") * 2.5 + gain,
        lambda v, gain, w: v.astype("f4") * v,
        lambda v, gain, w: v.astype("f4") * w,
        lambda v, gain, w: v.astype("f4") * np.float64(2),
        lambda v, gain, w: v.astype("f4") * np.sqrt(gain),
        lambda v, gain, w: v.astype("f4") * np.float32(2) * (v > 0),
        lambda v, gain, w: v.astype("f4") * 1j,
        lambda v, gain, w: v.astype("f4") * v.astype(int),
        lambda v, gain, w: v.astype("f2"),
        lambda v, gain, w: v.astype("f2") + v.astype("f4"),
        lambda v, gain, w: abs(v.astype("c8")) + v.astype("c8").imag,
        lambda v, gain, w: np.where(v > 0, v.astype("f4"), 0.1),
        lambda v, gain, w: np.where(v > 0, v.astype("f4"), v.astype("c16")),
        lambda v, gain, w: np.multiply(v, w, dtype="f4"),
        lambda v, gain, w: np.ones_like(v, dtype="c8"),
        lambda v, gain, w: np.full_like(v.astype("f4"), 0.1),
        lambda v, gain, w: v.astype("c8") ** 0,
    ],
)
def test_a_double_transform_promotes_as_numpy_does(function):
    found = []

    def noting(v, gain, w):
        found.append(function(v, gain, w).dtype)
        return v

    traced(noting, DOUBLE, gain=SCALAR, w=ARRAY)
    assert found == [function(np.ones(4), 2.0, np.ones(4)).dtype]


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE])
def test_a_cast_to_the_transforms_own_precision_changes_nothing(precision):
    def plain(v, w, n):
        return np.sin(v * 0.1 + n) ** 2 * w + (v * 3).astype(int) % 5

    def with_casts(v, w, n):
        return plain(v.astype(v.dtype), w.astype(v.dtype), n).astype(v.dtype)

    kinds = {"w": ARRAY, "n": ParameterType(Scalar.INT64)}
    assert traced(with_casts, precision, **kinds) == traced(plain, precision, **kinds)


def test_a_callback_without_casts_keeps_its_name_in_tuning_records():
    def store(v, index, w, gain):
        v *= np.sqrt(2)
        z = np.exp(1j * index[0] * gain) * w / (v + 1j)
        return np.nan_to_num(z).conj() + np.clip(v, 0, 1).astype(int) + np.zeros_like(v)

    assert (
        _digest(tuple(traced(store, SINGLE, w=ARRAY, gain=SCALAR)[0].parts))[:16]
        == "fddef04cfd2ad8d0"
    )


@pytest.mark.parametrize(
    ("function", "precision", "is_single"),
    [
        (lambda v, a: v * a, SINGLE, True),
        (lambda v, a: a, SINGLE, True),
        (lambda v, a: v, SINGLE, False),
        (lambda v, a: v.astype("f8") * (a * a), SINGLE, False),
        (lambda v, a: v.astype("f8") * a + v * a, SINGLE, True),
        (lambda v, a: v * a, DOUBLE, False),
        (lambda v, a: v.astype("f4") * a, DOUBLE, True),
    ],
)
def test_a_binding_says_whether_its_scalar_is_rounded(function, precision, is_single):
    assert traced(function, precision, a=SCALAR)[1][0].is_single == is_single


@pytest.mark.parametrize("number", [1e60, -1e-60, 1e-44, 1e60j])
def test_a_constant_that_does_not_fit_gives_a_warning(number):
    for function, precision in [(lambda v: v, SINGLE), (lambda v: v.astype("f4"), DOUBLE)]:
        with pytest.warns(RuntimeWarning, match="in single precision"):
            traced(lambda v, f=function: f(v) * number, precision)
    with warnings.catch_warnings(action="error"):
        traced(lambda v: v * number, DOUBLE)
        traced(lambda v: v.astype("f8") * number + np.nan_to_num(v) * 1e-37 + np.inf, SINGLE)


@pytest.mark.parametrize("stored", ["f8", "i4", "i8"])
def test_load_reads_a_wider_source_whole(stored, capable):
    x = (np.arange(70) + 2**30).astype(stored)
    small = apply_ufunc("subtract", cast(ELEMENT.real, F8), as_real(2.0**30))
    copy = Copy(discovery.find(capable), x, "f4", SINGLE, load=Callback(small, None))
    assert copy.run().tolist() == list(range(70))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("axis", [0, 1])
def test_doubles_in_every_arrangement_of_lanes(width, axis):
    x, w = np.zeros((40, 48), "c8"), random_array((40, 48), "c16")
    index = [coordinate(0), coordinate(1)]
    parts = (cast(parameter_real(0, index, imag), F8) for imag in (False, True))
    store = Callback(*(apply_ufunc("sin", part) for part in parts))
    options = {"axes": (axis,), "lengths": (x.shape[axis],), "store": store}
    actual = Copy(processor(width), x, "c16", SINGLE, [w], **options).run()
    assert_within(actual, np.sin(w.real) + 1j * np.sin(w.imag), 3e-16)


def test_redundant_casts_are_folded():
    single = cast(ELEMENT.real, F4)
    assert cast(single, F4) is single is cast(cast(single, F8), F4)
    assert cast(cast(ELEMENT.real, F2), F2) is cast(ELEMENT.real, F2)
    assert cast(cast(as_real(0.1), F4), F8).value == float(np.float32(0.1))


def new_kinds_of_problem():
    index, gain = [coordinate(1)], real_variable(parameter_name(1))
    wide = apply_ufunc("multiply", cast(parameter_real(0, index), F8), gain)
    wide = apply_ufunc("erf", apply_ufunc("add", wide, cast(ELEMENT.real * gain, F2)))
    mixed = Callback(apply_ufunc("expit", cast(wide, F2)), wide)
    x, w = (layout_of(np.zeros(shape, "f8")) for shape in ((8, 64), 64))
    out = layout_of(np.zeros((8, 64), "c8"))
    for precision in (SINGLE, DOUBLE):
        options = {"load": mixed, "store": mixed, "parameters": (w, None)}
        for overflow in Overflow:
            yield Problem(
                Kind.COMPLEX, x, out, precision, (1,), (64,), overflow=overflow, **options
            )
    for dtype in ("?", "i1", "u1", "u2", "i4", "u8"):
        whole = layout_of(np.zeros((8, 64), dtype))
        store = Callback(as_real(parameter_int(0, [coordinate(0), *index]) * 3), None)
        yield Problem(Kind.COMPLEX, x, whole, SINGLE, (), (), store=store, parameters=(whole,))
        pairs = type(x).contiguous((8, 64), whole.scalar, True)
        yield Problem(Kind.COMPLEX, pairs, out, SINGLE, (1,), (64,))


def test_nvrtc_compiles_them(need):
    need("nvrtc", importlib.util.find_spec("cuda"))
    from fusefft.runtime import nvrtc

    dialect, limits = TARGETS["sm_90"]
    for problem in new_kinds_of_problem():
        (source,) = describe(problem, limits, dialect)[1]
        assert nvrtc.compile_for(source, "sm_90").registers
