"""The public cosine and sine transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from fusefft.functions.dispatch import Norm, public_transform, trigonometric
from fusefft.graph.keywords import Options


@public_transform(Options)
def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """The discrete cosine transform along one axis, as `scipy.fft.dct`.

    Complex input is transformed part by part. The arguments that are not listed here are those of
    `fft`.

    Args:
        type: 1, 2, 3 or 4. Type 1 needs at least two points.
        orthogonalize: Weight the end points so that the matrix is orthogonal but for a factor. By
            default that is done just if `norm` is "ortho".

    Examples:
        >>> fusefft.dct([4.0, 3.0, 5.0], type=1)
        array([15., -1.,  3.])
    """
    return trigonometric("dct", x, type, n, axis, norm, workers, orthogonalize, options)


@public_transform(Options)
def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of the `dct` of this `type`, with the same arguments.

    Examples:
        >>> fusefft.idct([15.0, -1.0, 3.0], type=1)
        array([4., 3., 5.])
    """
    return trigonometric("idct", x, type, n, axis, norm, workers, orthogonalize, options)


@public_transform(Options)
def dctn(
    x: Any,
    type: int = 2,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """`dct` over several axes. `s` and `axes` are as in `fftn`.

    Examples:
        >>> fusefft.dctn(np.ones((8, 8)), norm="ortho")[0, 0].round(12)
        np.float64(8.0)
    """
    return trigonometric("dctn", x, type, s, axes, norm, workers, orthogonalize, options)


@public_transform(Options)
def idctn(
    x: Any,
    type: int = 2,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of the `dctn` of this `type`, with the same arguments.

    Examples:
        >>> x = np.arange(12.0).reshape(3, 4)
        >>> np.allclose(fusefft.idctn(fusefft.dctn(x)), x)
        True
    """
    return trigonometric("idctn", x, type, s, axes, norm, workers, orthogonalize, options)


@public_transform(Options)
def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """The discrete sine transform along one axis, as `scipy.fft.dst`. The arguments are `dct`'s.

    Examples:
        >>> abs(fusefft.dst([1.0, -1.0, 1.0, -1.0])).round(12)
        array([0., 0., 0., 8.])
    """
    return trigonometric("dst", x, type, n, axis, norm, workers, orthogonalize, options)


@public_transform(Options)
def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of the `dst` of this `type`, with the same arguments.

    Examples:
        >>> fusefft.idst([0.0, 0.0, 0.0, 8.0])
        array([ 1., -1.,  1., -1.])
    """
    return trigonometric("idst", x, type, n, axis, norm, workers, orthogonalize, options)


@public_transform(Options)
def dstn(
    x: Any,
    type: int = 2,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """`dst` over several axes. `s` and `axes` are as in `fftn`.

    Examples:
        >>> fusefft.dstn(np.ones((3, 4)), type=1, s=(5, 6)).shape
        (5, 6)
    """
    return trigonometric("dstn", x, type, s, axes, norm, workers, orthogonalize, options)


@public_transform(Options)
def idstn(
    x: Any,
    type: int = 2,
    s: int | Sequence[int] | None = None,
    axes: int | Sequence[int] | None = None,
    norm: Norm = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    **options: Unpack[Options],
) -> Any:
    """The inverse of the `dstn` of this `type`, with the same arguments.

    Examples:
        >>> x = np.arange(12.0).reshape(3, 4)
        >>> np.allclose(fusefft.idstn(fusefft.dstn(x, type=4), type=4), x)
        True
    """
    return trigonometric("idstn", x, type, s, axes, norm, workers, orthogonalize, options)
