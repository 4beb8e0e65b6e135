"""Transforms in a row share their passes, skip needless lines, and keep their values."""

import numpy as np
import pytest
from numpy import fft
from support.accuracy import random_array
from support.chains import Loop
from support.graphs import lowered, on, partitioned, passes, simulated
from support.programs import assert_agrees

import fusefft

LONG = (2, 3, 12, 100, 127, 243, 1031, 4096, 20000, 30030, 65536, 70001)


def first_quick(count, seeds):
    return [*seeds[:count], *(pytest.param(n, marks=pytest.mark.full) for n in seeds[count:])]


def check(run, loop):
    assert_agrees(run, loop, *loop.arguments, tolerance=loop.tolerance)


def test_random_loops_keep_their_values():
    for seed in range(150):
        check(partitioned, Loop(seed))


@pytest.mark.parametrize("seed", range(200, 230))
def test_random_loops_on_the_cpu(seed):
    check(on("cpu"), Loop(seed))


@pytest.mark.parametrize("seed", first_quick(1, range(300, 340)))
def test_random_loops_on_accelerators(seed, accelerator):
    check(on(accelerator), Loop(seed, dtypes=("f4", "c8")))


@pytest.mark.parametrize("seed", first_quick(4, range(30)))
def test_random_loops_of_long_lines_on_the_cpu(seed):
    check(on("cpu"), Loop(seed, LONG, 300_000))


@pytest.mark.parametrize("seed", first_quick(4, range(30, 60)))
def test_random_loops_of_long_lines_on_a_gpu(seed, gpu):
    check(on(gpu), Loop(seed, LONG, 3_000_000))


@pytest.mark.parametrize("seed", range(3))
def test_a_measured_chain_is_right(seed):
    check(lambda f, *given: fusefft.fuse(f, effort="measure")(*given), Loop(seed, LONG, 50_000))


@pytest.mark.parametrize("seed", range(400, 420))
def test_random_loops_have_no_races(seed):
    check(simulated, Loop(seed, largest=1500, dtypes=("f8", "c16")))


@pytest.mark.parametrize(
    ("function", "shapes", "count"),
    [
        (lambda z: fft.ifft(fft.fft(fft.ifft(fft.fft(z)) ** 2) * z), [(999, 500)], 1),
        (lambda z: fft.ifft(fft.fft(z), 384), [(999, 256)], 1),
        (lambda z: fft.ifft2(fft.fft2(fft.ifft2(fft.fft2(z) * z) ** 2) * z), [(900, 1000)], 5),
        (lambda z: fft.rfft2(abs(fft.irfft2(z))), [(900, 501)], 3),
        (lambda z: fft.ifft(fft.fft(z) * z), [(2**20,)], 3),
        (lambda z: (abs(fft.fft(z)) ** 2).sum(1), [(999, 8, 256)], 1),
        (lambda z: (abs(fft.fft(z)) ** 2).mean(1), [(999, 101, 256)], 2),
        (lambda z: (f := fft.fft(z))[0] * f[1].conj(), [(2, 999, 256)], 1),
        (lambda z: fft.ifft(fft.fft(z).mean(1)), [(999, 4, 256)], 1),
        (lambda z: abs(fft.fftshift(fft.fft2(fft.ifftshift(z)))), [(901, 1000)], 2),
        (lambda z: fft.ifft(fft.ifftshift(z * fft.fftshift(fft.fft(z), 1), 1)), [(9, 255)], 1),
        (lambda z: abs(fft.fft(z)).argmax(1), [(999, 512)], 1),
        (lambda z: np.clip(fft.irfft(z), 0, 255).astype(np.uint8), [(999, 257)], 1),
        (lambda z: abs(fft.fftshift(fft.fft(z), 1))[:, 200:300], [(999, 512)], 1),
        (lambda z: np.stack([fft.ifft(z * k) for k in (1j, 2, 3)]), [(999, 256)], 1),
        (lambda z, w: np.log(abs(fft.fft(z)) @ w.real), [(99999, 201), (201, 80)], 2),
        (lambda z, w: fft.ifft(fft.fft(z, 512) * w).real[:, 100:300] * 2, [(999, 300), (512,)], 1),
    ],
)
def test_passes(function, shapes, count):
    assert len(passes(function, *shapes)) == count


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a @ b,
        lambda a, b: np.cross(a[:3], a[3:6] * b[:, 0], axis=0),
    ],
)
def test_a_thread_computes_several_elements_that_share_reads(function, accelerator):
    arguments = random_array((6, 40), "f4"), random_array((40, 16), "f4", 1)
    assert (
        "unroll" in fusefft.plan(fusefft.fuse(function, device=accelerator), *arguments).explain()
    )
    assert_agrees(on(accelerator), function, *arguments)


