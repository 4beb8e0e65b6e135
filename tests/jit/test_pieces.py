"""Host arrays that do not fit the device go through it in pieces."""

import dataclasses
import random
import re

import numpy as np
import pytest
import scipy.signal
from support.accuracy import assert_close, random_array, reference
from support.chains import Loop
from support.graphs import call_graph, traced_call
from support.programs import Program

import fusefft
from fusefft.graph.evaluate import evaluate
from fusefft.graph.nodes import Graph
from fusefft.graph.pieces import _piece
from fusefft.jit.cache import CALLS
from fusefft.runtime import discovery

LARGEST_BUFFER = 1 << 17


def check_a_random_piece(graph, arguments, draw):
    """Each output's box, computed from the inputs' boxes alone, is that of the whole."""
    for output in (each for each in graph.outputs if not each.is_empty):
        ends = [sorted(draw.sample(range(n + 1), 2)) for n in output.shape]
        piece = _piece(graph._replace(outputs=(output,)), tuple(range(*each) for each in ends))
        given = dict(arguments)
        for position, box in piece.inputs.items():
            given[position] = arguments[position][np.ix_(*box)]
        (whole,), (part,) = evaluate([output], arguments), evaluate(piece.graph.outputs, given)
        np.testing.assert_allclose(part, whole[np.ix_(*piece.outputs[0])], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", [Program, Loop])
def test_pieces_of_random_functions(kind):
    for seed in range(100):
        function = kind(seed)
        traced, leaves = traced_call(function, *function.arguments)
        check_a_random_piece(traced.graph, dict(enumerate(leaves)), random.Random(seed))


def test_pieces_of_callbacks_with_indices_and_tables():
    def store(z, index, row, table):
        return z * row + index[0] * index[2] + table[2 * index[0] - 3]

    params = {"row": random_array((5, 1), "f8"), "table": random_array(9, "f8")}
    x = random_array((8, 5, 6), "f8")
    outputs, arguments = call_graph("rfft", x, params=params, tables=["table"], store=store)
    for seed in range(20):
        check_a_random_piece(Graph((), tuple(outputs), (None,)), arguments, random.Random(seed))


@pytest.fixture
def small(accelerator, monkeypatch):
    """A device on which no array of more than 128 KiB fits."""
    device = discovery.find(accelerator)
    limits = dataclasses.replace(device.limits, largest_buffer=LARGEST_BUFFER)
    monkeypatch.setattr(device, "limits", limits)
    CALLS.drop()
    yield accelerator
    CALLS.drop()


def test_a_memory_mapped_batch_with_parameters_and_indices(small, tmp_path, counts):
    values, gains = random_array((301, 128, 2), "i2"), random_array((301, 1), "f4")
    np.save(tmp_path / "in.npy", values)
    x = fusefft.Pairs(np.load(tmp_path / "in.npy", mmap_mode="r"))
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "c8", (301, 128))
    options = {"load": lambda v, gain, k: v * gain + k, "params": {"gain": gains, "k": 2.0}}
    fusefft.fft(x, out=out, scale=3, device=small, **options)
    assert_close(np.load(tmp_path / "out.npy"), 3 * reference("fft", values @ [1, 1j] * gains + 2))
    assert counts.launches > 4 > counts.compiles


def test_columns_in_place(small):
    values = random_array((64, 700), "c8")
    x = values.copy()
    fusefft.plan(fusefft.fft, x, axis=0, out=x, device=small)(x, out=x)
    assert_close(x, reference("fft", values, axis=0))


def test_batches_that_fit_and_that_do_not_take_turns(small):
    for rows in 40, 300, 50, 310:
        x = random_array((rows, 128), "c8")
        assert_close(fusefft.fft(x, device=small), reference("fft", x))


def test_one_long_signal(small):
    x, taps = random_array(70001, "f4"), random_array(33, "f4", 1)
    assert_close(fusefft.fftconvolve(x, taps, device=small), np.convolve(x.astype("f8"), taps))
    expected = scipy.signal.stft(x.astype("f8"), boundary="odd")[2]
    assert_close(fusefft.signal.stft(x, boundary="odd", device=small)[2], expected)


def test_what_cannot_be_cut_says_how_much_it_needs(small):
    x = random_array((300, 256), "f4")
    before = x.copy()
    for call in (
        lambda: fusefft.rfft2(x, device=small),
        lambda: fusefft.dct(x, scale="auto", out_dtype="float16", device=small),
        lambda: fusefft.dct(x, out=x[::-1], device=small),
        lambda: fusefft.fuse(lambda x: x.__setitem__(np.s_[1:], x[:-1]), device=small)(x),
    ):
        with pytest.raises(MemoryError) as raised:
            call()
        assert int(re.search(r"needs (\d+) bytes", str(raised.value))[1]) >= x.nbytes
    np.testing.assert_array_equal(x, before)
