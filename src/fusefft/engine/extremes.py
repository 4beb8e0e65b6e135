"""The least and greatest number of an array, found on its device."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fusefft.codegen.gpu.extremes import COUNT, STRIDE, extremes_kernel
from fusefft.errors import DeviceError
from fusefft.ir.memory import Scalar
from fusefft.model.layout import Layout
from fusefft.model.problem import TARGET
from fusefft.render.c import render
from fusefft.runtime.device import Device, Entry, Launcher, Stream

_BLOCKS_A_CORE = 8


def value_range(
    layout: Layout, values: dict[str, Any], device: Device, stream: Stream
) -> tuple[float, float]:
    """`values` holds the SOURCE's addresses. The array is not empty. This waits for the device."""
    is_wide = layout.scalar.size >= 4 and layout.scalar is not Scalar.FLOAT32
    precision = Scalar.FLOAT64 if is_wide and device.limits.fp64 else Scalar.FLOAT32
    if layout.scalar is Scalar.FLOAT64 and precision is not Scalar.FLOAT64:
        raise DeviceError(f"{device} has no double precision")
    start, names, threads, rows = _kernel(layout, precision, device)
    count = math.prod(layout.shape)
    blocks = min(-(-count // threads), device.limits.cores * _BLOCKS_A_CORE)
    partial = np.empty((blocks * rows, 3), precision.value)
    memory = device.allocate(partial.nbytes, stream)
    known = {**values, TARGET: memory.address, COUNT: count, STRIDE: blocks * threads}
    start(blocks, [known[name] for name in names], stream)
    device.download(partial, memory.address, stream)
    if partial[:, 2].any():
        return math.nan, math.nan
    return float(partial[:, 0].min()), float(partial[:, 1].max())


@lru_cache(maxsize=32)
def _kernel(
    layout: Layout, precision: Scalar, device: Device
) -> tuple[Launcher, tuple[str, ...], int, int]:
    kernel, rows = extremes_kernel(layout, precision, device.limits)
    source = render(kernel, device.dialect)
    entry = Entry(kernel.name, source.signature, kernel.threads, kernel.shared_bytes)
    return device.load(device.compile(source.text), entry), source.arguments, kernel.threads, rows
