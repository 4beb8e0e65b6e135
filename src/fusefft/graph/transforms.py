"""Turns the arguments of a transform or filter into nodes, tracing its callbacks on the way."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fusefft.graph.convolution import convolution_of
from fusefft.graph.dtypes import DType, check_storable, precision_of
from fusefft.graph.geometry import Request, Shape, geometry_of, spectrum_shape
from fusefft.graph.keywords import Keywords
from fusefft.graph.nodes import Node, Number, Transform, make_node
from fusefft.ir.callback import ELEMENT, Callback
from fusefft.ir.real import ZERO
from fusefft.ir.scalar import Scalar
from fusefft.ir.traced import Traced
from fusefft.ir.tracing import INDEX, ParameterType, Tracer
from fusefft.model.problem import Overflow

_MOST_TRACERS = 128

_tracers: dict[Hashable, Tracer] = {}


class Parameter(NamedTuple):
    """A value in `params`."""

    node: Node
    is_table: bool = False

    @property
    def type(self) -> ParameterType:
        if isinstance(self.node.operation, Number):
            return ParameterType(*self.node.dtype, is_numpy=self.node.operation.is_numpy)
        return ParameterType(*self.node.dtype, self.node.shape, self.is_table)


def transform_node(
    request: Request,
    inputs: Sequence[Node],
    keywords: Keywords,
    parameters: Mapping[str, Parameter],
    scale: Node | None = None,
    usual_scalar: Callable[[Scalar], Scalar] = lambda precision: precision,
    fingerprints: Hashable = None,
) -> Node:
    """Make the node for a call.

    Args:
        inputs: The array, or the two operands of a convolution.
        scale: The Number that the user gave as `scale`.
        usual_scalar: What the inputs' library stores a result of some precision as.
        fingerprints: What stands for the callbacks and all that they capture. Without it they are
            run anew; with it, only when more than extents has changed.
    """
    precisions = [precision_of(x.dtype) for x in inputs]
    precision = keywords.precision or max(precisions, key=lambda scalar: scalar.size)
    types = {name: parameter.type for name, parameter in parameters.items()}
    key: tuple[Hashable, ...] = request, fingerprints, *((x.dtype, len(x.shape)) for x in inputs)
    key += tuple(map(_without_extents, types.values()))
    known = _tracers.get(key) if fingerprints else None
    tracer = known.again(types) if known else Tracer(types, precision)

    def trace(role: str, shape: Shape, is_complex: bool) -> Callback | None:
        function = keywords.callbacks.get(role)
        return None if function is None else _trace(tracer, role, function, shape, is_complex)

    x, is_complex = inputs[0], any(x.dtype.is_complex for x in inputs)
    if load := trace("load", x.shape, is_complex):
        is_complex = load.imag is not None
    convolution = None
    if request.function == "fftconvolve":
        convolution = convolution_of(request, (x.shape, inputs[1].shape), is_complex, precision)
        geometry = convolution.last
    else:
        geometry = geometry_of(request, x.shape, is_complex, keywords.center)
    spectral = trace("spectral", spectrum_shape(geometry), True)
    store = trace("store", geometry.shape, geometry.is_complex)
    if spare := parameters.keys() - {binding.name for binding in tracer.bindings}:
        left_out = _defaulted(keywords.callbacks.values()) - parameters.keys()
        check_spelling(spare, left_out, "its default")
    by_slot = {b.slot: _as_bound(parameters[b.name].node, b.type) for b in tracer.bindings}
    if fingerprints and not known:
        if len(_tracers) >= _MOST_TRACERS:
            _tracers.clear()
        _tracers[key] = tracer

    if convolution and 0 not in geometry.shape:
        x, spectrum = convolution.operands(inputs, precision)
        if convolution.is_blocked:
            x = convolution.filtered_blocks(x, spectrum)
        else:
            by_slot[tracer.slot_count] = spectrum
            product = convolution.product(tracer.slot_count)
            load, spectral = (None, product) if geometry.axes else (product, None)

    gives_complex = geometry.is_complex if store is None else store.imag is not None
    scalar = keywords.precision or usual_scalar(precision)
    stored = keywords.out_dtype or DType(scalar, gives_complex)
    check_storable(stored, gives_complex)
    if stored.is_complex and not gives_complex:
        store = Callback(ELEMENT.real if store is None else store.real, ZERO)
    is_double = precision is Scalar.FLOAT64 or (store is not None and store.needs_double)
    can_overflow = stored.scalar.is_narrow or (stored.scalar is Scalar.FLOAT32 and is_double)
    operation = Transform(
        geometry,
        precision,
        load,
        spectral,
        store,
        slots=tuple(by_slot),
        has_scale=scale is not None,
        overflow=keywords.overflow if can_overflow else Overflow.IGNORE,
        single_slots=tuple(binding.slot for binding in tracer.bindings if binding.is_single),
    )
    args = x, *by_slot.values(), *([] if scale is None else [scale])
    return make_node(operation, args, geometry.shape, stored)


def check_spelling(spare: Collection[str], left_out: Collection[str], fallback: str) -> None:
    """Refuse a spare name in `params` if it may be a misspelling of one that was left out.

    Otherwise it is ignored, so that one mapping can serve several calls.
    """
    if spare and left_out:
        raise ValueError(
            f"no callback takes the parameter {min(map(repr, spare))}, while {min(left_out)!r} "
            f"would keep {fallback}; correct the name or leave it out of params"
        )


def _without_extents(kind: ParameterType) -> Hashable:
    """A callback sees only along which axes a parameter varies, unless that is a Table."""
    is_plain = kind.shape is not None and not kind.is_table
    return (*kind[:2], *(n > 1 for n in kind.shape or ()), "array") if is_plain else kind


def _trace(tracer: Tracer, role: str, function: Any, shape: Shape, is_complex: bool) -> Callback:
    try:
        return tracer.trace(role, function, shape, is_complex)
    except TypeError as error:
        # Other libraries raise a plain TypeError, which names the type that they were given.
        if Traced.__name__ not in str(error):
            raise
        raise TypeError(
            f"{role} must be written with operators and NumPy's functions, whatever the "
            f"array's library; it gave an element to something else: {error}"
        ) from error


def _as_bound(node: Node, kind: ParameterType) -> Node:
    """Give a Number the type that the callbacks need of it: a real may do for an integer."""
    if not isinstance(node.operation, Number):
        return node
    return make_node(node.operation, (), (), DType(kind.scalar, kind.is_complex))


def _defaulted(callbacks: Iterable[Any]) -> set[str]:
    """Collect the arguments with defaults of the callbacks that are written in Python."""
    return {
        argument.name
        for callback in callbacks
        if inspect.isfunction(callback) or inspect.ismethod(callback)
        for argument in list(inspect.signature(callback).parameters.values())[1:]
        if argument.default is not argument.empty and argument.name != INDEX
    }
