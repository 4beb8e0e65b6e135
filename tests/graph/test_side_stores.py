"""On a GPU, a value with several uses is computed once, in a pass that has several results."""

import numpy as np
import pytest
from numpy import fft
from support.accuracy import random_array
from support.chains import BranchingLoop
from support.graphs import lowered, on, partitioned, passes, simulated
from support.programs import assert_agrees


def check(run, loop):
    assert_agrees(run, loop, *loop.arguments, tolerance=loop.tolerance)


def test_random_loops_keep_their_values():
    for seed in range(60):
        check(partitioned, BranchingLoop(seed))


@pytest.mark.parametrize(
    "seed", [100, 102, 104, *(pytest.param(n, marks=pytest.mark.full) for n in range(105, 140))]
)
def test_random_loops_store_every_element_with_no_race(seed):
    check(simulated, BranchingLoop(seed, largest=1000, dtypes=("f8", "c16")))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(200, 240))
def test_random_loops_on_accelerators(seed, accelerator):
    check(on(accelerator), BranchingLoop(seed, dtypes=("f4", "c8")))


@pytest.mark.parametrize("seed", range(300, 312))
def test_random_loops_of_long_lines_on_a_gpu(seed, gpu):
    lengths = (2, 12, 127, 243, 1031, 4096, 20000, 30030, 65536, 70001, 3**11)
    check(on(gpu), BranchingLoop(seed, lengths, 2_000_000))


def with_spectrum(z):
    spectrum = fft.fft(z)
    return fft.ifft(spectrum * spectrum), spectrum


def with_misfit(z):
    spectrum = fft.fft(z)
    return fft.ifft(spectrum / abs(spectrum)), (abs(spectrum) - z.real).sum(1)


def with_two_sums(z):
    spectrum = fft.fft(z)
    return (abs(spectrum) ** 2).sum(1), (spectrum * z).sum(1)


def centred(z):
    spectrum = fft.fftshift(fft.fft(z), -1)
    return spectrum * z, abs(spectrum)


def normalised(z):
    spectrum = fft.fft(z)
    return fft.ifft(spectrum / abs(spectrum).sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (with_spectrum, 1),
        (with_misfit, 2),
        (with_two_sums, 1),
        (centred, 1),
        (normalised, 2),
        (lambda z: (f := fft.fftshift(fft.fft(z), 2), fft.ifft(fft.ifftshift(f * z, 2))), 1),
        (lambda z: ((f := fft.fft(z)).real, f.imag, abs(f)), 1),
        (lambda z: (y := fft.irfft(z), y * 2), 1),
        (lambda z: (z * 2, z + 1, abs(z)), 1),
    ],
)
def test_passes(function, count, accelerator):
    assert len(passes(function, (999, 8, 256))) == count
    assert_agrees(on(accelerator), function, random_array((3, 8, 24), "c8"))


def test_a_value_with_several_readers_is_stored_where_it_is_narrowest():
    def function(z):
        modulus = abs(fft.fft(z))
        return modulus[1:] - modulus[:-1].T

    assert passes(function, (256, 255))[0].target.layout.nbytes == 256 * 255 * 4


def test_a_side_result_may_overwrite_an_argument(accelerator):
    def function(z, previous):
        spectrum = fft.fft(z)
        result = fft.ifft(spectrum * previous[::-1])
        previous[...] = spectrum
        return result

    arguments = random_array((5, 32), "c8"), random_array((5, 32), "c8", 1)
    assert_agrees(on(accelerator), function, *arguments)


def test_a_long_loop_with_a_result_from_every_step_repeats_its_problems():
    def steps(z):
        history = []
        for _ in range(100):
            spectrum = fft.fft(z)
            z = fft.ifft(spectrum * 0.5)
            history.append(abs(spectrum))
        return z, *history

    problems = [problem for problem, _ in lowered(steps, np.empty((9, 64), "c8"))[0].problems]
    assert (len(problems), len(set(problems))) == (25, 1)
