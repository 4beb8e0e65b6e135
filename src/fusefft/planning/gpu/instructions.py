"""Counts the instructions that each operation costs a GPU thread.

An operation is looked up by its exact class, so that a new one cannot inherit a wrong price.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusefft.algorithms import (
    bluestein,
    elementwise,
    fourstep,
    line_groups,
    mirrored,
    rader,
    real,
    trig,
    windows,
)
from fusefft.ir.callback import COMBINED, operation_count
from fusefft.model.operations import Dft, Operation
from fusefft.planning.gpu.radices import butterfly_instructions


class InstructionCounts(NamedTuple):
    """Counts floating-point instructions, other instructions, and reads of tables or parameters."""

    arithmetic: float = 0
    bookkeeping: float = 0
    lookups: float = 0


_MOST_HELD_READS = 8
"""The reads of one callback that wait in registers at once. A long sum uses each as it comes."""

Rule = Callable[[Any, int], InstructionCounts]
"""Gives an operation's counts for a thread that holds so many values."""


def instruction_counts(operations: Sequence[Operation], values: int) -> InstructionCounts:
    """Add up what `operations` cost a thread that holds `values` values."""
    counts = []
    for operation in operations:
        if type(operation) not in RULES:
            raise NotImplementedError(
                f"the GPU cost model has no rule for {type(operation).__name__}; "
                f"add one to RULES in {__name__}"
            )
        counts.append(RULES[type(operation)](operation, values))
    return InstructionCounts(*map(sum, zip(*counts, strict=True)))


def _per_value(arithmetic: float, bookkeeping: float, lookups: float) -> Rule:
    return lambda _, n: InstructionCounts(arithmetic * n, bookkeeping * n, lookups * n)


def _butterfly(dft: Dft, values: int) -> InstructionCounts:
    return InstructionCounts(butterfly_instructions(dft.length))


def _pair(_: Operation, values: int) -> InstructionCounts:
    return InstructionCounts(16, 8, 1)


def _twiddle(_: Operation, values: int) -> InstructionCounts:
    if values == 1:  # in a copy, each value looks its own root up, and far from its neighbour's
        return InstructionCounts(8, 6, 4)
    powers = (values - 1).bit_length()
    return InstructionCounts(8 * (values - 1) - 4 * powers, 0, powers)


def _mirrored(mix: mirrored.MirroredButterflies, values: int) -> InstructionCounts:
    twiddles = _twiddle(mix, mix.radix)
    arithmetic = 2 * butterfly_instructions(mix.radix) + twiddles.arithmetic + 20 * mix.radix
    return InstructionCounts(arithmetic, 8, twiddles.lookups + 1)


def _unmerged(operation: fourstep.Unmerged, values: int) -> InstructionCounts:
    return instruction_counts(operation.maps, values)


def _unfolded(operation: real.Unfolded, values: int) -> InstructionCounts:
    counts = instruction_counts(operation.maps, values)
    return counts._replace(bookkeeping=counts.bookkeeping + 6 * values)


def _unpacked(operation: real.Unpacked, values: int) -> InstructionCounts:
    return instruction_counts(operation.maps, 2 * values)


def _callback(
    operation: elementwise.Invoke | elementwise.Combine, values: int
) -> InstructionCounts:
    callback = operation.callback
    arithmetic = operation_count(callback.roots) / 2
    lookups = sum(read.data[0] != COMBINED for read in callback.reads) / 2
    calls = 1 if isinstance(operation, elementwise.Combine) else values
    held = min(lookups, _MOST_HELD_READS)
    return InstructionCounts(calls * arithmetic, calls * (lookups - held), calls * held)


_FREE = (
    *(elementwise.Swap, elementwise.Conjugate, elementwise.RealPart, trig.ImagPart),
    *(
        elementwise.Unroll,
        fourstep.Split,
        line_groups.Group,
        line_groups.Ungroup,
        fourstep.Merge,
        fourstep.LeadingMerge,
        fourstep.TrailingSplit,
        real.Pack,
        real.Unpack,
    ),
)
_LIGHT = (
    *(elementwise.Scale, windows.Resize, windows.Crop, windows.Roll, windows.Uncenter),
    windows.Flatten,
    *(real.Halve, real.Mirror, real.Fold, real.Unfold, real.ToHartley, real.FromHartley),
    *(trig.Weigh, trig.Alternate, trig.ReadBackwards, trig.WriteBackwards, trig.SeparateParts),
    *(trig.ExtendEven, trig.ExtendOdd, trig.EvensFirst, trig.Interleave, trig.EveryFourth),
)
_TABLE_PRODUCTS = (bluestein.Chirp, bluestein.ChirpResponse, rader.RaderResponse)

RULES: dict[type[Operation], Rule] = {
    **dict.fromkeys(_FREE, _per_value(0, 0, 0)),
    **dict.fromkeys(_LIGHT, _per_value(1, 3, 0)),
    **dict.fromkeys(_TABLE_PRODUCTS, _per_value(4, 0, 1)),
    **dict.fromkeys(trig.ROTATIONS, _per_value(6, 6, 2)),
    # With the bank conflicts of a permutation.
    **dict.fromkeys((rader.RaderIn, rader.RaderOut), _per_value(0, 2, 0.5)),
    **dict.fromkeys((real.Tangle, real.Untangle, trig.JoinParts), _pair),
    **dict.fromkeys((fourstep.Twiddle, fourstep.LeadingTwiddle), _twiddle),
    **dict.fromkeys((mirrored.TanglingButterflies, mirrored.UntanglingButterflies), _mirrored),
    Dft: _butterfly,
    fourstep.Unmerged: _unmerged,
    real.Unfolded: _unfolded,
    real.Unpacked: _unpacked,
    **dict.fromkeys((elementwise.Invoke, elementwise.Combine), _callback),
}
