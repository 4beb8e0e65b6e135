"""What an adapter to an array library provides, and the specs in which it describes arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fusefft.arrays.overlap import Plane, overlaps_itself, planes_of
from fusefft.graph.dtypes import DType
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import WIDEST_ACCESS, Layout, alignment_of
from fusefft.runtime.device import Address, Device, Stream

if TYPE_CHECKING:
    from fusefft.runtime.driver import Pool

Allocator = Callable[[Any, Stream], tuple[Any, Address]]
"""`allocate(like, stream)` gives a new C-contiguous array and its address."""

KEPT_SPECS = 4096
"""How many specs an adapter remembers. Caches compare specs by identity, which is quick."""


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """All that an array is, but for its address and its values.

    Attributes:
        device: The device that holds it, or None for the host's memory.
        is_wrapped: Whether it came as Pairs or Planar.
    """

    layout: Layout
    device: Device | None
    library: Library
    is_wrapped: bool = False
    is_table: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @cached_property
    def dtype(self) -> DType:
        return DType(self.layout.scalar, self.layout.is_complex)

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        return planes_of(self.layout)

    @cached_property
    def overlaps_itself(self) -> bool:
        return any(overlaps_itself(plane) for plane in self.planes)

    @cached_property
    def visible_layout(self) -> Layout:
        """The layout without what may differ between arrays of one shape, strides and dtype."""
        return replace(self.layout, alignment=WIDEST_ACCESS, conjugated=False, negated=False)

    def usual_scalar(self, precision: Scalar) -> Scalar:
        """Say how a result of this array is stored, if it is computed in `precision`."""
        return self.library.usual_scalar(precision, self)

    def __str__(self) -> str:
        layout = self.layout
        gap = () if layout.imag_offset in (None, 1) else [layout.imag_offset]
        imag = layout.imag_strides or gap
        strides = tuple((step or 0) * layout.scalar.size for step in (*layout.strides, *imag))
        kind = f"planar {self.dtype}" if layout.is_planar else self.dtype
        return f"{kind} of shape {self.shape} and strides {strides} on {device_name(self.device)}"


def device_name(device: Device | None) -> str:
    return "the host" if device is None else str(device)


def layout_from(
    shape: Sequence[int], byte_strides: Sequence[int], dtype: DType, address: int
) -> Layout:
    """Make a layout. Strides that are never used take their C-order values, to compare equal."""
    dense = Layout.contiguous(shape, *dtype)
    if not math.prod(shape):
        return dense
    size = dtype.scalar.size
    steps = [
        step if extent > 1 else usual * size
        for extent, step, usual in zip(shape, byte_strides, dense.strides, strict=True)
    ]
    if any(offset % size for offset in (address, *steps)):
        raise ValueError(f"the array is not aligned to its {size}-byte numbers; pass a copy")
    strides = tuple(step // size for step in steps)
    return Layout(dense.shape, strides, dense.scalar, alignment_of(address), dense.imag_offset)


class Library(ABC):
    """An adapter. Its methods take arrays that `adopt` returned, and its defaults suit the host.

    Attributes:
        is_direct: Whether `inspect` takes the user's own array, and work on it needs none of
            `acquire`, `release` and `after_write`.
        has_autograd: Whether a framework may be watching what is done with its arrays.
        plain_subclasses: Those of the library's array that change nothing, and are direct too.
    """

    is_direct = True
    has_autograd = False
    plain_subclasses: tuple[type, ...] = ()

    def adopt(self, array: Any, stream: Stream) -> Any:
        """Return the array or a stand-in for it. `stream` is the one the user named, if any."""
        return array

    @abstractmethod
    def inspect(self, array: Any) -> tuple[Any, Address]:
        """Return its ArraySpec and its address, quickly. The spec is None if it needs `adopt`."""

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        """Make an allocator, which holds no array. Its result is of the kind of its `like`."""

    @abstractmethod
    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, Address]:
        """Return an owner and its memory. The owner may go once the work is queued on `stream`."""

    def can_transform(self, array: Any) -> bool:
        """Tell whether the user's own array is of a kind, and on a device, that fusefft serves."""
        return True

    def has_dtype(self, dtype: DType) -> bool:
        """Tell whether there are such arrays. Complex ones that there are not come as Pairs."""
        return not (dtype.is_complex and dtype.scalar.is_narrow)

    def usual_scalar(self, precision: Scalar, spec: ArraySpec) -> Scalar:
        return precision

    def pool(self, device: Device) -> Pool | None:
        """Find the memory that the library keeps for reuse on a GPU."""
        return None

    def position(self, address: Address) -> int:
        """Turn an address into a number, such that only arrays that share memory can meet."""
        return int(address)

    def stream(self, array: Any) -> Stream:
        """Tell where work on the array is queued now."""
        return None

    def using(self, array: Any, stream: Stream) -> AbstractContextManager[object]:
        """Have the allocator hand out memory that is safe to use on `stream`, for a while."""
        return nullcontext()

    def acquire(self, array: Any, stream: Stream) -> None:  # noqa: B027
        """Hold `stream` until the array is ready, where its own stream does not tell."""

    def release(self, array: Any, device: Device, stream: Stream) -> None:  # noqa: B027
        """Make the array's later users wait for `stream`, where its own stream does not."""

    def before_write(self, array: Any) -> bool:
        """Announce that the array is about to be overwritten, and return whether it may be."""
        return True

    def after_write(self, array: Any) -> None:  # noqa: B027
        """Bring the user's own array up to date, if this is a copy of it."""

    def copy(self, array: Any) -> Any:
        return array.copy()

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        """Roll the user's own array as `np.roll` does, or return NotImplemented."""
        return np.roll(value, shifts, axes) if axes else np.copy(value)
