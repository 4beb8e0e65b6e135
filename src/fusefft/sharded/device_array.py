"""The least that an array on a GPU can be, where no array library is at hand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from fusefft.arrays import dlpack
from fusefft.graph.dtypes import DType
from fusefft.ir.scalar import Scalar
from fusefft.runtime.device import Device, Memory
from fusefft.runtime.host import array_at


class DeviceArray:
    """Memory on a GPU, for ``cupy.from_dlpack``, ``torch.from_dlpack`` and the like.

    A call that writes to it waits for its work, so a consumer's stream need not. It is new and
    C-contiguous, unless it is given the `memory` that it shows, with strides and offset in bytes.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        device: Device,
        memory: Memory | None = None,
        strides: Sequence[int] = (),
        offset: int = 0,
    ) -> None:
        self.shape, self._dtype, self._device = shape, dtype, device
        self._is_bfloat = dtype.scalar is Scalar.BFLOAT16
        self._stand_in = np.dtype(np.uint16 if self._is_bfloat else str(dtype))
        memory = memory or device.allocate(math.prod(shape) * dtype.size)
        self._view = int(memory.address) + offset, shape, strides, self._stand_in, memory

    def __repr__(self) -> str:
        return f"<array of {self._dtype} and shape {self.shape} on {self._device}>"

    def __reduce__(self) -> NoReturn:
        """A copy of the handle would free the memory a second time."""
        raise TypeError("this array cannot be copied or pickled; take it over through DLPack")

    @property
    def dtype(self) -> Any:
        """NumPy's, or the name of one that NumPy lacks."""
        return str(self._dtype) if self._is_bfloat else self._stand_in

    def __dlpack_device__(self) -> tuple[int, int]:
        kind = dlpack.ROCM if self._device.dialect == "hip" else dlpack.CUDA
        return kind, vars(self._device)["ordinal"]

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """NumPy makes the capsule, over an address that it never reads, and so sees to its life."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this array can only be shared where it lies")
        view = array_at(*self._view)
        try:
            capsule = view.__dlpack__(max_version=max_version)
        except TypeError:  # NumPy 2.0
            capsule = view.__dlpack__()
        dlpack.relabel(capsule, self.__dlpack_device__(), self._is_bfloat)
        return capsule
