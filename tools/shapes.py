"""Makes contiguous batched problems for the tuning tools, from a kind, precision and lengths."""

from __future__ import annotations

import math
import random
from bisect import bisect

from fusefft.algorithms.factors import prime_factors, smooth_numbers
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_real
from fusefft.ir.pair import Complex
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

Sizes = tuple[str, str, tuple[int, ...]]

SCALARS = {"half": Scalar.FLOAT16, "single": Scalar.FLOAT32, "double": Scalar.FLOAT64}


def batched(kind: str, precision: str, lengths: tuple[int, ...], nbytes: int = 2**29) -> Problem:
    """Return about `nbytes` of c2c, r2c, c2r, dct2, filter, or column (first axis only)."""
    scalar = SCALARS[precision]
    work = Scalar.FLOAT32 if precision == "half" else scalar
    is_real = kind in ("r2c", "c2r", "dct2")
    batch = max(1, nbytes // (math.prod(lengths) * scalar.size * (2 - is_real)))
    whole = Layout.contiguous((batch, *lengths), scalar, not is_real)
    half = Layout.contiguous((batch, *lengths[:-1], lengths[-1] // 2 + 1), scalar, True)
    axes = tuple(range(1, len(lengths) + 1))
    if kind == "r2c":
        return Problem(Kind.REAL, whole, half, work, axes, lengths)
    if kind == "c2r":
        return Problem(Kind.HERMITIAN, half, whole, work, axes, lengths, inverse=True)
    if kind == "dct2":
        return Problem(Kind.COSINE, whole, whole, work, axes, lengths, trig_type=2)
    if kind == "column":
        return Problem(Kind.COMPLEX, whole, whole, work, axes[:1], lengths[:1])
    if kind == "filter":
        index = [coordinate(axis) for axis in axes]
        product = ELEMENT * Complex(parameter_real(0, index), parameter_real(0, index, imag=True))
        spectral, response = (
            Callback(product.real, product.imag),
            Layout.contiguous(lengths, work, True),
        )
        return Problem(
            Kind.FILTER,
            whole,
            whole,
            work,
            axes,
            lengths,
            spectral=spectral,
            parameters=(response,),
        )
    return Problem(Kind.COMPLEX, whole, whole, work, axes, lengths)


def random_sizes(seed: int, count: int) -> list[Sizes]:
    """Pick sizes, half of them powers of two, as users' are, and the rest smooth or prime."""
    rng = random.Random(seed)
    smooth = smooth_numbers(6, 1 << 25, (2, 3, 5, 7))

    def side(low: float, high: float, family: str) -> int:
        wanted = 2 ** rng.uniform(low, high)
        if family == "pow2":
            return 1 << round(math.log2(wanted))
        if family == "smooth":
            return smooth[min(bisect(smooth, wanted), len(smooth) - 1)]
        return next(n for n in range(int(wanted), 1 << 30) if len(prime_factors(n)) == 1)

    found: dict[Sizes, None] = {}
    while len(found) < count:
        kind = rng.choice(["c2c"] * 8 + ["r2c", "r2c", "c2r", "c2r", "filter", "dct2"])
        precision = rng.choice(["single"] * 4 + ["double"] * 3 + ["half"] * (kind == "c2c"))
        rank = rng.choice([1, 1, 1, 2, 2, 3])
        may_be_prime = rank == 1 and kind == "c2c"
        family = rng.choice(["pow2", "smooth", "prime"] if may_be_prime else ["pow2", "smooth"])
        low, high = {1: rng.choice([(4, 15), (10, 24)]), 2: (5, 12.7), 3: (4, 8.7)}[rank]
        middle = rng.uniform(low, min(high, 20) if family == "prime" else high)
        found[
            kind, precision, tuple(side(middle - 0.4, middle + 0.4, family) for _ in range(rank))
        ] = None
    return list(found)
