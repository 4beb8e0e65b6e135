"""Seeded random loops: transforms in a row, with the products, crops and sums that join them."""

import random

import numpy as np
import scipy.fft

from support.accuracy import random_array

LENGTHS = (2, 3, 4, 6, 7, 8, 9, 10, 12, 15, 16, 22, 37, 48, 67)


def _transform(r, x):
    axes = r.sample(range(x.ndim), r.randint(1, min(x.ndim, 3)))
    lengths = [x.shape[a] if r.random() < 0.8 else r.choice(LENGTHS[:11]) for a in axes]
    name = r.choice(["fftn", "ifftn", "rfftn", "rfftn", "irfftn", "hfftn", "dctn", "idstn"])
    x = x.real if name == "rfftn" else x
    options = {"type": r.randint(1, 4)} if name in ("dctn", "idstn") else {}
    return getattr(scipy.fft, name)(x, s=lengths, axes=axes, norm="ortho", **options)


def _filter(r, x):
    axes = r.sample(range(x.ndim), r.randint(1, min(x.ndim, 2)))
    lengths = [x.shape[axis] for axis in axes]
    if r.random() < 0.5:
        return scipy.fft.ifftn(_weighted(r, scipy.fft.fftn(x, axes=axes)), axes=axes)
    return scipy.fft.irfftn(_weighted(r, scipy.fft.rfftn(x.real, axes=axes)), lengths, axes)


def _weighted(r, x):
    shape = [r.choice([1, n]) for n in x.shape]
    return x * random_array(shape, r.choice([x.dtype, x.real.dtype]), r.randrange(99))


def _along(x, axis, key):
    return x[(slice(None),) * axis + (key,)]


def _cropped(r, x):
    axis = r.randrange(x.ndim)
    start = r.randrange(x.shape[axis] // 2 + 1)
    return _along(x, axis, slice(start, r.randint(start + 1, x.shape[axis] + 1)))


def _padded(r, x):
    whole = np.zeros([n + r.choice([0, 3]) for n in x.shape], x.dtype, like=x)
    whole[tuple(map(slice, x.shape))] = x
    return whole


def _channels(r, x):
    axis = r.randrange(x.ndim)
    first, last = _along(x, axis, 0), _along(x, axis, -1)
    return r.choice([first * last.conj(), np.stack([first + last, first * last], axis)])


def _multiplied(r, x):
    matrix = random_array((x.shape[-1], r.choice(LENGTHS)), x.real.dtype, r.randrange(99))
    return x @ (matrix / np.sqrt(x.shape[-1], dtype=matrix.dtype))


def _taps(r, x):
    axis, taps = r.randrange(x.ndim), r.randint(2, 6)
    count = max(x.shape[axis] - taps + 1, 0)
    return sum(_weighted(r, _along(x, axis, slice(n, n + count))) for n in range(taps)) / taps


def _overlapped(r, x):
    if x.ndim < 2:
        return x
    hop = x.shape[-1] // 2
    rows = x[..., 1:, :hop] + x[..., :-1, hop : 2 * hop]
    return rows.reshape(*x.shape[:-2], -1)[..., r.randint(0, 2) :]


def _siblings(r, x):
    seed = r.random()
    first, second = (_transform(random.Random(seed), _weighted(r, x)) for _ in range(2))
    return first * second


JOINING = (
    _weighted,
    _cropped,
    _padded,
    _channels,
    _multiplied,
    _taps,
    lambda r, x: x - x.mean(r.randrange(x.ndim), keepdims=True),
    _overlapped,
    lambda r, x: abs(x),
    lambda r, x: x / (1 + abs(x)),
    lambda r, x: np.fft.fftshift(x, r.randrange(x.ndim)),
    lambda r, x: np.fft.ifftshift(x),
    lambda r, x: np.roll(x, r.randint(-3, 3), r.randrange(x.ndim)),
    lambda r, x: x.mean(r.randrange(x.ndim), keepdims=r.random() < 0.5),
    lambda r, x: abs(x).max(r.randrange(x.ndim), keepdims=r.random() < 0.5),
    lambda r, x: np.diff(x, axis=r.randrange(x.ndim)),
)


class Loop:
    """A random function of `arguments`, which are an array and a run-time gain."""

    def __init__(self, seed, lengths=LENGTHS, largest=6000, dtypes=("f4", "c8", "f8", "c16")):
        r = random.Random(seed)
        shape = r.choices(lengths, k=r.randint(1, 4))
        while np.prod(shape) > largest:
            shape.pop()
        x = random_array(shape, r.choice(dtypes), seed)
        self.arguments, self._steps = (x, 0.75), []
        peak = 1
        for _ in range(3):
            kinds = [_transform, _transform, _transform, _filter, _siblings]
            for step in [r.choice(kinds), *r.choices(JOINING, k=r.randint(0, 2))]:
                seed = r.random()
                try:
                    result = step(random.Random(seed), x)
                except (ValueError, RuntimeError):  # a line too short for that kind of transform
                    continue
                if result.ndim and 0 < result.size <= 4 * largest:
                    x, peak = result, max(peak, abs(result).max())
                    self._steps.append((step, seed, r.random() < 0.2))
        self.tolerance = 64 * np.finfo(x.dtype).eps * peak * peak

    def __call__(self, x, gain):
        for step, seed, is_scaled in self._steps:
            x = step(random.Random(seed), x)
            x = x * gain if is_scaled else x
        return x


def _stacked_spectra(r, x):
    # A loop's tolerance comes from the size of its own values, which a transform must keep.
    spectra = [np.fft.fft(_weighted(r, x), norm="ortho") for _ in range(r.randint(2, 4))]
    return [np.stack(spectra, -2)]


BRANCHES = (
    lambda r, x: [x],
    lambda r, x: [abs(x)],
    lambda r, x: [_weighted(r, x), x.real],
    lambda r, x: [(abs(x) ** 2).mean(r.randrange(x.ndim))],
    lambda r, x: [each.mean(-1) for each in (x, abs(x), x * x)],
    lambda r, x: [each.mean() for each in (x.real, abs(x))],
    lambda r, x: [_cropped(r, x) * 2, abs(x).max()],
    lambda r, x: [_filter(r, x)],
    lambda r, x: [_cropped(r, np.fft.fftshift(_transform(r, x)))],
    _stacked_spectra,
)


class BranchingLoop(Loop):
    """It also returns values from along the way, and some of those feed its later steps."""

    def __call__(self, x, gain):
        results = []
        for step, seed, is_scaled in self._steps:
            x, r = step(random.Random(seed), x), random.Random(-seed / 2)
            if r.random() < 0.5:
                results += r.choice(BRANCHES)(r, x)
            if is_scaled:
                x = x * gain / (1 + abs(r.choice(results)).mean() if results else 1)
        return [*results, x]
