"""The extremes of an array, found on its device."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fusefft.codegen.gpu import extremes
from fusefft.engine import self_test
from fusefft.engine.compiling import compile_checked
from fusefft.engine.kernel_check import Sample
from fusefft.engine.tables import Tables
from fusefft.errors import DeviceError
from fusefft.ir.names import SOURCE, TARGET
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.model.limits import Limits
from fusefft.runtime.device import Address, Device, Launcher, Stream, with_allowed_threads

_BLOCKS_A_CORE = 8

_Loaded = tuple[Launcher, tuple[str, ...], int, tuple[int, int]]


def value_range(
    layout: Layout, values: dict[str, Any], device: Device, stream: Stream
) -> tuple[float, float]:
    """On a GPU. `values` holds the SOURCE's addresses, and the array is not empty. This waits."""
    negated_least, greatest, has_nan = _maxima(extremes.range_terms, layout, values, device, stream)
    return (math.nan, math.nan) if has_nan else (-negated_least, greatest)


def largest_difference(
    layout: Layout, ours: Address, expected: Address, device: Device
) -> tuple[float, float]:
    """Between two flat real arrays, infinite if only one has a NaN; and the expected peak."""
    if not device.limits.is_cpu:
        values = {SOURCE: ours, extremes.EXPECTED: expected}
        difference, peak = _maxima(extremes.difference_terms, layout, values, device, None)
        return difference, peak
    first, second = (_on_host(layout, address, device) for address in (ours, expected))
    peak = float(np.abs(second).max(initial=0, where=np.isfinite(second)))
    if (np.isnan(first) != np.isnan(second)).any():
        return math.inf, peak
    with np.errstate(all="ignore"):
        return float(np.fmax.reduce(np.abs(first - second), initial=0)), peak


def _on_host(layout: Layout, address: Address, device: Device) -> np.ndarray[Any, Any]:
    array = np.empty(layout.shape, layout.scalar.holder)
    device.download(array, address)
    return layout.scalar.numbers(array)


def _maxima(
    terms: extremes.Terms, layout: Layout, values: dict[str, Any], device: Device, stream: Stream
) -> list[float]:
    if layout.scalar is Scalar.FLOAT64 and not device.limits.fp64:
        raise DeviceError(f"{device} has no double precision")
    is_wide = layout.scalar.size >= 4 and layout.scalar is not Scalar.FLOAT32
    precision = Scalar.FLOAT64 if is_wide and device.limits.fp64 else Scalar.FLOAT32
    start, names, threads, shape = _kernel(terms, layout, precision, device)
    count = math.prod(layout.shape)
    blocks = min(-(-count // threads), device.limits.cores * _BLOCKS_A_CORE)
    partial = np.empty((blocks, *shape), precision.value)
    memory = device.allocate(partial.nbytes, stream)
    known = {**values, TARGET: memory.address}
    known |= {extremes.COUNT: count, extremes.STRIDE: blocks * threads}
    start(blocks, [known[name] for name in names], stream)
    device.download(partial, memory.address, stream)
    return [float(maximum) for maximum in partial.max(axis=(0, 1))]


@lru_cache(maxsize=32)
def _kernel(terms: extremes.Terms, layout: Layout, precision: Scalar, device: Device) -> _Loaded:
    self_test.require(device)  # which may lower its limits

    def load(limits: Limits) -> _Loaded:
        kernel, shape = extremes.maxima_kernel(terms, layout, precision, limits)
        count = min(math.prod(layout.shape), 3 * kernel.threads - 1)
        sample = Sample(2, {extremes.COUNT: count, extremes.STRIDE: 2 * kernel.threads})
        source, entry, binary = compile_checked(kernel, device, Tables(), sample)
        return device.load(binary, entry), source.arguments, kernel.threads, shape

    return with_allowed_threads(device.limits, load)
