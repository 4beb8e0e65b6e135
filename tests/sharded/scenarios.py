"""What must hold in every world. Each function is collective."""

import math

import numpy as np
import pytest
import scipy.fft
from support.accuracy import (
    FEWEST_VALUES,
    assert_close,
    assert_within,
    gate,
    random_array,
    reference,
    widened,
)
from support.worlds import indices, random_boxes

import fusefft


def check(name, xd, x, **options):
    """Against SciPy: to the gate where there are enough values for it, else to 16 roundoffs."""
    result = getattr(fusefft, name)(xd, **options)
    own = {key: value for key, value in options.items() if key not in ("out", "out_layout")}
    expected, actual = reference(name, x, **own), result.gather()
    assert actual.dtype == getattr(scipy.fft, name)(x, **own).dtype
    if min(x.size, actual.size) < FEWEST_VALUES:
        assert_close(actual, expected)
    else:
        real_shape = x.shape if name.startswith("rfft") else actual.shape
        assert_within(actual, expected, gate(actual.dtype, real_shape, options.get("type", 0)))
    return result


def gate_in_three_dimensions(world):
    x = random_array((20, 18, 24), np.float64)
    for layout in ("slab", "pencil"):
        spectrum = check("rfftn", world.distribute(x, layout), x)
        check("irfftn", spectrum, spectrum.gather(), s=x.shape)
    z = random_array((16, 16, 16), np.complex64)
    check("fftn", world.distribute(z, "pencil"), z, norm="ortho", out_layout="same")


def prime_and_tiny_shapes(world):
    for shape, layout in (((11, 7, 13), "pencil"), ((2, 2, 3), "slab"), ((5, 1, 4), "pencil")):
        x = random_array(shape, np.float64)
        check("rfftn", world.distribute(x, layout), x)


def cosine_transform(world):
    x = random_array((12, 12), np.float32)
    check("dctn", world.distribute(x), x, norm="ortho")


