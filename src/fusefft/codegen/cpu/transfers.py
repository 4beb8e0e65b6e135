"""Cuts a pass into transfers, with Dfts between them.

A transfer is one loop that reads the source or a tile, pulls through Maps and Gathers, perhaps
mixes, pushes through Maps and Scatters, and writes another tile or the target. It never writes
what it reads, so its last vector may step back and overlap the one before.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count

from fusefft.algorithms.elementwise import Unroll, has_sum_loops
from fusefft.codegen import memory
from fusefft.codegen.chain import pull, push, without_sums
from fusefft.codegen.cpu.radices import radices_of, stage_cost
from fusefft.ir.integer import Int, as_int
from fusefft.ir.loops import Carried, CountedLoop, Let, Peak, Statement, Stores, variable
from fusefft.ir.memory import Buffer
from fusefft.ir.real import ZERO, converted
from fusefft.ir.scalar import Scalar
from fusefft.ir.sums import SumLoop, added
from fusefft.model import peak
from fusefft.model.operations import (
    Dft,
    Element,
    Environment,
    Gather,
    Index,
    Mix,
    Operation,
    Reader,
    RealDft,
    Scatter,
    Shape,
    Signal,
    signals,
)
from fusefft.model.passes import Pass
from fusefft.model.problem import Overflow

Writer = Callable[[list[Element]], list[Statement]]


@dataclass(frozen=True)
class OuterStage(Mix):
    """Is the base of the Mixes that run butterflies in a transfer, with no callback beside them."""


@dataclass(frozen=True)
class Transfer:
    """Describes one loop. It reads the signal `given`, and `dft` is then run on what it writes.

    Attributes:
        leaves_last_stage: Whether the next transfer runs that stage of `dft`.
    """

    given: Signal
    pulls: tuple[Operation, ...]
    mix: Mix | None
    pushes: tuple[Operation, ...]
    dft: Dft | None
    leaves_last_stage: bool = False

    @cached_property
    def domain(self) -> Shape:
        """One point for each element that is pulled, or each group."""
        shape = signals(self.given, self.pulls)[-1].shape
        return self.mix.domain(shape) if self.mix else shape

    @cached_property
    def result(self) -> Signal:
        """What it writes, with the imaginary parts that a complex Dft will read."""
        mixes = [self.mix] if self.mix else []
        signal = signals(self.given, [*self.pulls, *mixes, *self.pushes])[-1]
        return self.dft.after(signal) if self.dft and not self.has_real_dft else signal

    @property
    def reads(self) -> int:
        """How many elements a point of the domain stands for."""
        return len(self.mix.inputs(dict.fromkeys(self.domain, as_int(0)))) if self.mix else 1

    @property
    def has_real_dft(self) -> bool:
        return isinstance(self.dft, RealDft)

    @property
    def transformed(self) -> Signal:
        return self.dft.after(self.result) if self.dft else self.result

    @property
    def stage_cost(self) -> float:
        """Roughly the nanoseconds that the Dft's stages spend on a complex vector."""
        stages = stage_cost(radices_of(self.dft.length)) if self.dft else 0
        return stages / 2 if self.has_real_dft else stages

    def outputs(self, read: Reader, index: Index, env: Environment) -> list[list[Element]]:
        """Return what one point writes, in turns. A later turn overrides an earlier one."""
        if self.mix is None:
            elements = [Element(index, pull(self.pulls, read, index, env))]
        else:
            values = [pull(self.pulls, read, at, env) for at in self.mix.inputs(index)]
            elements = self.mix.outputs(values, index, env)
        if isinstance(self.mix, OuterStage | Unroll):  # no two are alike
            return [push(self.pushes, elements, env)]
        return [push(self.pushes, [element], env) for element in elements]

    def body(
        self, read: Reader, write: Writer, points: Sequence[Index], env: Environment
    ) -> list[Statement]:
        """Return the statements for several points, so that their accesses can be joined."""
        turns = zip(*(self.outputs(read, index, env) for index in points), strict=True)
        return [line for turn in turns for line in write([e for each in turn for e in each])]


def transfers_of(signal: Signal, operations: Sequence[Operation]) -> list[Transfer]:
    """Cut a run of operations into transfers."""
    found: list[Transfer] = []
    pulls: list[Operation] = []
    pushes: list[Operation] = []
    mix: Mix | None = None

    def close(dft: Dft | None) -> None:
        nonlocal mix
        given = found[-1].transformed if found else signal
        dft = dft if dft and dft.length > 1 else None
        found.append(Transfer(given, tuple(pulls), mix, tuple(pushes), dft))
        pulls.clear()
        pushes.clear()
        mix = None

    for operation in operations:
        if isinstance(operation, Dft):
            close(operation)
            continue
        if isinstance(operation, Gather | Mix) and (mix or pushes):
            close(None)
        if isinstance(operation, Mix):
            mix = operation
        else:
            (pushes if mix or pushes or isinstance(operation, Scatter) else pulls).append(operation)
    close(None)
    return found


def work_of(transfers: Sequence[Transfer]) -> int:
    """Estimate the nanoseconds that a complex vector takes."""
    return round(sum(2 + transfer.stage_cost for transfer in transfers))


def source_reader(pass_: Pass) -> Reader:
    return partial(memory.read, pass_.source)


def target_writer(pass_: Pass) -> Writer:
    """Return what writes elements to the target, and tracks their peak if that is wanted."""

    def write(elements: list[Element]) -> list[Statement]:
        if not has_sum_loops(pass_.operations):
            return store(elements)
        loops, elements = without_sums(elements, f"sum{next(numbers)}")
        return [*map(_summing, loops), *store(elements)]

    def store(elements: list[Element]) -> list[Statement]:
        writes = [(w, e.guard) for e in elements for w in memory.write(pass_.target, e.at, e.value)]
        if pass_.overflow is Overflow.IGNORE:
            return [Stores(writes)]
        keys = Buffer(peak.PEAK, Scalar.UINT32, 4)
        peaks = [Peak(keys, peak.watched_value(write), guard) for write, guard in writes]
        if pass_.overflow is Overflow.RESCALE:
            scaled = [(*peak.times_gain(write), guard) for write, guard in writes]
            writes = [(write, guard & ~gain.equals(0.0)) for write, gain, guard in scaled]
        return [*peaks, Stores(writes)]

    numbers = count()
    return write


def _summing(loop: SumLoop) -> CountedLoop:
    sums = [
        Carried(total, converted(ZERO, type(total)), added([added(terms), total]))
        for total, terms in loop.terms.items()
    ]
    return CountedLoop(loop.counter, as_int(loop.counter.high + 1), [], sums)


def stepped(counter: Int, step: int, extent: Int | int) -> Int:
    """Return where a run of `step` elements starts. The last steps back to end at `extent`."""
    return Int.make("min", (counter * step, as_int(extent - step)))


class Sweep:
    """Loops over `extent` elements in runs of `step`. The variable `start` is a run's first."""

    def __init__(self, name: str, step: int, extent: int) -> None:
        self.step, self.extent = step, extent
        self.start = variable(name, 0, extent - step)
        counter = variable(f"{name}_counter", 0, (extent - 1) // step)
        self.counter = self.start if step == 1 else counter

    @property
    def starts(self) -> list[int]:
        return [min(start, self.start.high) for start in range(0, self.extent, self.step)]

    def loop(self, body: Sequence[Statement]) -> CountedLoop:
        if self.step > 1:
            body = [Let(self.start, stepped(self.counter, self.step, self.extent)), *body]
        return CountedLoop(self.counter, as_int(self.counter.high + 1), body)
