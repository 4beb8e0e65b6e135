"""The planner's choices for a CPU: a line stays in cache, and whatever fits there is fused."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fusefft.algorithms.bluestein import shortest_convolution
from fusefft.algorithms.factors import divisors, largest_prime_factor
from fusefft.ir.memory import Scalar
from fusefft.model.limits import Limits
from fusefft.model.operations import is_anchor
from fusefft.model.passes import Pass
from fusefft.planning.cutting import Piece
from fusefft.planning.lengths import padded_lengths
from fusefft.planning.recipes import DIRECT, Method, Question

LARGEST_PRIME = 31


@dataclass(frozen=True)
class CpuPolicy:
    limits: Limits
    precision: Scalar

    @property
    def capacity(self) -> int:
        """The complex elements of the longest line."""
        return self.limits.tile_bytes // (2 * self.precision.size)

    def methods(self, question: Question) -> list[Method]:
        length = question.length
        on_chip = length // 2 + 1 if question.is_real and length % 2 == 0 else length
        rough = largest_prime_factor(length)
        if rough > LARGEST_PRIME and not question.is_real:
            return [Method("bluestein", padded_lengths(shortest_convolution(length))[0])]
        if on_chip <= self.capacity or rough > LARGEST_PRIME:
            return [DIRECT]
        fitting = [n for n in divisors(length)[1:-1] if n <= self.capacity]
        return [Method("split", min(fitting, key=lambda n: abs(math.log(n * n / length))))]

    def ways(self, step: Pass) -> list[Piece[None]]:
        is_alone = sum(map(is_anchor, step.operations)) == 1
        if step.span.line_elements > self.capacity and not is_alone:
            return []
        return [Piece(step, None, step.source.layout.nbytes + step.target.layout.nbytes)]
