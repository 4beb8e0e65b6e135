"""Turns a TransformSpec into a Problem, which can be planned with no arrays and no device."""

from __future__ import annotations

from fusefft.arrays.overlap import overlaps_itself, planes_of
from fusefft.checks.errors import WrongCallError
from fusefft.checks.kinds import TransformKind
from fusefft.checks.operands import BrickStorage, storages
from fusefft.checks.transform import TransformSpec
from fusefft.distributed import boxes
from fusefft.ir.scalar import Scalar
from fusefft.ir.tracing import ParameterType, Tracer
from fusefft.model import problem
from fusefft.model.layout import Layout, alignment_of
from fusefft.model.problem import Aliasing, Overflow, Problem

_KINDS = {
    TransformKind.FORWARD: problem.Kind.COMPLEX,
    TransformKind.INVERSE: problem.Kind.COMPLEX,
    TransformKind.REAL_FORWARD: problem.Kind.REAL,
    TransformKind.REAL_INVERSE: problem.Kind.HERMITIAN,
}


def _planes(storage: BrickStorage) -> tuple[int, ...]:
    return storage.starts if storage.planar else storage.starts[:1]


def _layout(storage: BrickStorage) -> Layout:
    return Layout(
        storage.shape,
        storage.strides,
        Scalar(storage.dtype.name),
        min(alignment_of(start * storage.dtype.itemsize) for start in _planes(storage)),
        imag_offset=1 if len(storage.starts) > len(_planes(storage)) else None,
        imag_strides=storage.strides if storage.planar else None,
    )


def check_layouts(transform: TransformSpec) -> None:
    """Refuse a layout that no library could take, so that it is not counted as a failure."""
    for output, side in ((False, transform.source), (True, transform.target)):
        if corners := tuple(boxes.Box(box.lower, box.upper) for box in side.boxes):
            distribution = boxes.Distribution(transform.shape(output), corners, (), ())
            try:
                boxes.check_tiling(distribution, "brick {}".format)
            except ValueError as error:
                raise WrongCallError(str(error)) from None
        if any(max(each.nbytes, *each.byte_strides) >> 63 for each in storages(transform, output)):
            raise WrongCallError("an array must span fewer than 2^63 bytes")
    for storage in storages(transform, output=True):
        if any(map(overlaps_itself, planes_of(_layout(storage)))):
            raise WrongCallError("the output's strides and distance make its elements overlap")


def problem_of(transform: TransformSpec) -> Problem:
    """Return the problem for one of rocFFT's four kinds, on one device."""
    (source,), (target,) = storages(transform, False), storages(transform, True)
    stored = Scalar(target.dtype.name)
    precision = Scalar.FLOAT32 if stored.is_narrow else stored
    aliasing = Aliasing.SAME_START if _planes(source) == _planes(target) else Aliasing.OTHER
    callbacks = {}
    parameters: tuple[Layout, ...] = ()
    if transform.callbacks:
        weights, functions = source.shape[-1:], transform.call()[1]
        tracer = Tracer({"weights": ParameterType(precision, shape=weights)}, precision)
        for role, side in (("load", source), ("store", target)):
            callbacks[role] = tracer.trace(role, functions[role], side.shape, len(side.starts) > 1)
        parameters = (Layout.contiguous(weights, precision, is_complex=False),)
    return Problem(
        _KINDS[transform.kind],
        _layout(source),
        _layout(target),
        precision,
        transform.axes,
        transform.lengths,
        transform.is_inverse,
        scaled=transform.scale != 1,
        load=callbacks.get("load"),
        store=callbacks.get("store"),
        parameters=parameters,
        aliasing=aliasing if transform.in_place else Aliasing.NONE,
        overflow=Overflow.RAISE if stored.is_narrow else Overflow.IGNORE,
    )
