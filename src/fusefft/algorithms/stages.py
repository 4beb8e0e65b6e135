"""Cuts a pass into steps, in each of which a thread works on a few values in its registers.

A Dft becomes butterflies by the four-step identity, applied on chip. Like Stockham's, the result
needs no reordering pass: the last step assigns its butterflies to the threads in the order of the
output. Unlike Stockham's, a butterfly writes back to the positions it read, so an exchange takes
one barrier, not two, and a thread need not hold all its butterflies at once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fusefft.algorithms.elementwise import Invoke, Swap
from fusefft.algorithms.filters import joined
from fusefft.algorithms.fourstep import (
    Digits,
    LeadingMerge,
    LeadingTwiddle,
    Merge,
    Split,
    TrailingSplit,
    Twiddle,
    digit_names,
)
from fusefft.algorithms.mirrored import (
    TanglingButterflies,
    UntanglingButterflies,
)
from fusefft.algorithms.real import Pack, Tangle, Unpack, Untangle
from fusefft.ir.callback import AXIS_OF
from fusefft.ir.integer import as_int
from fusefft.model.operations import (
    Dft,
    Dim,
    Index,
    Map,
    Mix,
    Operation,
    Shape,
    Signal,
    is_anchor,
    signals,
)
from fusefft.model.passes import Pass
from fusefft.model.schedule import Staging

Chain = tuple[Operation, ...]


@dataclass(frozen=True)
class CopyStep(Operation):
    """Marks a step that only moves data."""

    leads = True


@dataclass(frozen=True)
class Step:
    """Pulls values through `loading`, runs `core` on them, and pushes them through `storing`.

    Attributes:
        core: Anchors that work on the same values, with Maps between; empty for a copy.
        given, signal: What `loading` is given, and what `core` is.
    """

    loading: Chain
    core: Chain
    storing: Chain
    given: Signal
    signal: Signal

    @property
    def anchor(self) -> Dft | Mix | None:
        return next((op for op in self.core if isinstance(op, Dft | Mix)), None)

    @cached_property
    def result(self) -> Signal:
        return signals(self.signal, self.core + self.storing)[-1]

    @cached_property
    def domain(self) -> Shape:
        """One point for each butterfly, group or copied element."""
        shape, anchor = self.signal.shape, self.anchor
        if isinstance(anchor, Mix):
            return anchor.domain(shape)
        return {**shape, anchor.dim: 1} if anchor else shape

    @property
    def summed_points(self) -> Shape:
        """The points that share a line, if `loading` needs sums along that."""
        dims: set[Dim] = set()
        for operation in self.loading:
            if isinstance(operation, Invoke):
                dims |= {operation.axes[AXIS_OF[x.args[0]]] for x in operation.callback.line_sums}
            elif not dims.isdisjoint(operation.dims):
                dims.update(operation.dims)
        return {dim: extent for dim, extent in self.domain.items() if dim in dims}

    def inputs(self, at: Index) -> list[Index]:
        """Return the elements that the core takes at one point."""
        if not isinstance(anchor := self.anchor, Dft):
            return anchor.inputs(at) if anchor else [at]
        return [{**at, anchor.dim: as_int(position)} for position in range(anchor.length)]

    @cached_property
    def values(self) -> int:
        """How many values one point has."""
        if isinstance(anchor := self.anchor, Mix):
            return len(anchor.inputs(dict.fromkeys(anchor.dims, as_int(0))))
        return anchor.length if anchor else 1


def is_round_trip(core: Chain) -> bool:
    """Return whether a step untangles a pair of bins, and tangles them again."""
    return [type(op) for op in core if is_anchor(op)] == [Untangle, Tangle]


def stays_in_place(previous: Step, step: Step, following: Step) -> bool:
    """Return whether a step between two others writes back to the positions that it read."""
    return (
        (isinstance(step.anchor, Dft) or is_round_trip(step.core))
        and isinstance(following.anchor, Dft | UntanglingButterflies)
        and previous.result.is_complex == step.result.is_complex
        and all(isinstance(op, Map | Split | Merge) for op in step.loading + step.storing)
    )


def butterflies(dim: Dim, radices: Sequence[int], backwards: bool = False) -> list[Operation]:
    """Return a DFT as butterflies, by decimation in time.

    With `backwards` it is the transpose, which starts where the other ends.
    """
    *earlier, last = radices
    if not earlier:
        return [Dft(dim, last)]
    (first, second), rest = digit_names(dim), math.prod(earlier)
    inner = butterflies(first, earlier, backwards)
    twiddle = (Twiddle if backwards else LeadingTwiddle)(second, first, rest * last)
    if backwards:
        chain = [Split(dim, second, first, rest), Dft(second, last), twiddle, *inner]
        return [*chain, Merge(dim, first, second, last)]
    chain = [Split(dim, first, second, last), *inner, twiddle, Dft(second, last)]
    return [*chain, Merge(dim, second, first, rest)]


def _untangling(dim: Dim, radices: Sequence[int]) -> list[Operation]:
    """Return a DFT and the Untangle after it."""
    (first, second), rest, last = digit_names(dim), math.prod(radices[:-1]), radices[-1]
    chain = [Split(dim, first, second, last), *butterflies(first, radices[:-1])]
    return [*chain, LeadingMerge(dim, second, first, rest), UntanglingButterflies(dim, rest, last)]


def _tangling(dim: Dim, radices: Sequence[int]) -> list[Operation]:
    """Return Tangle, Swap and a DFT, which runs backwards."""
    (first, second), rest, last = digit_names(dim), math.prod(radices[:-1]), radices[-1]
    chain = [TanglingButterflies(dim, rest, last), TrailingSplit(dim, second, first, rest)]
    return [*chain, *butterflies(first, radices[:-1], True), Merge(dim, first, second, last)]


def packed_dfts(core: Sequence[Operation]) -> dict[int, Dft]:
    """Return, by their places, the Dfts that are next to their own Tangle or Untangle."""
    return {
        at: dft
        for at, dft in enumerate(core)
        if isinstance(dft, Dft)
        and (
            Untangle(dft.dim, dft.length) in core[at + 1 : at + 2]
            or tuple(core[at - 2 : at]) == (Tangle(dft.dim, dft.length), Swap())
        )
    }


def distinct_dfts(core: Sequence[Operation]) -> list[Dft]:
    """Return the Dfts that need radices.

    One that comes again is a filter's inverse, and mirrors the radices of the first.
    """
    return list(dict.fromkeys(operation for operation in core if isinstance(operation, Dft)))


def steps_of(pass_: Pass, staging: Staging) -> list[Step]:
    """Cut a pass into steps, with the radices and copies of `staging`."""
    span = pass_.span
    radices = dict(zip(distinct_dfts(span.core), staging.radices, strict=True))
    chain: list[Operation] = (
        _with_copy(span.loading, span.lines) if staging.copy_in else [*span.loading]
    )
    packed = packed_dfts(span.core) if staging.is_mirrored else {}
    run_forwards: set[Dft] = set()
    core = iter(enumerate(span.core))
    for at, operation in core:
        if not isinstance(operation, Dft):
            chain.append(operation)
            continue
        dim, own = operation.dim, radices[operation]
        if at not in packed or len(own) == 1:
            chain = joined(chain, butterflies(dim, own, operation in run_forwards))
        elif Untangle(dim, operation.length) in span.core[at + 1 : at + 2]:
            chain = joined(chain, _untangling(dim, own))
            next(core)
        else:
            chain[-2:] = _tangling(dim, own)
        run_forwards ^= {operation}
    chain += _with_copy(span.storing[::-1], span.lines)[::-1] if staging.copy_out else span.storing
    return _cut_into_steps(pass_.source.signal, chain)


def tiled_lines(pass_: Pass, staging: Staging) -> Shape:
    """Return the dimensions that tiles may cut. If nothing is exchanged, that is all of them."""
    steps = steps_of(pass_, staging)
    return steps[0].domain if len(steps) == 1 else pass_.span.lines


def _with_copy(edge: Sequence[Operation], lines: Shape) -> list[Operation]:
    """Put a copy as near to memory, where `edge` starts, as the tile and wide accesses allow."""
    position = max((at + 1 for at, op in enumerate(edge) if set(op.dims) & set(lines)), default=0)
    while position < len(edge) and isinstance(edge[position], Map | Pack | Unpack):
        position += 1
    return [*edge[:position], CopyStep(), *edge[position:]]


def _cut_into_steps(signal: Signal, chain: Sequence[Operation]) -> list[Step]:
    positions = [at for at, op in enumerate(chain) if is_anchor(op) or isinstance(op, CopyStep)]
    cores = [[positions[0], positions[0]]]
    for position in positions[1:]:
        if _shares_values(chain[cores[-1][1] : position + 1]):
            cores[-1][1] = position
        else:
            cores.append([position, position])
    between, steps, start = signals(signal, chain), [], 0
    for number, (first, last) in enumerate(cores):
        end = len(chain)
        if number + 1 < len(cores):
            end = next(at for at in range(last + 1, len(chain)) if chain[at].leads)
        core = tuple(op for op in chain[first : last + 1] if not isinstance(op, CopyStep))
        steps.append(
            Step(
                tuple(chain[start:first]),
                core,
                tuple(chain[last + 1 : end]),
                between[start],
                between[first],
            )
        )
        start = end
    return steps


def _shares_values(run: Sequence[Operation]) -> bool:
    first, *between, last = run
    if first.dims != last.dims or not all(isinstance(operation, Map) for operation in between):
        return False
    if isinstance(first, Mix) and isinstance(last, Mix):
        return last.follows(first)
    return isinstance(first, Dft) and first == last


def follow_cluster_digit(steps: Sequence[Step], spread: int) -> list[tuple[Dim, Dim]] | None:
    """Follow the digit that a cluster divides, which is that of step `spread`, through all steps.

    Returns the dimension that has it as its lowest digit, at each step's core and in each step's
    result. Returns None if it is ever anywhere else, since the other steps could then not keep to
    their own block's memory.
    """
    anchor = steps[spread].anchor
    if not isinstance(anchor, Dft) or len(steps) == 1:
        return None
    cluster_dims = [(anchor.dim, anchor.dim)] * len(steps)
    cluster_dim: Dim | None = anchor.dim
    for number in range(spread, len(steps)):
        step = steps[number]
        if number > spread:
            returns = number + 1 == len(steps) and step.anchor == anchor  # as a filter does
            cluster_dim = _follow(
                cluster_dim, step.loading + step.core * (not returns), anchor.length, Split
            )
        at_core = cluster_dim
        if number + 1 < len(steps):
            cluster_dim = _follow(cluster_dim, step.storing, anchor.length, Split)
        if at_core is None or cluster_dim is None:
            return None
        cluster_dims[number] = at_core, cluster_dim
    cluster_dim = anchor.dim
    for number in range(spread - 1, -1, -1):
        step = steps[number]
        in_result = _follow(cluster_dim, steps[number + 1].loading[::-1], anchor.length, Merge)
        cluster_dim = _follow(in_result, (step.core + step.storing)[::-1], anchor.length, Merge)
        if in_result is None or cluster_dim is None:
            return None
        cluster_dims[number] = cluster_dim, in_result
    return cluster_dims


def is_remote(step: Step, cluster_dim: Dim) -> bool:
    """Return whether a step's butterflies reach across the blocks of a cluster."""
    return step.anchor is not None and step.anchor.dim == cluster_dim


def _follow(dim: Dim | None, operations: Chain, radix: int, parting: type[Digits]) -> Dim | None:
    for operation in operations:
        if dim not in operation.dims:
            continue
        if isinstance(operation, parting) and operation.base % radix == 0:
            dim = operation.low
        elif isinstance(operation, Split | Merge) and dim == operation.low:
            dim = operation.dim
        else:
            return None
    return dim
