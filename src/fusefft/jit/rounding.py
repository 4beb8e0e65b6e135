"""Runs a plain call on a line or two of a NumPy array with the kernels of a rounder length.

Kernels for one length take as long to make as SciPy takes for dozens of such calls, and a program
that reads clips never meets a length twice. So a convolution's operands are padded with zeros, and
a length with a large prime factor becomes a convolution whose tables are arguments. The choice
depends on the call alone, never on earlier ones. A plan always has kernels of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fusefft.algorithms.chirp_z import ChirpZ
from fusefft.algorithms.factors import largest_prime_factor
from fusefft.arrays.library import ArraySpec
from fusefft.arrays.numpy_arrays import LIBRARY as NUMPY
from fusefft.arrays.numpy_arrays import Array
from fusefft.graph.convolution import convolved_shape
from fusefft.graph.dtypes import DType, numpy_dtype, precision_of
from fusefft.graph.geometry import Request, Shape, geometry_of
from fusefft.graph.keywords import parse_keywords
from fusefft.ir.scalar import Scalar
from fusefft.jit.arguments import as_number, flatten
from fusefft.jit.cache import CALLS, tick
from fusefft.jit.compile import compile_graph
from fusefft.jit.environment import host_device
from fusefft.jit.signature import Signature
from fusefft.jit.tracing import trace_call
from fusefft.model.problem import Kind
from fusefft.runtime.fork import delaying_forks

SHORTEST, LONGEST = 128, 1 << 18
"""There are few shorter lengths, and a longer one's own kernels soon pay for themselves."""

SMALLEST_PRIME = 37
"""With only smaller factors, a convolution would be clearly slower than SciPy at every call."""

_MOST_LINES = 2
_KEPT_TABLES = 16

_SPECTRUM = Request("fft", None, 0, "forward")
_FILTER_OPTIONS = {
    "load": lambda value, before: value * before,
    "spectral": lambda value, response: value * response,
    "store": lambda value, after: value * after,
    "params": dict.fromkeys(["before", "response", "after"]),
    "scale": 1.0,
    "out": True,
}
"""The parameters, the scale and `out` stand for arguments, whose values come with each run."""


@dataclass
class RoundedCall:
    """Stands for a compiled graph in the cache. `compute` takes the workers and the arrays."""

    compute: Callable[..., Array]
    last_used = 0
    default_device = "cpu"
    executables = ()

    def run(self, arrays: list[Any], values: list[Any], workers: int | None) -> list[Array]:
        self.last_used = tick()
        return [self.compute(workers, *arrays)]


def rounded_call(request: Request, specs: Sequence[Any]) -> RoundedCall | None:
    """Return None if the call, which has no options, is to have kernels of its own."""
    if host_device() != "cpu" or not all(
        type(spec) is ArraySpec and spec.library is NUMPY and not spec.is_wrapped for spec in specs
    ):
        return None
    if request.function == "fftconvolve":
        return _rounded_convolution(request, (specs[0].shape, specs[1].shape))
    shape, dtype = specs[0].shape, specs[0].dtype
    if not 0 < math.prod(shape[:-1]) <= _MOST_LINES:
        return None
    precision, geometry = precision_of(dtype), geometry_of(request, shape, dtype.is_complex)
    if geometry.axes != (len(shape) - 1,) or (geometry.trig_type and dtype.is_complex):
        return None
    is_mirrored = geometry.kind is Kind.COMPLEX and not dtype.is_complex
    transform = ChirpZ(
        Kind.REAL if is_mirrored else geometry.kind,
        length := geometry.lengths[0],
        geometry.inverse,
        geometry.trig_type,
        geometry.orthogonalize,
        geometry.factor,
    )
    if not SHORTEST <= length <= LONGEST or largest_prime_factor(transform.period) < SMALLEST_PRIME:
        return None
    return RoundedCall(_by_convolution(transform, shape, precision, is_mirrored))


def _rounded(length: int) -> int:
    """Round up to 4, 5, 6 or 7 times a power of two."""
    shift = max(length.bit_length() - 3, 0)
    return -(-length >> shift) << shift


def _rounded_convolution(request: Request, shapes: tuple[Any, Any]) -> RoundedCall | None:
    axes, shape = convolved_shape(request, shapes)
    if not axes or len(shape) > 1:
        return None
    (n,), (m,) = shapes
    if not SHORTEST <= max(n, m) <= LONGEST or (n, m) == (_rounded(n), _rounded(m)):
        return None
    start, full = (n + m - 1 - shape[0]) // 2, request._replace(axes=None, mode="full")

    def convolve(workers: int | None, *operands: Array) -> Array:
        padded = [
            np.concatenate([x, np.zeros(_rounded(len(x)) - len(x), x.dtype)]) for x in operands
        ]
        return _run(full, {}, flatten(padded), workers)[0][start : start + shape[0]].copy()

    return RoundedCall(convolve)


def _by_convolution(
    transform: ChirpZ, shape: Shape, precision: Scalar, is_mirrored: bool
) -> Callable[..., Array]:
    """Make the function that filters a padded copy of its array. Mirroring adds the other bins."""
    length, count, kind = transform.length, transform.outputs, transform.kind
    dtype, extent = numpy_dtype(DType(precision, True)), _rounded(length)
    padded = 2 * extent if transform.inputs == count else 3 * extent // 2
    request = Request("fftfilter", (padded,), (-1,))
    given, kept = np.s_[..., : min(transform.inputs, shape[-1])], np.s_[..., :count]
    real_bins = np.s_[..., : length // 2 + 1 : length if length % 2 else length // 2]
    line_shape, has_real_result = (*shape[:-1], extent), kind not in (Kind.COMPLEX, Kind.REAL)

    def compute(workers: int | None, x: Array) -> Array:
        specs, arrays, values = _parameters(transform, dtype, extent, padded)
        line = np.zeros(line_shape, dtype)
        line[given] = x[given]
        if kind is Kind.HERMITIAN:
            line.imag[real_bins] = 0
        spec, at = NUMPY.inspect(line)
        flat = (spec, *specs, spec), [line, *arrays, line], [at, *values, at]
        _run(request, _FILTER_OPTIONS, flat, workers)
        if kind is Kind.REAL:
            line.imag[real_bins] = 0
        if is_mirrored:
            return np.concatenate([line[kept], line[..., length - count : 0 : -1].conj()], -1)
        return (line.real if has_real_result else line)[kept].copy()

    return compute


@lru_cache(_KEPT_TABLES)
def _parameters(transform: ChirpZ, dtype: Any, extent: int, padded: int) -> Any:
    """Flatten the filter's tables, and a scale that undoes its norm, which the response has."""
    before, taps, after = (np.zeros(count, dtype) for count in (extent, padded, extent))
    transform.tabulate(before, taps, after)
    _run(_SPECTRUM, {"out": True}, flatten([taps, taps]), 1)
    return flatten([before, taps, after, as_number(float(padded))])


def _run(request: Request, options: Any, flat: Any, workers: int | None) -> list[Array]:
    specs, arrays, values = flat
    if (compiled := CALLS.entries.get((request, specs))) is None:
        with delaying_forks():
            graph = trace_call(request, parse_keywords(request.function, options), options, specs)
            compiled = compile_graph(Signature(graph, specs, [0], "cpu"))
            compiled.program_for(values)
            CALLS.put((request, specs), compiled)
    results: list[Array] = compiled.run(arrays, values, workers)
    return results
