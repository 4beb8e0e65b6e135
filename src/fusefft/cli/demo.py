"""Turn a simulated radar frame into a range-Doppler picture, on the best device."""

from __future__ import annotations

import argparse
import struct
import timeit
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusefft
from fusefft.cli import common

CHIRPS, SAMPLES = 512, 1024
METRES_A_BIN, SPEED_A_BIN = 0.25, 0.15
TARGETS = (
    (23.1, -12.3, 900),
    (61.4, 4.1, 220),
    (64.9, 19.6, 60),
    (148.3, -27.4, 25),
    (209.6, 9.8, 9),
)
"""Metres, metres a second, and the echo's amplitude. The last three are far below the noise."""
NOISE = 200
THRESHOLD_DB = 17
GATE = 1e-6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=common.output_path,
        default="range-doppler.png",
        metavar="PICTURE.png",
        help="default: %(default)s",
    )


def simulate() -> NDArray[np.int16]:
    """Return a radar frame, as chirps by samples by (I, Q).

    An echo's pitch gives its range, and its drift its speed.
    """
    chirp, sample = np.ogrid[:CHIRPS, :SAMPLES]
    frame = np.random.default_rng(0).normal(0, NOISE, (CHIRPS, SAMPLES, 2))
    for metres, speed, amplitude in TARGETS:
        turns = metres / METRES_A_BIN * sample / SAMPLES + speed / SPEED_A_BIN * chirp / CHIRPS
        frame.view(complex)[..., 0] += amplitude * np.exp(2j * np.pi * turns)
    return frame.round().astype(np.int16)


def range_doppler(frame: Any, slow_window: Any, fast_window: Any) -> Any:
    """Return the echoes' amplitude by speed and range. NumPy and fusefft both run this."""
    volts = frame.astype(np.float32)
    echoes = volts[..., 0] + 1j * volts[..., 1]
    return abs(np.fft.fft2(echoes * (slow_window[:, None] * fast_window)))


def detect(decibels: NDArray[Any]) -> list[tuple[int, int]]:
    """Return the cells that stand out from the noise and top their neighbourhood, nearest first."""
    rows, columns = np.nonzero(decibels > THRESHOLD_DB)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(decibels, 4, "wrap"), (9, 9))
    peaks = decibels[rows, columns] == around[rows, columns].max(axis=(1, 2))
    cells = zip(rows[peaks].tolist(), columns[peaks].tolist(), strict=True)
    return sorted(cells, key=lambda cell: cell[1])


def _picture(decibels: NDArray[Any], cells: list[tuple[int, int]]) -> NDArray[np.uint8]:
    ramp = np.array([(4, 4, 24), (40, 30, 110), (200, 50, 110), (250, 170, 40), (255, 255, 230)])
    levels = [-8, 6, 16, 30, 55]
    pixels = np.stack([np.interp(decibels, levels, channel) for channel in ramp.T], axis=-1)
    row, column = np.ogrid[:CHIRPS, :SAMPLES]
    for cell in cells:
        pixels[abs(np.hypot(row - cell[0], column - cell[1]) - 13) < 0.8] = 120, 230, 160
    return pixels[::-1].astype(np.uint8)


def _write_png(path: Path, pixels: NDArray[np.uint8]) -> None:
    """Write a PNG file without Matplotlib, so that the demo needs no optional package."""
    height, width, _ = pixels.shape
    lines = np.pad(pixels.reshape(height, -1), [(0, 0), (1, 0)])  # each opens with "no filter"
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"):
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(data)


def run(arguments: argparse.Namespace) -> int:
    device, frame = common.chosen_device(arguments), simulate()
    windows = [np.hanning(length).astype(np.float32) for length in (CHIRPS, SAMPLES)]
    print(f"{CHIRPS} chirps of {SAMPLES} int16 samples, on {device} ({device.model})", flush=True)
    plan = fusefft.plan(fusefft.fuse(range_doppler, device=str(device)), frame, *windows)
    amplitudes = plan(frame, *windows)
    seconds = min(timeit.repeat(lambda: plan(frame, *windows), number=1))
    numpy_seconds = min(timeit.repeat(lambda: range_doppler(frame, *windows), number=1))
    exact = range_doppler(frame, *(window.astype(np.float64) for window in windows))
    error = np.linalg.norm(amplitudes - exact) / np.linalg.norm(exact)
    power = np.fft.fftshift(amplitudes**2, axes=0)
    decibels = 10 * np.log10(np.maximum(power / np.median(power), 1e-6))
    cells = detect(decibels)
    _write_png(arguments.output, _picture(decibels, cells))

    found = [(column * METRES_A_BIN, (row - CHIRPS // 2) * SPEED_A_BIN) for row, column in cells]
    table = [["target", "range, m", "speed, m/s", "dB over noise"]]
    for number, ((metres, speed), cell) in enumerate(zip(found, cells, strict=True), 1):
        table.append([str(number), f"{metres:.2f}", f"{speed:+.2f}", f"{decibels[cell]:.0f}"])
    common.print_table(table)
    is_right = len(found) == len(TARGETS) and all(
        abs(metres - target[0]) <= METRES_A_BIN and abs(speed - target[1]) <= SPEED_A_BIN
        for (metres, speed), target in zip(found, TARGETS, strict=True)
    )
    print(f"These are {'' if is_right else 'NOT '}the {len(TARGETS)} targets that were simulated.")
    print(
        f"work:    one fused NumPy function, with two windows, a 2-D FFT and a modulus, "
        f"in {plan.passes} trips through memory\n"
        f"error:   {error:.2g} against NumPy in double precision (the gate is {GATE:g})\n"
        f"time:    {seconds * 1e3:.3f} ms, with any copies to the device and back; "
        f"NumPy takes {numpy_seconds * 1e3:.1f} ms\n"
        f"picture: {arguments.output} (range to the right, speed upwards)"
    )
    return 0 if is_right and error <= GATE else 1
