"""Sixteen inner loops from the fields that use FFTs, in plain NumPy and at small, awkward sizes."""

import numpy as np
from numpy import fft
from numpy.lib.stride_tricks import sliding_window_view

from support.accuracy import random_array

JOBS = {}
"""By name, the function and the shape and dtype of each argument. "+" marks positive values."""


def job(*arguments):
    def register(function):
        JOBS[function.__name__] = function, arguments
        return function

    return register


def arguments_of(name):
    arrays = []
    for seed, (shape, kind) in enumerate(JOBS[name][1]):
        array = random_array(shape, kind.rstrip("+"), seed)
        arrays.append(abs(array) + 0.5 if kind.endswith("+") else array)
    return arrays


def energy(z):
    return (z * z.conj()).real


def windows(signal, length, hop):
    return sliding_window_view(signal, length, -1)[:, ::hop]


@job(((2, 12, 3, 20, 2), "i2"), ((20,), "f4+"), ((12,), "f4+"))
def range_doppler(samples, fast_taper, slow_taper):
    echoes = fft.fft(samples.astype(np.float32).view(np.complex64)[..., 0] * fast_taper)
    echoes -= np.mean(echoes, axis=1, keepdims=True)
    doppler = fft.fft(echoes * slow_taper[:, None, None], axis=1)
    return 10 * np.log10(fft.fftshift(energy(doppler).sum(axis=2), axes=1))


@job(((3, 18, 20), "i2"), ((18, 20), "f4+"), ((18, 11), "c8"))
def phase_correlation(frames, taper, template):
    spectra = fft.rfft2(taper * frames)
    match = fft.irfft2(template * spectra / (abs(spectra) + 1e-5)).reshape(len(frames), -1)
    return np.argmax(match, axis=-1), match.max(axis=-1)


@job(((3, 4, 5), "f4"), ((9, 10, 7), "c8"), ((9, 10, 12), "f4+"), ((9, 10, 12), "f4"))
def template_search(template, volume, spread, best):
    everywhere = {"s": best.shape, "axes": (0, 1, 2)}
    product = volume * np.conj(fft.rfftn(template, **everywhere))
    np.maximum(best, fft.irfftn(product, norm="ortho", **everywhere) / spread, out=best)
    return best


@job(((14, 8), "c16"), ((14, 1), "f8+"), ((8,), "f8+"))
def vorticity_advection(omega, ky, kx):
    psi = omega / (kx * kx + ky * ky)
    psi_x, psi_y, omega_x, omega_y = (
        fft.irfft2(1j * k * f) for f in (psi, omega) for k in (kx, ky)
    )
    return np.where(np.maximum(kx, ky) < 1.5, fft.rfft2(psi_x * omega_y - psi_y * omega_x), 0)


@job(((3, 6, 6, 4), "c16"), ((3, 6, 6, 4), "f8+"))
def navier_stokes(velocity, k):
    space = {"s": (6, 6, 6), "axes": (1, 2, 3)}
    curl = fft.irfftn(1j * np.cross(k, velocity, axis=0), **space)
    force = fft.rfftn(np.cross(fft.irfftn(velocity, **space), curl, axis=0), **space)
    k_squared = np.sum(k**2, axis=0)
    force -= k * ((k * force).sum(0) / k_squared)
    return force * (k_squared < 6) - 0.01 * k_squared * velocity


@job(((2, 10, 9), "c8"), ((2, 5, 10, 9), "c8"), ((9,), "?"))
def mri_normal_operator(image, coils, sampled):
    plane = (-2, -1)
    lines = fft.fftshift(
        fft.fft2(fft.ifftshift(image[:, None] * coils, plane), norm="ortho"), plane
    )
    back = fft.fftshift(fft.ifft2(fft.ifftshift(lines * sampled, plane), norm="ortho"), plane)
    return np.vecdot(coils, back, axis=1)


