"""HIP C++ to machine code. This needs hipRTC alone: no GPU."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from hip import hip, hiprtc

from fusefft.errors import DeviceError
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary


@cache
def version() -> str:
    """The release of HIP, since hipRTC's own number stays the same from one to the next."""
    try:
        _checked(hiprtc.hiprtcVersion())
        (number,) = _checked(hip.hipRuntimeGetVersion())
    except RuntimeError as error:
        raise DeviceError(
            "ROCm's libamdhip64 and libhiprtc were not found; install ROCm, or set ROCM_PATH"
        ) from error
    return f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"


def compile_for(source: str, architecture: str) -> Binary:
    """A code object for an architecture such as "gfx90a" or "gfx90a:sramecc+:xnack-"."""
    options = [f"--offload-arch={architecture}", "-O3", "-Rpass-analysis=kernel-resource-usage"]
    key = ["hiprtc", version(), *options, source]
    return disk_cache.fetch(key, lambda: _compile(source, options))


def _compile(source: str, options: list[str]) -> Binary:
    text = source.encode()
    (program,) = _checked(hiprtc.hiprtcCreateProgram(text, b"fusefft.hip", 0, [], []))
    try:
        encoded = [option.encode() for option in options]
        (status,) = hiprtc.hiprtcCompileProgram(program, len(encoded), encoded)
        log = _read(program, hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise DeviceError(f"hipRTC refused a kernel ({options[0]}): {report[:2000]}")
        return Binary.reported(
            _read(program, hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode),
            re.findall(r" VGPRs: (\d+)", report),
            re.findall(r"ScratchSize \[bytes/lane\]: (\d+)", report),
        )
    finally:
        hiprtc.hiprtcDestroyProgram(program.createRef())


def _read(program: Any, get_size: Any, get: Any) -> bytes:
    (size,) = _checked(get_size(program))
    buffer = bytearray(size + 1)
    _checked(get(program, buffer))
    return bytes(buffer[:size])


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise DeviceError(f"hipRTC failed with {result[0].name}")
    return result[1:]
