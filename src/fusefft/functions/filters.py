"""The public filters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

from fusefft.functions.dispatch import dispatch, public_transform, refuse
from fusefft.graph.geometry import Request, integers
from fusefft.graph.keywords import ConvolutionOptions, FilterOptions


@public_transform(FilterOptions)
def fftfilter(
    x: Any,
    spectral: Callable[..., Any],
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    *,
    real: bool | None = None,
    workers: int | None = None,
    **options: Unpack[FilterOptions],
) -> Any:
    """``ifftn(spectral(fftn(x, s, axes)))``, with the middle inside one kernel.

    The arguments that are not listed here are those of `fftn`.

    Args:
        spectral: A callback on each bin of the unscaled spectrum. It may be nonlinear. Its array
            parameters broadcast against the spectrum, and `index` is the bin's position.
        s: The transform's lengths. Where they pad, the result is cropped back to the shape of `x`.
        real: Whether to use `rfftn` and `irfftn`, so that `spectral` sees half the spectrum and the
            result is real. By default that is so just if `x` is real, after any `load`.

    Examples:
        >>> x = np.array([1.0, 3.0, 1.0, 3.0])
        >>> fusefft.fftfilter(x, lambda z, index: np.where(index[0] == 0, 0, z))
        array([-1.,  1., -1.,  1.])
    """
    if spectral is None:
        refuse(x, TypeError("spectral must be a function, not None"))
    try:
        is_real = real if real is None else bool(real)
        request = Request("fftfilter", integers(s, "shape"), integers(axes, "axes"), real=is_real)
    except (TypeError, ValueError) as error:
        refuse(x, error)
    return dispatch(request, (x,), workers, {**options, "spectral": spectral})


@public_transform(ConvolutionOptions)
def fftconvolve(
    in1: Any,
    in2: Any,
    mode: Literal["full", "same", "valid"] = "full",
    axes: int | Sequence[int] | None = None,
    *,
    workers: int | None = None,
    **options: Unpack[ConvolutionOptions],
) -> Any:
    """The linear convolution of two arrays, as `scipy.signal.fftconvolve`.

    The padding is never stored. The arguments that are not listed here are those of `fft`.

    Args:
        in1: The first operand.
        in2: The second, with as many axes. The wider precision of the two is used.
        mode: "full" keeps every point, "same" the middle ones, as many as `in1` has, and
            "valid" those that need no padding.
        axes: The axes to convolve, by default all. The operands broadcast along the others.

    Examples:
        >>> fusefft.fftconvolve([1.0, 2.0, 3.0], [1.0, 1.0])
        array([1., 3., 5., 3.])
    """
    request = Request("fftconvolve", None, integers(axes, "axes"), mode=mode)
    return dispatch(request, (in1, in2), workers, options)
