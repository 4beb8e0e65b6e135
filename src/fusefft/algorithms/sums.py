"""Lets a pass add up a few of a long batch's lines as it transforms them.

A tile must hold all of the dimension that a Combine runs along. Where that one takes lines that are
evenly spaced, the dimension is split at the start, and only the digit that counts them is combined.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fusefft.algorithms.elementwise import Combine, Invoke
from fusefft.algorithms.fourstep import Merge, RaggedSplit, digit_names
from fusefft.ir.callback import AXIS_OF, coordinate
from fusefft.ir.integer import as_int, int_variable
from fusefft.model.operations import Nested, Operation, Signal


def with_short_sums(signal: Signal, chain: Sequence[Operation]) -> list[Operation]:
    """Split the dimension of the first Combine that takes only a part of each line of the batch."""
    moved: set[str] = set()
    for number, operation in enumerate(chain):
        if isinstance(operation, Combine) and operation.dim not in moved and operation.groups > 1:
            dim, groups, length = operation.dim, operation.groups, signal.shape[operation.dim]
            (term, rest), group = digit_names(dim), int_variable("group", 0, groups - 1)
            spaced = [(group + start).at_most(length - 1) for start in range(0, length, groups)]
            sources = operation.sources(group)
            if set(sources) != set(spaced) or len(operation.axes) == len(AXIS_OF):
                break
            split = RaggedSplit(dim, term, rest, groups, length)
            combine = replace(
                operation,
                dim=term,
                extent=1,
                positions=tuple(as_int(spaced.index(source)) for source in sources),
                axes=tuple(rest if each == dim else each for each in operation.axes),
            )
            before = [_within(split, each) for each in chain[:number]]
            return [split, *before, combine, Merge(dim, term, rest, groups), *chain[number + 1 :]]
        moved.update(operation.dims)
    return list(chain)


def _within(split: RaggedSplit, operation: Any) -> Any:
    """Have a callback work its coordinate out from the two digits."""
    if isinstance(operation, Nested):
        return replace(operation, maps=tuple(_within(split, each) for each in operation.maps))
    if not isinstance(operation, Invoke | Combine):
        return operation
    axes = [*operation.axes, split.high]
    axis = axes.index(split.dim)
    digits = {split.high: coordinate(len(axes) - 1), split.low: coordinate(axis)}
    callback, axes[axis] = operation.callback.at(axis, split.joined(digits)[split.dim]), split.low
    return replace(operation, callback=callback, axes=tuple(axes))
