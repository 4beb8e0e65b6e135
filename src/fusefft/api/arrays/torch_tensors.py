"""PyTorch's tensors on the CPU, CUDA and ROCm: on its current stream, from its allocator."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NoReturn

import torch

from fusefft.api.arrays.gpus import gpu
from fusefft.api.arrays.host_scratch import borrow
from fusefft.api.arrays.library import Allocator, Form, Library, layout_from
from fusefft.errors import DeviceError
from fusefft.graph.dtypes import COMPLEX32, DType, dtype_named
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device, Stream

_NO_MEMORY = -1
_PAST_OFFSETS = 2**40
"""A view of a freed storage has its offset for an address. So only low ones are looked into."""

# What PyTorch's own compiler calls before a launch; the public way builds a Stream object.
_current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def _raise_translated(error: RuntimeError) -> NoReturn:
    if isinstance(error, torch.cuda.OutOfMemoryError) or "allocate memory" in str(error):
        raise MemoryError(str(error)) from error
    raise error


def _allocator(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Allocator:
    def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
        try:
            tensor = torch.empty(size=shape, dtype=dtype, device=device)  # quickest by keyword
        except RuntimeError as error:
            _raise_translated(error)
        return tensor, tensor.data_ptr()

    return allocate


def _allocate_twin(like: Any, stream: Stream) -> tuple[Any, int]:
    try:
        tensor = torch.empty_like(like)
    except RuntimeError as error:
        _raise_translated(error)
    return tensor, tensor.data_ptr()


class TorchTensors(Library):
    is_always_writable = has_autograd = True
    plain_subclasses = (torch.nn.Parameter,)

    def look(self, array: Any) -> tuple[Hashable, int]:
        try:
            address, shape, strides = array.data_ptr(), array.shape, array.stride()
        except RuntimeError as error:
            raise TypeError(
                f"the tensor must be a dense one with its own memory: {error}"
            ) from None
        has_memory = address > _PAST_OFFSETS or address > array.storage_offset() * array.itemsize
        alignment = address & 15 if has_memory else _NO_MEMORY
        key = shape, strides, array.dtype, alignment, array.device, array.is_conj(), array.is_neg()
        return key, address

    def describe(self, key: Any) -> Form:
        shape, strides, dtype, address, device, conjugated, negated = key
        if device.type not in ("cpu", "cuda"):
            raise DeviceError(f"a tensor must lie on the CPU, CUDA or ROCm, not on {device}")
        if address == _NO_MEMORY and 0 not in shape:
            raise TypeError(
                "the tensor has no memory: its storage was resized to zero, or it is not dense"
            )
        element = dtype_named(str(dtype).removeprefix("torch."))
        layout = layout_from(shape, [step * element.size for step in strides], element, address)
        place = None if device.type == "cpu" else gpu(device.index, torch.version.hip is not None)
        return Form(replace(layout, conjugated=conjugated, negated=negated), place, self)

    def allocator(self, shape: tuple[int, ...], element: DType, place: Device | None) -> Allocator:
        device = torch.device("cpu" if place is None else str(place).replace("hip", "cuda"))
        return _allocator(shape, getattr(torch, str(element)), device)

    def twin_allocator(self) -> Allocator | None:
        return _allocate_twin

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        if like.is_cpu:
            owner = borrow(nbytes)
            return owner, owner.address
        return _allocator((nbytes,), torch.uint8, like.device)(like, stream)

    def has_dtype(self, element: DType) -> bool:
        return element == COMPLEX32 or super().has_dtype(element)

    def usual(self, element: DType, form: Form) -> DType:
        is_half = form.element == COMPLEX32 and not form.is_view
        return element._replace(scalar=Scalar.FLOAT16) if is_half else element

    def idle_bytes(self, like: Any) -> int:
        if not like.is_cuda:
            return 0
        return torch.cuda.memory_reserved(like.device) - torch.cuda.memory_allocated(like.device)

    def stream(self, array: Any) -> Stream:
        ordinal = array.get_device()
        return None if ordinal < 0 else _current_stream(ordinal)

    def using(self, array: Any, stream: Stream) -> AbstractContextManager[object]:
        if not stream:
            return torch.cuda.stream(torch.cuda.default_stream(array.device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, array.device))  # type: ignore[no-untyped-call]

    def written(self, array: Any) -> None:
        if not array.is_inference():  # autograd must notice if it had saved the old values
            torch.autograd.graph.increment_version(array)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        return value.roll(shifts, axes) if axes else value.clone()


LIBRARY = TorchTensors()
