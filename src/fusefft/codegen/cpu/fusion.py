"""Moves butterflies into the transfers next to them, where lanes lie across lines.

Every routine is a sweep over the tile, and one that only moves data leaves the arithmetic idle.
So a Dft's first and last stage become Mixes, and so does the whole of a short transform.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fusefft.algorithms import elementwise, real, trig
from fusefft.algorithms.butterflies import butterfly
from fusefft.algorithms.fourstep import Merge, Split
from fusefft.codegen.chain import pull, push
from fusefft.codegen.cpu.radices import Slots, Twiddles, is_written_out, radices_of
from fusefft.codegen.cpu.transfers import OuterStage, Transfer
from fusefft.ir.boolean import TRUE
from fusefft.ir.integer import Int, as_int
from fusefft.ir.pair import Complex
from fusefft.model.operations import (
    Dft,
    Element,
    Environment,
    Gather,
    Index,
    Mix,
    Operation,
    Scatter,
    Signal,
    signals,
)

SHORT_LENGTH = 16
"""The longest Dft that is unrolled, with all else that is done along its dimension."""

# A Mix repeats the operations next to it for each of its elements, so those must cost little code.
_FREE = (elementwise.Swap, elementwise.Conjugate, elementwise.Scale, elementwise.RealPart)
_STRAIGHT = (*_FREE, Split, Merge, real.Pack, real.Unpack)
_FOLDING = (*_FREE, Dft, Gather, Scatter, real.Untangle, real.Tangle, trig.Weigh, trig.Alternate)


@dataclass(frozen=True)
class FirstStage(OuterStage):
    """Runs a Dft's first stage, and leaves its results in the slots that the others expect."""

    radices: tuple[int, ...]

    @property
    def groups(self) -> int:
        return Slots(self.radices).count // self.radices[0]

    def sources(self, group: Int) -> list[Int]:
        return [group + self.groups * r for r in range(self.radices[0])]

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        slot = env.position(Slots(self.radices), index[self.dim], Slots(self.radices).count)
        return [(slot + r, value) for r, value in enumerate(butterfly(values))]


@dataclass(frozen=True)
class LastStage(OuterStage):
    """Runs a Dft's last stage, which joins `radix` transforms of length `span`."""

    radix: int
    span: int

    @property
    def groups(self) -> int:
        return self.span

    def sources(self, group: Int) -> list[Int]:
        return [group + self.span * r for r in range(self.radix)]

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        table, row = Twiddles(self.radix, self.span), index[self.dim] * (self.radix - 1)
        later = [value * env.lookup(table, row + r) for r, value in enumerate(values[1:])]
        return list(zip(self.sources(index[self.dim]), butterfly([values[0], *later]), strict=True))


@dataclass(frozen=True)
class Unrolled(OuterStage):
    """Runs `operations` on a whole line at once. Every position is a constant, so moves are free.

    Attributes:
        extents: Of the line before each operation, and after the last.
    """

    operations: tuple[Operation, ...]
    extents: tuple[int, ...]

    @property
    def groups(self) -> int:
        return 1

    def after(self, signal: Signal) -> Signal:
        return signals(signal, self.operations)[-1]

    def sources(self, group: Int) -> list[Int]:
        return list(map(as_int, range(self.extents[0])))

    def combine(
        self, values: Sequence[Complex], index: Index, env: Environment
    ) -> list[tuple[Int, Complex]]:
        for operation, extent in zip(self.operations, self.extents[1:], strict=True):
            results = self._apply(operation, values, extent, index, env)
            values = [results[position] for position in range(extent)]
        return [(as_int(position), value) for position, value in enumerate(values)]

    def _apply(
        self, step: Operation, line: Sequence[Complex], extent: int, index: Index, env: Environment
    ) -> dict[int, Complex]:
        dim = self.dim
        points = [{**index, dim: as_int(position)} for position in range(max(extent, len(line)))]
        if isinstance(step, Dft):
            return dict(enumerate(butterfly(line)))
        if isinstance(step, Mix):
            return {
                position.offset: value
                for at in points[: step.groups]
                for position, value in step.combine(
                    [line[source.offset] for source in step.sources(at[dim])], at, env
                )
            }
        if isinstance(step, Scatter):
            pushed = push([step], map(Element, points, line), env)
            return {at[dim].offset: value for at, value, guard in pushed if guard is TRUE}
        pulled = (pull([step], lambda at: line[at[dim].offset], p, env) for p in points[:extent])
        return dict(enumerate(pulled))


def with_short_lines_unrolled(signal: Signal, operations: Sequence[Operation]) -> list[Operation]:
    """Make each run of operations along one short dimension an Unrolled."""
    if not all(isinstance(operation, _FOLDING) for operation in operations):
        return list(operations)
    runs: list[list[Operation]] = [[]]
    for operation in operations:
        dims = {dim for each in (*runs[-1], operation) for dim in each.dims}
        runs += [[]] if len(dims) > 1 else []
        runs[-1].append(operation)
    result: list[Operation] = []
    for run in runs:
        between = signals(signal, run)
        signal = between[-1]
        dim = next(
            (each.dim for each in run if isinstance(each, Dft) and each.length <= SHORT_LENGTH),
            None,
        )
        if dim and all(s.shape[dim] * (1 + s.is_complex) <= 2 * SHORT_LENGTH + 2 for s in between):
            run = [Unrolled(dim, tuple(run), tuple(s.shape[dim] for s in between))]
        result += run
    return result


def with_outer_stages(
    transfers: Sequence[Transfer], ends: tuple[bool, bool], wide: bool
) -> list[Transfer]:
    """Give transfers that only move data a stage each.

    `ends` says whether the first and the last may have one.
    """
    result = list(transfers)

    def is_free(number: int) -> bool:
        each, is_allowed = result[number], {0: ends[0], len(result) - 1: ends[1]}.get(number, True)
        moves = (*each.pulls, *each.pushes)
        return is_allowed and not each.mix and all(isinstance(move, _STRAIGHT) for move in moves)

    for number in range(len(result) - 1):
        before, after = result[number : number + 2]
        if not before.dft or before.has_real_dft:
            continue
        dim, length = before.dft.dim, before.dft.length
        first, *_, last = (*(radices := radices_of(length, wide)), radices[-1])
        if is_written_out(first) and is_free(number) and not before.pushes:
            before = replace(before, mix=FirstStage(dim, radices))
        has_gathers = any(each.dims for each in after.pulls)
        if len(radices) > 1 and is_written_out(last) and is_free(number + 1) and not has_gathers:
            stage, pushes = LastStage(dim, last, length // last), after.pulls + after.pushes
            before = replace(before, leaves_last_stage=True)
            after = replace(after, pulls=(), mix=stage, pushes=pushes)
        result[number : number + 2] = before, after
    return result
