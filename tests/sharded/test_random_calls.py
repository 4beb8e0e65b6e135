"""Random transforms between random boxes, on threads that stand in for ranks, against SciPy."""

import contextlib

import numpy as np
import pytest
from support.accuracy import assert_within, random_array, reference
from support.guarded import Guarded
from support.worlds import in_rounds, on_threads, random_boxes

import fusefft

NAMES = ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn", "dctn", "idstn", "fftfilter"]
LONG = [64, 75, 96, 127, 143, 192]


def centred(x, axes, lengths):
    for axis, n in zip(axes, lengths, strict=True):
        at = np.arange(n) + x.shape[axis] // 2 - n // 2
        inside = np.expand_dims((at >= 0) & (at < x.shape[axis]), tuple(range(1, x.ndim - axis)))
        x = np.take(x, at, axis, mode="clip") * inside
    return x


def spectral(z, index):
    return z * (1 + index[0] + 0.5 * index[-1])


def expected_of(name, x, s, axes, center=False, **options):
    if name == "fftfilter":
        there, back = ("fftn", "ifftn") if np.iscomplexobj(x) else ("rfftn", "irfftn")
        bins = reference(there, x, s, axes)
        result = reference(back, spectral(bins, np.indices(bins.shape)), s, axes)
        return result[tuple(map(slice, x.shape))]
    if not center:
        return reference(name, x, s=s, axes=axes, **options)
    shifted = np.fft.ifftshift(centred(x, axes, s), axes)
    return np.fft.fftshift(reference(name, shifted, axes=axes, **options), axes)


def draw_call(generator):
    def pick(options):
        return options[generator.integers(len(options))]

    name, shape = pick(NAMES), list(generator.integers(1, 9, generator.integers(1, 5)))
    axes = list(generator.permutation(len(shape))[: generator.integers(1, len(shape) + 1)])
    if len(shape) == 1 or generator.random() < 0.15:
        shape = [pick([1, 1, 2]) for _ in shape]
        shape[pick(axes)] = pick(LONG)
    changes = [pick([0, 0, 0, -1, 2]) for _ in axes]
    s = [max(2, int(shape[axis]) + change) for axis, change in zip(axes, changes, strict=True)]
    if name in ("irfftn", "hfftn"):
        shape[axes[-1]] = shape[axes[-1]] // 2 + 1
    options = {"s": s, "axes": [int(axis) for axis in axes]}
    if name != "fftfilter":
        options["norm"] = pick([None, "ortho", "forward"])
    if name in ("dctn", "idstn"):
        options["type"] = pick([1, 2, 3, 4])
    if name in ("fftn", "ifftn"):
        options["center"] = pick([False, True])
    is_complex = name not in ("rfftn", "ihfftn") and generator.random() < 0.6
    return name, random_array(shape, complex if is_complex else float), options, pick


def strided(values, device):
    order = np.random.default_rng(values.size).permutation(values.ndim)
    return Guarded(values, order, [-2 if values.size % 3 else 1] * values.ndim).array


def run_one(seed):
    generator = np.random.default_rng(seed)
    name, x, options, pick = draw_call(generator)
    ranks, devices = pick([(1, 2), (1, 4), (2, 1), (3, 1), (4, 1), (6, 1), (2, 2)])
    way_in = pick(["slab", "pencil", "boxes"])
    way_out = pick(["transposed", "transposed", "same", "slab", "pencil", "boxes"])
    weights, extra = random_array(x.shape[-1:], float, 1), {"scale": pick([None, 0.5])}
    if has_callbacks := pick([False, True]):
        extra["load"] = lambda v, index, weights: v * weights + index[0]
        extra["store"] = lambda v, index: v * (2 + index[-1] - 0.25 * index[0])
    loaded = extra["load"](x, np.indices(x.shape), weights) if has_callbacks else x
    expected = expected_of(name, loaded, **options) * (extra["scale"] or 1)
    if has_callbacks:
        expected = extra["store"](expected, np.indices(expected.shape))
    source = random_boxes(x.shape, ranks * devices, generator)
    target = random_boxes(expected.shape, ranks * devices, generator)
    function, spreads_weights = getattr(fusefft, name), pick([False, True])

    def scenario(world):
        xd = (
            world.in_boxes(x, source, strided) if way_in == "boxes" else world.distribute(x, way_in)
        )
        own = {"params": {"weights": world.distribute(weights) if spreads_weights else weights}}
        if way_out == "boxes":
            dtype = complex if np.iscomplexobj(expected) else float
            own["out"] = world.in_boxes(np.full(expected.shape, np.nan, dtype), target, strided)
        else:
            own["out_layout"] = way_out
        result = function(xd, *[spectral] * (name == "fftfilter"), **options, **extra, **own)
        assert np.array_equal(xd.gather(), x)
        return result.gather()

    with in_rounds() if pick([False, True]) else contextlib.nullcontext():
        for actual in on_threads(ranks, scenario, ["cpu"] * devices):
            assert_within(actual, expected, 4e-15)


@pytest.mark.parametrize("seed", range(12))
def test_a_few(seed):
    run_one(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12, 600))
def test_many(seed):
    run_one(seed)
