"""Runs operations on expressions: backwards from an anchor's loads, forwards from its stores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusefft.ir.boolean import FALSE
from fusefft.ir.pair import Complex
from fusefft.ir.real import Real
from fusefft.ir.sums import SumLoop, take_loops
from fusefft.model.operations import (
    Element,
    Environment,
    Gather,
    Index,
    Map,
    Operation,
    Reader,
    Scatter,
)


def pull(operations: Sequence[Operation], read: Reader, index: Index, env: Environment) -> Complex:
    """Return the element at `index` after Maps and Gathers, of the signal that `read` gives."""
    if not operations:
        return read(index)
    *earlier, last = operations
    if isinstance(last, Map):
        return last.apply(pull(earlier, read, index, env), index, env)
    assert isinstance(last, Gather)
    return last.pull(lambda at: pull(earlier, read, at, env), index, env)


def push(
    operations: Sequence[Operation], elements: Iterable[Element], env: Environment
) -> list[Element]:
    """Return what becomes of `elements` after Maps and Scatters, less those sure to be dropped."""
    elements = list(elements)
    for operation in operations:
        if isinstance(operation, Map):
            elements = [
                Element(at, operation.apply(value, at, env.where(guard)), guard)
                for at, value, guard in elements
            ]
            continue
        assert isinstance(operation, Scatter)
        elements = [
            new._replace(guard=old.guard & new.guard)
            for old in elements
            for new in operation.push(old.value, old.at, env)
            if new.guard is not FALSE
        ]
    return elements


def without_sums(elements: Sequence[Element], name: str) -> tuple[list[SumLoop], list[Element]]:
    """Return the loops that the elements' values need, and the elements in terms of their sums."""
    loops, parts = take_loops([p for e in elements for p in (e.value.real, e.value.imag)], name)
    return loops, with_parts(elements, parts)


def with_parts(elements: Sequence[Element], parts: Sequence[Real]) -> list[Element]:
    """Give the elements new values, whose real and imaginary parts alternate."""
    values = map(Complex, parts[::2], parts[1::2])
    return [e._replace(value=value) for e, value in zip(elements, values, strict=True)]
