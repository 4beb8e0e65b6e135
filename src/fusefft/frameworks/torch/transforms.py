"""The operator ``fusefft::transform``: any Fourier, cosine or sine transform, or its adjoint.

A transform's adjoint is its inverse function under the opposite `norm`, but for the end points.
The interior of a half spectrum, and of a cosine or sine series that is not orthogonalised, counts
twice and the ends once. Callbacks put that right inside the same kernels. The adjoint of padding is
cropping, and the reverse.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from fusefft.frameworks.torch import operators
from fusefft.frameworks.torch.operators import Ends, RunOptions
from fusefft.graph.geometry import FAMILIES, Geometry, Request, geometry_of
from fusefft.jit.calls import call
from fusefft.model.problem import Kind

_OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_SCHEMA = (
    "Tensor x, str function, SymInt[] lengths, int[] axes, str norm, int type, bool orthogonalize, "
    f"bool center, bool adjoint, {operators.OPTIONS_SCHEMA}"
)


class TransformArguments(NamedTuple):
    """The operator's arguments between the tensor and the RunOptions.

    Attributes:
        function: The name of an n-D function.
        adjoint: Whether to apply that function's adjoint, to a tensor like its result.
    """

    function: str
    lengths: Sequence[int]
    axes: Sequence[int]
    norm: str
    trig_type: int
    orthogonalize: bool
    center: bool
    adjoint: bool = False

    def request(self) -> Request:
        """Say what is computed, the weights of the ends apart."""
        function, norm = self.function, self.norm
        if self.adjoint:
            function = function[1:] if function.startswith("i") else f"i{function}"
            norm = _OPPOSITE_NORMS[norm]
        lengths, axes = tuple(self.lengths), tuple(self.axes)
        return Request(function, lengths, axes, norm, self.trig_type, self.orthogonalize)


def apply(x: torch.Tensor, transform: TransformArguments, run: RunOptions) -> torch.Tensor:
    return _operator(x, *transform, *run)


def symbolic_geometry(request: Request, shape: Sequence[int], *rest: bool) -> Geometry:
    """Normalise without the square root in the factor, which would pin a symbolic length."""
    request = request._replace(norm=None) if request.norm == "ortho" else request
    return geometry_of(request, tuple(shape), *rest)


def _split(arguments: Sequence[Any]) -> tuple[TransformArguments, RunOptions]:
    count = len(TransformArguments._fields)
    return TransformArguments(*arguments[:count]), RunOptions(*arguments[count:])


def _kernel(x: torch.Tensor, *arguments: Any) -> Any:
    function, lengths, axes, *others = arguments
    request, workers, options = _plain_call(
        x.shape, x.is_complex(), function, tuple(lengths), tuple(axes), *others
    )
    return call(request, (x,), workers, options)


@lru_cache(maxsize=512)
def _plain_call(
    shape: torch.Size, is_complex: bool, *arguments: Any
) -> tuple[Request, int | None, dict[str, Any]]:
    """Translate the operator's arguments into a request, its workers and its options."""
    transform, run = _split(arguments)
    request = transform.request()
    kind, _ = FAMILIES[request.function.removesuffix("n")]
    if transform.adjoint and kind in (Kind.REAL, Kind.HERMITIAN):
        run = run._replace(scale=run.scale * (2 if kind is Kind.REAL else 0.5))
    drops_imag = kind is Kind.REAL and is_complex
    geometry = geometry_of(request, tuple(shape), is_complex and not drops_imag)
    doubled, halved = _ends(geometry) if transform.adjoint else ((), ())
    options = operators.options_of(
        run,
        center=transform.center or None,
        load=operators.weigh(doubled, 2.0, drops_imag),
        store=operators.weigh(halved, 0.5, geometry.is_complex and not run.dtype.is_complex),
    )
    return request, run.workers, options


def _ends(adjoint: Geometry) -> tuple[Ends, Ends]:
    """Find those to double before the transform, and to halve after it, to make it an adjoint."""
    kind, trig_type = adjoint.kind, adjoint.trig_type
    sides = list(zip(adjoint.axes, adjoint.lengths, strict=True))
    ends: Ends
    if kind in (Kind.REAL, Kind.HERMITIAN):
        ends = tuple((axis, (0,) if n % 2 else (0, n // 2)) for axis, n in sides[-1:])
        return ((), ends) if kind is Kind.REAL else (ends, ())
    if adjoint.orthogonalize:
        return (), ()
    if trig_type in (2, 3):
        ends = tuple((axis, (0 if kind is Kind.COSINE else n - 1,)) for axis, n in sides)
        return ((), ends) if trig_type == 2 else (ends, ())
    ends = tuple((axis, (0, n - 1)) for axis, n in sides if (kind, trig_type) == (Kind.COSINE, 1))
    return ends, ends


def _fake(x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    transform, run = _split(arguments)
    shape = symbolic_geometry(transform.request(), x.shape, False).shape
    return x.new_empty(shape, dtype=run.dtype)


def _batched(info: Any, batch_axes: Sequence[Any], x: torch.Tensor, *arguments: Any) -> Any:
    transform, run = _split(arguments)
    transform = transform._replace(axes=[axis + 1 for axis in transform.axes])
    return apply(x.movedim(batch_axes[0], 0), transform, run), 0


def _remember(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    x, *ctx.arguments = inputs
    ctx.shape, ctx.dtype = x.shape, x.dtype


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    transform, run = _split(ctx.arguments)
    adjoint = transform._replace(adjoint=not transform.adjoint)
    result = apply(gradient, adjoint, run.derivative(ctx.dtype))
    for axis in transform.axes:
        extent, wanted = result.shape[axis], ctx.shape[axis]
        start = extent // 2 - wanted // 2 if transform.center else 0
        result = window(result, axis, start, wanted)
    return result, *[None] * (len(ctx.needs_input_grad) - 1)


def window(x: torch.Tensor, axis: int, start: int, count: int) -> torch.Tensor:
    """Take `count` elements from `start` on: a view, or else all of `x` between zeros."""
    extent = x.shape[axis]
    if count <= extent:
        return x if count == extent else x.narrow(axis, start, count)
    return torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - axis) + [-start, start + count - extent])


def _forward(ctx: Any, tangent: torch.Tensor, *_: None) -> torch.Tensor:
    transform, run = _split(ctx.arguments)
    return apply(tangent, transform, run.derivative(run.dtype))


_operator = operators.define(
    "transform",
    _SCHEMA,
    kernel=_kernel,
    fake=_fake,
    batched=_batched,
    remember=_remember,
    backward=_backward,
    forward=_forward,
)
