"""CUDA C++ to machine code. This needs NVRTC alone: no driver and no GPU."""

from __future__ import annotations

from functools import cache

from cuda.bindings import nvrtc

from fusefft.errors import DeviceError
from fusefft.runtime.device import Binary
from fusefft.runtime.rtc import Compiler

_COMPILER = Compiler(
    name="NVRTC",
    file_name=b"fusefft.cu",
    create_program=nvrtc.nvrtcCreateProgram,
    compile_program=nvrtc.nvrtcCompileProgram,
    destroy_program=nvrtc.nvrtcDestroyProgram,
    log_size=nvrtc.nvrtcGetProgramLogSize,
    get_log=nvrtc.nvrtcGetProgramLog,
    code_size=nvrtc.nvrtcGetCUBINSize,
    get_code=nvrtc.nvrtcGetCUBIN,
    registers=r"Used (\d+) registers",
    spilled_bytes=r"(\d+) bytes stack frame",
)


@cache
def version() -> tuple[int, int]:
    try:
        major, minor = _COMPILER.checked(nvrtc.nvrtcVersion())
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
    return _COMPILER.compile(source, repr(version()), options)
