"""What an adapter to an array library provides, and the descriptions that it makes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fusefft.api.overlap import Plane, overlaps_itself, planes_of
from fusefft.graph.dtypes import DType
from fusefft.model.layout import WIDEST_ACCESS, Layout, alignment_of
from fusefft.runtime.device import Address, Device, Stream

Allocator = Callable[[Any, Stream], tuple[Any, Address]]
"""`allocate(like, stream)` gives a new C-contiguous array and its address."""


@dataclass(frozen=True, eq=False)
class Form:
    """All that an array is, but for its address and its values.

    Attributes:
        place: The device that holds it, or None for the host's memory.
        is_view: Whether it came as Pairs or Planar.
    """

    layout: Layout
    place: Device | None
    library: Library
    is_view: bool = False

    @cached_property
    def element(self) -> DType:
        return DType(self.layout.scalar, self.layout.is_complex)

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        return planes_of(self.layout)

    @cached_property
    def overlaps_itself(self) -> bool:
        return any(overlaps_itself(plane) for plane in self.planes)

    @cached_property
    def outward(self) -> Layout:
        """The layout without what may differ between arrays of one shape, strides and dtype."""
        return replace(self.layout, alignment=WIDEST_ACCESS, conjugated=False, negated=False)


def place_name(place: Device | None) -> str:
    return "the host" if place is None else str(place)


def layout_from(
    shape: Sequence[int], byte_strides: Sequence[int], element: DType, address: int
) -> Layout:
    """Strides that are never used take their C-order values, so that equal views compare equal."""
    dense = Layout.contiguous(shape, element.scalar, element.is_complex)
    if not math.prod(shape):
        return dense
    size = element.scalar.size
    steps = [
        step if extent > 1 else usual * size
        for extent, step, usual in zip(shape, byte_strides, dense.strides, strict=True)
    ]
    if any(offset % size for offset in (address, *steps)):
        raise ValueError(f"the array is not aligned to its {size}-byte numbers; pass a copy")
    strides = tuple(step // size for step in steps)
    return replace(dense, strides=strides, alignment=alignment_of(address))


class Library(ABC):
    """An adapter. Its methods take arrays that `adopt` returned; the defaults suit the host.

    Attributes:
        is_direct: Whether `look` takes the user's own array, and work on it needs no `acquire` or
            `release`. Only then can a call take the shortcut.
        is_always_writable, has_autograd: They let the shortcut skip `is_writable` and `written`.
        plain_subclasses: Those of the library's array that change nothing, and may take it too.
    """

    is_direct = True
    is_always_writable = False
    has_autograd = False
    plain_subclasses: tuple[type, ...] = ()

    def adopt(self, array: Any, stream: Stream) -> Any:
        """The array itself, or a stand-in for it. `stream` is the one the user named, if any."""
        return array

    @abstractmethod
    def look(self, array: Any) -> tuple[Hashable, Address]:
        """As cheaply as can be: a key from which `describe` tells the form, and the address."""

    @abstractmethod
    def describe(self, key: Any) -> Form: ...

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], element: DType, place: Device | None) -> Allocator:
        """It holds no array. `like` is the input, and the result is of its kind."""

    @abstractmethod
    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, Address]:
        """An owner and its memory. The owner may go as soon as the work is queued on `stream`."""

    def twin_allocator(self) -> Allocator | None:
        """A quicker one, if there is one, for a result that is laid out just as the input is."""
        return None

    def has_dtype(self, element: DType) -> bool:
        """Whether there are such arrays; complex ones that there are not come as Pairs."""
        return not (element.is_complex and element.scalar.is_narrow)

    def usual(self, element: DType, form: Form) -> DType:
        """The type of a result that SciPy would give as `element`, for an input of this form."""
        return element

    def idle_bytes(self, like: Any) -> int:
        """Memory that the library's allocator holds for reuse, which the device counts as used."""
        return 0

    def position(self, address: Address) -> int:
        """The address as a number, such that only arrays that share memory can meet."""
        return int(address)

    def is_writable(self, array: Any) -> bool:
        return True

    def stream(self, array: Any) -> Stream:
        """Where work on the array is queued now."""
        return None

    def using(self, array: Any, stream: Stream) -> AbstractContextManager[object]:
        """While this lasts, the allocator hands out memory that is safe to use on `stream`."""
        return nullcontext()

    def acquire(self, array: Any, stream: Stream) -> None:  # noqa: B027
        """Hold `stream` until the array is ready, where its own stream does not tell."""

    def release(self, array: Any, device: Device, stream: Stream) -> None:  # noqa: B027
        """Make the array's later users wait for `stream`, where its own stream does not."""

    def written(self, array: Any) -> None:  # noqa: B027
        """Take note that a user's array is overwritten."""

    def copy(self, array: Any) -> Any:
        return array.copy()

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        """As `np.roll`, of the user's own array, which NumPy hands to CuPy if it is CuPy's."""
        return np.roll(value, shifts, axes) if axes else np.copy(value)
