"""PyTorch's tensors on the CPU, CUDA and ROCm: on its current stream, from its allocator."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn

import torch

from fusefft.arrays.gpus import gpu
from fusefft.arrays.host_scratch import borrow
from fusefft.arrays.library import KEPT_SPECS, Allocator, ArraySpec, Library, layout_from
from fusefft.arrays.torch_internals import current_device, current_stream, empty_strided
from fusefft.errors import DeviceError
from fusefft.graph.dtypes import COMPLEX32, DType, parse_dtype
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device, Stream

_EMPTY = {kind: empty_strided(kind) for kind in ("cpu", "cuda")}


def _raise_translated(error: RuntimeError) -> NoReturn:
    # The CPU's allocator has no exception of its own.
    if isinstance(error, torch.cuda.OutOfMemoryError) or "allocate memory" in str(error):
        raise MemoryError(str(error)) from error
    raise error


def _allocator(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Allocator:
    empty, ordinal = _EMPTY[device.type], device.index
    strides = tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))

    def allocate(like: Any, stream: Stream) -> tuple[Any, int]:
        try:
            if ordinal is None or ordinal == current_device():
                tensor = empty(shape, strides, dtype)
            else:
                tensor = torch.empty(shape, dtype=dtype, device=device)
        except RuntimeError as error:
            _raise_translated(error)
        return tensor, tensor.data_ptr()

    return allocate


@lru_cache(KEPT_SPECS)
def _byte_allocator(nbytes: int, device: torch.device) -> Allocator:
    return _allocator((nbytes,), torch.uint8, device)


@lru_cache(KEPT_SPECS)
def _describe(
    shape: torch.Size,
    strides: tuple[int, ...],
    torch_dtype: torch.dtype,
    address: int,
    torch_device: torch.device,
    conjugated: bool,
    negated: bool,
) -> tuple[ArraySpec, int, int]:
    """Return the spec, the bytes of an element, and the bytes that the tensor spans."""
    if torch_device.type not in ("cpu", "cuda"):
        raise DeviceError(f"a tensor must lie on the CPU, CUDA or ROCm, not on {torch_device}")
    dtype, is_hip = parse_dtype(torch_dtype), torch.version.hip is not None
    layout = layout_from(shape, [step * dtype.size for step in strides], dtype, address)
    device = None if torch_device.type == "cpu" else gpu(torch_device.index, is_hip)
    spec = ArraySpec(replace(layout, conjugated=conjugated, negated=negated), device, LIBRARY)
    return spec, dtype.size, spec.planes[0].high


@dataclass(frozen=True)
class _CachingAllocator:
    device: torch.device

    def idle_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)

    def release(self) -> None:
        torch.cuda.empty_cache()

    def allocate(self, nbytes: int) -> tuple[object, int]:
        return _byte_allocator(nbytes, self.device)(None, None)


def _torch_device(device: Device | None) -> torch.device:
    return torch.device("cpu") if device is None else torch.device("cuda", vars(device)["ordinal"])


class TorchTensors(Library):
    has_autograd = True
    plain_subclasses = (torch.nn.Parameter,)

    def inspect(self, array: Any) -> tuple[ArraySpec, int]:
        try:
            address, shape, strides = array.data_ptr(), array.shape, array.stride()
        except RuntimeError as error:
            raise TypeError(
                f"the tensor must be a dense one with its own memory: {error}"
            ) from None
        spec, itemsize, span = _describe(
            shape, strides, array.dtype, address & 15, array.device, array.is_conj(), array.is_neg()
        )
        start = array.storage_offset() * itemsize
        if span and (address <= start or array.untyped_storage().nbytes() < start + span):
            raise TypeError(
                "the tensor reaches past its memory: its storage was resized to zero or shrunk, "
                "or it is not dense"
            )
        return spec, address

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: Device | None) -> Allocator:
        return _allocator(shape, getattr(torch, str(dtype)), _torch_device(device))

    def scratch(self, nbytes: int, like: Any, stream: Stream) -> tuple[Any, int]:
        if like.is_cpu:
            owner = borrow(nbytes)
            return owner, owner.address
        return _byte_allocator(nbytes, like.device)(like, stream)

    def can_transform(self, array: Any) -> bool:
        return array.device.type in ("cpu", "cuda", "meta") and array.layout == torch.strided

    def has_dtype(self, dtype: DType) -> bool:
        return dtype == COMPLEX32 or super().has_dtype(dtype)

    def usual_scalar(self, precision: Scalar, spec: ArraySpec) -> Scalar:
        return Scalar.FLOAT16 if spec.dtype == COMPLEX32 and not spec.is_wrapped else precision

    def pool(self, device: Device) -> _CachingAllocator | None:
        is_ours = device.dialect == ("hip" if torch.version.hip else "cuda")
        is_open = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        return _CachingAllocator(_torch_device(device)) if is_ours and is_open else None

    def stream(self, array: Any) -> Stream:
        ordinal = array.get_device()
        return None if ordinal < 0 else current_stream(ordinal)

    def using(self, array: Any, stream: Stream) -> AbstractContextManager[object]:
        if not stream:
            return torch.cuda.stream(torch.cuda.default_stream(array.device))
        return torch.cuda.stream(torch.cuda.ExternalStream(stream, array.device))  # type: ignore[no-untyped-call]

    def before_write(self, array: Any) -> bool:
        if not array.is_inference():  # autograd must notice if it had saved the old values
            torch.autograd.graph.increment_version(array)
        return True

    def copy(self, array: Any) -> Any:
        return array.clone()

    def roll(self, value: Any, shifts: tuple[int, ...], axes: tuple[int, ...]) -> Any:
        return value.roll(shifts, axes) if axes else value.clone()


LIBRARY = TorchTensors()
