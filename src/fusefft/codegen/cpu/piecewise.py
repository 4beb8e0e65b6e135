"""Turns piecewise addresses into straight ones.

Padding, mirroring and rotation make an index a clamp, a minimum or a remainder. Lanes that lie on
one piece need none of that. So a loop's body is built again for each piece, on a variable whose
bounds fold the conditions away, and the general body is left with the vectors that straddle two.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from fusefft.codegen.cpu.transfers import Sweep
from fusefft.ir.boolean import FALSE, TRUE
from fusefft.ir.integer import LOWEST, Int, as_int, linear, select_int
from fusefft.ir.loops import LANE, Cases, CountedLoop, Let, Peak, Statement, Stores, lane, variable
from fusefft.ir.memory import Write
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.model.sizes import is_size

Build = Callable[[Int], list[Statement]]
Interval = tuple[int, int]
"""A condition is settled up to the first number, and again from the second."""

_MOST_CASES = 6
_MOST_WRAPS = 2
_WRAP_SHARE = 4  # at most one vector in so many may straddle a multiple of a divisor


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
        return _away_from_ends(general)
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
            cases.append((piece, [inner] if (inner := _away_from_ends(body)) else body))
    return Cases(value, cases, general) if cases else None


def _away_from_ends(body: list[Statement]) -> Cases | None:
    """Specialise a body for the vectors that reach no bound that is a size, and do not wrap."""
    excesses: dict[Int, int] = {}  # each of these, plus its number, must be negative

    def require_negative(excess: Int) -> None:
        excess += _of_lanes(excess).high - _of_lanes(excess)
        excesses[excess.base] = max(excess.offset, excesses.get(excess.base, LOWEST))

    def settled(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if _seldom_wraps(node, args):
            own = _of_lanes(args[0])
            quotient, remainder = divmod(args[0] - own, node.data)
            require_negative(remainder + own - node.data)
            whole: Int = quotient if node.op == "div" else remainder + own
            return whole
        if node.op not in ("negative", "min", "max"):
            return None
        number: Int = args[0] if node.op == "negative" else args[0] - args[1]
        signs = {weight < 0 for atom, weight in number.terms if is_size(atom)}
        if len(signs) != 1 or any(atom.op != "var" for atom, _ in number.terms):
            return None
        is_below = signs.pop()
        require_negative(number if is_below else -number - 1)
        if node.op == "negative":
            return TRUE if is_below else FALSE
        chosen: Expr = args[is_below == (node.op == "max")]
        return chosen

    if not any(is_size(node) or _seldom_wraps(node, node.args) for node in walk(_roots(body))):
        return None
    new = dict(zip(_roots(body), rewrite(_roots(body), settled), strict=True))
    straight: list[Statement] = []
    for each in body:
        if isinstance(each, Stores):
            writes = [
                (Write(w.buffer, new[w.position], new[w.value]), new[g]) for w, g in each.writes
            ]
            each = Stores(writes)
        elif isinstance(each, Peak):
            each = Peak(each.buffer, new[each.value], new[each.guard])
        straight.append(each)
    if not excesses:
        return None
    worst = reduce(Int.at_least, [base + offset for base, offset in excesses.items()])
    return Cases(worst, [(variable("excess", LOWEST // 2, -1), straight)], body)


def _is_lane(node: Expr) -> bool:
    return node.op == "var" and node.data[0] == LANE


def _of_lanes(number: Int) -> Int:
    return linear([(atom, weight) for atom, weight in number.terms if _is_lane(atom)])


def _seldom_wraps(node: Expr, args: tuple[Any, ...]) -> bool:
    """Return whether a node divides a position by much more than the lanes reach."""
    if node.op not in ("div", "mod") or not isinstance(node, Int):
        return False
    own = _of_lanes(args[0])
    is_shared = all(isinstance(a, Int) and not _is_lane(a) for a in walk([args[0] - own]))
    return own.low == 0 < own.high <= node.data // _WRAP_SHARE and is_shared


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
        if not scale or any(map(is_size, weights)):
            continue
        if any(atom.op != "var" or w % scale for atom, w in weights.items()):
            continue
        rest = linear([(atom, w // scale) for atom, w in weights.items() if not _is_lane(atom)])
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
