"""Lists the methods worth weighing on a GPU, and the schedules with which a pass could run."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fusefft.algorithms.bluestein import shortest_convolution
from fusefft.algorithms.factors import GOOD_PRIME, divisors, largest_prime_factor
from fusefft.algorithms.lengths import padded_lengths
from fusefft.ir.scalar import Scalar
from fusefft.model.limits import Limits
from fusefft.model.operations import is_anchor
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow
from fusefft.model.schedule import Queue, Schedule
from fusefft.planning.cutting import ScheduledPass, cut
from fusefft.planning.gpu import queues, schedules
from fusefft.planning.gpu.cost import least_time
from fusefft.planning.gpu.rates import Rates, fitted_rates
from fusefft.planning.methods import DIRECT, Method, Subproblem

LARGEST_PRIME = {Scalar.FLOAT32: 61, Scalar.FLOAT64: 43}
"""Beyond this a butterfly's values outgrow a thread's registers."""

_SMALLEST_RADER = 41
"""From here the convolution takes several steps, with barriers for the saved values."""

_LONE_LINE_BYTES = 128 << 10
"""One block does a power of two up to here while the host would launch a second pass."""

_DOUBT = 1.15
"""A kind of schedule that a quick search finds this many times slower is not searched further."""

AnySchedule = Schedule | Queue


@dataclass
class GpuPolicy:
    """Chooses methods and prices passes for a GPU. It caches prices, so each plan makes its own.

    Attributes:
        breadth: How many tiles of each grid `candidates` offers. More than one is for measuring.
        is_quick: Whether it weighs only the likeliest stagings, until a plan is `refined`.
        has_one_line: Whether the problem is a single one-dimensional transform.
    """

    limits: Limits
    precision: Scalar
    rates: Rates = field(default_factory=fitted_rates)
    breadth: int = 1
    is_quick: bool = False
    has_one_line: bool = False
    _singles: dict[Pass, list[tuple[float, Schedule]]] = field(default_factory=dict)
    _queues: dict[Pass, list[tuple[float, Queue]]] = field(default_factory=dict)
    _parts: dict[Pass, list[Pass]] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        """The complex elements that one block can hold, with room for a real line's last bin."""
        return self.limits.tile_bytes // (2 * self.precision.size) - 1

    def methods(self, subproblem: Subproblem) -> list[Method]:
        return (
            self._real_methods(subproblem)
            if subproblem.is_real
            else self._complex_methods(subproblem)
        )

    def _comfortable(self, subproblem: Subproblem) -> int:
        """Return the longest line that a block takes well. A strided one needs its neighbours."""
        neighbours = 32 // (2 * self.precision.size) if subproblem.strided else 1
        return self.capacity // neighbours

    def _complex_methods(self, subproblem: Subproblem) -> list[Method]:
        length, prime = subproblem.length, largest_prime_factor(subproblem.length)
        comfortable, methods = self._comfortable(subproblem), []
        longest_whole = min(comfortable, _LONE_LINE_BYTES // (2 * self.precision.size))
        if self.has_one_line and prime == 2 and length <= longest_whole and not subproblem.strided:
            return [DIRECT]
        if prime <= min(LARGEST_PRIME[self.precision], self.capacity):
            splits = self._splits(length) if length > comfortable // 3 else []
            if length <= comfortable or not splits:
                methods = [DIRECT, *splits]
            elif length <= self.capacity * self.limits.cluster:
                methods = [*splits, DIRECT]
            else:
                methods = splits
            if prime <= GOOD_PRIME:
                return methods
        padded = padded_lengths(shortest_convolution(length))
        fitting = [size for size in padded[:8] if size <= comfortable] or padded
        sizes = dict.fromkeys([*fitting[: 4 if max(padded) <= comfortable else 2], max(padded)])
        methods += [Method("bluestein", size) for size in sizes]
        suits_rader = _SMALLEST_RADER <= prime < self.capacity - 2
        suits_rader &= largest_prime_factor(prime - 1) <= GOOD_PRIME
        if prime == length:
            return [*methods, Method("rader")] if suits_rader else methods
        splits = [Method("split", prime), Method("split", length // prime)] if suits_rader else []
        if min(padded) > comfortable and DIRECT not in methods:
            splits += self._splits(length)
        return list(dict.fromkeys(methods + splits))

    def _real_methods(self, subproblem: Subproblem) -> list[Method]:
        length, comfortable = subproblem.length, self._comfortable(subproblem)
        is_smooth = largest_prime_factor(length) <= GOOD_PRIME
        if length % 2 == 0:
            splits = self._splits(length, 2) if length // 2 > comfortable // 3 else []
            return (
                [DIRECT, *splits]
                if length // 2 <= comfortable or not is_smooth
                else [*splits, DIRECT]
            )
        if length > comfortable:
            return [*self._splits(length), DIRECT] if is_smooth else [DIRECT, *self._splits(length)]
        if self.precision is Scalar.FLOAT64 and length <= comfortable // 3:
            return [DIRECT]  # with twice the bytes to move, the arithmetic is hidden anyway
        # On chip too, one real butterfly first nearly halves the rest of the work.
        firsts = [first for first in divisors(length)[1:-1] if first <= GOOD_PRIME]
        return [DIRECT, *(Method("split", length // first) for first in firsts[::-1][:2])]

    def _splits(self, length: int, first_multiple: int = 1) -> list[Method]:
        """Return the evenest splits for the fewest passes, and for one more if tiles are large."""
        seconds = [n for n in divisors(length)[1:-1] if length // n % first_multiple == 0]
        line = max(2, self.capacity // 16)
        passes = max(2, math.ceil(math.log(length, line)))
        chosen: list[int] = []
        for count in range(passes, max(2, passes - 1) - 1, -1):
            ideal = (length / first_multiple) ** (1 / count)
            chosen += sorted(seconds, key=lambda n: abs(math.log(n / ideal) + 0.01))[:3]
        return [Method("split", second) for second in dict.fromkeys(chosen)]

    def candidates(self, pass_: Pass) -> list[ScheduledPass[AnySchedule]]:
        found: list[tuple[float, AnySchedule]] = [*self._single(pass_), *self._queued(pass_)]
        return [
            ScheduledPass(pass_, schedule, cost)
            for cost, schedule in sorted(found, key=lambda entry: entry[0])
        ]

    def refined(self, chosen: ScheduledPass[AnySchedule]) -> ScheduledPass[AnySchedule]:
        """Choose a pass's schedule again from all stagings, of each kind that came close."""
        pass_, near = chosen.pass_, chosen.cost * _DOUBT
        found: list[tuple[float, AnySchedule]] = []
        if any(cost < near for cost, _ in self._single(pass_)):
            found += schedules.ranked(pass_, self.limits, self.rates)
        if any(cost < near for cost, _ in self._queued(pass_)):
            found += queues.ranked(pass_, self._parts[pass_], self.limits, self.rates)
        cost, schedule = min(found, key=lambda entry: entry[0])
        return ScheduledPass(pass_, schedule, cost)

    def lower_bound(self, pass_: Pass) -> float:
        return least_time(pass_, self.limits, self.rates)

    def _single(self, pass_: Pass) -> list[tuple[float, Schedule]]:
        source, target = replace(pass_.source, name=""), replace(pass_.target, name="")
        key = replace(
            pass_, source=source, target=target, overflow=Overflow.IGNORE, is_in_place=False
        )
        if key not in self._singles:
            self._singles[key] = schedules.ranked(
                pass_, self.limits, self.rates, self.breadth, self.is_quick
            )
        return self._singles[key]

    def _queued(self, pass_: Pass) -> list[tuple[float, Queue]]:
        if sum(map(is_anchor, pass_.operations)) < 2 or not queues.is_worth_queueing(
            pass_, self.limits
        ):
            return []
        if pass_ not in self._queues:
            found = cut(pass_, self._without_clusters(pass_), self.lower_bound)
            parts = self._parts[pass_] = [candidate.pass_ for candidate in found]
            is_queue = 2 <= len(parts) <= queues.MOST_PARTS
            self._queues[pass_] = (
                queues.ranked(pass_, parts, self.limits, self.rates, self.is_quick)
                if is_queue
                else []
            )
        return self._queues[pass_]

    def _without_clusters(self, whole: Pass) -> Callable[[Pass], list[ScheduledPass[Schedule]]]:
        def candidates(pass_: Pass) -> list[ScheduledPass[Schedule]]:
            if pass_.operations == whole.operations:
                return []
            return [
                ScheduledPass(pass_, schedule, cost)
                for cost, schedule in self._single(pass_)
                if schedule.cluster == 1
            ][:1]

        return candidates
