"""Holds sixteen inner loops from the fields that use FFTs, in plain array code.

Each takes its array library as `xp`: NumPy's names, and `frames(x, length, hop)` for overlapping
views of each row. The transforms get `s` and `axes` by position, as PyTorch has other keywords.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Noise(NamedTuple):
    """Describes an argument that is uniform within `reach` of `centre`, or else 0 or 1."""

    dtype: str
    shape: tuple[int, ...]
    centre: float = 0
    reach: float = 0.5
    is_mask: bool = False


@dataclass(frozen=True)
class InnerLoop:
    """Pairs a function with its arguments at one size. The first of them names the case."""

    function: Callable[..., Any]
    arguments: tuple[Noise, ...]

    @property
    def kind(self) -> str:
        return self.function.__name__

    @property
    def precision(self) -> str:
        return "double" if self.arguments[0].dtype in ("f8", "c16") else "single"

    @property
    def batch(self) -> int:
        return self.arguments[0].shape[0]

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.arguments[0].shape[1:]


FULL: dict[str, InnerLoop] = {}
SMALL: dict[str, InnerLoop] = {}


def _loop(
    arguments: Callable[..., list[Noise]], full: tuple[int, ...], small: tuple[int, ...]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FULL[function.__name__] = InnerLoop(function, tuple(arguments(*full)))
        SMALL[function.__name__] = InnerLoop(function, tuple(arguments(*small)))
        return function

    return register


def _signal(*shape: int, dtype: str = "f4") -> Noise:
    return Noise(dtype, shape, reach=80 if dtype in ("i1", "i2") else 0.5)


def _waves(*shape: int) -> Noise:
    return Noise("c8", shape)


def _weights(*shape: int, dtype: str = "f4") -> Noise:
    return Noise(dtype, shape, centre=1)


def _flow(*shape: int, rank: int) -> list[Noise]:
    """Describe a spectrum in double precision, and the wavenumbers along its last axes."""
    axes = [(shape[-1 - later], *[1] * later) for later in reversed(range(rank))]
    return [Noise("c16", shape), *(_weights(*axis, dtype="f8") for axis in axes)]


def _energy(z: Any) -> Any:
    return z.real**2 + z.imag**2


@_loop(
    lambda b: [_signal(b, 128, 12, 256, 2, dtype="i2"), _weights(256), _weights(128, 1, 1)],
    (128,),
    (2,),
)
def radar(xp: Any, counts: Any, fast_taper: Any, slow_taper: Any) -> Any:
    """Map range against speed in decibels, over all antennas, without what stands still."""
    volts = xp.astype(counts, xp.float32)
    echoes = xp.fft.fft((volts[..., 0] + 1j * volts[..., 1]) * fast_taper)
    echoes = echoes - echoes.mean(axis=1, keepdims=True)
    doppler = xp.fft.fft(echoes * slow_taper, axis=1)
    return xp.fft.fftshift(10 * xp.log10(_energy(doppler).sum(axis=2)), 1)


@_loop(
    lambda b: [_signal(b, 512, 512, dtype="i2"), _weights(512, 512), _waves(512, 257)], (400,), (4,)
)
def registration(xp: Any, images: Any, taper: Any, template: Any) -> Any:
    """Find where each image best matches a template by phase alone, and how well."""
    spectra = xp.fft.rfft2(xp.astype(images, xp.float32) * taper)
    phases = spectra / (abs(spectra) + 1e-5)
    match = xp.fft.irfft2(phases * template, taper.shape).reshape(len(images), -1)
    return xp.argmax(match, axis=1), xp.amax(match, axis=1)


@_loop(
    lambda t, n, m: [
        _signal(t, t, t),
        _waves(n, n, m // 2 + 1),
        _weights(n, n, m),
        _signal(n, n, m),
    ],
    (32, 480, 256),
    (8, 120, 64),
)
def template_matching(xp: Any, particle: Any, tomogram: Any, spread: Any, record: Any) -> Any:
    """Score one pose of a particle all over a tomogram's spectrum, and update the best scores."""
    grid = record.shape, (0, 1, 2)
    product = xp.fft.rfftn(particle, *grid).conj() * tomogram
    return xp.maximum(xp.fft.irfftn(product, *grid, norm="ortho") / spread, record)


