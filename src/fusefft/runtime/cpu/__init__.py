"""The CPU as a device: LLVM compiles for it, and a pool of threads runs the code."""

from fusefft.runtime.cpu.device import CpuDevice, cpu_device

__all__ = ["CpuDevice", "cpu_device"]
