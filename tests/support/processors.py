"""CPU devices other than the host's own: other vector widths, older processors, small caches."""

import dataclasses
import functools

from fusefft.runtime.cpu import CpuDevice, cpu_device
from fusefft.runtime.cpu.compiler import Target, host

WIDTHS = [16, 32, 64]


@functools.cache
def processor(vector_bytes=None, tile_bytes=None):
    """LLVM cuts up vectors that are wider than the host's. At 16 bytes an x86 has only SSE2."""
    limits, target = cpu_device().limits, host()
    limits = dataclasses.replace(
        limits,
        vector_bytes=vector_bytes or limits.vector_bytes,
        tile_bytes=tile_bytes or limits.tile_bytes,
    )
    if vector_bytes == 16 and target.triple.startswith("x86_64"):
        target = Target(target.triple, "x86-64")
    return CpuDevice(target, limits)


class Counting:
    """A device with nothing loaded yet, which notes what it is asked to compile."""

    def __init__(self):
        self.limits, self.model, self.dialect = cpu_device().limits, cpu_device().model, "llvm"
        self.facts, self.load = cpu_device().facts, cpu_device().load
        self.allocate, self.upload = cpu_device().allocate, cpu_device().upload
        self.sources = []

    def compile(self, source):
        self.sources.append(source)
        return cpu_device().compile(source)
