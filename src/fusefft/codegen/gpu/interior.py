"""Gives a step a second form for the threads that are far from the ends of a long array.

Padding and cropping put a guard and a clamp on every access, which also keep it narrow. But a
thread's accesses lie at fixed offsets from one position, so a test or two settle them all.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from fusefft.codegen.gpu.stores import distinct
from fusefft.ir.boolean import FALSE, TRUE, Bool
from fusefft.ir.integer import LOWEST, Int, linear
from fusefft.ir.memory import Write
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.statements import (
    BLOCK,
    Evaluate,
    If,
    Prefetch,
    Statement,
    Store,
    flattened,
    guarded,
)
from fusefft.model.sizes import LARGEST_SIZE

_SHORTEST = 1024
"""The range of a position, below which too many subgroups would run both forms."""

_FEWEST_SPARED = 12
"""The tests that a thread must be spared, to be worth the longer compile."""


def with_interior(statements: Sequence[Statement]) -> list[Statement]:
    """Give a step's statements both forms, if no barrier or loop lies among its accesses."""
    start = next((n for n, s in enumerate(statements) if isinstance(s, Evaluate | If)), 0)
    before, body = statements[:start], statements[start:]
    if not all(isinstance(s, Evaluate | If | Store | Prefetch) for s in flattened(body)):
        return list(statements)
    roots = [root for each in flattened(body) for root in each.expressions()]
    tests = _Tests(roots)
    settled = dict(zip(roots, rewrite(roots, tests.settle), strict=True))
    if tests.count - len(tests.least) < _FEWEST_SPARED:
        return list(statements)
    holds = (base + least >= 0 for base, least in tests.least.items())
    is_inside: Bool = reduce(operator.and_, holds)
    return [*before, *guarded(is_inside, _rebuilt(body, settled.get)), *guarded(~is_inside, body)]


class _Tests:
    """Settles the comparisons of a position with a bound as they go in the middle of its range.

    Attributes:
        least: The outcomes hold where each of these integers plus its offset is not negative.
    """

    def __init__(self, roots: Sequence[Expr]) -> None:
        self.least, self.count = dict[Int, int](), 0
        self._moving, loaded = set[Expr](), set[Expr]()
        for node in walk(roots):
            if not self._moving.isdisjoint(node.args) or (
                node.op == "var" and node.data[0] == BLOCK
            ):
                self._moving.add(node)
            if not loaded.isdisjoint(node.args) or node.op == "load":
                loaded.add(node)
        self._moving -= loaded

    def settle(self, node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if node.op not in ("negative", "min", "max") or node not in self._moving:
            return None
        difference = args[0] if node.op == "negative" else args[0] - args[1]
        if (is_negative := _is_mostly_negative(difference)) is None:
            return None
        holding = -1 - difference if is_negative else difference
        base, self.count = holding.base, self.count + 1
        self.least[base] = min(holding.offset, self.least.get(base, holding.offset))
        if node.op == "negative":
            return TRUE if is_negative else FALSE
        chosen: Int = args[is_negative == (node.op == "max")]
        return chosen


def _is_mostly_negative(number: Int) -> bool | None:
    """Tell its sign where its position is half way, or give None if that has too short a range."""
    position = linear([(atom, n) for atom, n in number.terms if not _is_count(atom)])
    if number.low == LOWEST or position.high - position.low < _SHORTEST:
        return None
    sizes = sum(n * LARGEST_SIZE for atom, n in number.terms if _is_count(atom))
    middle = max(-LARGEST_SIZE // 2, min((position.low + position.high) // 2, LARGEST_SIZE // 2))
    return middle + sizes + number.offset < 0


def _is_count(atom: Int) -> bool:
    """Tell whether it is a size, or a count that the host works out from sizes."""
    return atom.op == "var" and atom.high == LARGEST_SIZE


def _rebuilt(body: Sequence[Statement], new: Callable[[Expr], Any]) -> list[Statement]:
    """Put new expressions into statements, and join the stores that no guard parts any longer."""
    result: list[Statement] = []
    for statement in body:
        match statement:
            case Evaluate(values):
                found: list[Statement] = [Evaluate(list(map(new, values)))]
            case Store(writes):
                found = [
                    Store([Write(buffer, new(at), new(value)) for buffer, at, value in writes])
                ]
            case If(condition, inner):
                found = guarded(new(condition), _rebuilt(inner, new))
            case _:
                found = [statement]
        result = reduce(_appended, found, result)
    return result


def _appended(body: list[Statement], statement: Statement) -> list[Statement]:
    match body[-1:], statement:
        case [Store(first)], Store(second):
            return [*body[:-1], Store(distinct([*first, *second]))]
        case [If(guard, first)], If(condition, second) if guard is condition:
            return [*body[:-1], If(guard, reduce(_appended, second, list(first)))]
    return [*body, statement]
