"""Adds up a line across the threads that load it, for a load callback that needs the sum.

Each point leaves the sum of its own terms on chip. After a barrier it adds up those of its whole
line, in the same order as every other point, while its values wait in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from fusefft.algorithms.elementwise import Invoke, line_sums_of
from fusefft.algorithms.stages import Step
from fusefft.codegen.chain import pull, with_parts
from fusefft.codegen.gpu.storage import TileStorage
from fusefft.codegen.gpu.twiddles import PowerEnvironment
from fusefft.ir.callback import Callback
from fusefft.ir.integer import as_int
from fusefft.ir.memory import Write
from fusefft.ir.node import Expr, rewrite, walk
from fusefft.ir.pair import Complex
from fusefft.ir.sums import is_line_sum, pairwise
from fusefft.model.layout import WIDEST_ACCESS
from fusefft.model.operations import Element, Index, Reader, Shape
from fusefft.model.passes import Pass

_SUM = "sum"
_EPOCH = -1


class LineSums:
    """Holds the partial sums of a tile's first step.

    Args:
        domain: The step's points in the tile, fastest first.
        start: The scalars of on-chip memory that lie before them.
    """

    def __init__(self, pass_: Pass, step: Step, domain: Shape, start: int) -> None:
        self._step, self._sums = step, line_sums_of(step.loading)
        self._env = PowerEnvironment(pass_.precision, pass_.parameters)
        self._storage = TileStorage(
            {**domain, _SUM: len(self._sums)}, False, pass_.precision, start
        )
        self._storage.pad(0)
        self.end = -(-self._storage.nbytes // WIDEST_ACCESS) * WIDEST_ACCESS // pass_.precision.size

    def partial_sums(self, at: Index, read: Reader) -> list[Write]:
        """Add up one point's terms, even those of elements that turn out not to need the sum."""
        writes = []
        for number, each in enumerate(self._sums):
            only = Callback(each, None)
            loading = [
                replace(op, callback=only) if isinstance(op, Invoke) else op
                for op in self._step.loading
            ]
            values = [pull(loading, read, index, self._env) for index in self._step.inputs(at)]
            nodes = walk(part for value in values for part in (value.real, value.imag))
            terms = [node.args[1] for node in nodes if is_line_sum(node)]
            writes += self._storage.write({**at, _SUM: as_int(number)}, Complex(pairwise(terms)))
        return writes

    def with_totals(self, at: Index, elements: Sequence[Element]) -> list[Element]:
        """Put the sums of all the line's points in the place of the line sums."""
        shape, totals = self._step.summed_points, {}
        points = product(*(map(as_int, range(extent)) for extent in shape.values()))
        places = [{**at, **dict(zip(shape, point, strict=True))} for point in points]
        for number, each in enumerate(self._sums):
            parts = (self._storage.read({**p, _SUM: as_int(number)}, _EPOCH).real for p in places)
            totals[each.data] = pairwise(list(parts))

        def rule(node: Expr, _: Any) -> Expr | None:
            return totals[node.data] if is_line_sum(node) else None

        roots = [part for e in elements for part in (e.value.real, e.value.imag)]
        return with_parts(elements, rewrite(roots, rule))
