"""A new batch extent reuses the kernels of its class, and gets the right result from them."""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.accuracy import assert_close, random_array, reference, reference_convolution

import fusefft
from fusefft.jit.cache import CALLS

WINDOW = np.hanning(64).astype("f4")


@functools.cache
def fused(function, device):
    return fusefft.fuse(function, device=device)


def rows(n, device):
    x = random_array((n, 48), "c8", n)
    return fusefft.fft(x, device=device), reference("fft", x)


def rows_in_place(n, device):
    x = random_array((n, 48), "c8", n)
    expected = reference("ifft", x)
    return fusefft.ifft(x, out=x, device=device), expected


def planes_through_scratch(n, device):
    x = random_array((n, 12, 10), "c8", n)
    return fusefft.irfft2(x, device=device), reference("irfft2", x)


def rows_with_gains(n, device):
    x, gains = random_array((n, 64), "f4", n), random_array((n, 1), "f4")
    result = fusefft.rfft(
        x,
        load=lambda v, window, gains: v * window * gains,
        store=lambda z, index: z * (index[0] % 3),
        params={"window": WINDOW, "gains": gains},
        device=device,
    )
    return result, reference("rfft", x.astype("f8") * WINDOW * gains) * (np.arange(n) % 3)[:, None]


def frames_of_channels(n, device):
    frames = sliding_window_view(random_array((3, 16 * n + 52), "f4", n)[::-1], 64, 1)[:, ::16]
    return fusefft.rfft(frames, device=device), reference("rfft", frames)


def frames_through_scratch(n, device):
    x = random_array((2, n + 1, 6, 5), "c8", n)[:, 1:]
    return fusefft.irfft2(x, device=device), reference("irfft2", x)


def short_filter(n, device):
    x, taps = random_array((2, 240 * n + 4), "f4", n), random_array((1, 17), "f4")
    return fusefft.fftconvolve(x, taps, axes=1, device=device), reference_convolution(
        x, taps, axes=1
    )


def padded_spectra(x, mode):
    padded = np.pad(x, ((0, 0), (32, 40)), mode)
    return np.fft.rfft(sliding_window_view(padded, 64, 1)[:, ::16] * WINDOW)


def fused_frames(n, device, mode="constant"):
    x = random_array((2, 16 * n + 4), "f4", n)
    result = fused(padded_spectra, device)(x, mode)
    return result, padded_spectra(x.astype("f8"), mode)


def fused_reflected_frames(n, device):
    return fused_frames(n, device, "reflect")


def overlap_add(spectra):
    pieces = spectra[..., :64] * WINDOW
    return (pieces[:, 1:, :32] + pieces[:, :-1, 32:]).reshape(len(spectra), -1)


def fused_overlap_add(n, device):
    x = random_array((2, n + 128, 70), "c8", n)
    return fused(overlap_add, device)(x), overlap_add(x.astype("c16"))


JOBS = [
    *(rows, rows_in_place, planes_through_scratch, rows_with_gains, frames_of_channels),
    *(frames_through_scratch, short_filter, fused_frames, fused_reflected_frames),
    fused_overlap_add,
]


@pytest.mark.parametrize("job", JOBS)
def test_a_new_extent_compiles_nothing(job, device, counts):
    assert_close(*job(70, device))
    counts.restart()
    for n in (71, 96, 65):
        assert_close(*job(n, device))
    assert counts.compiles == 0


@pytest.mark.parametrize("job", [rows_in_place, rows_with_gains, frames_of_channels])
def test_every_small_extent_on_the_cpu(job, counts):
    for n in [*range(16 if job is frames_of_channels else 1, 68), 5000, 5001]:
        assert_close(*job(n, "cpu"))
    assert counts.compiles <= 6


def test_the_bits_do_not_depend_on_earlier_calls(device):
    CALLS.drop()
    alone = rows(77, device)[0]
    CALLS.drop()
    rows(100, device)
    assert np.array_equal(rows(77, device)[0], alone)


@pytest.mark.parametrize("job", [rows, rows_in_place, planes_through_scratch, rows_with_gains])
def test_a_new_leading_extent_is_not_even_traced(job, device, counts):
    job(70, device)
    assert_close(*job(71, device))
    assert counts.traces == 1


@pytest.mark.parametrize("n", [7, 8, 31, 32, 1365, 1366])
def test_a_derived_call_has_the_kernels_that_it_would_have_alone(n):
    def kernels_after(extents):
        CALLS.drop()
        for extent in extents:
            rows(extent, "cpu")
        return [*CALLS.entries.values()][-1].executables[0].sources()

    assert kernels_after([n - 1, n + 1, n]) == kernels_after([n])


def test_a_derived_call_still_notices_overlap_and_bad_arguments():
    memory = random_array((150, 48), "c8")
    fusefft.fft(memory[:70], out=memory[80:])
    fusefft.fft(memory[:60], out=memory[90:])
    expected = reference("fft", memory[:60])
    assert_close(fusefft.fft(memory[:60], out=memory[1:61]), expected)
    with pytest.raises(ValueError, match="out has the shape"):
        fusefft.fft(memory[:61], out=memory[90:])


def test_parameters_are_checked_against_a_callback_that_was_traced_before():
    def scaled(x, gains):
        return fusefft.fft(x, axis=0, load=lambda v, gains: v * gains, params={"gains": gains})

    for columns in (5, 6):
        x, gains = random_array((8, columns), "c8"), random_array((columns,), "f4")
        assert_close(scaled(x, gains), reference("fft", x.astype("c16") * gains, axis=0))
    with pytest.raises(ValueError, match="does not broadcast"):
        scaled(x, gains[:5])


def test_a_tuning_record_applies_to_its_own_extent(counts, monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEFFT_TUNING_DIR", str(tmp_path))
    fusefft.plan(fusefft.fft, np.ones((71, 48), "c8"), effort="measure")
    rows(70, "cpu"), rows(71, "cpu"), rows(72, "cpu")
    is_open = [bool(each.executables[0].sizes) for each in CALLS.entries.values()]
    assert is_open == [True, False, True]


def test_a_plan_needs_the_workspace_of_its_own_extent():
    few, many = (fusefft.plan(fusefft.irfft2, np.ones((n, 96, 65), "c8")) for n in (100, 150))
    assert 2 * many.workspace_bytes == 3 * few.workspace_bytes > 0
    assert 2 * many.traffic_bytes == 3 * few.traffic_bytes
