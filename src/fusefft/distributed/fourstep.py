"""Transforms one long axis over many sites, as two short ones.

With n = rows * columns and w(n) = exp(-2 pi i / n),

    X[a + rows b] = sum_j w(columns)^(b j) w(n)^(a j) sum_m w(rows)^(a m) x[m columns + j].

One exchange makes the columns whole, a second the rows, and a third restores the natural order.
Those also pad, crop, centre and mirror, as they only have to number the elements otherwise.

Real data needs only the rows up to the middle, and a real result only such columns.
"""

from __future__ import annotations

from dataclasses import replace

from fusefft.algorithms.factors import divisors
from fusefft.algorithms.roots import Roots
from fusefft.distributed.boxes import Site, replaced
from fusefft.distributed.grids import slabs
from fusefft.distributed.stage import Exchange, Stage
from fusefft.distributed.views import DigitNumbering, MirrorNumbering, Window
from fusefft.ir.callback import ELEMENT, Callback, coordinate, parameter_real
from fusefft.ir.integer import Int
from fusefft.ir.pair import Complex
from fusefft.ir.real import select_real
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem


def factors(length: int) -> tuple[int, int]:
    """Return the rows and the columns, as near each other as can be."""
    rows = max(divisor for divisor in divisors(length) if divisor * divisor <= length)
    return rows, length // rows


def stages(problem: Problem, sites: tuple[Site, ...]) -> tuple[list[Stage], Exchange]:
    """Return the two stages of a transform along one axis, and the exchange that follows."""
    (axis,), (length,), kind = problem.axes, problem.lengths, problem.kind
    rows, columns = factors(length)
    kept_rows = rows // 2 + 1 if kind is Kind.REAL else rows
    kept_columns = columns // 2 + 1 if kind is Kind.HERMITIAN else columns

    def layout(*extents: int, is_complex: bool = True) -> Layout:
        shape = replaced(problem.source.shape, axis, *extents)
        return Layout.contiguous(shape, problem.precision, is_complex)

    roots = RootTables(length, len(problem.parameters))
    twiddle = roots.root(coordinate(axis) * coordinate(axis + 1))
    twiddled = ELEMENT * (twiddle.conjugate() if problem.inverse else twiddle)
    down = replace(
        problem,
        kind=Kind.REAL if kind is Kind.REAL else Kind.COMPLEX,
        source=layout(rows, kept_columns, is_complex=problem.source.is_complex),
        target=layout(kept_rows, kept_columns),
        lengths=(rows,),
        center=False,
        load=_real_ends(axis, length, columns) if kind is Kind.HERMITIAN else None,
        store=Callback(twiddled.real, twiddled.imag),
    )
    across = replace(
        problem,
        kind=Kind.HERMITIAN if kind is Kind.HERMITIAN else Kind.COMPLEX,
        source=down.target,
        target=layout(kept_rows, columns, is_complex=problem.target.is_complex),
        axes=(axis + 1,),
        lengths=(columns,),
        center=False,
    )
    others = [other for other in range(len(down.source.shape)) if other not in (axis, axis + 1)]
    by_rows, by_columns = (axis, axis + 1, *others), (axis + 1, axis, *others)
    extent = problem.source.shape[axis]
    first_exchange = Exchange(
        by_rows,
        given=DigitNumbering(axis, columns, _source_windows(problem)),
        has_gaps=extent < (length // 2 + 1 if kind is Kind.HERMITIAN else length),
    )
    last_exchange = Exchange(
        by_columns,
        given=MirrorNumbering(axis, rows, columns) if kind is Kind.REAL else None,
        taken=DigitNumbering(axis, rows, _rotated(length, 0, problem.center), fine_first=True),
    )
    return [
        Stage(down, slabs(down.source.shape, axis + 1, sites), first_exchange, roots.tables),
        Stage(across, slabs(across.source.shape, axis, sites), Exchange(by_rows)),
    ], last_exchange


def _source_windows(problem: Problem) -> tuple[Window, ...]:
    (axis,), (length,) = problem.axes, problem.lengths
    if problem.kind is Kind.HERMITIAN:
        half, mirrored = length // 2 + 1, (length - 1) // 2
        return Window(0, half, 0), Window(half, mirrored, mirrored, -1, conjugated=True)
    first = problem.source.shape[axis] // 2 - length // 2 if problem.center else 0
    return _rotated(length, first, problem.center)


def _rotated(length: int, first: int, center: bool) -> tuple[Window, ...]:
    """Return windows on `length` elements from `first` on. If centred, the middle is first."""
    half = length // 2 if center else 0
    return Window(0, length - half, first + half), Window(length - half, half, first)


def _real_ends(axis: int, length: int, columns: int) -> Callback:
    """Return a load that zeroes the imaginary parts at zero and Nyquist frequency."""
    position = coordinate(axis) * columns + coordinate(axis + 1)
    is_end = position.equals(0) | (2 * position).equals(length)
    return Callback(ELEMENT.real, select_real(is_end, 0.0, ELEMENT.imag))


class RootTables:
    """Gives any root of one order as the product of the entries of two short tables."""

    def __init__(self, order: int, first_slot: int) -> None:
        self._base, self._slot = 1 << (order.bit_length() // 2), first_slot
        self.tables = {
            first_slot: Roots(order, -(-order // self._base), self._base),
            first_slot + 1: Roots(order, self._base),
        }

    def root(self, exponent: Int) -> Complex:
        """Return the root for an exponent from zero up to the order."""
        coarse, fine = (
            Complex(parameter_real(slot, [at]), parameter_real(slot, [at], imag=True))
            for slot, at in zip(self.tables, divmod(exponent, self._base), strict=True)
        )
        return coarse * fine
