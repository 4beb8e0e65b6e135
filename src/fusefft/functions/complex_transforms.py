"""The public complex transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from fusefft.functions.dispatch import Norm, along_many, along_one, public_transform
from fusefft.graph.keywords import Options


@public_transform(Options)
def fft(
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
    """The discrete Fourier transform along one axis, as `scipy.fft.fft`.

    It computes ``store(scale * norm * transform(pad_or_crop(load(x))))`` in one go. Every transform
    takes the keywords from `out` on.

    Args:
        x: A NumPy array or array-like; a CuPy, PyTorch, JAX or pyopencl array; `Pairs` or `Planar`;
            or, with `out`, anything with DLPack or ``__cuda_array_interface__``.
        n: The transform's length. The input is cropped, or padded with zeros, to it.
        axis: The axis to transform.
        norm: "backward" (the default) divides the inverse by n, "forward" the forward transform,
            and "ortho" both by its square root.
        overwrite_x: Accepted for SciPy's sake. The input is only ever changed through `out`.
        workers: The most CPU threads. None means every core that the process may use, capped by
            OMP_NUM_THREADS; a negative number counts back from the number of cores.
        plan: Must be None, as in SciPy. See `plan`.
        out: Where to write the result. It may have any strides, and may be the input or overlap it.
        out_dtype: The stored type when there is no `out`. "complex32" gives ``torch.complex32`` for
            a tensor and `Pairs` of float16 otherwise.
        device: Where to compute. By default that is where the array lies, and for host arrays
            $FUSEFFT_DEVICE or else "cpu". Host arrays are copied to a device and back.
        scale: One more real factor. With "auto" the call returns ``(y, factor)``, where `y` is the
            result times a power of two `factor` that makes it fit the stored type.
        center: Compute ``fftshift(f(ifftshift(x)))``; for the complex transforms only.
        load: A NumPy function of one input element, compiled into the first kernel.
        store: The same for each element of the result, in the last kernel.
        params: The callbacks' further arguments by name: scalars, arrays and `Table`s.
        on_overflow: "raise" or "ignore", for values that do not fit the stored type.
        out_layout: Where the result of a `DistributedArray` lies: "transposed", "same", "slab" or
            "pencil".
        precision: "single" or "double" sets the arithmetic and the result's dtype, whatever the
            input's.

    Returns:
        `out`, or else a new C-contiguous array of the input's kind on the input's device.

    Raises:
        DeviceError: There is no such device, or it cannot do this.
        MemoryError: The transform does not fit the device.
        RangeError: A finite value does not fit the stored type.

    Examples:
        >>> abs(fusefft.fft([1, 1, 1, 1]))
        array([4., 0., 0., 0.])
        >>> fusefft.fft([1, 1, 1, 1], center=True, store=lambda z: z.real**2 + z.imag**2)
        array([ 0.,  0., 16.,  0.])
    """
    return along_one("fft", x, n, axis, norm, workers, plan, options)


@public_transform(Options)
def ifft(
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
    """The inverse of `fft`, with the same arguments.

    Examples:
        >>> fusefft.ifft([4, 0, 0, 0]).real
        array([1., 1., 1., 1.])
    """
    return along_one("ifft", x, n, axis, norm, workers, plan, options)


@public_transform(Options)
def fft2(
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
    """`fftn` over the last two axes, unless `axes` names others.

    Examples:
        >>> fusefft.fft2([[1, 2], [3, 4]]).real
        array([[10., -2.],
               [-4.,  0.]])
    """
    return along_many("fftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def ifft2(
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
    """The inverse of `fft2`, with the same arguments.

    Examples:
        >>> fusefft.ifft2([[10, -2], [-4, 0]]).real
        array([[1., 2.],
               [3., 4.]])
    """
    return along_many("ifftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def fftn(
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
    """The discrete Fourier transform over several axes, as `scipy.fft.fftn`.

    The arguments that are not listed here are those of `fft`.

    Args:
        s: The transform's length along each of `axes`, where -1 means the input's.
        axes: Distinct axes. By default all of them, or the last ``len(s)``.

    Examples:
        >>> fusefft.fftn(np.ones((2, 3, 4)), s=(8, 2), axes=(2, 0)).shape
        (2, 3, 8)
    """
    return along_many("fftn", x, s, axes, norm, workers, plan, options)


@public_transform(Options)
def ifftn(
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
    """The inverse of `fftn`, with the same arguments.

    Examples:
        >>> x = np.arange(24.0).reshape(2, 3, 4)
        >>> np.allclose(fusefft.ifftn(fusefft.fftn(x)), x)
        True
    """
    return along_many("ifftn", x, s, axes, norm, workers, plan, options)
