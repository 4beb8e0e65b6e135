"""Builds one-dimensional transforms as chains, by the methods that a policy offers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fusefft.algorithms import real
from fusefft.algorithms.bluestein import bluestein, shortest_convolution
from fusefft.algorithms.factors import divisors
from fusefft.algorithms.fourstep import digit_names, four_step, split_throughout
from fusefft.algorithms.rader import rader
from fusefft.model.limits import Limits
from fusefft.model.operations import Dft, Dim, Operation


class Subproblem(NamedTuple):
    """Describes a one-dimensional DFT for which a method must be chosen.

    Attributes:
        spacing: One if its elements are the closest in memory; else how many elements apart.
    """

    dim: Dim
    length: int
    is_real: bool
    spacing: float

    @property
    def strided(self) -> bool:
        return self.spacing > 1


class Method(NamedTuple):
    """Names the algorithm for a subproblem.

    "direct": one Dft; for real data, of the packed pairs if the length is even.
    "split": four-step, with `size` as the second and last of the two lengths.
    "straddle": a split of an axis whose two parts share their passes with the other axes.
    "bluestein": a convolution of length `size`. Not for real data.
    "rader": for a prime, a convolution that is one shorter. Not for real data, and on a GPU only.
    """

    name: str
    size: int = 0

    def solves(self, subproblem: Subproblem) -> bool:
        """Return whether the algorithm applies to that subproblem."""
        if self.name == "split":
            return self.size in divisors(subproblem.length)[1:-1]
        if self.name == "straddle":
            return not subproblem.is_real and self._replace(name="split").solves(subproblem)
        if self.name == "bluestein":
            return not subproblem.is_real and self.size >= shortest_convolution(subproblem.length)
        if self.name == "rader":
            return not subproblem.is_real and len(divisors(subproblem.length)) == 2
        return self == DIRECT


DIRECT = Method("direct")


class MethodPolicy(Protocol):
    """Offers the methods that suit a device."""

    @property
    def limits(self) -> Limits: ...

    def methods(self, subproblem: Subproblem) -> list[Method]:
        """Return the methods worth weighing, the likeliest first."""


@dataclass
class ChainBuilder:
    """Builds chains from the `decisions` made so far, and notes the `options` it met.

    Attributes:
        spacings: Along the problem's own dimensions. A split's digits count as far apart.
    """

    policy: MethodPolicy
    spacings: Mapping[Dim, int]
    decisions: Mapping[Subproblem, Method]
    options: dict[Subproblem, list[Method]] = field(default_factory=dict)

    def complex(self, dim: Dim, length: int, backwards: bool = False) -> list[Operation]:
        """Return the forward DFT. `backwards` orders its parts as the end of a filter needs."""
        method = self._method(dim, length, False)
        if method.name in ("split", "straddle"):
            order = -1 if backwards else 1
            first, second = digit_names(dim)[::order]
            n1, n2 = (length // method.size, method.size)[::order]
            transforms = self.complex(first, n1, backwards), self.complex(second, n2, backwards)
            return four_step(dim, (first, second), (n1, n2), transforms)
        if method.name == "bluestein":
            there, back = self.complex(dim, method.size), self.complex(dim, method.size, True)
            return bluestein(dim, length, method.size, there, back)
        return rader(dim, length) if method.name == "rader" else [Dft(dim, length)]

    def real(self, dim: Dim, length: int) -> list[Operation]:
        """Return the chain from real data to its first length // 2 + 1 bins."""
        method = self._method(dim, length, True)
        if method.name == "split":
            (first, second), n1, n2 = digit_names(dim), length // method.size, method.size
            return real.folded(dim, (n1, n2), self.real(first, n1), self.complex(second, n2))
        if length % 2 == 0:
            return real.packed(dim, length, self.complex(dim, length // 2))
        if self._has_real_dft(dim, length):
            return real.halved(dim, length)
        return real.promoted(dim, length, self.complex(dim, length))

    def hermitian(self, dim: Dim, length: int) -> list[Operation]:
        """Return the inverse of `real`, times `length`."""
        method = self._method(dim, length, True)
        if method.name == "split":
            (first, second), n1, n2 = digit_names(dim), length // method.size, method.size
            transforms = self.hermitian(first, n1), self.complex(second, n2, True)
            return real.folded_inverse(dim, (n1, n2), *transforms)
        if length % 2 == 0:
            return real.packed_inverse(dim, length, self.complex(dim, length // 2, True))
        if self._has_real_dft(dim, length):
            return real.halved_inverse(dim, length)
        return real.promoted_inverse(dim, length, self.complex(dim, length, True))

    def straddled(self, chain: list[Operation]) -> list[Operation]:
        """Return a chain over several axes, with each straddling axis split for all of it."""
        for subproblem, method in self.decisions.items():
            if method.name == "straddle":
                chain = split_throughout(chain, subproblem.dim)
        return chain

    def subproblem(self, dim: Dim, length: int, is_real: bool) -> Subproblem:
        return Subproblem(dim, length, is_real, self.spacings.get(dim, math.inf))

    def _has_real_dft(self, dim: Dim, length: int) -> bool:
        is_direct = self._method(dim, length, False) == DIRECT
        return self.policy.limits.is_cpu and is_direct and length > 1

    def _method(self, dim: Dim, length: int, is_real: bool) -> Method:
        subproblem = self.subproblem(dim, length, is_real)
        if subproblem not in self.options:
            self.options[subproblem] = self.policy.methods(subproblem)
        return self.decisions.get(subproblem, self.options[subproblem][0])
