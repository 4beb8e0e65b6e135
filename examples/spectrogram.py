"""The spectrogram of a 16-bit WAV file, or of a rising tone if no file is named.

A fused NumPy function cuts the samples into overlapping frames, windows them, transforms them and
takes decibels in one pass, so neither the frames nor their complex spectra are ever stored.
"""

import argparse
import io
import wave

import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fusefft

RATE, SECONDS, LOW, HIGH = 16000, 4, 200, 7000  # of the tone, which rises by a steady ratio


def rising_tone():
    time, growth = np.arange(RATE * SECONDS) / RATE, np.log(HIGH / LOW) / SECONDS
    samples = 20000 * np.sin(2 * np.pi * LOW * np.expm1(growth * time) / growth)
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, RATE, 0, "NONE", ""))
        sound.writeframes(samples.round().astype(np.int16).tobytes())
    file.seek(0)
    return file


def read(file):
    """The first channel between -1 and 1, and the samples a second."""
    with wave.open(file, "rb") as sound:
        if sound.getsampwidth() != 2:
            raise SystemExit(f"the samples have {8 * sound.getsampwidth()} bits, not 16")
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16)
        return samples[:: sound.getnchannels()] / np.float32(32768), sound.getframerate()


def spectrogram(samples, window, hop):
    frames = sliding_window_view(samples, len(window))[::hop]
    spectra = np.fft.rfft(frames * window, norm="ortho")
    return 10 * np.log10(spectra.real**2 + spectra.imag**2 + 1e-20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--device", help="where to compute, as `fusefft devices` names it")
    parser.add_argument("--size", type=int, default=400, help="samples a frame")
    parser.add_argument("--picture", default="spectrogram.png")
    arguments = parser.parse_args()

    samples, rate = read(arguments.file or rising_tone())
    size, hop = arguments.size, arguments.size // 4
    frames, window = sliding_window_view(samples, size)[::hop], np.hanning(size).astype(np.float32)
    decibels = fusefft.fuse(spectrogram, device=arguments.device)(samples, window, hop)
    times = (np.arange(len(frames)) * hop + size / 2) / rate
    frequencies = fusefft.rfftfreq(size, 1 / rate)

    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    shown = axes.pcolormesh(times, frequencies, decibels.T, vmin=decibels.max() - 100)
    axes.set(xlabel="time, s", ylabel="frequency, Hz", title="Spectrogram")
    figure.colorbar(shown, label="dB")
    figure.savefig(arguments.picture)

    counts = np.where(2 * np.arange(len(frequencies)) % size, 2, 1)  # a bin and its mirror image
    energies = 10 ** (decibels / 10) @ counts, np.sum((frames * window) ** 2, axis=1)
    print(f"energy: {energies[0].sum():.6g} in the spectra, {energies[1].sum():.6g} in the frames")
    np.testing.assert_allclose(*energies, rtol=1e-4, atol=1e-12)
    if arguments.file is None:
        miss = abs(frequencies[decibels.argmax(axis=1)] - LOW * (HIGH / LOW) ** (times / SECONDS))
        print(f"the ridge is within {miss.max():.1f} Hz of the tone; a bin is {rate / size:.1f} Hz")
        np.testing.assert_array_less(miss, rate / size)


if __name__ == "__main__":
    main()