@_loop(lambda n: _flow(n, n // 2 + 1, rank=2), (4096,), (512,))
def vorticity(xp: Any, omega: Any, ky: Any, kx: Any) -> Any:
    """Compute how a plane flow carries its own vorticity, with the short waves removed."""
    plane, psi = (len(omega), len(omega)), omega / (kx**2 + ky**2)
    along_x = xp.fft.irfft2(1j * ky * psi, plane) * xp.fft.irfft2(1j * kx * omega, plane)
    along_y = xp.fft.irfft2(-1j * kx * psi, plane) * xp.fft.irfft2(1j * ky * omega, plane)
    is_kept = (kx < 1.2) & (ky < 1.2)
    return -xp.fft.rfft2(along_x + along_y) * is_kept


@_loop(lambda n: _flow(3, n, n, n // 2 + 1, rank=3), (256,), (64,))
def navier_stokes(xp: Any, velocity: Any, *k: Any) -> Any:
    """Compute the time derivative of an incompressible flow in a periodic cube."""

    def cross(a: Any, b: Any) -> Any:
        return xp.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))])

    cube, k_squared = ((len(k[0]),) * 3, (1, 2, 3)), k[0] ** 2 + k[1] ** 2 + k[2] ** 2
    curl = xp.fft.irfftn(1j * cross(k, velocity), *cube)
    force = xp.fft.rfftn(cross(xp.fft.irfftn(velocity, *cube), curl), *cube)
    p = (k[0] * force[0] + k[1] * force[1] + k[2] * force[2]) / k_squared
    is_kept, drag = k_squared < 4, 1e-3 * k_squared
    return xp.stack([(force[i] - k[i] * p) * is_kept - drag * velocity[i] for i in range(3)])


@_loop(
    lambda b, h, w: [_waves(b, 1, h, w), _waves(b, 15, h, w), Noise("f4", (w,), is_mask=True)],
    (16, 640, 368),
    (1, 320, 184),
)
def sense(xp: Any, slices: Any, sensitivities: Any, sampled: Any) -> Any:
    """Apply an undersampled MRI scan with many coils, and then its adjoint."""
    fft, plane = xp.fft, (-2, -1)
    seen = fft.ifftshift(sensitivities * slices, plane)
    k_space = fft.fftshift(fft.fft2(seen, norm="ortho"), plane) * sampled
    aliased = fft.fftshift(fft.ifft2(fft.ifftshift(k_space, plane), norm="ortho"), plane)
    return xp.sum(sensitivities.conj() * aliased, axis=1)


@_loop(lambda b: [_signal(b, 480000), _weights(400), _weights(201, 80)], (128,), (2,))
def log_mel(xp: Any, speech: Any, window: Any, filters: Any) -> Any:
    """Turn speech into the logarithm of its energy in mel bands, as a recogniser wants it."""
    spectra = xp.fft.rfft(xp.frames(speech, 400, 160) * window)
    bands = _energy(spectra) @ filters
    return xp.log10(xp.clip(bands, 1e-10, None))


@_loop(lambda b, n: [_signal(b, n), _weights(1024)], (64, 2**20), (4, 2**18))
def welch(xp: Any, signals: Any, window: Any) -> Any:
    """Average the periodograms of detrended pieces that overlap by half."""
    pieces = xp.frames(signals, 1024, 512)
    detrended = pieces - pieces.mean(axis=2, keepdims=True)
    return _energy(xp.fft.rfft(detrended * window)).mean(axis=1)


@_loop(lambda b, n: [_signal(b, n), _weights(1024), _weights(513)], (64, 2**20), (4, 2**18))
def spectral_gate(xp: Any, sound: Any, window: Any, floor: Any) -> Any:
    """Damp the bins of each frame that lie near the noise floor, and join the frames again."""
    spectra = xp.fft.rfft(xp.frames(sound, 1024, 512) * window)
    level = _energy(spectra)
    pieces = xp.fft.irfft(spectra * (level / (level + 50 * floor))) * window
    heads, tails = pieces[:, 1:, :512], pieces[:, :-1, 512:]
    return (heads + tails).reshape(len(sound), -1)


