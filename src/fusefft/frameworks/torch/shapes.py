"""Finds how the shapes of a fused function's results follow sizes that PyTorch keeps symbolic.

A function is only ever traced on plain sizes. So it is traced at sizes near the example's, to fit
each extent as a sum of terms ``step * ((size - start) // period)``, and then at distant ones, to
test the fit. A size that does not fit is made static. The operator checks the shapes at each run.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from torch import SymInt

_LONGEST_PERIOD = 4096

_TRACE_ERRORS = (ValueError, TypeError, IndexError, RuntimeError)


def hint(size: Any) -> int:
    """Give the example's value of a size, without making it static."""
    return int(size.node.hint or size) if isinstance(size, SymInt) else int(size)


def symbolic_extents(
    extents_at: Callable[[tuple[int, ...]], Sequence[int]], sizes: Sequence[Any]
) -> list[Any]:
    """Express the extents in the `sizes`, from their values at any plain ones."""
    names = [str(size) for size in sizes]
    symbols = {name: n for name, n in zip(names, sizes, strict=True) if isinstance(n, SymInt)}

    @cache
    def probe(*changes: tuple[str, int]) -> Sequence[int]:
        changed = dict(changes)
        return extents_at(tuple(changed.get(k, hint(n)) for k, n in zip(names, sizes, strict=True)))

    terms: dict[str, list[tuple[int, int, int]]] = {}
    for name, symbol in symbols.items():
        with suppress(*_TRACE_ERRORS):
            terms[name] = [
                _term(lambda size, name=name, n=n: probe((name, size))[n], hint(symbol))  # type: ignore[misc]
                for n in range(len(probe()))
            ]

    def fitted(values: Mapping[str, Any]) -> list[Any]:
        extents = list(probe())
        for name, value in values.items():
            for n, (step, start, period) in enumerate(terms[name]):
                extents[n] += step * ((value - start) // period) if step else 0
        return extents

    def fits(names: Sequence[str]) -> bool:
        for factor, shift in ((0, 2), (0.5, 2), (3, 1), (17, 6)):
            values = {name: int(hint(symbols[name]) * factor) + shift for name in names}
            with suppress(*_TRACE_ERRORS):  # the function itself refuses these sizes
                if list(probe(*values.items())) != fitted(values):
                    return False
        return True

    free: list[str] = []
    for name, symbol in symbols.items():
        if name in terms and fits([name]) and fits([*free, name]):
            free.append(name)
        else:
            int(symbol)  # PyTorch guards on this value from now on
    return fitted({name: symbols[name] for name in free})


def _term(extent: Callable[[int], int], example: int) -> tuple[int, int, int]:
    """Fit a staircase that is zero at the example, from its next two steps."""

    def next_step(size: int) -> int:
        later = range(size + 1, size + _LONGEST_PERIOD + 1)
        is_next = extent(size + 1) != extent(size)
        return later.start + (
            not is_next and bisect_left(later, True, key=lambda n: extent(n) != extent(size))
        )

    if extent(example + _LONGEST_PERIOD) == extent(example):
        return 0, 0, 1
    first = next_step(example)
    period = next_step(first) - first
    return extent(first) - extent(example), first - period, period
