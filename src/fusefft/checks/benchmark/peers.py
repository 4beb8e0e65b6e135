"""Drives the other FFT libraries, each in the fastest way that it offers from Python.

A peer takes a packed, out-of-place transform of one of the `kinds.TIMED`, with its input and output
arrays, and returns None if it has no such transform.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fusefft.checks.benchmark import c_peers
from fusefft.checks.benchmark.comparison import Implementation
from fusefft.checks.device_buffers import array_library
from fusefft.checks.installed import is_installed
from fusefft.checks.kinds import TransformKind
from fusefft.checks.transform import Precision, TransformSpec
from fusefft.runtime.device import Device

Peer = Callable[[TransformSpec, Any, Any, int], Implementation | None]


def installed(device: Device) -> dict[str, Peer]:
    """Return, by name, the installed peers that run on the device."""
    if device.limits.is_cpu:
        peers: dict[str, tuple[Peer, object]] = {
            "scipy": (_scipy, is_installed("scipy")),
            "fftw": (c_peers.fftw, c_peers.fftw_library("fftw")),
            "mkl": (c_peers.mkl, c_peers.mkl_library()),
            "ducc0": (_ducc, is_installed("ducc0")),
        }
        return {name: peer for name, (peer, is_present) in peers.items() if is_present}
    if array_library(device) is None:
        return {}
    if device.dialect == "cuda":
        return {"cufft": _cufft, "cupy": _cupy_beside_cufft}
    return {"cupy": _cupy}


def deliver(result: Any, y: Any) -> None:
    """Copy a result to `y`, if the peer allocated it elsewhere."""
    if result is not y:
        y[...] = result


def _unit_response(transform: TransformSpec) -> Any:
    """Return the response with the inverse's scaling folded in, which saves a multiplication."""
    return transform.parameters()["response"] / math.prod(transform.lengths)


def _cufft(transform: TransformSpec, x: Any, y: Any, threads: int) -> Implementation | None:
    import cupy
    from cupy.cuda import cufft

    lengths = transform.lengths
    unsupported = transform.precision is Precision.HALF and math.prod(lengths).bit_count() > 1
    if (
        unsupported
        or transform.kind in (TransformKind.DCT2, TransformKind.FIRST_AXIS)
        or len(lengths) > 3
    ):
        return None
    real = transform.precision.dtype.char
    source, target = (
        (None, 1, math.prod(transform.shape(output)[1:]), real.upper() if is_complex else real)
        for output, is_complex in [(side, transform.is_complex(side)) for side in (False, True)]
    )
    start = time.perf_counter()
    plan = cufft.XtPlanNd(
        lengths,
        *source,
        *target,
        transform.batch,
        real.upper(),
        order="C",
        last_axis=-1,
        last_size=None,
    )
    seconds = time.perf_counter() - start
    direction = cufft.CUFFT_INVERSE if transform.is_inverse else cufft.CUFFT_FORWARD
    response = (
        cupy.asarray(_unit_response(transform)) if transform.kind is TransformKind.FILTER else None
    )

    def run() -> Any:
        plan.fft(x, y, direction)
        if response is not None:
            cupy.multiply(y, response, out=y)
            plan.fft(y, y, cufft.CUFFT_INVERSE)
        return y

    workspace = 0 if plan.work_area is None else plan.work_area.mem.size
    return Implementation("cufft", run, str(cufft.getVersion()), workspace, plan_seconds=seconds)


def _scipy_like(fft: Any, library: Any, transform: TransformSpec, x: Any, **options: Any) -> Any:
    options["axes"] = transform.axes
    if transform.kind is TransformKind.FILTER:
        response = library.asarray(_unit_response(transform))

        def filtered() -> Any:
            spectrum = fft.fftn(x, **options)
            spectrum *= response
            return fft.ifftn(spectrum, norm="forward", overwrite_x=True, **options)

        return filtered
    function, keywords = transform.call()
    return partial(getattr(fft, function.__name__), x, **(keywords | options))


def _cupy(transform: TransformSpec, x: Any, y: Any, threads: int) -> Implementation | None:
    import cupy
    import cupyx.scipy.fft

    if transform.precision is Precision.HALF:
        return None
    return Implementation(
        "cupy", _scipy_like(cupyx.scipy.fft, cupy, transform, x), cupy.__version__
    )


def _cupy_beside_cufft(
    transform: TransformSpec, x: Any, y: Any, threads: int
) -> Implementation | None:
    """Use CuPy only for what a bare cuFFT plan cannot do."""
    wanted = transform.kind in (TransformKind.DCT2, TransformKind.FIRST_AXIS)
    return _cupy(transform, x, y, threads) if wanted else None


def _scipy(transform: TransformSpec, x: Any, y: Any, threads: int) -> Implementation | None:
    import scipy.fft

    if transform.precision is Precision.HALF:
        return None
    run = _scipy_like(scipy.fft, np, transform, x, workers=threads)
    return Implementation("scipy", run, scipy.__version__)


def _ducc(transform: TransformSpec, x: Any, y: Any, threads: int) -> Implementation | None:
    import ducc0

    if transform.precision is Precision.HALF or transform.kind is TransformKind.FILTER:
        return None
    forward = not transform.is_inverse
    function = {
        TransformKind.REAL_FORWARD: ducc0.fft.r2c,
        TransformKind.REAL_INVERSE: partial(
            ducc0.fft.c2r, lastsize=transform.lengths[-1], forward=False
        ),
        TransformKind.DCT2: partial(ducc0.fft.dct, type=2),
    }.get(transform.kind, partial(ducc0.fft.c2c, forward=forward))
    run = partial(function, x, axes=transform.axes, out=y, nthreads=threads)
    return Implementation("ducc0", run, ducc0.__version__)
