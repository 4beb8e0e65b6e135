"""The conjugate transpose of a plain transform.

It is the transform in the other direction with the same factor, but for the end points. The
interior of a half spectrum, and of a cosine or sine series that is not orthogonalised, counts twice
and the ends once. The adjoint of padding is cropping, and the reverse.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusefft.graph.dtypes import DType
from fusefft.graph.geometry import Geometry, Shape, half_spectrum, resized
from fusefft.graph.indexing import positions
from fusefft.graph.nodes import Node, Transform
from fusefft.graph.operations import elementwise, literal, plain_transform, truths
from fusefft.graph.scatter import scattered
from fusefft.ir.boolean import FALSE
from fusefft.model.problem import Kind

_Ends = Sequence[tuple[int, Sequence[int]]]
"""For some axes, the positions that count once where the others count twice."""

_OPPOSITE = {Kind.REAL: (Kind.HERMITIAN, 0.5), Kind.HERMITIAN: (Kind.REAL, 2.0)}


def adjoint_of(transform: Transform, y: Node, source: Shape) -> Node:
    """Apply a transform's adjoint to an array like its result, giving one of the shape `source`."""
    geometry = transform.geometry
    kind, weight = _OPPOSITE.get(geometry.kind, (geometry.kind, 1.0))
    extents = half_spectrum(geometry.lengths) if kind is Kind.REAL else geometry.lengths
    adjoint = geometry._replace(
        kind=kind,
        shape=resized(y.shape, geometry.axes, extents),
        is_complex=y.dtype.is_complex if geometry.trig_type else kind is not Kind.HERMITIAN,
        factor=geometry.factor * weight,
        inverse=not (geometry.inverse or geometry.trig_type),
        trig_type={2: 3, 3: 2}.get(geometry.trig_type, geometry.trig_type),
    )
    doubled, halved = _ends(adjoint)
    x = plain_transform(_weighted(y, doubled, 2.0), adjoint, transform.precision)
    index = positions(x.shape)
    for axis in geometry.axes if geometry.center else ():
        index[axis] += source[axis] // 2 - x.shape[axis] // 2
    return scattered(_weighted(x, halved, 0.5), index, source)


def _ends(adjoint: Geometry) -> tuple[_Ends, _Ends]:
    """Find those to double before the transform, and to halve after it, to make it an adjoint."""
    kind, trig_type = adjoint.kind, adjoint.trig_type
    sides = list(zip(adjoint.axes, adjoint.lengths, strict=True))
    ends: _Ends
    if kind in (Kind.REAL, Kind.HERMITIAN):
        ends = [(axis, (0,) if n % 2 else (0, n // 2)) for axis, n in sides[-1:]]
        return ((), ends) if kind is Kind.REAL else (ends, ())
    if adjoint.orthogonalize:
        return (), ()
    if trig_type in (2, 3):
        ends = [(axis, (0 if kind is Kind.COSINE else n - 1,)) for axis, n in sides]
        return ((), ends) if trig_type == 2 else (ends, ())
    ends = [(axis, (0, n - 1)) for axis, n in sides if (kind, trig_type) == (Kind.COSINE, 1)]
    return ends, ends


def _weighted(x: Node, ends: _Ends, weight: float) -> Node:
    real = DType(x.dtype.scalar, False)
    for axis, places in ends:
        is_end = FALSE
        for place in places:
            is_end |= positions(x.shape)[axis].equals(place)
        choice = truths(is_end, x.shape), literal(weight, real), literal(1, real)
        x = elementwise("multiply", [x, elementwise("where", choice, real)], x.dtype)
    return x
