"""Drives FFTW and MKL through their C interfaces, so that no wrapper's time or build counts."""

from __future__ import annotations

import ctypes
import ctypes.util
import importlib.util
import time
import weakref
from ctypes import byref, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from fusefft.checks.benchmark.comparison import Implementation
from fusefft.checks.kinds import TRANSFORM_TYPES, TransformKind
from fusefft.checks.transform import Precision, TransformSpec

_FFTW_MEASURE, _FFTW_REDFT10 = 0, 5

# From mkl_dfti.h: the settings, and then their values.
_TRANSFORMS, _CONJUGATE_EVEN_STORAGE, _PLACEMENT = 7, 10, 11
_INPUT_STRIDES, _OUTPUT_STRIDES, _INPUT_DISTANCE, _OUTPUT_DISTANCE = 12, 13, 14, 15
_COMPLEX, _REAL, _COMPLEX_COMPLEX, _NOT_INPLACE = 32, 33, 39, 44


@cache
def fftw_library(prefix: str) -> Any:
    """Load the system's FFTW with its threads, or return None. "fftwf" is single precision."""
    name = ctypes.util.find_library(f"{prefix.replace('fftw', 'fftw3')}_threads")
    return name and ctypes.CDLL(name)


@cache
def mkl_library() -> Any:
    """Load the MKL that PyTorch's build for x86-64 Linux holds, or return None."""
    torch = importlib.util.find_spec("torch")
    paths = Path(torch.origin).parent.glob("lib/libtorch_cpu.so") if torch and torch.origin else ()
    loaded = (ctypes.CDLL(str(path)) for path in paths)
    return next((each for each in loaded if hasattr(each, "DftiComputeForward")), None)


def _longs(*numbers: int) -> Any:
    return (c_int64 * len(numbers))(*numbers)


def _strides(array: Any) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def fftw(transform: TransformSpec, x: Any, y: Any, threads: int) -> Implementation | None:
    prefix = "fftw" if transform.precision is Precision.DOUBLE else "fftwf"
    library = fftw_library(prefix)
    if not library or transform.precision is Precision.HALF:
        return None
    if transform.kind is TransformKind.FILTER:
        return None
    getattr(library, f"{prefix}_init_threads")()
    getattr(library, f"{prefix}_plan_with_nthreads")(threads)

    dims = list(zip((transform.batch, *transform.lengths), _strides(x), _strides(y), strict=True))
    arguments: list[Any] = []
    for axes in (transform.axes, [axis for axis in range(x.ndim) if axis not in transform.axes]):
        arguments += len(axes), _longs(*(number for axis in axes for number in dims[axis]))
    kinds = (ctypes.c_int * x.ndim)(*[_FFTW_REDFT10] * x.ndim)
    name, *options = {
        TransformKind.REAL_FORWARD: ("dft_r2c",),
        TransformKind.REAL_INVERSE: ("dft_c2r",),
        TransformKind.DCT2: ("r2r", kinds),
    }.get(transform.kind, ("dft", 1 if transform.is_inverse else -1))
    planner = getattr(library, f"{prefix}_plan_guru64_{name}")
    planner.restype, start = c_void_p, time.perf_counter()
    plan = c_void_p(planner(*arguments, x.ctypes, y.ctypes, *options, _FFTW_MEASURE))
    seconds, execute = time.perf_counter() - start, getattr(library, f"{prefix}_execute")
    if not plan:
        raise RuntimeError("FFTW made no plan")

    def run() -> Any:
        execute(plan)
        return y

    weakref.finalize(run, lambda _: getattr(library, f"{prefix}_destroy_plan")(plan), x)
    version = ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(library, f"{prefix}_version")))
    return Implementation("fftw", run, version.decode(), plan_seconds=seconds)


def mkl(transform: TransformSpec, x: Any, y: Any, threads: int) -> Implementation | None:
    if transform.precision is Precision.HALF or transform.kind not in TRANSFORM_TYPES:
        return None
    library, plan, lengths = mkl_library(), c_void_p(), transform.lengths

    def call(function: str, *arguments: Any) -> None:
        if status := getattr(library, function)(*arguments):
            raise RuntimeError(f"MKL's {function} returned {status}")

    library.MKL_Set_Num_Threads_Local(threads)
    start, domain = time.perf_counter(), _REAL if transform.is_halved else _COMPLEX
    create = f"DftiCreateDescriptor_{'d' if transform.precision is Precision.DOUBLE else 's'}"
    if len(lengths) == 1:
        call(f"{create}_1d", byref(plan), domain, c_int64(lengths[0]))
    else:
        call(f"{create}_md", byref(plan), domain, c_int64(len(lengths)), _longs(*lengths))
    for setting, value in {
        _PLACEMENT: _NOT_INPLACE,
        _CONJUGATE_EVEN_STORAGE: _COMPLEX_COMPLEX,
        _TRANSFORMS: c_int64(transform.batch),
        _INPUT_DISTANCE: c_int64(x[0].size),
        _OUTPUT_DISTANCE: c_int64(y[0].size),
        _INPUT_STRIDES: _longs(0, *_strides(x)[1:]),
        _OUTPUT_STRIDES: _longs(0, *_strides(y)[1:]),
    }.items():
        call("DftiSetValue", plan, setting, value)
    call("DftiCommitDescriptor", plan)
    seconds, arrays = time.perf_counter() - start, [c_void_p(each.ctypes.data) for each in (x, y)]
    compute = library.DftiComputeBackward if transform.is_inverse else library.DftiComputeForward

    def run() -> Any:
        compute(plan, *arrays)
        return y

    weakref.finalize(run, lambda _: library.DftiFreeDescriptor(byref(plan)), x)
    version = ctypes.create_string_buffer(256)
    library.MKL_Get_Version_String(version, len(version) - 1)
    return Implementation("mkl", run, version.value.decode().strip(), plan_seconds=seconds)