@_loop(lambda b, n: [_waves(b, n, n), _weights(n, 1), _weights(n)], (32, 1024), (2, 512))
def split_step(xp: Any, field: Any, ky: Any, kx: Any) -> Any:
    """Advance beams through a nonlinear medium by four steps."""
    for _ in range(4):
        spectrum = xp.fft.fft2(field * xp.exp(0.1j * _energy(field)))
        field = xp.fft.ifft2(spectrum * xp.exp(-0.5j * (kx**2 + ky**2)))
    return field


@_loop(lambda n: [_weights(n, n, n), _weights(n, n, n), _waves(n, n, n // 2 + 1)], (320,), (80,))
def richardson_lucy(xp: Any, guess: Any, image: Any, transfer: Any) -> Any:
    """Improve a guess at the volume that a microscope has blurred."""
    grid = guess.shape, (0, 1, 2)
    blurred = xp.fft.irfftn(xp.fft.rfftn(guess) * transfer, *grid)
    ratio = image / (abs(blurred) + 1)
    return guess * xp.fft.irfftn(xp.fft.rfftn(ratio) * transfer.conj(), *grid)


@_loop(lambda b: [_waves(b, 128, 128), _waves(128, 128), _weights(b, 128, 128)], (2048,), (32,))
def ptychography(xp: Any, specimen: Any, probe: Any, recorded: Any) -> Any:
    """Give each diffraction pattern its recorded modulus, and return the update and the misfit."""
    exit_wave = specimen * probe
    pattern = xp.fft.fft2(exit_wave, norm="ortho")
    modulus = abs(pattern)
    projected = xp.fft.ifft2(pattern * (recorded / (modulus + 0.01)), norm="ortho")
    misfit = xp.sum((modulus - recorded) ** 2, axis=(1, 2))
    return (projected - exit_wave) * probe.conj(), misfit


@_loop(
    lambda b, c: [_signal(b, c, 4096), _signal(b, c, 4096), _signal(c, 4096), _signal(c, 1)],
    (16, 768),
    (8, 24),
)
def long_convolution(xp: Any, sequences: Any, gates: Any, taps: Any, bypass: Any) -> Any:
    """Filter each channel causally with taps as long as the sequence, and gate the result."""
    length = taps.shape[1]
    product = xp.fft.rfft(sequences, 2 * length) * xp.fft.rfft(taps, 2 * length)
    filtered = xp.fft.irfft(product)[:, :, :length]
    return gates * (filtered + bypass * sequences)


@_loop(lambda b, c, n: [_signal(b, c, n, n), _waves(c, c, 32, 16)], (32, 32, 256), (4, 16, 128))
def neural_operator(xp: Any, fields: Any, weights: Any) -> Any:
    """Mix the channels of the longest waves, and drop all others."""
    columns = xp.fft.rfft2(fields)[..., :16]
    modes = xp.concatenate([columns[:, :, :16], columns[:, :, -16:]], axis=2)
    modes = xp.einsum("nipq,iopq->nopq", modes, weights)
    rows = [modes[:, :, :16], xp.zeros_like(columns[:, :, 16:-16]), modes[:, :, 16:]]
    return xp.fft.irfft2(xp.concatenate(rows, axis=2), fields.shape[-2:])


@_loop(lambda n: [_signal(n, n, n), _weights(n, n, n // 2 + 1)], (96,), (48,))
def mesh_ewald(xp: Any, density: Any, influence: Any) -> Any:
    """Compute the long-range potential and energy of charges on a small mesh."""
    structure = xp.fft.rfftn(density)
    potential = xp.fft.irfftn(structure * influence, density.shape, (0, 1, 2))
    return potential, xp.sum(_energy(structure) * influence)


@_loop(lambda n: [_signal(2, n, dtype="i1"), _signal(8, 2048)], (2**26,), (2**20,))
def channeliser(xp: Any, counts: Any, prototype: Any) -> Any:
    """Split two antennas' signals into channels with a polyphase filter, and correlate them."""
    depth, width = prototype.shape
    rows = xp.astype(counts, xp.float32).reshape(2, -1, width)
    steps = rows.shape[1] - depth + 1
    folded = sum(rows[:, tap : tap + steps] * prototype[tap] for tap in range(depth))
    channels = xp.fft.rfft(folded)
    return xp.mean(channels[0] * channels[1].conj(), axis=0)