def long_line(world):
    x = random_array(72 * 72, np.float64)
    spectrum = check("rfft", world.distribute(x), x)
    assert all(b.array.shape[0] <= -(-spectrum.shape[0] // world.sites) for b in spectrum.bricks)
    check("irfft", spectrum, spectrum.gather())


def scale_and_both_callbacks(world):
    shape = (10, 7, 9)
    x, window = random_array(shape, np.complex128), random_array((7, 1), np.float64, 1)
    weights = random_array(shape, np.float64, 2)

    def load(value, index, window):
        return value * window + index[0] - 2 * index[1]

    def store(value, index, weights, offset):
        return value * weights + offset * index[1] + index[2]

    params = {"window": window, "weights": world.distribute(weights), "offset": 0.25}
    options = {"norm": "ortho", "scale": 3.0, "load": load, "store": store, "params": params}
    actual = fusefft.fftn(world.distribute(x, "pencil"), **options).gather()
    index = np.indices(shape)
    middle = 3 * reference("fftn", load(x, index, window), norm="ortho")
    assert_close(actual, store(middle, index, weights, 0.25))


def filtering(world):
    x, response = random_array((12, 12, 8), np.float64), random_array((12, 1, 5), np.float64, 1)

    def spectral(z, index, response):
        return z * response / (1 + index[1])

    xd = world.distribute(x, "pencil")
    result = fusefft.fftfilter(xd, spectral, params={"response": response})
    spectrum = spectral(reference("rfftn", x), np.indices((12, 12, 5)), response)
    assert_close(result.gather(), reference("irfftn", spectrum))
    assert [b.slices for b in result.bricks] == [b.slices for b in xd.bricks]


def any_boxes(world):
    x, generator = random_array((6, 5, 4), np.complex128), np.random.default_rng(3)
    source, target = (random_boxes(x.shape, world.sites, generator, 4) for _ in range(2))
    out = world.in_boxes(np.full_like(x, np.nan), target)
    assert check("ifftn", world.in_boxes(x, source), x, out=out) is out


def redistribution(world):
    x = indices((14, 9, 5))
    moved = fusefft.fftn(world.distribute(x), axes=(), out=world.empty(x.shape, x.dtype, "pencil"))
    assert np.array_equal(moved.gather(), x)


def range_is_agreed(world):
    """Only the first brick of the result has a large value."""
    x = np.ones((12, 12), np.float32) * 1000
    xd = world.distribute(x)
    with pytest.raises(fusefft.RangeError) as raised:
        fusefft.rfftn(xd, out_dtype="complex32")
    assert raised.value.peak == 144000
    result, factor = fusefft.rfftn(xd, out_dtype="complex32", scale="auto")
    assert world.allgather(factor) == [2**-3] * world.size
    assert_within(result.gather(), reference("rfftn", x) * factor, 3e-4)


def exchange_counts(world):
    x = np.zeros((12, 12, 12))
    is_prime = all(world.sites % n for n in range(2, world.sites))
    for layout, count in (("slab", 1), ("pencil", 1 if is_prime else 2)):
        count *= world.sites > 1
        xd = world.distribute(x, layout)
        forward = fusefft.plan(fusefft.rfftn, xd)
        inverse = fusefft.plan(fusefft.irfftn, forward(xd))
        assert (forward.exchanges, inverse.exchanges) == (count, count)


def large_in_rounds(world):
    """Large enough to overlap exchanges with transforms, unaided."""
    x = random_array((64 * world.sites, 128, 128), np.float64)
    xd = world.distribute(x, "pencil")
    spectrum = fusefft.rfftn(xd)
    limit = gate(x.dtype, x.shape) * math.sqrt(2)  # SciPy's error in doubles is as large as ours
    assert_within(spectrum.gather(), scipy.fft.rfftn(x), limit)
    assert_within(fusefft.irfftn(spectrum, out=xd).gather(), widened(x), limit)


def _fails_alike(world, kind, match, call):
    with pytest.raises(kind, match=match) as raised:
        call()
    assert len(set(world.allgather((type(raised.value), str(raised.value))))) == 1


def errors_reach_every_rank(world):
    """The last rank is the odd one."""
    odd, comm, size = world.rank == world.size - 1, world.comm, world.size
    x = np.ones((2 * size, 6))
    xd = world.distribute(x)

    def with_bricks(lower=2 * world.rank, rows=2, dtype="f8", shape=x.shape):
        brick = fusefft.Brick((lower, 0), np.ones((rows, 6), dtype))
        return lambda: fusefft.DistributedArray(shape, [brick], comm)

    def broken_store(value):
        return 1 / 0 if odd else value

    out = world.empty(x.shape, complex)
    out.bricks[0].array.flags.writeable = not odd
    planned = fusefft.plan(fusefft.fftn, xd)
    last = f"rank {size - 1}"
    for kind, match, call in [
        (ValueError, "overlap", with_bricks(lower=2 * world.rank - odd)),
        (ValueError, "gap: 6 of", with_bricks(rows=2 - odd)),
        (ValueError, "outside", with_bricks(rows=2 + odd)),
        (ValueError, "disagree on the dtype", with_bricks(dtype="f4" if odd else "f8")),
        (ValueError, "disagree on the shape", with_bricks(shape=(2 * size, 6 + odd))),
        (TypeError, f"{last}: a brick's lower", with_bricks(lower=0.5 if odd else 0)),
        (ValueError, "the layout", lambda: world.distribute(x, "pencil" if odd else "slab")),
        (fusefft.DeviceError, last, lambda: fusefft.distribute(x, ["cpu" + "x" * odd], comm)),
        (ValueError, "the function", lambda: (fusefft.ifftn if odd else fusefft.fftn)(xd)),
        (ValueError, "the call", lambda: xd.gather() if odd else fusefft.fftn(xd)),
        (ValueError, "the axes", lambda: fusefft.fft(xd, axis=int(odd))),
        (ValueError, "the norm", lambda: fusefft.fftn(xd, norm="ortho" if odd else None)),
        (ValueError, "on scale", lambda: fusefft.fftn(xd, scale=2.0 + odd)),
        (ValueError, "callback load", lambda: fusefft.fftn(xd, load=lambda v: v + (2 + odd))),
        (ValueError, "'a'", lambda: fusefft.fftn(xd, load=lambda v, a: v * a, params={"a": odd})),
        (IndexError, last, lambda: fusefft.fft(xd, axis=7 * odd)),
        (TypeError, last, lambda: fusefft.fft(xd, n=1.5 if odd else None)),
        (ValueError, last, lambda: fusefft.dctn(xd, axes="x" if odd else None)),
        (ValueError, last, lambda: fusefft.fftn(xd, workers=0 if odd else None)),
        (TypeError, last, lambda: fusefft.fftfilter(xd, None if odd else abs)),
        (ValueError, last, lambda: fusefft.plan(fusefft.fft, xd, effort="estimate" + "x" * odd)),
        (RuntimeError, "ZeroDivisionError", lambda: fusefft.fftn(xd, store=broken_store)),
        (ValueError, f"{last}: out is read-only", lambda: fusefft.fftn(xd, out=out)),
        (TypeError, last, lambda: planned(x if odd else xd)),
    ]:
        _fails_alike(world, kind, match, call)
    check("fftn", xd, x)


def one_rank_lacks_memory(world):
    """Its brick is a broadcast, and so takes none; the result would take 256 TiB."""
    rows = 2**38 if world.rank == world.size - 1 else 1
    brick = fusefft.Brick((world.rank, 0), np.broadcast_to(1.0, (rows, 64)))
    xd = fusefft.DistributedArray((world.size - 1 + 2**38, 64), [brick], world.comm)
    _fails_alike(world, MemoryError, f"rank {world.size - 1}: .* needs", lambda: fusefft.fft(xd))


RESULTS = [
    gate_in_three_dimensions,
    prime_and_tiny_shapes,
    cosine_transform,
    long_line,
    scale_and_both_callbacks,
    filtering,
    any_boxes,
    redistribution,
    range_is_agreed,
    exchange_counts,
]
FAILURES = [errors_reach_every_rank, one_rank_lacks_memory]
