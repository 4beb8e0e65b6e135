"""The accuracy gate, for every function on every device."""

import itertools
import math
import random

import numpy as np
import pytest
from support.accuracy import assert_within, check_gate, gate, random_array, reference
from support.functions import ALL, ONE_AXIS, with_types
from support.resident import to_device, to_host

import fusefft

PRECISIONS = [np.float32, np.float64]
LINES = [(64,), (105,), (400,), (127,), (1001,), (34,), (4096,), (243,)]
PLANES = [(16, 24), (15, 9), (34, 20), (64, 64)]
VOLUMES = [(8, 6, 10), (5, 17, 12), (4, 3, 5, 6)]
NORMS = [None, "ortho", "forward"]


def label(value):
    return "".join(map(str, value.values())) if isinstance(value, dict) else None


def shapes_for(name):
    return LINES if name in ONE_AXIS else PLANES if name.endswith("2") else VOLUMES


@pytest.mark.parametrize(("name", "keywords"), with_types(ALL), ids=label)
def test_every_function(name, keywords, device):
    choose = random.Random(f"{name} {keywords} {device}").choice
    for precision in PRECISIONS if device == "cpu" else [choose(PRECISIONS)]:
        check_gate(
            name, choose(shapes_for(name)), precision, device, norm=choose(NORMS), **keywords
        )


@pytest.mark.full
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("name", "keywords"), with_types(ALL), ids=label)
def test_every_function_at_every_listed_shape(name, keywords, precision, device):
    for lengths, norm in zip(shapes_for(name), itertools.cycle(NORMS)):
        check_gate(name, lengths, precision, device, norm=norm, **keywords)


def test_a_sample_of_short_lengths(device):
    for length in random.Random(device).sample(range(1, 513), 40 if device == "cpu" else 8):
        check_gate("fft", (length,), PRECISIONS[length % 3 == 0], device)


@pytest.mark.full
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("first", range(1, 513, 16))
def test_every_length_to_512(first, precision, device):
    for length in range(first, first + 16):
        check_gate("fft", (length,), precision, device)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "keywords"), with_types(["rfft", "irfft", "dct", "dst"]), ids=label
)
def test_every_real_length_to_64(name, keywords, device):
    for length in range(2, 65):
        check_gate(name, (length,), PRECISIONS[length % 3 == 0], device, **keywords)


def long_length(seed, largest):
    """Evenly spread in the logarithm; every other one has only small factors."""
    length = int(2 ** random.Random(seed).uniform(9, math.log2(largest)))
    return fusefft.prev_fast_len(length) if seed % 2 else length


@pytest.mark.parametrize("seed", range(4))
def test_a_few_long_lengths(seed, device):
    name = ["fft", "ifft", "rfft", "irfft"][seed]
    check_gate(name, (long_length(seed, 2**18),), PRECISIONS[seed // 2], device)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(64))
def test_a_sample_of_lengths_to_four_million(seed, device):
    length = long_length(seed, 2**22)
    name, keywords = random.Random(seed).choice(with_types(ONE_AXIS))
    for precision in PRECISIONS:
        check_gate("fft", (length,), precision, device)
    check_gate(name, (length,), PRECISIONS[seed // 2 % 2], device, **keywords)


def thresholds(precision, device):
    """The powers of two after which a transform takes another pass."""
    x = np.ones(1, np.result_type(precision, np.complex64))
    lengths = [2**power for power in range(10, 23)]
    passes = [fusefft.plan(fusefft.fft, x, n, device=device).passes for n in lengths]
    return [n for n, now, then in zip(lengths, passes, passes[1:], strict=False) if then > now]


@pytest.mark.full
@pytest.mark.parametrize("precision", PRECISIONS)
def test_both_sides_of_each_change_in_passes(precision, device):
    for length in thresholds(precision, device):
        between = [fusefft.next_fast_len(length * eighths // 8) for eighths in (9, 11, 13, 15)]
        for n in (length // 2 - 1, length // 2 + 1, length, length + 1, *between, 2 * length):
            check_gate("fft", (n,), precision, device)
            check_gate("rfft", (2 * n,), precision, device)


def check_image(shape, device):
    check_gate("fft2", shape, np.float32, device)
    ones = to_device(np.ones((1, *shape), np.complex64), device)
    spectrum = to_host(fusefft.fft2(ones, out=ones))
    assert spectrum[0, 0, 0] == math.prod(shape)
    assert np.count_nonzero(spectrum) == 1


@pytest.mark.parametrize("shape", [(512, 1024), (1024, 32)])
def test_images_of_powers_of_two(shape, device):
    check_image(shape, device)


@pytest.mark.full
@pytest.mark.parametrize("rows", [2**power for power in range(4, 13)])
@pytest.mark.parametrize("columns", [2**power for power in range(4, 13)])
def test_every_image_of_powers_of_two(rows, columns, device):
    check_image((rows, columns), device)


@pytest.mark.huge
@pytest.mark.parametrize("shape", [(1, 2**28), (4, 5**11), (1, 2**24 + 43)])
def test_giant_lengths(shape, accelerator):
    x = random_array(shape, np.complex64)
    actual = fusefft.fft(x, device=accelerator)
    assert_within(actual, reference("fft", x, workers=-1), gate(np.float32, shape[1:]), axis=-1)


@pytest.mark.huge
@pytest.mark.parametrize("axis", [1, 0])
def test_an_array_of_over_two_billion_elements(axis, cupy):
    lines, length = 2**21 + 3, 1024
    pattern = cupy.asarray(random_array((1021, length), np.complex64))
    x = cupy.empty((lines, length) if axis else (length, lines), np.complex64)
    rows = x if axis else x.T
    starts = range(0, lines, len(pattern))
    for start in starts:
        rows[start : start + len(pattern)] = pattern[: lines - start]
    fusefft.fft(x, axis=axis, out=x)
    first = rows[: len(pattern)].copy()
    assert_within(first.get(), reference("fft", pattern.get()), gate(np.float32, [length]))
    for start in starts:
        assert cupy.allclose(rows[start : start + len(pattern)], first[: lines - start], atol=1e-4)
