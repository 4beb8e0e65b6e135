"""The public transforms between real data and half a spectrum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from fusefft.functions.dispatch import Norm, along_many, along_one, public_transform
from fusefft.graph.keywords import Options


@public_transform(Options)
def rfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """The first ``n // 2 + 1`` bins of the transform of real input, as `scipy.fft.rfft`.

    The arguments are those of `fft`. To work in place, give `out` the memory of an input whose
    rows are padded to ``2 * (n // 2 + 1)`` numbers.

    Examples:
        >>> abs(fusefft.rfft([1, 0, -1, 0]))
        array([0., 2., 0.])
    """
    return along_one("rfft", x, n, axis, norm, workers, plan, options)


@public_transform(Options)
def irfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """The `n` real points whose `rfft` is `x`, as `scipy.fft.irfft`.

    The arguments are those of `fft`, but `n` is ``2 * (x.shape[axis] - 1)`` by default. The
    imaginary parts of the first bin and of the Nyquist bin are never used, and `x` is not changed.

    Examples:
        >>> fusefft.irfft([3, 0], n=3)
        array([1., 1., 1.])
    """
    return along_one("irfft", x, n, axis, norm, workers, plan, options)


@public_transform(Options)
def rfft2(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """`rfftn` over the last two axes, unless `axes` names others.

    Examples:
        >>> fusefft.rfft2(np.ones((4, 6))).shape
        (4, 4)
    """
    return along_many("rfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def irfft2(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """`irfftn` over the last two axes, unless `axes` names others.

    Examples:
        >>> fusefft.irfft2(np.ones((4, 4), np.complex64)).shape
        (4, 6)
    """
    return along_many("irfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def rfftn(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """`rfft` along the last of `axes`, and `fft` along the rest. The arguments are `fftn`'s.

    Examples:
        >>> fusefft.rfftn(np.ones((4, 6, 8)), axes=(2, 0)).shape
        (3, 6, 8)
    """
    return along_many("rfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def irfftn(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of `rfftn`. `s` is the shape of the real result, which an odd length needs.

    Examples:
        >>> x = np.arange(15.0).reshape(3, 5)
        >>> np.allclose(fusefft.irfftn(fusefft.rfftn(x), s=x.shape), x)
        True
    """
    return along_many("irfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def hfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """The real spectrum of a Hermitian signal, of which `x` is half. The arguments are `irfft`'s.

    Examples:
        >>> fusefft.hfft([1, 2, 3])
        array([ 8., -2.,  0., -2.])
    """
    return along_one("hfft", x, n, axis, norm, workers, plan, options)


@public_transform(Options)
def ihfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of `hfft`. The arguments are `rfft`'s.

    Examples:
        >>> fusefft.ihfft([8, -2, 0, -2]).real
        array([1., 2., 3.])
    """
    return along_one("ihfft", x, n, axis, norm, workers, plan, options)


@public_transform(Options)
def hfft2(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """`hfftn` over the last two axes, unless `axes` names others.

    Examples:
        >>> fusefft.hfft2(np.ones((3, 3))).shape
        (3, 4)
    """
    return along_many("hfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def ihfft2(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = (-2, -1),
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """`ihfftn` over the last two axes, unless `axes` names others.

    Examples:
        >>> fusefft.ihfft2(np.ones((3, 4))).shape
        (3, 3)
    """
    return along_many("ihfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def hfftn(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """`fft` along all but the last of `axes`, then `hfft`. The arguments are `irfftn`'s.

    Examples:
        >>> fusefft.hfftn(np.ones((2, 3, 3)), s=(3, 5)).shape
        (2, 3, 5)
    """
    return along_many("hfftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def ihfftn(
    x: Any,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of `hfftn`. The arguments are `rfftn`'s.

    Examples:
        >>> x = np.arange(12.0).reshape(3, 4)
        >>> np.allclose(fusefft.hfftn(fusefft.ihfftn(x)), x)
        True
    """
    return along_many("ihfftn", x, s, axes, norm, workers, plan, options)
