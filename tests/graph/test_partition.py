"""The partition keeps a graph's values, and gives the form that `lower` takes."""

import numpy as np
from support.accuracy import random_array
from support.graphs import EAGER_GPU, call_graph, evaluated, layouts_of
from support.programs import Program, assert_agrees

from fusefft.graph import partition as partitioning
from fusefft.graph import reductions
from fusefft.graph.geometry import Request
from fusefft.graph.indexing import strided
from fusefft.graph.nodes import (
    Constant,
    Input,
    Number,
    SideArray,
    SideResult,
    Transform,
    View,
    in_order,
)
from fusefft.graph.partition import partition
from fusefft.model.layout import Layout


def checked_partition(outputs, layouts):
    results = partition(outputs, layouts, EAGER_GPU)
    assert len(set(results)) == len(outputs)
    assert all(isinstance(node.operation, Transform | SideResult) for node in results)
    for node in in_order(results):
        if isinstance(node.operation, View):
            (base,) = node.args
            layout = Layout.contiguous(base.shape, *base.dtype)
            layout = (
                layouts[base.operation.position] if isinstance(base.operation, Input) else layout
            )
            assert strided(layout, node.shape, node.operation.index)
        elif isinstance(node.operation, Transform):
            assert len(node.args) <= 2 * partitioning.MOST_PARAMETERS + 1
        elif not node.is_empty:
            assert isinstance(node.operation, Input | Number | Constant | SideArray | SideResult)
    return results


def run(function, *arguments):
    return evaluated(function, *arguments, rewrite=checked_partition)


def test_random_programs_keep_their_values():
    for seed in range(500, 560):
        program = Program(seed)
        assert_agrees(run, program, *program.arguments, tolerance=program.tolerance)


def test_values_are_kept_when_nearly_everything_is_stored(monkeypatch):
    monkeypatch.setattr(partitioning, "LARGEST", 6)
    monkeypatch.setattr(partitioning, "LARGEST_REPEATED", 2)
    monkeypatch.setattr(reductions, "MOST_TERMS", 3)
    for seed in range(600, 640):
        program = Program(seed)
        assert_agrees(run, program, *program.arguments, tolerance=program.tolerance)


def test_many_arguments_are_spread_over_passes():
    arrays = [random_array(5, "f4", seed) for seed in range(60)]
    assert_agrees(run, lambda *arrays: np.fft.fft(sum(arrays)), *arrays)


def test_a_partitioned_graph_comes_back_as_it_is():
    x, taps = random_array((1, 9), "f4"), random_array((3, 4), "f4")
    outputs, arguments = call_graph(Request("fftconvolve", None, (1,), mode="full"), x, taps)
    assert partition(outputs, layouts_of(arguments.values()), EAGER_GPU) == outputs
