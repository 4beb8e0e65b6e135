"""Compiles a GPU kernel in a form that its device is known to compute rightly.

Every kernel for a GPU comes through here. NVIDIA's compiler is trusted once it has passed the
self-test. With the others, each new kernel is checked too, and the verdict is kept on disk.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from fusefft.engine import kernel_check, self_test
from fusefft.engine.kernel_check import Sample
from fusefft.engine.tables import Tables
from fusefft.ir.statements import Kernel
from fusefft.render.c import Source, render
from fusefft.runtime import disk_cache
from fusefft.runtime.device import Binary, Device, Entry

CHECKED_DIALECTS = ("opencl", "hip")


class CompiledKernel(NamedTuple):
    source: Source
    entry: Entry
    binary: Binary


def compile_checked(
    kernel: Kernel, device: Device, tables: Tables, sample: Sample
) -> CompiledKernel:
    """Compile a kernel, in its safe form if need be; raise DeviceError if that is wrong too."""
    safe, _, can_run = self_test.require(device)
    source = render(kernel, device.dialect, safe)
    is_checked = can_run and device.dialect in CHECKED_DIALECTS
    if is_checked and source.table_bytes <= kernel_check.MOST_BYTES:

        def check() -> Binary:
            packed = tables.packed(source.tables, source.table_bytes, kernel.precision)
            contents, forms = packed.contents(), sorted({safe, True})
            found = kernel_check.needs_safe_code(
                kernel, contents, sample, device, "a kernel", forms
            )
            return Binary(bytes([found]))

        key = ["kernel check", *self_test.driver_key(device), repr(sample.aliases), source.text]
        with suppress(MemoryError):  # a device with no room for the check may have it for the call
            if disk_cache.fetch(key, check).code[0] != safe:
                source = render(kernel, device.dialect, safe=True)
    entry = kernel_check.entry_of(kernel, source)
    return CompiledKernel(source, entry, device.compile(source.text))