def test_a_costly_factor_is_computed_before_it_is_broadcast():
    phase, transform = passes(lambda z, k: fft.fft(z * np.exp(k)), (999, 256), (256,))
    assert (phase.target.layout.nbytes, transform.span.line_count) == (256 * 8, 999)


def test_cropped_lines_are_not_transformed():
    first, second = passes(lambda z: abs(fft.fft2(z))[:900, 4:20], (1000, 1200))
    assert (first.target.layout.nbytes, second.span.line_count) == (1000 * 16 * 8, 16)


@pytest.mark.parametrize("crop", [slice(4, 9), slice(5, 7), slice(0, 11), slice(7, 12)])
def test_the_middle_of_a_shifted_spectrum_is_cropped_to(crop, device):
    def function(z):
        return fft.fftshift(abs(fft.fft2(z)) * z.real)[crop, crop]

    assert (
        passes(lambda z: fft.fftshift(fft.fft2(z))[:, 590:606], (1000, 1200))[-1].span.line_count
        == 16
    )
    assert_agrees(on(device), function, random_array((12, 13), "c8"))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda z: fft.ifft(fft.fft(z) ** 2)[:, ::4], (9, 64)),
        (lambda z: fft.irfft(z)[:, -2:3:-3] * 2, (9, 31)),
        (lambda z: fft.fft(abs(fft.ifft(z))[:, 1::2]), (9, 67)),
        (lambda z: abs(fft.fft2(z))[:, ::2, 2::3], (5, 12, 20)),
        (lambda z: fft.fft(z, axis=0)[::5], (48, 7)),
    ],
)
def test_a_result_is_decimated_on_chip(function, shape, device):
    z = random_array(shape, "c8")
    assert len(passes(function, shape)) == 1
    assert_agrees(on(device), function, z)
    assert_agrees(partitioned, function, z)


def test_lines_of_zeros_are_not_transformed():
    def padded(z):
        whole = np.zeros((1000, 1200), z.dtype, like=z)
        whole[:16] = z
        return fft.ifft2(whole)

    assert passes(padded, (16, 1200))[0].span.line_count == 16


def test_a_long_loop_is_a_few_problems_over_and_over():
    def steps(z):
        for _ in range(100):
            z = fft.ifft(fft.fft(z * abs(z)) * 0.5)
        return z

    problems = [problem for problem, _ in lowered(steps, np.empty((9, 64), "c8"))[0].problems]
    assert (len(problems), len(set(problems))) == (25, 1)


@pytest.mark.parametrize(
    ("join", "count"),
    [
        (lambda y: y.reshape(3, -1), 1),
        (lambda y: abs(y[..., 5:].reshape(3, -1)[:, 30:-3]) + np.arange(156, dtype="f4"), 1),
        (lambda y: y.swapaxes(0, 1).reshape(7, -1), 1),
        (lambda y: y.swapaxes(1, 2).reshape(3, -1), 2),
        (lambda y: y.reshape(21, 32)[1:], 1),
        (lambda y: y.reshape(3, -1)[:, ::2], 2),
        (lambda y: fft.fft(y.reshape(3, -1)), 2),
    ],
)
def test_lines_are_laid_end_to_end_as_they_are_stored(join, count, device):
    def function(x):
        return join(fft.ifft(fft.fft(x) ** 2))

    x = random_array((3, 7, 32), "c8")
    assert len(passes(function, x.shape)) == count
    assert_agrees(on(device), function, x)
    assert_agrees(partitioned, function, x)
