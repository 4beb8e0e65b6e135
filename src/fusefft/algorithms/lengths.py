"""Chooses the lengths to which a convolution may be padded."""

from __future__ import annotations

import math

from fusefft.algorithms.factors import prime_factors, smooth_numbers

_COST_PER_BIT = {2: 1.0, 3: 1.2, 5: 1.25, 7: 1.45}


def dft_cost(length: int) -> float:
    """Estimate the arithmetic of a DFT of a smooth length, plus two stages for moving it."""
    return length * (2 + sum(_COST_PER_BIT[p] * math.log2(p) for p in prime_factors(length)))


def padded_lengths(at_least: int) -> list[int]:
    """Return the smooth lengths up to the next power of two, cheapest first."""
    power = 1 << (at_least - 1).bit_length()
    return sorted(smooth_numbers(at_least, power, tuple(_COST_PER_BIT)), key=dft_cost)


def convolution_length(at_least: int, real: bool = False) -> int:
    """Return a fast length for a filter; for real data, an even one."""
    if real and at_least > 1:
        return 2 * padded_lengths(-(-at_least // 2))[0]
    return padded_lengths(at_least)[0]
