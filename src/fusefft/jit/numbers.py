"""Checks that a call's scalars survive being read in single precision."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fusefft.graph.nodes import Node, Transform
from fusefft.ir.scalar import Scalar

_SMALLEST, _LARGEST = float(np.finfo(np.float32).smallest_normal), float(np.finfo(np.float32).max)


class SingleRead(NamedTuple):
    """A number that a kernel reads in single precision, after multiplying it by `factor`."""

    position: int
    factor: float
    label: str
    is_scale: bool
    is_complex: bool = False

    @property
    def safe_range(self) -> tuple[float, float]:
        """Bounds on the size of the real part, between which there is no need to `check`."""
        return (0, 0) if self.is_complex else (_SMALLEST / self.factor, _LARGEST / self.factor)

    def check(self, parts: Sequence[float]) -> None:
        """Raise for a scale, and warn for a parameter, that would turn into zero or infinity."""
        size = max(abs(parts[0]), abs(parts[1])) * self.factor
        if _SMALLEST <= size <= _LARGEST or not 0 < size < math.inf:
            return
        if self.is_scale:
            raise ValueError(
                f"scale times the norm is {parts[0] * self.factor:.3g}, which single precision "
                "cannot hold; use double precision, or move part of it into a load callback"
            )
        warnings.warn(
            f"{self.label} has the size {size:.3g}, which single precision cannot hold; "
            'compute with .astype(np.float64) of it, or pass precision="double"',
            RuntimeWarning,
            stacklevel=2,
        )


def single_reads(nodes: Iterable[Node]) -> list[SingleRead]:
    reads = []
    for node in nodes:
        if isinstance(transform := node.operation, Transform):
            for slot in transform.single_slots:
                given = node.parameters[slot]
                number, is_complex = given.operation, given.dtype.is_complex
                reads.append(SingleRead(number.position, 1.0, number.label, False, is_complex))
            if transform.has_scale and transform.precision is Scalar.FLOAT32:
                scale, factor = node.args[-1].operation, transform.geometry.factor
                reads.append(SingleRead(scale.position, factor, scale.label, is_scale=True))
    return list(dict.fromkeys(reads))
