"""CUDA C++ to machine code. This needs NVRTC alone: no driver and no GPU."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from cuda.bindings import nvrtc

from fusefft.errors import DeviceError
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary


@cache
def version() -> tuple[int, int]:
    try:
        major, minor = _checked(nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise DeviceError(
            "NVRTC, the CUDA compiler, was not found; install fusefft[cuda13] or fusefft[cuda12]"
        ) from error
    return major, minor


def compile_for(source: str, architecture: str) -> Binary:
    """A cubin for an architecture such as "sm_90". `spilled_bytes` is a thread's local memory."""
    options = [f"--gpu-architecture={architecture}", "--std=c++17", "--ptxas-options=-v"]
    if version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache would report no registers
    key = ["nvrtc", repr(version()), *options, source]
    return disk_cache.fetch(key, lambda: _compile(source, options))


def _compile(source: str, options: list[str]) -> Binary:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"fusefft.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise DeviceError(f"NVRTC refused a kernel ({options[0]}): {report[:2000]}")
        return Binary.reported(
            _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            re.findall(r"Used (\d+) registers", report),
            re.findall(r"(\d+) bytes stack frame", report),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: Any, get_size: Any, get: Any) -> bytes:
    (size,) = _checked(get_size(program))
    buffer = bytearray(size)
    _checked(get(program, buffer))
    return bytes(buffer)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise DeviceError(f"NVRTC failed with {result[0].name}")
    return result[1:]
