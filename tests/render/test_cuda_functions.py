"""CUDA's kernels use their own division, roots and sines, which must cover the whole range."""

import numpy as np
import pytest

import fusefft

SPECIAL = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 1.2e-38, 3.4e38, 65536, 65537, np.pi]


def operands():
    """Pair random bit patterns, moderate numbers, and every two special values."""
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, (2, 200_000), np.uint32).view(np.float32)
    moderate = rng.standard_normal((2, 200_000)) * 10.0 ** rng.integers(-2, 6, 200_000)
    near_zeros = np.arange(400_000).reshape(2, -1) * (np.pi / 2)
    special = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    return np.concatenate([anything, moderate, near_zeros, special], 1, dtype=np.float32)


@pytest.mark.parametrize(
    ("function", "ulps"),
    [
        (np.divide, 1),
        (np.hypot, 2),
        (lambda a, b: np.sqrt(a), 1),
        (lambda a, b: np.sin(a), 2),
        (lambda a, b: np.cos(a), 2),
    ],
)
def test_the_whole_range(function, ulps, gpu):
    with np.errstate(all="ignore"):
        a, b = operands()
        exact = function(a.astype(float), b.astype(float))
        rounded = exact.astype(np.float32)
    found = fusefft.fuse(function, device=gpu)(a, b)
    is_plain = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(found[~is_plain], rounded[~is_plain])
    assert (np.signbit(found) == np.signbit(rounded))[exact == 0].all()
    found, exact = found[is_plain], exact[is_plain]
    assert (abs(found - exact) / np.spacing(abs(rounded[is_plain]).clip(0, 3e38))).max() <= ulps


def test_exact_results_are_exact(gpu):
    a, b = np.indices((4000, 4000), np.float32) + 1
    quotient, root = fusefft.fuse(lambda a, b: (a * b / b, np.sqrt(a * a)), device=gpu)(a, b)
    assert (quotient == a).all() and (root == a).all()


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2"])
def test_every_small_integer_converts(dtype, gpu):
    n = np.arange(2**16).astype(dtype)
    assert (fusefft.fuse(lambda n: n.astype(np.float32), device=gpu)(n) == n).all()
