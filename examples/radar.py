"""A range-Doppler map from 16-bit radar samples, stored in half precision throughout.

Two calls do the whole job. The first reads the integers, compresses each pulse and picks a scale
that fits half precision. The second windows, transforms across pulses, centres and takes decibels.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fusefft

NOISE = 100.0  # counts, in each of I and Q
TARGETS = [(0.15, 0.125, 3000.0), (0.4, -0.25, 300.0), (0.7, 0.375, 60.0)]
"""Range as a part of the swath, Doppler in cycles a pulse, and amplitude in counts."""


def echoes(chirp, pulses, cells):
    """What the converter records: I and Q of each range cell of each pulse."""
    samples = np.random.default_rng(0).normal(0, NOISE, (pulses, cells, 2)) @ [1, 1j]
    for distance, doppler, amplitude in TARGETS:
        start = int(distance * cells)
        phases = np.exp(2j * np.pi * doppler * np.arange(pulses))
        samples[:, start : start + len(chirp)] += amplitude * np.outer(phases, chirp)
    return np.stack([samples.real, samples.imag], axis=-1).round().astype(np.int16)


def range_doppler(samples, chirp, window, device):
    """Power in decibels as float16, with zero Doppler in the middle row."""
    length = fusefft.next_fast_len(samples.shape[1] + len(chirp) - 1)
    compressed, factor = fusefft.fftfilter(
        fusefft.Pairs(samples),
        lambda z, replica: z * replica.conj(),
        s=length,
        axes=1,
        params={"replica": fusefft.fft(chirp.astype(np.complex64), length, device=device)},
        out_dtype="complex32",
        scale="auto",
        device=device,
    )
    return fusefft.fft(
        compressed,
        axis=0,
        center=True,
        scale=1 / factor,
        load=lambda v, window: v * window,
        store=lambda z: 10 * np.log10(z.real**2 + z.imag**2),
        params={"window": window[:, None].astype(np.float32)},
        out_dtype=np.float16,
        device=device,
    )


def check(decibels, chirp, window):
    """Each target peaks in its own cell at the coherent gain, over the noise that theory gives."""
    pulses, cells = decibels.shape
    for distance, doppler, amplitude in TARGETS:
        row, cell = pulses // 2 + round(doppler * pulses), int(distance * cells)
        expected = 20 * np.log10(amplitude * len(chirp) * window.sum())
        print(f"target in cell {cell}: {decibels[row, cell]:.1f} dB, theory {expected:.1f} dB")
        np.testing.assert_equal(decibels[row].argmax(), cell)
        np.testing.assert_allclose(decibels[row, cell], expected, atol=1)
    median = 10 * np.log10(np.log(2) * 2 * NOISE**2 * len(chirp) * np.sum(window**2))
    print(f"noise: {np.median(decibels):.1f} dB, theory {median:.1f} dB")
    np.testing.assert_allclose(np.median(decibels), median, atol=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="where to compute, as `fusefft devices` names it")
    parser.add_argument("--size", type=int, default=4096, help="range cells, from 512 up")
    parser.add_argument("--picture", default="radar.png")
    arguments = parser.parse_args()

    pulses, cells = 128, arguments.size
    time = np.linspace(-0.5, 0.5, cells // 8, endpoint=False)
    chirp, window = np.exp(0.8j * np.pi * len(time) * time**2), np.hanning(pulses)
    samples = echoes(chirp, pulses, cells)
    decibels = range_doppler(samples, chirp, window, arguments.device).astype(float)

    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    shown = axes.imshow(
        decibels,
        aspect="auto",
        origin="lower",
        extent=(0, cells, -0.5, 0.5),
        vmin=np.median(decibels),
    )
    axes.set(xlabel="range cell", ylabel="Doppler, cycles a pulse", title="Range-Doppler map")
    figure.colorbar(shown, label="dB")
    figure.savefig(arguments.picture)
    check(decibels, chirp, window)


if __name__ == "__main__":
    main()
