"""Numbers the devices of bricks, and makes the kind of array that a user expects on each."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from fusefft.arrays import foreign_arrays, numpy_arrays
from fusefft.arrays.operands import Operand, operand_of
from fusefft.arrays.wrappers import Pairs
from fusefft.distributed.boxes import Shape
from fusefft.distributed.group import ProcessGroup
from fusefft.graph.dtypes import DType
from fusefft.runtime.device import Device, Stream
from fusefft.sharded.device_array import DeviceArray

HOST = 0

_numbers: WeakKeyDictionary[Device, int] = WeakKeyDictionary()
_next_number = itertools.count(HOST + 1).__next__


def number_of(device: Device | None) -> int:
    """Number a device for the other ranks, as names do not tell two OpenCL contexts apart."""
    if device is None or device.limits.is_cpu:
        return HOST
    return _numbers.get(device) or _numbers.setdefault(device, _next_number())


def local_device(name: Any, group: ProcessGroup) -> Device:
    """Find this rank's device. A machine's ranks take its GPUs in turn, unless one is named."""
    from fusefft.runtime import discovery

    device = discovery.find(name)
    if not group.local_rank or name not in (*discovery.BACK_ENDS, "gpu") or device.limits.is_cpu:
        return device
    alike = [other for other in discovery.devices_of(device.dialect) if other.model == device.model]
    return alike[group.local_rank % len(alike)]


def new_array(
    shape: Shape, dtype: DType, device: Device, examples: Sequence[Operand], stream: Stream = None
) -> Any:
    """Allocate a C-contiguous array, from the library of the `examples` where that can be."""
    like = None if device.limits.is_cpu else _array_on(device, examples)
    library = numpy_arrays.LIBRARY if like is None else like.spec.library
    if dtype.is_complex and not (dtype.scalar.is_float and library.has_dtype(dtype)):
        parts = DType(dtype.scalar, is_complex=False)
        return Pairs(new_array((*shape, 2), parts, device, examples, stream))
    if device.limits.is_cpu:
        return library.allocator(shape, dtype, None)(None, None)[0]
    if like is None:
        return DeviceArray(shape, dtype, device)
    array = like.arrays[0]
    with nullcontext() if stream is None else library.using(array, stream):
        own_stream = library.stream(array) if stream is None else stream
        return library.allocator(shape, dtype, device)(array, own_stream)[0]


def _array_on(device: Device, examples: Sequence[Operand]) -> Operand | None:
    """Find an example, or make an empty array of their library, that lies on the device."""
    for example in examples:
        if example.spec.device is device and example.spec.library is not foreign_arrays.LIBRARY:
            return example
    handles: Any = device
    if device.dialect == "opencl":
        import pyopencl.array

        return operand_of(pyopencl.array.Array(handles.queue, (0,), "uint8"))
    is_hip = device.dialect == "hip"
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    for array in (example.arrays[0] for example in examples):
        if cupy and isinstance(array, cupy.ndarray) and cupy.cuda.runtime.is_hip == is_hip:
            with cupy.cuda.Device(handles.ordinal):
                return operand_of(cupy.empty(1, "uint8"))
        is_tensor = torch and isinstance(array, torch.Tensor)
        if torch and is_tensor and (torch.version.hip if is_hip else torch.version.cuda):
            return operand_of(torch.empty(1, device=f"cuda:{handles.ordinal}"))
    return None
