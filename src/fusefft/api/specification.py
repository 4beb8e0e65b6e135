"""What a call computes, from shapes and types alone: its geometry and its traced callbacks."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from fusefft.api.convolution import Convolution, product_with_spectrum, settle_convolution
from fusefft.api.options import Settings, check_scale
from fusefft.api.parameters import Parameter, check_spelling
from fusefft.graph.dtypes import DType, precision_of
from fusefft.graph.geometry import Geometry, Request, Shape, geometry_of, spectrum_shape
from fusefft.ir.callback import Callback
from fusefft.ir.scalar import Scalar
from fusefft.ir.traced import Traced
from fusefft.ir.tracing import INDEX, Binding, ParameterType, Tracer

Input = tuple[Shape, DType]

ROLES = ("load", "spectral", "store")


class Specification(NamedTuple):
    """It holds no array and no function of the user's, and says nothing of memory or devices.

    Attributes:
        is_complex: Whether the result is, after any `store`.
        slot_count: The slots that `bindings` take. A convolution's spectrum has the next one.
    """

    geometry: Geometry
    precision: Scalar
    is_complex: bool
    load: Callback | None = None
    spectral: Callback | None = None
    store: Callback | None = None
    bindings: tuple[Binding, ...] = ()
    slot_count: int = 0
    convolution: Convolution | None = None

    @property
    def signal(self) -> int:
        """Which input is transformed and stored. A convolution's other one becomes a spectrum."""
        return self.convolution.signal if self.convolution else 0


def specify(
    request: Request,
    inputs: tuple[Input, ...],
    settings: Settings,
    scale: float,
    options: Mapping[str, Any],
    parameters: Mapping[str, Parameter],
) -> Specification:
    """The callbacks among the `options` are run anew, as what they capture may change."""
    callbacks = {role: options[role] for role in ROLES if options.get(role) is not None}
    if callbacks:
        types = {name: parameter.type for name, parameter in parameters.items()}
        specification = _specify(request, inputs, settings.center, callbacks, types)
    else:
        specification = _specify_plain(request, inputs, settings.center)
    if settings.scaled:
        check_scale(scale * specification.geometry.factor, specification.precision)
    return specification


@lru_cache(maxsize=256)
def _specify_plain(request: Request, inputs: tuple[Input, ...], center: bool) -> Specification:
    return _specify(request, inputs, center, {}, {})


def _specify(
    request: Request,
    inputs: tuple[Input, ...],
    center: bool,
    callbacks: Mapping[str, Any],
    parameters: Mapping[str, ParameterType],
) -> Specification:
    precision = max((precision_of(element) for _, element in inputs), key=lambda s: s.size)
    tracer = Tracer(parameters, precision)

    def trace(role: str, shape: Shape, is_complex: bool) -> Callback:
        try:
            return tracer.trace(role, callbacks[role], shape, is_complex)
        except TypeError as error:
            if Traced.__name__ not in str(error):
                raise
            raise TypeError(
                f"{role} must be written with operators and NumPy's functions, whatever the "
                f"array's library; it gave an element to something else: {error}"
            ) from error

    shape = inputs[0][0]
    is_complex = any(element.is_complex for _, element in inputs)
    load = spectral = store = convolution = None
    if "load" in callbacks:
        load = trace("load", shape, is_complex)
        is_complex = load.imag is not None
    if request.function == "fftconvolve":
        convolution = settle_convolution(request, (shape, inputs[1][0]), is_complex)
        geometry = convolution.filter
    else:
        geometry = geometry_of(request, shape, is_complex, center)
    if "spectral" in callbacks:
        spectral = trace("spectral", spectrum_shape(geometry), True)
    if "store" in callbacks:
        store = trace("store", geometry.shape, geometry.is_complex)
    if spare := parameters.keys() - {binding.name for binding in tracer.bindings}:
        check_spelling(spare, _defaulted(callbacks.values()) - parameters.keys(), "its default")
    if convolution is not None:
        product = product_with_spectrum(convolution, tracer.slot_count)
        load, spectral = (None, product) if geometry.axes else (product, None)
    return Specification(
        geometry,
        precision,
        geometry.is_complex if store is None else store.imag is not None,
        load,
        spectral,
        store,
        tracer.bindings,
        tracer.slot_count,
        convolution,
    )


def _defaulted(callbacks: Iterable[Any]) -> set[str]:
    """The arguments with defaults of the callbacks that are written in Python."""
    return {
        argument.name
        for callback in callbacks
        if inspect.isfunction(callback) or inspect.ismethod(callback)
        for argument in list(inspect.signature(callback).parameters.values())[1:]
        if argument.default is not argument.empty and argument.name != INDEX
    }
