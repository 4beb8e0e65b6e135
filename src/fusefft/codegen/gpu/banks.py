"""Pads on-chip memory against bank conflicts, by trying paddings on the real access patterns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

BANK_ROW_BYTES = 128

GOOD_COST = 1.05
"""A layout with this cost is not worth improving. 1 is no conflict and no padding."""

_SAMPLED_ROWS = 12
_PRICE_OF_MEMORY = 0.5
"""Doubling the tile weighs as much as half an extra cycle on every access."""


def padded_strides(
    extents: Sequence[int], accesses: Sequence[Array], element_bytes: int, most_elements: int
) -> tuple[float, list[int]]:
    """Return a cost, and strides for dimensions given fastest first, then the elements in all.

    Args:
        accesses: For each access, the threads' coordinates as an array (dimension, thread).
    """
    lanes = BANK_ROW_BYTES // element_bytes
    rows = np.concatenate([_rows(access, lanes) for access in accesses], axis=1)
    gaps = range(1, len(extents))
    pads = np.zeros((1, len(extents) + 1), np.int64)
    best = _cost(extents, pads, rows, most_elements)[0]
    # One gap at a time can get stuck, where the digits of a line and the lines must agree.
    for chosen in [*combinations(reversed(gaps), 1), *combinations(reversed(gaps), 2)]:
        if best < GOOD_COST:
            break
        options = np.indices((min(lanes, 16),) * len(chosen)).reshape(len(chosen), -1).T
        candidates = np.repeat(pads, len(options), axis=0)
        candidates[:, chosen] = options
        costs = _cost(extents, candidates, rows, most_elements)
        if costs.min() < best:
            best, pads = costs.min(), candidates[[costs.argmin()]]
    return best, [int(stride) for stride in _strides(extents, pads)[0]]


def _rows(access: Array, lanes: int) -> Array:
    """Return the threads that are served together, as (dimension, row, lane)."""
    threads = np.arange(_SAMPLED_ROWS * lanes) % access.shape[1]
    return access[:, threads].reshape(len(access), -1, lanes)


def _strides(extents: Sequence[int], pads: Array) -> Array:
    strides = np.ones_like(pads)
    for at, extent in enumerate(extents):
        strides[:, at + 1] = strides[:, at] * extent + pads[:, at + 1]
    return strides


def _cost(extents: Sequence[int], pads: Array, rows: Array, most_elements: int) -> Array:
    """Price each row of `pads`, by the mean cycles of an access and by the memory it adds."""
    strides = _strides(extents, pads)
    _, row_count, lanes = rows.shape
    banks = np.tensordot(strides[:, :-1], rows, 1) % lanes
    cells = np.arange(len(pads) * row_count).reshape(len(pads), row_count, 1) * lanes + banks
    hits = np.bincount(cells.ravel(), minlength=cells.size).reshape(banks.shape)
    growth = strides[:, -1] / np.prod(extents) - 1
    cost: Array = hits.max(axis=2).mean(axis=1) + _PRICE_OF_MEMORY * growth
    cost[(strides[:, -1] > most_elements) & (growth > 0)] = np.inf
    return cost
