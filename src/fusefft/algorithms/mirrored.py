"""Does a real transform's untangling in the registers of its last butterflies, on a GPU.

Untangling pairs bin k with m - k. With m = rest * radix, the last butterfly number g gives the bins
g + rest * j, and butterfly rest - g gives just their partners. A thread that takes both needs no
exchange through the tile, and the second one's twiddles are the conjugates of the first's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusefft.algorithms.butterflies import butterfly, rotate
from fusefft.algorithms.real import tangled, untangled
from fusefft.algorithms.roots import Roots
from fusefft.ir.integer import Int, as_int
from fusefft.ir.pair import Complex, select
from fusefft.model.operations import Environment, Index, Mix, Signal


@dataclass(frozen=True)
class MirroredButterflies(Mix):
    """Is the base of the Mixes that take butterfly g together with butterfly rest - g."""

    rest: int
    radix: int

    @property
    def half(self) -> int:
        return self.rest * self.radix

    @property
    def groups(self) -> int:
        return self.rest // 2 + 1

    def bins(self, group: Int) -> list[Int]:
        """Return the bins of the real signal's spectrum, each followed by its partner."""
        own = [group + self.rest * j for j in range(self.radix)]
        return [at for each in own for at in (each, self.half - each)]

    def legs(self, group: Int) -> list[Int]:
        """Return where the two butterflies meet the rest of the DFT."""
        both = group, (self.rest - group) % self.rest
        return [each + self.rest * j for each in both for j in range(self.radix)]

    def twiddled(self, values: Sequence[Complex], group: Int, env: Environment) -> list[Complex]:
        roots = [env.root(self.half, as_int(j), group) for j in range(self.radix)]
        roots += [root.conjugate() for root in roots]
        return [value * root for value, root in zip(values, roots, strict=True)]

    def root(self, group: Int, j: int, env: Environment) -> Complex:
        return rotate(Roots(2 * self.half, self.groups).at(group, env), j, 2 * self.radix)


@dataclass(frozen=True)
class UntanglingButterflies(MirroredButterflies):
    """Computes the last twiddles and butterflies of a DFT, and then Untangle."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.half + 1, True)

    def sources(self, group: Int) -> list[Int]:
        return self.legs(group)

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        group, radix = index[self.dim], self.radix
        values = self.twiddled(values, group, env)
        own, mirror = butterfly(values[:radix]), butterfly(values[radix:])
        pairs = [untangled(own[j], mirror[-j], self.root(group, j, env)) for j in range(radix)]
        return list(zip(self.bins(group), (each for pair in pairs for each in pair), strict=True))


@dataclass(frozen=True)
class TanglingButterflies(MirroredButterflies):
    """Computes Tangle and Swap, and then the first butterflies and twiddles of a DFT."""

    def after(self, signal: Signal) -> Signal:
        return self.resized(signal, self.half, True)

    def sources(self, group: Int) -> list[Int]:
        return self.bins(group)

    def follows(self, earlier: Mix) -> bool:
        return earlier == UntanglingButterflies(self.dim, self.rest, self.radix)

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        group, js = index[self.dim], range(self.radix)
        values = [*(select(group.equals(0), Complex(v.real), v) for v in values[:2]), *values[2:]]
        pairs = [tangled(values[2 * j], values[2 * j + 1], self.root(group, j, env)) for j in js]
        own, mirror = [pairs[j][0] for j in js], [pairs[-j][1] for j in js]
        values = [
            value
            for each in (own, mirror)
            for value in butterfly([Complex(v.imag, v.real) for v in each])
        ]
        return list(zip(self.legs(group), self.twiddled(values, group, env), strict=True))
