"""Turns an operator's options into those of a plain call, which then runs with nobody watching."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from fusefft.jit.fingerprints import FrozenCallback

OPTIONS_SCHEMA = (
    "float scale, ScalarType dtype, str on_overflow, str? device, int? workers, str? precision=None"
)

Ends = tuple[tuple[int, tuple[int, ...]], ...]
"""For some axes, the positions that count once where the others count twice."""


class RunOptions(NamedTuple):
    """The last arguments of both operators. A real `dtype` keeps the real part of the result."""

    scale: float
    dtype: torch.dtype
    on_overflow: str
    device: str | None
    workers: int | None
    precision: str | None = None

    def derivative(self, dtype: torch.dtype) -> RunOptions:
        """Adapt them to a gradient, which must overflow to infinity for loss scaling to notice."""
        return self._replace(dtype=dtype, on_overflow="ignore")


@dataclass(frozen=True)
class WeighEnds(FrozenCallback):
    """A callback that multiplies the `ends` by `weight`, and may drop the imaginary part."""

    ends: Ends
    weight: float
    drops_imag: bool

    def __call__(self, value: Any, index: tuple[Any, ...]) -> Any:
        value = value.real if self.drops_imag else value
        for axis, positions in self.ends:
            for position in positions:
                value = value * np.where(index[axis] == position, self.weight, 1.0)
        return value


def weigh(ends: Ends, weight: float, drops_imag: bool) -> WeighEnds | None:
    return WeighEnds(ends, weight, drops_imag) if ends or drops_imag else None


def options_of(run: RunOptions, **others: Any) -> dict[str, Any]:
    """Spell them as the keywords of a plain call, leaving out those that have their defaults."""
    options = {"out_dtype": run.dtype, "on_overflow": run.on_overflow, "device": run.device}
    options |= {"precision": run.precision, "scale": None if run.scale == 1 else run.scale}
    return {name: value for name, value in (options | others).items() if value is not None}
