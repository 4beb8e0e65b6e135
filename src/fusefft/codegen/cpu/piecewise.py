"""Turns piecewise addresses into straight ones.

Padding, mirroring and rotation make an index a clamp, a minimum or a remainder. Lanes that lie on
one piece need none of that. So a loop's body is built again for each piece, on a variable whose
bounds fold the conditions away, and the general body is left with the vectors that straddle two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fusefft.codegen.cpu.transfers import Sweep
from fusefft.ir.integer import Int, as_int, linear, select_int
from fusefft.ir.loops import LANE, Cases, CountedLoop, Let, Peak, Statement, Stores, lane, variable
from fusefft.ir.node import Expr, walk

Build = Callable[[Int], list[Statement]]
Interval = tuple[int, int]
"""A condition is settled up to the first number, and again from the second."""

_MOST_CASES = 6
_MOST_WRAPS = 2


def sweeps(
    build: Callable[[Int, Int], list[Statement]], extent: int, lanes: int
) -> list[Statement]:
    """Return loops that run `build(start, lane)` once or more for every position in `extent`.

    Each piece has a loop of vectors, whose last steps back. What lies between goes lane by lane.
    """
    sweep = Sweep("position", lanes, extent)

    def vectors(start: Int) -> list[Statement]:
        return build(start, lane(lanes))

    general = vectors(sweep.start)
    cases = by_cases(vectors, sweep.start, 1, general)
    if cases is None:
        return [sweep.loop(general)]
    if cases.value is not sweep.start:  # the pieces differ from line to line
        own = variable("own_lane", 0, lanes - 1)
        by_lane = CountedLoop(own, as_int(lanes), build(sweep.start, own))
        return [sweep.loop([replace(cases, otherwise=[by_lane])])]
    loops: list[Statement] = []
    counter, single = variable("counter", 0, extent), variable("single", 0, extent - 1)
    position, left, end = counter, extent, 0
    for piece, body in cases.cases:
        start = Int.make("min", (counter * lanes + piece.low, as_int(piece.high)))
        count = -(-(piece.high - piece.low) // lanes) + 1
        loops.append(CountedLoop(counter, as_int(count), [Let(piece, start), *body]))
        first, end = max(end, piece.low), piece.high + lanes
        position = select_int(position < first, position, position + (end - first))
        left -= end - first
    if left:
        by_lanes = [Let(single, position), *build(single, as_int(0))]
        loops.append(CountedLoop(counter, as_int(left), by_lanes))
    return loops


def by_cases(build: Build, pivot: Int, step: int, general: list[Statement]) -> Cases | None:
    """Specialise a loop's body for each interval on which its addresses are straight.

    `general` is `build(pivot)`. Intervals shorter than `step` are left to it.
    """
    bends = _bends(general, pivot)
    if not bends:
        return None
    # In a four-step pass a condition is on the position in the whole line: the pivot and more.
    rest = max(bends, key=lambda form: (len(form.terms), len(bends[form])))
    value = pivot + rest
    pending = _pieces(value, bends[rest], step)
    cases: list[tuple[Int, Sequence[Statement]]] = []
    while pending and len(cases) < _MOST_CASES:
        piece = variable("piece", *pending.pop(0))
        body = build(piece - rest)
        if finer := _bends(body, piece).get(linear([])):
            pending[:0] = _pieces(piece, finer, step)
        else:
            cases.append((piece, body))
    return Cases(value, cases, general) if cases else None


def _pieces(value: Int, bends: list[Interval], step: int) -> list[Interval]:
    """Return the intervals between the bends, where they are at least a step long."""
    low, pieces = value.low, []
    for last, first in sorted(bends):
        pieces.append((low, last))
        low = max(low, first)
    return [(low, high) for low, high in [*pieces, (low, value.high)] if high - low + 1 >= step]


def _bends(body: Sequence[Statement], pivot: Int) -> dict[Int, list[Interval]]:
    """Return, by `rest`, the intervals in which a condition on `pivot + rest` is open."""
    found = defaultdict(list)
    for number, below, above in _conditions(body):
        weights = dict(number.terms)
        scale = weights.pop(pivot, 0)
        if not scale or any(atom.op != "var" or w % scale for atom, w in weights.items()):
            continue
        rest = linear([(atom, w // scale) for atom, w in weights.items() if atom.data[0] != LANE])
        spread = number - (pivot + rest) * scale
        if scale < 0:
            scale, spread, below, above = -scale, -spread, -above, -below
        last, first = (below - spread.high) // scale, -((spread.low - above) // scale)
        if last < (pivot + rest).high and first > (pivot + rest).low:
            found[rest].append((last, first))
    return found


def _conditions(body: Sequence[Statement]) -> Iterator[tuple[Int, int, int]]:
    """Yield the numbers on which an expression bends, each with the interval where it does."""
    for node in walk(_roots(body)):
        if node.op == "negative":
            yield node.args[0], -1, 0
        elif node.op == "zero":
            yield node.args[0], -1, 1
        elif node.op in ("min", "max"):
            yield node.args[0] - node.args[1], 0, 0
        elif node.op in ("div", "mod") and isinstance(node, Int):
            number, divisor = node.args[0], node.data
            wraps = range(number.low // divisor + 1, number.high // divisor + 1)
            if len(wraps[: _MOST_WRAPS + 1]) <= _MOST_WRAPS:
                yield from ((number, wrap * divisor - 1, wrap * divisor) for wrap in wraps)


def _roots(body: Sequence[Statement]) -> Iterator[Expr]:
    for statement in body:
        if isinstance(statement, Stores):
            for write, guard in statement.writes:
                yield from (write.position, write.value, guard)
        elif isinstance(statement, Peak):
            yield from (statement.value, statement.guard)
