"""Finds the shift between two noisy images to a small part of a pixel, by phase correlation.

The filter is nonlinear: it keeps only the phase of the cross spectrum. Under a Gaussian taper that
leaves a Gaussian spot at the shift, whose logarithm is a parabola through any three of its pixels.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fusefft

SHIFT = np.array([3.37, -5.81])
SPOT = 2.0  # the standard deviation of the correlation peak, in pixels


def star_field(size, shift, seed):
    """The same stars every time, drawn where the shift puts them, with fresh noise."""
    stars = np.random.default_rng(0).uniform(0, size, (size**2 // 60, 2)) + shift
    rows, columns = (np.exp(-((np.arange(size) - at[:, None]) ** 2) / 3) for at in stars.T)
    noise = np.random.default_rng(seed).normal(0, 0.02, (size, size))
    return (rows.T @ columns + noise).astype(np.float32)


def windowed(v, index, size):
    """A Hann window, so that the frame's edges, which do not move, have no say."""
    return v * (np.sin(np.pi * index[0] / size) * np.sin(np.pi * index[1] / size)) ** 2


def tapered_phase(z, reference, down, across):
    cross = z * reference.conj()
    taper = np.exp(-2 * (np.pi * SPOT) ** 2 * (down**2 + across**2))
    return taper * cross / np.maximum(abs(cross), 1e-20)


def correlate(fixed, moved, device):
    size = len(fixed)
    params = {
        "size": size,
        "reference": fusefft.rfft2(fixed, load=windowed, params={"size": size}, device=device),
        "down": fusefft.fftfreq(size).astype(np.float32)[:, None],
        "across": fusefft.rfftfreq(size).astype(np.float32),
    }
    return fusefft.fftfilter(moved, tapered_phase, load=windowed, params=params, device=device)


def peak_of(surface):
    """Its position from the middle of the surface."""
    top = np.array(np.unravel_index(surface.argmax(), surface.shape))
    position = top - len(surface) // 2.0
    for axis, step in enumerate(np.eye(2, dtype=int)):
        before, at, after = (np.log(surface[tuple(top + k * step)]) for k in (-1, 0, 1))
        position[axis] += (before - after) / (2 * (before - 2 * at + after))
    return position


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="where to compute, as `fusefft devices` names it")
    parser.add_argument("--size", type=int, default=500, help="pixels a side, from 120 up")
    parser.add_argument("--picture", default="registration.png")
    arguments = parser.parse_args()

    fixed, moved = star_field(arguments.size, 0, seed=1), star_field(arguments.size, SHIFT, seed=2)
    surface = fusefft.fftshift(correlate(fixed, moved, arguments.device))
    found = peak_of(surface)

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
    left.imshow(np.dstack([fixed, moved, moved])[:120, :120].clip(0, 1))
    left.set(title="A corner of both images")
    near = slice(len(surface) // 2 - 12, len(surface) // 2 + 13)
    right.imshow(surface[near, near], extent=(-12.5, 12.5, 12.5, -12.5))
    right.plot(*SHIFT[::-1], "r+")
    right.set(title="Phase correlation, and the true shift")
    figure.savefig(arguments.picture)

    print(f"shift: {found.round(3)} pixels, truth {SHIFT}")
    np.testing.assert_allclose(found, SHIFT, rtol=0, atol=0.05)


if __name__ == "__main__":
    main()
