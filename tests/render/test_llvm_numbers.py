"""What the LLVM printer does to single numbers: conversions, functions and integer division."""

import numpy as np
import pytest
from scipy import special
from support.processors import WIDTHS, processor

from fusefft.engine.build import build
from fusefft.engine.executable import check_range
from fusefft.errors import RangeError
from fusefft.ir.callback import ELEMENT, Callback, coordinate
from fusefft.ir.integer import Int, as_int
from fusefft.ir.real import FUNCTIONS, Real, as_real, call
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Overflow, Problem

NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"}
NUMPY_NAMES |= {f"a{f}{h}": f"arc{f}{h}" for f in ("sin", "cos", "tan") for h in ("", "h")}


def copied(device, x, stored, precision, source=None, **options):
    """A transform over no axes. bfloat16 travels as its bits."""
    out = np.zeros(x.shape, np.uint16 if stored is Scalar.BFLOAT16 else stored.value)
    layouts = [
        Layout.contiguous(x.shape, s, False) for s in (source or Scalar(x.dtype.name), stored)
    ]
    executable = build(Problem(Kind.COMPLEX, *layouts, precision, (), (), **options), device)
    workspace = device.allocate(executable.workspace_bytes)
    arguments = {"source": x.ctypes.data, "target": out.ctypes.data}, workspace.address, None
    if executable.problem.overflow is Overflow.IGNORE:
        executable.run(*arguments)
    else:
        check_range(executable.problem, executable.run_to_peak(*arguments))
    return out


def every_value(scalar):
    """By its bits, as float64."""
    bits = np.arange(1 << 16, dtype=np.uint32)
    narrow = (
        bits.astype(np.uint16).view("f2") if scalar is Scalar.FLOAT16 else (bits << 16).view("f4")
    )
    with np.errstate(invalid="ignore"):
        return narrow.astype(np.float64)


@pytest.mark.parametrize("width", WIDTHS[:2])
@pytest.mark.parametrize("scalar", [Scalar.FLOAT16, Scalar.BFLOAT16])
def test_every_narrow_value_is_widened_exactly(width, scalar):
    bits = np.arange(1 << 16, dtype=np.uint16)
    result = copied(processor(width), bits, Scalar.FLOAT32, Scalar.FLOAT32, source=scalar)
    np.testing.assert_array_equal(result, every_value(scalar))
    np.testing.assert_array_equal(np.signbit(result), bits >> 15)


@pytest.mark.parametrize("width", WIDTHS[:2])
@pytest.mark.parametrize("scalar", [Scalar.FLOAT16, Scalar.BFLOAT16])
@pytest.mark.parametrize("precision", [Scalar.FLOAT32, Scalar.FLOAT64])
def test_narrowing_rounds_once_and_ties_to_even(width, scalar, precision):
    values = every_value(scalar)
    infinity = int(np.argmax(np.isinf(values)))
    below = np.arange(infinity)
    above = np.append(values[1:infinity], 2 * values[infinity - 1] - values[infinity - 2])
    ties = ((values[below] + above) / 2).astype(precision.value)
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), [np.inf]])
    expected = np.concatenate([below, below + below % 2, below + 1, [infinity]])
    x = np.concatenate([x, -x, [np.nan]]).astype(precision.value)
    bits = copied(processor(width), x, scalar, precision).view(np.uint16)
    np.testing.assert_array_equal(bits[:-1], np.concatenate([expected, expected + 0x8000]))
    assert np.isnan(values[bits[-1]])


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("count", [1, 7, 601])
def test_the_peak_is_found_in_any_lane_and_skips_what_is_not_finite(width, count):
    for place in {0, count // 2, count - 1}:
        x = np.resize(np.float32([1, np.inf, np.nan]), count)
        x[place] = -70000
        with pytest.raises(RangeError) as caught:
            copied(processor(width), x, Scalar.FLOAT16, Scalar.FLOAT32, overflow=Overflow.RAISE)
        assert caught.value.peak == 70000


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("precision", [Scalar.FLOAT32, Scalar.FLOAT64])
def test_each_function(function, precision):
    tiny, huge = np.finfo(precision.value).smallest_subnormal, np.finfo(precision.value).max
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, tiny, -tiny, huge, -huge, 88.7, -103, 709.7]
    spread = special.ndtri(np.linspace(1e-3, 1 - 1e-3, 3000))
    x = np.concatenate([edges, spread, spread * 40, spread**15, np.arange(99) * np.pi / 2])
    x = x.astype(precision.value)
    others = [0.75] * (FUNCTIONS[function] - 1)
    load = Callback(call(function, ELEMENT.real, *map(as_real, others)), None)
    result = copied(processor(), x, precision, precision, load=load)
    with np.errstate(all="ignore"):
        if function == "erf":  # which has no form in long double
            exact = special.erf(x.astype(np.float64))
        else:
            exact = getattr(np, NUMPY_NAMES.get(function, function))(x.astype("g"), *others)
        expected = exact.astype(precision.value)
    np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(x.dtype).eps, atol=2 * tiny)
    np.testing.assert_array_equal(
        np.signbit(result[expected == 0]), np.signbit(expected[expected == 0])
    )


@pytest.mark.parametrize("operation", ["floordiv", "floormod"])
def test_integer_division_is_numpys(operation):
    node = Int.make(operation, (Int.make("truncate", (ELEMENT.real,)), coordinate(0) % 7 - 3))
    x = np.repeat([-(2.0**63), *range(-50, 50)], 7)
    load = Callback(as_real(node), None)
    result = copied(processor(), x, Scalar.FLOAT64, Scalar.FLOAT64, load=load)
    with np.errstate(all="ignore"):
        expected = np.divmod(x.astype(np.int64), np.arange(len(x)) % 7 - 3)
    np.testing.assert_array_equal(result, expected[operation == "floormod"])


def test_a_long_callback_does_not_exhaust_the_stack():
    value = ELEMENT.real
    for _ in range(1500):
        value = Real.make("add", (value, ELEMENT.real))
    x = np.arange(600.0)
    result = copied(processor(), x, Scalar.FLOAT64, Scalar.FLOAT64, load=Callback(value, None))
    np.testing.assert_array_equal(result, x * 1501)


def test_constants_beyond_64_bits_wrap():
    x = np.arange(600.0)
    load = Callback(as_real(Int.make("shr", (coordinate(0) * 3**41 + 5**30, as_int(40)))), None)
    result = copied(processor(), x, Scalar.FLOAT64, Scalar.FLOAT64, load=load)
    expected = [((n * 3**41 + 5**30 + 2**63) % 2**64 - 2**63) >> 40 for n in range(600)]
    np.testing.assert_array_equal(result, expected)
