"""Defines the sums that an expression may hold. No term of one holds another.

A `total` is computed in a loop, as an element of a matrix product is. It has a counter, and then
the terms that each turn adds. A `line_sum` [its name] has a position and a term, and adds the term
up over all positions of a transform's line. The threads that load the line compute it together.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

from fusefft.ir.integer import Int, as_int, int_variable
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.real import Real, operation, promoted


def turn_counter(turns: int) -> Int:
    return int_variable(f"turn_of_{turns}", 0, turns - 1)


def total(counter: Int, terms: Sequence[Real]) -> Real:
    """Add up the terms for each value of the counter."""
    terms = promoted(*terms)
    return terms[0].make("total", (counter, *terms))


def is_total(node: Expr) -> bool:
    return node.op == "total"


def line_sum(position: Int, term: Real, name: int = 0) -> Real:
    return term.make("line_sum", (position, term), name)


def is_line_sum(node: Expr) -> bool:
    return node.op == "line_sum"


def line_sums_in(roots: Iterable[Expr]) -> list[Real]:
    return [node for node in walk(roots) if is_line_sum(node) and isinstance(node, Real)]


def has_total(roots: Iterable[Expr]) -> bool:
    return any(map(is_total, walk(roots)))


def added(terms: Iterable[Real]) -> Real:
    return reduce(lambda so_far, term: operation("add", so_far, term), terms)


def pairwise(terms: Sequence[Real]) -> Real:
    half = len(terms) // 2
    return operation("add", pairwise(terms[:half]), pairwise(terms[half:])) if half else terms[0]


def written_out(node: Expr, args: tuple[Any, ...]) -> Expr | None:
    """Replace a total by its additions. It is a rule for `rewrite`."""
    if not is_total(node):
        return None
    counter, *terms = args

    def at(turn: int) -> list[Real]:
        return rewrite(terms, lambda x, _: as_int(turn) if x is counter else None)

    return added(term for turn in range(counter.high + 1) for term in at(turn))


class SumLoop(NamedTuple):
    """Holds the sums that share a counter: each one's variable, with the terms of a turn."""

    counter: Int
    terms: dict[Real, Sequence[Real]]


def take_loops(roots: Sequence[Expr], name: str) -> tuple[list[SumLoop], list[Any]]:
    """Replace the totals by variables, whose names begin with `name`, and list their loops."""
    loops: dict[Int, SumLoop] = {}
    numbers = count()

    def rule(node: Expr, args: tuple[Any, ...]) -> Expr | None:
        if not is_total(node):
            return None
        variable = args[1].make("var", data=f"{name}_{next(numbers)}")
        loops.setdefault(args[0], SumLoop(args[0], {})).terms[variable] = args[1:]
        return variable  # type: ignore[no-any-return]

    rest = rewrite(roots, rule)
    return list(loops.values()), rest
