"""Bounds the memory that a plan's constant tables take, before any of them is computed.

A convolution's tables are as long as its data, and are counted exactly. The generators choose the
tables of roots, so those are bounded from the lengths, which may add some megabytes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fusefft.algorithms.bluestein import Chirp, ChirpResponse, wide_dtype
from fusefft.algorithms.factors import largest_prime_factor
from fusefft.algorithms.fourstep import Twiddle
from fusefft.algorithms.rader import RaderIn, RaderOut, RaderResponse
from fusefft.algorithms.real import Tangle, Untangle
from fusefft.algorithms.roots import LONGEST_TABLE
from fusefft.algorithms.trig import ROTATIONS
from fusefft.model.limits import Limits
from fusefft.model.operations import Dft, Operation, Shape, flattened, signals
from fusefft.model.passes import Pass
from fusefft.planning.planner import PlannedProblem

_HOST_COPIES = 3
"""A table is on the host as an array, in its kernel's block of tables, and in a copy of that."""

_SPECTRUM_ARRAYS = 3
"""NumPy's FFT holds its data, its twiddles and its scratch, which are each as long as a filter."""

_ROOT_TEMPORARIES = 48
"""The bytes of exponents and double-precision roots from which one entry is made."""

_FIXED_HOST_BYTES = 6 << 20
"""The temporaries of double-double arithmetic, which works on a chunk at a time."""

_POWERS = 6
"""A GPU butterfly looks up one power of a twiddle for each bit of its radix."""

_MOST_LANE_ROWS = 1 << 16
"""A CPU kernel has a vector of twiddles for each position along a digit, up to so many."""

_SHORT_LINES_TILE_BYTES = 512 << 10
"""A CPU tile is no larger than this, unless two vectors of its lines are."""


class TableMemory(NamedTuple):
    """Holds upper bounds in bytes.

    Attributes:
        table_bytes: What the tables take on the device, for as long as the plan lives.
        host_peak_bytes: What the host needs at the peak of computing and uploading them. On a CPU
            this includes `table_bytes`.
    """

    table_bytes: int
    host_peak_bytes: int


def table_memory(plan: PlannedProblem, limits: Limits) -> TableMemory:
    """Return upper bounds on the memory for a plan's tables."""
    total = temporaries = 0
    for pass_ in plan.passes:
        entry_bytes = 2 * pass_.precision.size
        shapes = (signal.shape for signal in signals(pass_.source.signal, pass_.operations))
        for outer, shape in zip(pass_.operations, shapes, strict=False):
            for operation in flattened([outer]):
                entries = _entries(operation, shape, limits.vector_bytes // pass_.precision.size)
                total += entries * entry_bytes
                each = _ROOT_TEMPORARIES
                if isinstance(operation, ChirpResponse | RaderResponse):
                    each = _SPECTRUM_ARRAYS * wide_dtype(pass_.precision).itemsize
                temporaries = max(temporaries, entries * (each - entry_bytes))
        if limits.is_cpu:
            total += _prefetch_bytes(pass_, limits)
    computing = 2 * total + temporaries  # earlier passes' tables are there alone and in blocks
    return TableMemory(total, max(_HOST_COPIES * total, computing) + _FIXED_HOST_BYTES)


def _entries(operation: Operation, shape: Shape, lanes: int) -> int:
    """Bound the complex numbers that one operation looks up. `lanes` is zero on a GPU."""
    if isinstance(operation, Chirp | ChirpResponse | RaderResponse):
        return operation.count
    if isinstance(operation, RaderIn | RaderOut):
        return operation.prime
    if isinstance(operation, Dft):
        return 2 * operation.length + largest_prime_factor(operation.length) ** 2 + 256
    if isinstance(operation, Twiddle):
        first, second = (shape.get(d, operation.order) for d in (operation.first, operation.second))
        if lanes:
            return _roots(operation.order) + lanes * min(max(first, second), _MOST_LANE_ROWS)
        powers = _POWERS << (second - 1).bit_length() if second <= LONGEST_TABLE else 0
        return _roots(operation.order) + powers
    if isinstance(operation, (Tangle, Untangle, *ROTATIONS)):
        extent = shape[operation.dim] + 1
        return min(extent, LONGEST_TABLE) + 3 * math.isqrt(16 * extent)
    return 0


def _roots(order: int) -> int:
    """Bound the entries for any root of one order: all of them, or a coarse and a fine table."""
    return order if order <= LONGEST_TABLE else 3 * math.isqrt(order)


def _prefetch_bytes(pass_: Pass, limits: Limits) -> int:
    """Bound the offsets that a CPU pass prefetches, of which each stage has a few a vector."""
    span, vector_bytes = pass_.span, 2 * limits.vector_bytes
    data_bytes = span.line_count * span.line_elements * 2 * pass_.precision.size
    tile_bytes = max(_SHORT_LINES_TILE_BYTES, 2 * span.line_elements * vector_bytes)
    vectors = min(data_bytes, tile_bytes, limits.tile_bytes) // vector_bytes
    lengths = [operation.length for operation in pass_.operations if isinstance(operation, Dft)]
    return 8 * vectors * (1 + sum(1 + length.bit_length() // 3 for length in lengths))
