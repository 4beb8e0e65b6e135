"""Chains, cuts and buffers, run by the interpreter on a device so small that all of them occur."""

import numpy as np
import pytest
from support.interpreter import interpret
from support.problems import NAMES, make_case, relative_error

from fusefft.model.limits import Limits
from fusefft.planning.planner import plan_problem

TINY_CPU = Limits(tile_bytes=16 * 32, block_threads=1, vector_bytes=32)


def interpreted(case, limits):
    is_complex = case.problem.target.is_complex
    result = np.full(case.expected.shape, np.nan, complex if is_complex else float)
    values = {"source": case.source.ravel().view(float), "target": result.ravel().view(float)}
    interpret(plan_problem(case.problem, limits), values)
    return result


@pytest.mark.parametrize("name", NAMES)
def test_one_axis(name):
    for length in [*range(2 if name == "dct1" else 1, 10), 37, 64, 74, 75, 96, 2310]:
        case = make_case(name, (2, length), axes=[1])
        assert relative_error(interpreted(case, TINY_CPU), case.expected) < 2e-15, length


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("shape", "axes", "lengths"),
    [
        ((4, 3, 6), None, None),
        ((70, 2, 3, 66), (3, 0), None),
        ((5, 8, 2, 3), (0, 1), (9, 6)),
        ((6, 40), None, (4, 81)),
    ],
)
def test_several_axes_padded_and_cropped(name, shape, axes, lengths):
    case = make_case(name, shape, axes, lengths)
    assert relative_error(interpreted(case, TINY_CPU), case.expected) < 2e-15
