"""HIP C++ to machine code. This needs hipRTC alone: no GPU."""

from __future__ import annotations

from functools import cache

from hip import hip, hiprtc

from fusefft.errors import DeviceError
from fusefft.runtime.device import Binary
from fusefft.runtime.rtc import Compiler

_COMPILER = Compiler(
    name="hipRTC",
    file_name=b"fusefft.hip",
    create_program=hiprtc.hiprtcCreateProgram,
    compile_program=hiprtc.hiprtcCompileProgram,
    destroy_program=lambda program: hiprtc.hiprtcDestroyProgram(program.createRef()),
    log_size=hiprtc.hiprtcGetProgramLogSize,
    get_log=hiprtc.hiprtcGetProgramLog,
    code_size=hiprtc.hiprtcGetCodeSize,
    get_code=hiprtc.hiprtcGetCode,
    registers=r" VGPRs: (\d+)",
    spilled_bytes=r"ScratchSize \[bytes/lane\]: (\d+)",
)


@cache
def version() -> str:
    """Return the release of HIP, since hipRTC's own number stays the same from one to the next."""
    try:
        _COMPILER.checked(hiprtc.hiprtcVersion())
        (number,) = _COMPILER.checked(hip.hipRuntimeGetVersion())
    except RuntimeError as error:
        raise DeviceError(
            "ROCm's libamdhip64 and libhiprtc were not found; install ROCm, or set ROCM_PATH"
        ) from error
    return f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"


def compile_for(source: str, architecture: str) -> Binary:
    """Compile a code object for an architecture such as "gfx90a" or "gfx90a:sramecc+:xnack-"."""
    options = [f"--offload-arch={architecture}", "-O3", "-Rpass-analysis=kernel-resource-usage"]
    return _COMPILER.compile(source, version(), options)
