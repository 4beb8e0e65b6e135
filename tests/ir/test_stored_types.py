"""Loads and stores of each type: exact integers, float64 without fp64, and the range's check."""

import dataclasses

import numpy as np
import pytest
from support.accuracy import assert_close, random_array, reference
from support.copies import Copy

import fusefft
from fusefft.engine.build import build
from fusefft.engine.executable import check_range, fitting_factor
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_int, parameter_real
from fusefft.ir.integer import as_int
from fusefft.ir.names import SOURCE, TARGET, imag_name
from fusefft.ir.real import as_real
from fusefft.ir.scalar import Scalar
from fusefft.ir.trace_values import apply_ufunc, cast, constant
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Overflow, Problem
from fusefft.runtime import discovery

SINGLE, DOUBLE = Scalar.FLOAT32, Scalar.FLOAT64
WHOLE_NUMBERS = np.array(
    [0, 1, -1, 127, 128, 256, -129, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 2, -(2**63)] * 6
).reshape(2, 36)


@pytest.fixture
def found(device):
    return discovery.find(device)


@pytest.fixture
def with_double(found):
    if not found.limits.fp64:
        pytest.skip("the device has no double precision")
    return found


@pytest.fixture
def without_double(new_opencl):
    new_opencl.limits = dataclasses.replace(new_opencl.limits, fp64=False)
    return new_opencl


def dummy(shape):
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize("stored", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers_are_stored_exactly_and_wrap(stored, found):
    value = parameter_int(0, [coordinate(0), coordinate(1)]) + coordinate(0)
    store = Callback(as_real(value), None)
    copy = Copy(found, dummy((2, 36)), stored, SINGLE, [WHOLE_NUMBERS], store=store)
    expected = (WHOLE_NUMBERS + np.arange(2)[:, None]).astype(stored)
    assert copy.run().tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(), (1,), (3,), (5, 70)])
@pytest.mark.parametrize("value", [as_real(as_int(2**53 + 1)), as_real(-7.0)], ids=["int", "real"])
def test_a_constant_is_stored_as_an_integer(value, shape, found):
    result = Copy(found, dummy(shape), "i8", SINGLE, store=Callback(value, None)).run()
    assert result.shape == shape and (result == (2**53 + 1 if value.args else -7)).all()


def test_an_integer_computed_from_the_element(with_double):
    x = np.array([0.9, -0.9, 2**24 + 1, -(2**40) - 0.5, 9e18, -(2.0**63)] * 7)
    store = Callback(as_real(cast(cast(ELEMENT.real, x.dtype), np.dtype("i8"))), None)
    assert Copy(with_double, x, "i8", DOUBLE, store=store).run().tolist() == x.astype("i8").tolist()


def test_a_real_is_not_stored_as_an_integer():
    with pytest.raises(TypeError, match="only a callback's integer"):
        Copy(discovery.find("cpu"), np.ones(4), "i4", DOUBLE)


@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize("scalar", [Scalar.UINT8, Scalar.UINT16, Scalar.INT32])
def test_integer_pairs_and_planes_are_loaded(scalar, is_planar, found):
    limits, shape = np.iinfo(scalar.value), (20, 64)
    parts = np.random.default_rng(0).integers(limits.min, limits.max, (2, *shape), scalar.value)
    parts[:, 0, 0] = limits.min, limits.max
    source = Layout.contiguous(shape, scalar, not is_planar)
    source = dataclasses.replace(source, imag_strides=source.strides if is_planar else None)
    arrays = dict(zip((SOURCE, imag_name(SOURCE)), parts, strict=True))
    arrays = arrays if is_planar else {SOURCE: np.stack(parts, -1)}
    arrays[TARGET] = out = np.zeros(shape, "c8")
    memory = {name: found.allocate(array.nbytes) for name, array in arrays.items()}
    for name, array in arrays.items():
        found.upload(memory[name].address, array)
    target = Layout.contiguous(shape, SINGLE, True)
    executable = build(Problem(Kind.COMPLEX, source, target, SINGLE, (1,), (64,)), found)
    executable.run({name: each.address for name, each in memory.items()}, None, None)
    found.download(out, memory[TARGET].address)
    assert_close(out, reference("fft", parts[0] + 1j * parts[1]))


