"""Host arrays on their way to an accelerator and back.

An array without gaps travels as the block of memory that it is, and keeps its strides. Any other
is packed on the host, so that gaps are neither sent nor overwritten.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusefft.arrays.library import ArraySpec
from fusefft.arrays.overlap import Plane
from fusefft.arrays.streams import is_capturing
from fusefft.errors import DeviceError
from fusefft.model.layout import Layout, alignment_of
from fusefft.runtime.device import Address, Device, Stream


def is_staged(spec: ArraySpec, device: Device) -> bool:
    return spec.device is None and not device.limits.is_cpu


def _is_block(spec: ArraySpec) -> bool:
    return all(plane.high - plane.low <= plane.nbytes for plane in spec.planes)


def layout_on(device: Device, spec: ArraySpec) -> Layout:
    """Return the layout that kernels on `device` see."""
    layout = spec.layout
    if not is_staged(spec, device):
        return layout
    if _is_block(spec):
        return replace(layout, alignment=min(alignment_of(plane.low) for plane in spec.planes))
    packed = Layout.contiguous(layout.shape, layout.scalar, layout.imag_offset is not None)
    packed = replace(packed, imag_strides=packed.strides if layout.is_planar else None)
    return replace(packed, conjugated=layout.conjugated, negated=layout.negated)


def staged_bytes(spec: ArraySpec) -> list[int]:
    """Return the size of each plane's buffer on the device."""
    is_block = _is_block(spec)
    return [plane.high - plane.low if is_block else plane.nbytes for plane in spec.planes]


def _block(plane: Plane, address: int) -> np.ndarray[Any, Any]:
    return Plane.of([plane.high - plane.low], [1], 1).view(address + plane.low)


class StagedArray:
    """The copy of a host array on a device."""

    def __init__(self, spec: ArraySpec, device: Device, stream: Stream) -> None:
        if is_capturing(device, stream):
            raise DeviceError(
                "an array on the host cannot be used while a graph is being captured; "
                f"move it to {device} first"
            )
        self._device, self._stream, self._is_block = device, stream, _is_block(spec)
        memories = [device.allocate(nbytes, stream) for nbytes in staged_bytes(spec)]
        self._planes = list(zip(spec.planes, memories, strict=True))

    @property
    def addresses(self) -> list[Address]:
        return [
            memory.address + (-plane.low if self._is_block else 0) for plane, memory in self._planes
        ]

    def upload(self, addresses: Sequence[int]) -> None:
        for (plane, memory), address in zip(self._planes, addresses, strict=True):
            data = _block(plane, address) if self._is_block else plane.view(address)
            self._device.upload(memory.address, np.ascontiguousarray(data), self._stream)

    def download(self, addresses: Sequence[int]) -> None:
        for (plane, memory), address in zip(self._planes, addresses, strict=True):
            if self._is_block:
                block = _block(plane, address).reshape(-1)
                self._device.download(block, memory.address, self._stream)
            else:
                view = plane.view(address)
                packed = np.empty(view.shape, view.dtype)
                self._device.download(packed, memory.address, self._stream)
                view[...] = packed
