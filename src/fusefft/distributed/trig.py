"""Computes a long real DCT or DST from a four-step DFT, with w(n) = exp(-2 pi i / n).

Let v be the even elements of x followed by the odd ones backwards.

    DCT-II    y[k] = 2 Re w(4n)^k DFT(v)[k]
    DCT-III   the same backwards: Re DFT(c[m] w(4n)^m x[m]) is y in the order of v; c = 1, 2, 2, ...
    DCT-IV    y[k] = 2 Re w(8n)^(2k+1) DFT(w(2n)^m v[m])[k], with the odd elements negated

A DST of these types negates the odd elements on the side of v, and reverses the other side. Type I
is the DFT of the even or odd extension. The exchanges at both ends do all the reordering.
"""

from __future__ import annotations

import math
from dataclasses import replace

from fusefft.distributed import fourstep
from fusefft.distributed.boxes import Site
from fusefft.distributed.stage import Exchange, Stage
from fusefft.distributed.views import DigitNumbering, MirrorNumbering, Window
from fusefft.ir.boolean import FALSE, Bool
from fusefft.ir.callback import ELEMENT, Callback, coordinate
from fusefft.ir.integer import Int
from fusefft.ir.pair import Complex
from fusefft.ir.real import ZERO, Real, select_real
from fusefft.model.layout import Layout
from fusefft.model.problem import Kind, Problem

Windows = tuple[Window, ...]


def period(problem: Problem, length: int) -> int:
    """Return the length of the DFT behind a transform of any kind."""
    if problem.trig_type != 1:
        return length
    return 2 * (length - 1 if problem.kind is Kind.COSINE else length + 1)


def stages(problem: Problem, sites: tuple[Site, ...]) -> tuple[list[Stage], Exchange]:
    """Return the two stages of a DCT or DST, and the exchange that must follow them."""
    (axis,), (length,), precision = problem.axes, problem.lengths, problem.precision
    size = period(problem, length)
    spectrum = Layout.contiguous(problem.target.shape, precision, is_complex=True)
    kind = Kind.REAL if problem.trig_type == 1 else Kind.COMPLEX
    dft = replace(problem, kind=kind, target=spectrum, lengths=(size,))
    dft = replace(dft, trig_type=0, orthogonalize=False)
    (down, across), last_exchange = fourstep.stages(dft, sites)
    rows, columns = fourstep.factors(size)
    first, second = coordinate(axis), coordinate(axis + 1)
    before = fourstep.RootTables(8 * length, len(problem.parameters) + len(down.tables))
    after = fourstep.RootTables(8 * length, len(problem.parameters))
    loaded = _loaded(problem, first * columns + second, before)
    stored = _stored(problem, first + rows * second, after)
    given, taken = _windows(problem)
    has_gaps = problem.source.shape[axis] < length or size > 2 * length
    load = Callback(loaded.real, None if loaded.imag is ZERO else loaded.imag)
    assert down.exchange is not None
    down = Stage(
        replace(down.problem, load=load),
        down.distribution,
        replace(down.exchange, given=DigitNumbering(axis, columns, given), has_gaps=has_gaps),
        {**down.tables, **before.tables},
    )
    reals = Layout.contiguous(across.problem.target.shape, precision, is_complex=False)
    real_part = replace(across.problem, target=reals, store=Callback(stored, None))
    across = replace(across, problem=real_part, tables=after.tables)
    if kind is Kind.REAL:
        mirror = MirrorNumbering(axis, rows, columns, problem.kind is Kind.SINE)
        last_exchange = replace(last_exchange, given=mirror)
    numbering = DigitNumbering(axis, rows, taken, fine_first=True)
    return [down, across], replace(last_exchange, taken=numbering)


def _windows(problem: Problem) -> tuple[Windows, Windows]:
    """Return where the input's elements lie before the DFT, and the output's after it."""
    (n,), is_sine, trig_type = problem.lengths, problem.kind is Kind.SINE, problem.trig_type
    if trig_type == 1 and is_sine:
        return (Window(1, n, 0), Window(n + 2, n, n - 1, -1, negated=True)), (Window(1, n, 0),)
    if trig_type == 1:
        return (Window(0, n, 0), Window(n, n - 2, n - 2, -1)), (Window(0, n, 0),)
    odd = n // 2
    backwards = Window(n - odd, odd, 2 * odd - 1, -2, negated=is_sine != (trig_type == 4))
    folded = Window(0, n - odd, 0, 2), backwards
    plain = (Window(0, n, n - 1, -1) if is_sine else Window(0, n, 0),)
    return (plain, folded) if trig_type == 3 else (folded, plain)


def _is_end(problem: Problem, position: Int) -> Bool:
    """Return whether `orthogonalize` gives the element a weight."""
    if not problem.orthogonalize:
        return FALSE
    is_last = position.equals(problem.lengths[0] - 1) if problem.trig_type == 1 else FALSE
    return position.equals(0) | is_last


def _loaded(problem: Problem, m: Int, roots: fourstep.RootTables) -> Complex:
    weight = select_real(_is_end(problem, m), math.sqrt(2), 1.0)
    match problem.trig_type:
        case 1:
            return Complex(ELEMENT.real * weight)
        case 3:
            return roots.root(2 * m) * (ELEMENT.real * select_real(m.equals(0), weight, 2.0))
        case 4:
            return roots.root(4 * m) * ELEMENT.real
    return Complex(ELEMENT.real)


def _stored(problem: Problem, k: Int, roots: fourstep.RootTables) -> Real:
    weight = select_real(_is_end(problem, k), math.sqrt(0.5), 1.0)
    match problem.trig_type:
        case 1:
            return -ELEMENT.imag if problem.kind is Kind.SINE else ELEMENT.real * weight
        case 2:
            return (ELEMENT * roots.root(2 * k)).real * weight * 2.0
        case 4:
            return (ELEMENT * roots.root(2 * k + 1)).real * 2.0
    return ELEMENT.real
