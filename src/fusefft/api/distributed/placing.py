"""Which device a brick is on, and new bricks of the kind of array that a user there expects."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary

from fusefft.api.arrays import foreign_arrays, numpy_arrays
from fusefft.api.arrays.operands import Operand, operand_of
from fusefft.api.distributed.device_array import DeviceArray
from fusefft.api.views import Pairs
from fusefft.distributed.boxes import Shape
from fusefft.distributed.group import ProcessGroup
from fusefft.graph.dtypes import DType
from fusefft.runtime.device import Device, Stream

HOST = 0

_numbers: WeakKeyDictionary[Device, int] = WeakKeyDictionary()
_next_number = itertools.count(HOST + 1).__next__


def number_of(device: Device | None) -> int:
    """Names do not tell two OpenCL contexts apart, so other ranks know a device by this."""
    if device is None or device.limits.is_cpu:
        return HOST
    return _numbers.get(device) or _numbers.setdefault(device, _next_number())


def local_device(name: Any, team: ProcessGroup) -> Device:
    """The ranks of a machine take its GPUs in turn, unless the name picks one."""
    from fusefft.runtime import discovery

    device = discovery.find(name)
    if not team.local_rank or name not in (*discovery.BACK_ENDS, "gpu") or device.limits.is_cpu:
        return device
    alike = [other for other in discovery.devices_of(device.dialect) if other.model == device.model]
    return alike[team.local_rank % len(alike)]


def new_array(
    shape: Shape,
    element: DType,
    device: Device,
    relatives: Sequence[Operand],
    stream: Stream = None,
) -> Any:
    """C-contiguous, and from the library of the `relatives` where that can be."""
    like = None if device.limits.is_cpu else _array_on(device, relatives)
    library = numpy_arrays.LIBRARY if like is None else like.form.library
    if element.is_complex and not (element.scalar.is_float and library.has_dtype(element)):
        parts = DType(element.scalar, is_complex=False)
        return Pairs(new_array((*shape, 2), parts, device, relatives, stream))
    if device.limits.is_cpu:
        return library.allocator(shape, element, None)(None, None)[0]
    if like is None:
        return DeviceArray(shape, element, device)
    array = like.arrays[0]
    with nullcontext() if stream is None else library.using(array, stream):
        own_stream = library.stream(array) if stream is None else stream
        return library.allocator(shape, element, device)(array, own_stream)[0]


def _array_on(device: Device, relatives: Sequence[Operand]) -> Operand | None:
    """One of the relatives, or an empty array of their library, that can allocate on the device."""
    for relative in relatives:
        if relative.form.place is device and relative.form.library is not foreign_arrays.LIBRARY:
            return relative
    handles: Any = device
    if device.dialect == "opencl":
        import pyopencl.array

        return operand_of(pyopencl.array.Array(handles.queue, (0,), "uint8"))
    is_hip = device.dialect == "hip"
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    for array in (relative.arrays[0] for relative in relatives):
        if cupy and isinstance(array, cupy.ndarray) and cupy.cuda.runtime.is_hip == is_hip:
            with cupy.cuda.Device(handles.ordinal):
                return operand_of(cupy.empty(1, "uint8"))
        is_tensor = torch and isinstance(array, torch.Tensor)
        if torch and is_tensor and (torch.version.hip if is_hip else torch.version.cuda):
            return operand_of(torch.empty(1, device=f"cuda:{handles.ordinal}"))
    return None
