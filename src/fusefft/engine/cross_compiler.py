"""Stands for a GPU that is not present, so that export can build its kernels and tables."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from fusefft.engine import self_test
from fusefft.errors import DeviceError
from fusefft.runtime.device import Binary, Entry, Stream
from fusefft.runtime.host import HostArray, HostMemory
from fusefft.runtime.targets import TARGETS


class CrossCompiler:
    """It compiles for one of TARGETS, keeps its memory on the host, and runs nothing."""

    platform_name = ""

    def __init__(self, target: str) -> None:
        self.model = self.architecture = target
        self.dialect, self.limits = TARGETS[target]
        # An unknown OpenCL driver may be one that gets the ordinary form of a kernel wrong.
        self_test.assume(self, self_test.Capabilities(self.dialect == "opencl", can_run=False))
        self._compile: Callable[[str, str], Binary]
        try:
            if self.dialect == "cuda":
                from fusefft.runtime import nvrtc

                self._version, self._compile = nvrtc.build_name(), nvrtc.compile_for
            elif self.dialect == "hip":
                from fusefft.runtime import hiprtc

                self._version, self._compile = hiprtc.version(), hiprtc.compile_for
            else:
                self._version, self._compile = "", lambda source, _: Binary(source.encode())
        except ImportError as error:
            extra = (
                "fusefft[hip]" if self.dialect == "hip" else "fusefft[cuda13] or fusefft[cuda12]"
            )
            raise DeviceError(f"compiling for {target} needs {extra} ({error})") from error

    def __str__(self) -> str:
        return f"an absent {self.model}"

    def facts(self) -> dict[str, str]:
        return {"driver": "absent", "compiler": self._version}

    def compile(self, source: str) -> Binary:
        return self._compile(source, self.architecture)

    def load(self, binary: Binary, entry: Entry) -> Any:
        return entry

    def free_bytes(self) -> int:
        return sys.maxsize

    def new_stream(self) -> Stream:
        return None

    def allocate(self, nbytes: int, stream: Stream = None) -> HostMemory:
        return HostMemory(nbytes)

    def upload(self, address: int, array: HostArray, stream: Stream = None) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: HostArray, address: int, stream: Stream = None) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
