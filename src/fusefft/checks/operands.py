"""Lays a transform's input and output out in memory, with guard zones round them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusefft
from fusefft.checks.device_buffers import DeviceBuffer
from fusefft.checks.transform import BrickSpec, TransformSpec
from fusefft.runtime import discovery
from fusefft.runtime.device import Device

GUARD = 128
"""Scalars before and after each plane. That keeps the first element well aligned."""


def _packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def element_strides(transform: TransformSpec, output: bool) -> tuple[int, ...]:
    """Return the distance between transforms, then each axis's stride."""
    side = transform.target if output else transform.source
    _, *extents = transform.shape(output)
    if transform.in_place and transform.is_halved and not transform.is_complex(output):
        extents[-1] = 2 * (extents[-1] // 2 + 1)
    strides = side.strides or _packed_strides(extents)
    covering = max(1, *(extent * stride for extent, stride in zip(extents, strides, strict=True)))
    return covering if side.distance is None else side.distance, *strides


@dataclass(frozen=True)
class BrickStorage:
    """Says where one brick of an array lies in a flat buffer of real scalars.

    Attributes:
        strides: In scalars.
        starts: The first real part's place and, if the data is complex, the first imaginary one's.
        scalars: The buffer's size.
    """

    box: BrickSpec
    dtype: np.dtype[Any]
    planar: bool
    strides: tuple[int, ...]
    starts: tuple[int, ...]
    scalars: int

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.box.lower, self.box.upper))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.slices)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def nbytes(self) -> int:
        return self.scalars * self.dtype.itemsize

    def parts(self, image: NDArray[Any]) -> list[NDArray[Any]]:
        """Return the real and the imaginary parts, as views of a host image of the buffer."""
        size = self.dtype.itemsize
        return [
            np.ndarray(self.shape, image.dtype, image, start * size, self.byte_strides)
            for start in self.starts
        ]

    def array(self, buffer: DeviceBuffer) -> Any:
        """Return the array that the library is given."""
        shape, strides, size = self.shape, self.byte_strides, self.dtype.itemsize
        first = self.starts[0] * size
        if self.planar:
            planes = [buffer.view(shape, self.dtype, strides, at * size) for at in self.starts]
            return fusefft.Planar(*planes)
        if len(self.starts) == 1:
            return buffer.view(shape, self.dtype, strides, first)
        if self.dtype.name not in ("float32", "float64"):
            return fusefft.Pairs(buffer.view((*shape, 2), self.dtype, (*strides, size), first))
        return buffer.view(shape, self.dtype.char.upper(), strides, first)


def _reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Return the distance from the first element to just past the last."""
    return 1 + sum(max(0, extent - 1) * step for extent, step in zip(shape, strides, strict=True))


def _boxes(transform: TransformSpec, output: bool) -> list[BrickSpec]:
    side, shape = transform.target if output else transform.source, transform.shape(output)
    origin = (0,) * len(shape)
    if side.boxes:
        return list(side.boxes)
    if transform.devices == 1:
        return [BrickSpec(origin, shape, element_strides(transform, output), 0)]
    edges = [shape[1] * number // transform.devices for number in range(transform.devices + 1)]
    slabs = []
    for number, (start, stop) in enumerate(pairwise(edges)):
        strides = _packed_strides((shape[0], stop - start, *shape[2:]))
        lower, upper = (0, start, *origin[2:]), (shape[0], stop, *shape[2:])
        slabs.append(BrickSpec(lower, upper, strides, number))
    return slabs


def storages(transform: TransformSpec, output: bool) -> list[BrickStorage]:
    """Return the storage of each brick of the input or the output."""
    side, result = transform.target if output else transform.source, []
    width = 2 if transform.is_complex(output) and not side.planar else 1
    for box in _boxes(transform, output):
        strides = tuple(width * stride for stride in box.strides)
        extents = [upper - lower for lower, upper in zip(box.lower, box.upper, strict=True)]
        reach, first = _reach(extents, strides), GUARD + width * side.offsets[0]
        starts = tuple(range(first, first + width))
        if side.planar:
            starts += (-(-(first + reach) // GUARD) * GUARD + GUARD + side.offsets[1],)
        dtype = transform.dtype(output)
        scalars = starts[-1] + reach + GUARD
        result.append(BrickStorage(box, dtype, side.planar, strides, starts, scalars))
    return result


@dataclass(frozen=True)
class StoredBrick:
    """Pairs a brick's storage with the buffer that holds it."""

    storage: BrickStorage
    buffer: DeviceBuffer

    def read_row(self, row: int) -> list[NDArray[Any]]:
        """Download the parts of one transform of the batch, without the others."""
        storage, parts = self.storage, []
        shape, strides = (1, *storage.shape[1:]), storage.byte_strides
        for start in storage.starts:
            span = np.empty(_reach(shape, storage.strides), storage.dtype)
            self.buffer.read(span, start * span.itemsize + row * strides[0])
            parts.append(np.ndarray(shape, span.dtype, span, 0, strides))
        return parts


class Operands:
    """Allocates a transform's arrays. In place, `sources` and `targets` share their buffers.

    Attributes:
        source, target: The arrays for the library; distributed ones if the transform is.
    """

    def __init__(self, transform: TransformSpec, device: Device) -> None:
        inputs, outputs = storages(transform, False), storages(transform, True)
        devices = [device]
        if transform.is_distributed:  # bricks go round the devices of the same model
            others = discovery.devices_of(str(device).partition(":")[0])
            devices += [d for d in others if d.model == device.model and str(d) != str(device)]

        def allocate(storage: BrickStorage, *sharing: BrickStorage) -> DeviceBuffer:
            nbytes = max(each.nbytes for each in (storage, *sharing))
            return DeviceBuffer(devices[storage.box.device % len(devices)], nbytes)

        if transform.in_place and (inputs == outputs or not transform.is_distributed):
            input_buffers = output_buffers = list(map(allocate, inputs, outputs))
        else:
            input_buffers = list(map(allocate, inputs))
            output_buffers = list(map(allocate, outputs))
        self.sources = list(map(StoredBrick, inputs, input_buffers))
        self.targets = list(map(StoredBrick, outputs, output_buffers))
        self.source = _array(transform, False, self.sources)
        self.target = _array(transform, True, self.targets)


def _array(transform: TransformSpec, output: bool, bricks: Sequence[StoredBrick]) -> Any:
    arrays = [brick.storage.array(brick.buffer) for brick in bricks]
    if not transform.is_distributed:
        return arrays[0]
    placed = map(fusefft.Brick, [brick.storage.box.lower for brick in bricks], arrays)
    return fusefft.DistributedArray(transform.shape(output), list(placed))


def bare(array: Any) -> Any:
    """Return an operand as other libraries take it: half-precision pairs lose their wrapper."""
    return array.array if isinstance(array, fusefft.Pairs) else array
