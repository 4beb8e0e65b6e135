"""Host arrays on their way to an accelerator and back.

An array without gaps travels as the block of memory that it is, and keeps its strides. Any other
is packed on the host, so that gaps are neither sent nor overwritten.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fusefft.api.arrays.library import Form
from fusefft.api.arrays.operands import Operand
from fusefft.api.overlap import Plane
from fusefft.model.layout import Layout, alignment_of
from fusefft.runtime.device import Address, Device, Stream


def is_staged(form: Form, device: Device) -> bool:
    return form.place is None and not device.limits.is_cpu


def _is_block(form: Form) -> bool:
    return all(plane.high - plane.low <= plane.nbytes for plane in form.planes)


def layout_on(device: Device, form: Form) -> Layout:
    """The layout that kernels see."""
    layout = form.layout
    if not is_staged(form, device):
        return layout
    if _is_block(form):
        return replace(layout, alignment=min(alignment_of(plane.low) for plane in form.planes))
    packed = Layout.contiguous(layout.shape, layout.scalar, layout.imag_offset is not None)
    return replace(
        packed,
        imag_strides=packed.strides if layout.is_planar else None,
        conjugated=layout.conjugated,
        negated=layout.negated,
    )


def staged_bytes(form: Form) -> list[int]:
    """The size of each plane's buffer on the device."""
    is_block = _is_block(form)
    return [plane.high - plane.low if is_block else plane.nbytes for plane in form.planes]


def _block(plane: Plane, address: int) -> np.ndarray[Any, Any]:
    return Plane.of([plane.high - plane.low], [1], 1).view(address + plane.low)


class Staged:
    """A host operand's twin on a device."""

    def __init__(self, operand: Operand, device: Device, stream: Stream) -> None:
        self._operand, self._device, self._stream = operand, device, stream
        self._is_block = _is_block(operand.form)
        self._memories = [device.allocate(n, stream) for n in staged_bytes(operand.form)]
        self._planes = list(
            zip(operand.form.planes, operand.addresses, self._memories, strict=True)
        )

    @property
    def addresses(self) -> list[Address]:
        return [
            memory.address + (-plane.low if self._is_block else 0)
            for plane, _, memory in self._planes
        ]

    def upload(self) -> None:
        for plane, address, memory in self._planes:
            data = _block(plane, address) if self._is_block else plane.view(address)
            self._device.upload(memory.address, np.ascontiguousarray(data), self._stream)

    def download(self) -> None:
        for plane, address, memory in self._planes:
            if self._is_block:
                block = _block(plane, address).reshape(-1)
                self._device.download(block, memory.address, self._stream)
            else:
                view = plane.view(address)
                packed = np.empty(view.shape, view.dtype)
                self._device.download(packed, memory.address, self._stream)
                view[...] = packed
