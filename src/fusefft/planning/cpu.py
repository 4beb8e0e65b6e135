"""Makes the planner's choices for a CPU, where a line stays in cache for all its operations."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from fusefft.algorithms.bluestein import shortest_convolution
from fusefft.algorithms.factors import divisors, largest_prime_factor, smooth_numbers
from fusefft.algorithms.lengths import dft_cost
from fusefft.ir.scalar import Scalar
from fusefft.model.limits import Limits
from fusefft.model.operations import Dft, is_anchor
from fusefft.model.passes import Pass, Span
from fusefft.planning.cutting import ScheduledPass
from fusefft.planning.methods import DIRECT, Method, Subproblem

LARGEST_PRIME = 127

# Interleaved channels: up to so many are taken a line at a time, and up to so many all together.
_FEW_CHANNELS, _SOME_CHANNELS = 4, 16

_MIXED = 32  # a tile of several dimensions may take this part of what one of columns may
_SMALL = 4  # and an array that stays in the cache, this part of what the longest line may
_TINY = 64  # elements of a line that is taken whole, even with every lane but one idle
_IDLE_PRODUCTS = 20_000  # of a prime stage, that may leave lanes idle for a few microseconds
_WHOLE_VECTORS = 16  # lengths that are multiples of this leave no lane idle, at any width


@dataclass(frozen=True)
class CpuPolicy:
    """Chooses methods, and prices passes by the bytes that they move, for a CPU."""

    limits: Limits
    precision: Scalar

    @property
    def lanes(self) -> int:
        return self.limits.vector_bytes // self.precision.size

    def capacity(self, strided: bool = False) -> int:
        """Return the longest line's complex elements. A strided one shares its tile with others."""
        alone = self.limits.tile_bytes // (2 * self.precision.size)
        return max(alone // (2 * self.lanes), min(alone, _TINY)) if strided else alone

    def methods(self, subproblem: Subproblem) -> list[Method]:
        length, capacity = subproblem.length, self._longest_direct(subproblem.spacing)
        on_chip = length // 2 + 1 if subproblem.is_real and length % 2 == 0 else length
        is_rough = self._is_rough(length)
        prime = largest_prime_factor(length)
        if is_rough and self._is_convolved_apart(length, prime):
            return [Method("split", prime)]
        if is_rough and not subproblem.is_real:
            return [Method("bluestein", _padded(shortest_convolution(length)))]
        fitting = [n for n in divisors(length)[1:-1] if n <= self.capacity(strided=True)]
        if on_chip <= capacity or is_rough or not fitting:
            return [DIRECT]
        return [Method("split", min(fitting, key=lambda n: abs(math.log(n * n / length))))]

    def _longest_direct(self, spacing: float) -> int:
        if spacing <= _FEW_CHANNELS:
            return self.capacity()
        return self.capacity(strided=True) * (2 if spacing <= _SOME_CHANNELS else 1)

    def _is_rough(self, length: int) -> bool:
        """Return whether a convolution is quicker than a stage for the largest prime factor."""
        prime = largest_prime_factor(length)
        fills_lanes = length >= prime * self.lanes
        return prime > LARGEST_PRIME or (not fills_lanes and length * prime > _IDLE_PRODUCTS)

    def _is_convolved_apart(self, length: int, prime: int) -> bool:
        """Return whether short convolutions of the prime beat one that outgrows the caches."""
        fits = 4 * prime <= self.capacity(strided=True)
        return fits and length >= max(2 * self.lanes * prime, self.capacity() // 16)

    def lower_bound(self, pass_: Pass) -> float:
        return pass_.source.layout.nbytes + pass_.target.layout.nbytes

    def candidates(self, pass_: Pass) -> list[ScheduledPass[None]]:
        if sum(map(is_anchor, pass_.operations)) > 1 and not self._fits(pass_.span):
            return []
        # Of two cuts into as many passes, the better keeps rows apart from the other dimensions.
        span, strides = pass_.span, pass_.load_strides
        steps = {
            dim: strides.get(dim) or math.inf for dim, n in span.signals[0].shape.items() if n > 1
        }
        closest = min(steps, key=steps.__getitem__, default="")
        has_rows, is_mixed = closest not in span.lines, len(steps.keys() - span.lines.keys()) > 1
        penalty = 1.1 if is_mixed and has_rows else 1
        # In the cache one more pass costs less than transposing, or than a tile of wide vectors.
        is_small = pass_.source.layout.nbytes <= self.limits.tile_bytes // _SMALL
        if is_mixed and is_small and (has_rows or self.limits.vector_bytes > 32):
            fills_lanes = span.signals[0].shape[closest] % self.lanes == 0
            is_plain = all(isinstance(operation, Dft) for operation in span.core)
            penalty = 3 if fills_lanes and is_plain and span.line_elements > _TINY else penalty
        return [ScheduledPass(pass_, None, self.lower_bound(pass_) * penalty)]

    def refined(self, chosen: ScheduledPass[None]) -> ScheduledPass[None]:
        return chosen

    def _fits(self, span: Span) -> bool:
        moved = {d for s in span.signals for d, n in s.shape.items() if n > 1} - set(span.lines)
        if len(moved) <= 1 or span.line_elements <= _TINY:
            return span.line_elements <= self.capacity()
        # Several dimensions at once need other lines to fill the lanes, and room for them all.
        return span.line_count >= self.lanes and span.line_elements <= self.capacity(True) // _MIXED


@lru_cache(maxsize=1024)
def _padded(at_least: int) -> int:
    unit = _WHOLE_VECTORS if at_least > 8 * _WHOLE_VECTORS else 1
    count = -(-at_least // unit)
    options = smooth_numbers(count, 1 << (count - 1).bit_length(), (2, 3, 5, 7))
    return min((unit * option for option in options), key=dft_cost)
