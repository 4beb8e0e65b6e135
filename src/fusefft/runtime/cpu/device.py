"""The Device protocol on the host. An address is an int, and all work is done when it returns."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from fusefft.model.limits import Limits
from fusefft.runtime.cpu.compiler import COMPILER, Code, Target, compile_source, host
from fusefft.runtime.device import Address, Binary, Entry, Launcher, Stream
from fusefft.runtime.free_memory import free_host_bytes
from fusefft.runtime.host import HostArray, HostMemory, allowed_cores

_LINE_BYTES = 2 << 20
_ARGUMENT_TYPES = {
    "P": ctypes.c_void_p,
    "q": ctypes.c_int64,
    "f": ctypes.c_float,
    "d": ctypes.c_double,
}


@dataclass(frozen=True, eq=False)
class CpuDevice:
    """The host's processor. Tests may give it other limits, or an older processor as target."""

    target: Target
    limits: Limits
    dialect = "llvm"

    def __str__(self) -> str:
        return "cpu"

    @property
    def model(self) -> str:
        return f"{self.target.triple.partition('-')[0]} {self.target.name}"

    def facts(self) -> dict[str, str]:
        return {"driver": self.target.triple, "compiler": COMPILER, "target": self.target.name}

    def compile(self, source: str) -> Binary:
        return compile_source(source, self.target)

    def load(self, binary: Binary, entry: Entry) -> Launcher:
        """Load a function that runs once a block, with the block's number as first argument."""
        code = Code(binary, entry.name)
        types = [_ARGUMENT_TYPES[letter] for letter in entry.signature]
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *types)

        def launch(blocks: int, arguments: Sequence[Any], stream: Stream) -> None:
            function = prototype(code.address)
            for block in range(blocks):
                function(block, *arguments)

        return launch

    def free_bytes(self) -> int:
        return free_host_bytes()

    def allocate(self, nbytes: int, stream: Stream = None) -> HostMemory:
        return HostMemory(nbytes)

    def upload(self, address: Address, array: HostArray, stream: Stream = None) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, array: HostArray, address: Address, stream: Stream = None) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def zero(self, address: Address, nbytes: int, stream: Stream = None) -> None:
        ctypes.memset(address, 0, nbytes)

    def synchronize(self, stream: Stream = None) -> None:
        pass

    def time(self, work: Callable[[], object], stream: Stream = None) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start


def cpu_limits(vector_bytes: int, cores: int = 1) -> Limits:
    return Limits(
        tile_bytes=_LINE_BYTES, block_threads=1, vector_bytes=vector_bytes, subgroup=1, cores=cores
    )


@cache
def cpu_device() -> CpuDevice:
    return CpuDevice(host(), cpu_limits(host().vector_bytes, len(allowed_cores())))