def singles_of_every_sort():
    bits = np.random.default_rng(0).integers(0, 2**32, 3000, np.uint32)
    edges = [0, 1, 2, 0x7FFFFF, 0x800000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000]
    bits = np.concatenate([bits, bits >> 9, np.uint32(edges), np.uint32(edges) | 2**31])
    return bits.view("f4")


def assert_same_numbers(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def test_without_fp64_float64_is_rounded_from_its_bits(without_double):
    with np.errstate(all="ignore"):
        singles = singles_of_every_sort()
        ties = (singles.astype("f8") + np.nextafter(singles, np.float32(0))) / 2
        far = [1e300, -1e300, 1e-300, -5e-324, 2.0**-150, 2.0**128 - 2.0**103]
        x = np.concatenate([singles, ties, far])
        x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, 2 * x)])
        copy = Copy(without_double, x, "f4", SINGLE)
        assert_same_numbers(copy.run(), x.astype("f4"))
    assert not any("double" in source for source in copy.executable.sources())


def test_without_fp64_float64_is_stored_by_its_bits(without_double):
    x = singles_of_every_sort()
    copy = Copy(without_double, x, "f8", SINGLE)
    with np.errstate(invalid="ignore"):
        assert_same_numbers(copy.run(), x.astype("f8"))
    assert not any("double" in source for source in copy.executable.sources())


def test_without_fp64_parameters_may_be_float64(without_double):
    x, w, levels = random_array((4, 64), "f4"), random_array(64, "c16"), np.hanning(64)
    keywords = {
        "load": lambda v, index, w, t, gain: v * w * t[63 - index[1]] * gain,
        "params": {"w": w, "t": fusefft.Table(levels), "gain": 0.1},
        "device": without_double,
    }
    assert_close(fusefft.fft(x, **keywords), reference("fft", x * w * levels[::-1] * 0.1))
    assert not any("double" in text for text in fusefft.plan(fusefft.fft, x, **keywords).sources())
    with pytest.raises(fusefft.DeviceError, match="no double precision, which a cast"):
        fusefft.fft(x, load=lambda v: v.astype(np.float64) / 3, device=without_double)


def test_a_float64_leaf_that_is_narrowed_at_once_needs_no_double():
    wide = cast(parameter_real(0, []), np.dtype("f8"))
    assert Callback(wide, None).needs_double
    assert not Callback(cast(wide, np.dtype("f4")), None).needs_double


def scaled_in_double(factor):
    value = apply_ufunc("multiply", cast(ELEMENT, np.dtype("c16")), constant(factor))
    return Callback(value.real, value.imag)


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE])
def test_the_range_of_float32_is_checked_to_the_last_bit(precision, with_double):
    limit = 2.0**128 - 2.0**103
    x = np.full((3, 40), 0.25, np.result_type(precision.value, "c8"))
    x[1, 17], x[0, :2] = -1j, (np.inf, np.nan)
    for factor in (np.nextafter(limit, 0), limit):
        options = {"store": scaled_in_double(factor), "overflow": Overflow.RAISE}
        copy = Copy(with_double, x, "c8", precision, **options)
        if factor < limit:
            check_range(copy.executable.problem, copy.peak())
            continue
        with pytest.raises(fusefft.RangeError, match="does not fit float32"):
            check_range(copy.executable.problem, copy.peak())


@pytest.mark.parametrize(
    ("precision", "stored", "factor"),
    [(DOUBLE, "c8", 4e300), (SINGLE, "c8", 4e300), (SINGLE, "c8", 1e-200), (SINGLE, "f2", 1e50)],
)
def test_doubles_are_rescaled_before_they_are_narrowed(precision, stored, factor, with_double):
    x = random_array((5, 96), np.result_type(precision.value, "c8"))
    store, expected = scaled_in_double(factor), np.fft.fft(x.astype("c16")) * factor
    if stored == "f2":
        store, expected = Callback(store.real, None), expected.real
    options = {"axes": (1,), "lengths": (96,), "store": store, "overflow": Overflow.RESCALE}
    copy = Copy(with_double, x, stored, precision, **options)
    peak = copy.peak()
    assert peak == pytest.approx(np.abs([expected.real, expected.imag]).max(), rel=1e-5, abs=0)
    gain = fitting_factor(copy.executable.problem, peak)
    assert 2**14 <= peak * gain < 2**15
    error = np.linalg.norm(copy.stored_with(gain) - expected * gain)
    assert error <= 2 * np.finfo(stored).eps * np.linalg.norm(expected * gain)
