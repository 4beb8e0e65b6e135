"""CUDA C++ to machine code. This needs NVRTC alone: no driver and no GPU."""

from __future__ import annotations

import os
from functools import cache

from cuda.bindings import nvrtc
from cuda.pathfinder import load_nvidia_dynamic_lib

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
    # The slow path of a sine has a frame too, which costs nothing.
    spilled_bytes=r"(\d+) bytes stack frame, [1-9]\d* bytes spill stores",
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


@cache
def build_name() -> str:
    """Name the exact compiler. NVRTC does not tell its patch level, so its file stands for that."""
    major, minor = version()
    path = load_nvidia_dynamic_lib("nvrtc").abs_path
    status = os.stat(path) if path else None
    build = f"{status.st_size} bytes of {int(status.st_mtime)}" if status else os.urandom(8).hex()
    return f"NVRTC {major}.{minor} ({build})"


@cache
def _check_architecture(architecture: str) -> None:
    (known,) = _COMPILER.checked(nvrtc.nvrtcGetSupportedArchs())
    number, major = int(architecture.removeprefix("sm_")), version()[0]
    if number in known:
        return
    remedy = "no release of CUDA that fusefft supports can"
    if number < min(known) and major > 12:
        remedy = "the card needs CUDA 12: install fusefft[cuda12] in place of fusefft[cuda13]"
    elif number > min(known):
        remedy = "the card needs a later one: install or upgrade fusefft[cuda13]"
    raise DeviceError(f"the NVRTC of CUDA {major} cannot compile for {architecture}; {remedy}")


def compile_for(source: str, architecture: str) -> Binary:
    """Compile a cubin for an architecture such as "sm_90"."""
    build = build_name()
    _check_architecture(architecture)
    options = [f"--gpu-architecture={architecture}", "--std=c++17", "--ptxas-options=-v"]
    if version() >= (12, 4):
        options.append("--minimal")  # it leaves out declarations that take 20 ms to read
    if version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache would report no registers
    return _COMPILER.compile(source, build, options)
