"""What the adapters for CUDA and HIP arrays share."""

from __future__ import annotations

from typing import Any

from fusefft.errors import DeviceError
from fusefft.runtime.device import Device

LEGACY_STREAM = 1
"""CUDA's other name for stream 0, which the exchange protocols use."""


def gpu(ordinal: int, is_hip: bool = False) -> Device:
    try:
        if is_hip:
            from fusefft.runtime.hip import hip_device

            return hip_device(ordinal)
        from fusefft.runtime.cuda import cuda_device

        return cuda_device(ordinal)
    except ImportError as error:
        extra = "fusefft[hip]" if is_hip else "fusefft[cuda13] or fusefft[cuda12]"
        raise DeviceError(f"the array lies on a GPU; install {extra} ({error})") from error


def stream_handle(stream: Any) -> int:
    """Find the driver's handle of a user's stream."""
    if hasattr(stream, "ptr"):
        return int(stream.ptr)
    if hasattr(stream, "cuda_stream"):
        return int(stream.cuda_stream)
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(
        "stream must be a CuPy or PyTorch stream or have __cuda_stream__, "
        f"not {type(stream).__name__}"
    )
