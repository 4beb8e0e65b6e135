"""A corner of a graph has the values of that corner of the whole."""

import random

import numpy as np
import pytest
from support.graphs import traced_call
from support.programs import Program

from fusefft.graph.corners import corners, largest_held, small_corners
from fusefft.graph.evaluate import evaluate
from fusefft.graph.nodes import Input, in_order


def assert_corners_agree(outputs, cut, arguments):
    given = dict(arguments)
    for node in in_order(cut):
        if isinstance(node.operation, Input):
            given[node.operation.position] = given[node.operation.position][*map(slice, node.shape)]
    for whole, found in zip(evaluate(outputs, arguments), evaluate(cut, given), strict=True):
        np.testing.assert_allclose(found, whole[*map(slice, found.shape)], 1e-9, 1e-9)


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.full) for n in range(12, 300))]
)
def test_any_corner_of_a_random_program(seed):
    program, r = Program(seed), random.Random(seed)
    traced, arguments = traced_call(program, *program.arguments)
    outputs = traced.graph.outputs
    shapes = [tuple(r.randint(min(n, 1), n) for n in x.shape) for x in outputs]
    assert_corners_agree(outputs, corners(outputs, shapes), dict(enumerate(arguments)))


def test_batches_are_cut_but_not_what_is_summed():
    def spectra(x):
        return abs(np.fft.fft(np.pad(x - x.mean(0), ((0, 0), (0, 0), (0, 4))), axis=2)).max(2)

    x = np.random.default_rng(0).random((4, 100, 6))
    outputs = traced_call(spectra, x)[0].graph.outputs
    cut = small_corners(outputs, 400)
    assert largest_held(cut) < 500 < largest_held(outputs)
    assert_corners_agree(outputs, cut, {0: x})
