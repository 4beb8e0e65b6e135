"""The simplifier must never change a value, nor claim a bound that a value breaks."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fusefft.ir.evaluate import evaluate
from fusefft.ir.integer import as_int, digits, int_variable, weighted
from fusefft.ir.real import ZERO, Real, real_variable

RANGES = {"a": (0, 31), "b": (-3, 5), "c": (0, 6)}
GRID = dict(
    zip(RANGES, np.meshgrid(*(np.arange(lo, hi + 1) for lo, hi in RANGES.values())), strict=True)
)


def both(function, reference=None):
    return lambda *pairs: (
        function(*(expression for expression, _ in pairs)),
        (reference or function)(*(values for _, values in pairs)),
    )


def numbers(choices):
    return st.sampled_from(choices).map(lambda number: (number, number))


VARIABLES = st.sampled_from([(int_variable(n, *r), GRID[n]) for n, r in RANGES.items()])
SMALL, POSITIVE = numbers(range(-40, 41)), numbers([1, 2, 3, 4, 6, 8, 12, 16, 32, 48, 96])
EXPRESSIONS = st.recursive(
    VARIABLES,
    lambda inner: st.one_of(
        st.builds(both(operator.add), inner, inner | SMALL),
        st.builds(both(operator.sub), inner, inner),
        st.builds(both(operator.mul), inner, SMALL | POSITIVE | VARIABLES),
        st.builds(both(operator.floordiv), inner, POSITIVE),
        st.builds(both(operator.mod), inner, POSITIVE),
        st.builds(both(lambda x, y: x.at_most(y), np.minimum), inner, inner | SMALL),
        st.builds(both(lambda x, y: x.at_least(y), np.maximum), inner, inner | SMALL),
        st.builds(both(lambda x, n: x.reflect(n), lambda x, n: np.minimum(x, n - x)), inner, SMALL),
    ),
    max_leaves=8,
)


def values_of(expression):
    return evaluate([expression], lambda node, _: GRID[node.data[0]])[0]


@settings(max_examples=400)
@given(EXPRESSIONS, EXPRESSIONS)
def test_integers_keep_their_values_and_bounds(first, second):
    (x, expected), (y, others) = first, second
    assert (values_of(x) == expected).all()
    assert x.low <= expected.min() and expected.max() <= x.high
    assert (values_of(x < y) == (expected < others)).all()
    assert (values_of(x.equals(y)) == (expected == others)).all()
    assert not x.is_multiple_of(4) or (expected % 4 == 0).all()


def test_digits_come_back_out_of_their_number():
    parts = [
        int_variable(name, 0, extent - 1) for name, extent in zip("xyz", (6, 5, 7), strict=True)
    ]
    number = weighted(zip(parts, (1, 6, 30), strict=True))
    assert digits(number, (6, 5, 7)) == parts
    whole = int_variable("whole", 0, 209)
    assert whole // 6 * 6 + whole % 6 is whole


def test_a_butterflys_addresses_differ_by_constants():
    thread = int_variable("thread", 0, 63)
    padded = [(thread + 64 * k) + (thread + 64 * k) // 16 for k in range(4)]
    assert len({position.base for position in padded}) == 1
    assert [position.offset for position in padded] == [0, 68, 136, 204]


def test_an_overflow_forgets_its_bounds():
    assert (int_variable("x", 0, 2**62) * 4 < as_int(0)).op == "ilt"


def test_zero_is_structural_only_for_the_operators():
    x = real_variable("x")
    assert x * ZERO is ZERO and x + ZERO is x
    assert Real.make("mul", (x, ZERO)).with_args((x, ZERO)).op == "mul"
