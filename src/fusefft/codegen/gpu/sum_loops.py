"""Generates the loops of a matrix product, whose threads are too few to hide their waits."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from fusefft.codegen.chain import without_sums
from fusefft.ir.integer import Int, as_int
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.real import ZERO
from fusefft.ir.statements import AddTo, Declare, Loop, Prefetch, Statement, guarded
from fusefft.model.limits import Limits
from fusefft.model.operations import Element
from fusefft.model.schedule import CACHE_LINE


def with_sum_loops(
    elements: Sequence[Element], name: str, limits: Limits
) -> tuple[list[Statement], list[Element]]:
    """Return the loops that compute the elements' sums, and the elements in terms of those."""
    loops, elements = without_sums(elements, name)
    statements: list[Statement] = []
    for counter, terms in loops:
        # Side by side, so that a read which several sums share is soon done with.
        turn = zip_longest(*([AddTo(total, each) for each in own] for total, own in terms.items()))
        body: list[Statement] = [each for additions in turn for each in additions if each]
        nodes = walk(term for own in terms.values() for term in own)
        loads = [node for node in nodes if node.op == "load"]
        if limits.prefetches:
            body[:0] = _prefetches(loads, counter)
        statements += [Declare(total, ZERO) for total in terms]
        statements.append(Loop(counter, as_int(0), as_int(counter.high + 1), as_int(1), body))
    return statements, elements


def _prefetches(loads: Sequence[Expr], counter: Int) -> list[Statement]:
    """Ask the cache for the next line of each row that the loop reads along."""
    by_turns: dict[int, dict[object, Statement]] = {}
    for load in loads:
        buffer, position = load.data[0], load.args[0]
        step = dict(position.terms).get(counter, 0) * buffer.scalar.size
        if 0 < step <= CACHE_LINE // 2 and (turns := CACHE_LINE // step) < counter.high:
            later = (counter + turns).at_most(counter.high)
            line = buffer, position.base, position.offset * buffer.scalar.size // step
            by_turns.setdefault(turns, {}).setdefault(
                line, Prefetch(buffer, _at(position, counter, later))
            )
    guards = ((counter % turns).equals(0) for turns in by_turns)
    return [
        s
        for guard, own in zip(guards, by_turns.values(), strict=True)
        for s in guarded(guard, [*own.values()])
    ]


def _at(position: Int, counter: Int, turn: Int) -> Int:
    found: Int = rewrite([position], lambda node, _: turn if node is counter else None)[0]
    return found