@job(((2, 700), "f4"), ((100,), "f4+"), ((51, 10), "f4+"))
def log_mel(audio, window, filters):
    bands = energy(fft.rfft(window * windows(audio, 100, 40))) @ filters
    return np.log10(np.maximum(bands, 1e-10))


@job(((3, 1500), "f4"), ((64,), "f4+"))
def welch(signal, window):
    pieces = windows(signal, 64, 32)
    detrended = pieces - np.mean(pieces, -1)[..., None]
    return np.mean(abs(fft.rfft(window * detrended)) ** 2, axis=1)


@job(((2, 480), "f4"), ((48,), "f4+"), ((25,), "f4+"))
def spectral_gate(signal, window, floor):
    spectra = fft.rfft(windows(signal, 48, 24) * window)
    spectra *= energy(spectra) / (energy(spectra) + 20 * floor)
    halves = (window * fft.irfft(spectra)).reshape(2, -1, 2, 24)
    result = np.zeros_like(signal)
    result[:, :-24] = halves[:, :, 0].reshape(2, -1)
    result[:, 24:] += halves[:, :, 1].reshape(2, -1)
    return result


@job(((2, 12, 12), "c8"), ((12,), "f4+"))
def split_step(field, k):
    dispersion = np.exp(-0.5j * np.add.outer(k**2, k**2))
    for _ in range(4):
        field = fft.ifft2(dispersion * fft.fft2(field * np.exp(0.05j * energy(field))))
    return field


@job(((6, 7, 10), "f4+"), ((6, 7, 10), "f4+"), ((6, 7, 6), "c8"))
def richardson_lucy(guess, image, transfer):
    ratio = image / (np.abs(fft.irfftn(transfer * fft.rfftn(guess))) + 1)
    guess *= fft.irfftn(transfer.conj() * fft.rfftn(ratio))
    return guess


@job(((5, 12, 12), "c8"), ((12, 12), "c8"), ((5, 12, 12), "f4+"))
def ptychography(patches, probe, amplitudes):
    exit_wave = probe * patches
    pattern = fft.fft2(exit_wave, norm="ortho")
    projected = fft.ifft2(amplitudes * pattern / (0.01 + abs(pattern)), norm="ortho")
    misfit = np.linalg.norm(abs(pattern) - amplitudes, axis=(1, 2)) ** 2
    return probe.conj() * (projected - exit_wave), misfit


@job(((2, 3, 50), "f4"), ((2, 3, 50), "f4"), ((3, 50), "f4"), ((3,), "f4"))
def gated_convolution(signal, gate, taps, bypass):
    causal = fft.irfft(fft.rfft(taps, n=100) * fft.rfft(signal, n=100), n=100)[:, :, :50]
    return gate * (causal + bypass[:, None] * signal)


@job(((2, 3, 14, 12), "f4"), ((2, 3, 4, 3, 4), "c8"))
def fourier_layer(x, weights):
    modes = fft.rfft2(x)
    mixed = np.zeros((2, 4, *modes.shape[2:]), modes.dtype, like=modes)
    for corner, rows in zip(weights, (slice(3), slice(-3, None)), strict=True):
        mixed[..., rows, :4] = np.einsum("nipq,iopq->nopq", modes[..., rows, :4], corner)
    return fft.irfft2(mixed)


@job(((10, 10, 10), "f4"), ((10, 10, 6), "f4+"))
def mesh_ewald(density, influence):
    structure = fft.rfftn(density)
    potential = influence * structure
    return fft.irfftn(potential), np.vdot(structure, potential).real


@job(((2, 40 * 24), "i1"), ((4, 24), "f4"))
def polyphase_correlator(voltages, taps):
    blocks = sliding_window_view(voltages.reshape(2, -1, 24), len(taps), axis=1)
    first, second = fft.rfft((blocks * taps.T).sum(-1))
    return np.mean(first * np.conj(second), axis=0)
