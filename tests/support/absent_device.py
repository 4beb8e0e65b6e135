"""A named target as a device that compiles for real and runs nothing.

As a program, it compiles every kind of kernel for the target that it is given.
"""

import importlib
import sys
from types import SimpleNamespace
from unittest import mock

from fusefft.engine import compiling, self_test
from fusefft.engine.extremes import value_range
from fusefft.ir.names import SOURCE
from fusefft.ir.scalar import Scalar
from fusefft.model.layout import Layout
from fusefft.runtime.targets import TARGETS
from support.kernel_kinds import LARGE, SMALL


class AbsentDevice:
    def __init__(self, target):
        self.model = target
        self.dialect, self.limits = TARGETS[target]
        self.compiled = []

    def __str__(self):
        return self.model

    def facts(self):
        return {}

    def compile(self, source):
        name = {"cuda": "nvrtc", "hip": "hiprtc"}[self.dialect]
        compiler = importlib.import_module(f"fusefft.runtime.{name}")
        self.compiled.append(compiler.compile_for(source, self.model))
        return self.compiled[-1]

    def load(self, binary, entry):
        assert entry.threads <= self.limits.block_threads
        assert entry.shared_bytes <= self.limits.tile_bytes
        assert entry.cluster <= self.limits.cluster
        return lambda blocks, arguments, stream: None

    def link(self, launches, formats, owners):
        return lambda values, stream, workers: None

    def new_stream(self):
        return None

    def free_bytes(self):
        return 2**36

    def allocate(self, nbytes, stream=None):
        return SimpleNamespace(address=0)

    def upload(self, address, array, stream=None):
        pass

    def download(self, array, address, stream=None):
        array.fill(0)


def compile_every_kind(target):
    """One call of every five is compiled in the safe form."""
    device, sources = AbsentDevice(target), []
    for number, call in enumerate((SMALL | LARGE).values()):
        passed = self_test.Capabilities(needs_safe_code=number % 5 == 3)
        with (
            mock.patch.object(self_test, "require", return_value=passed),
            mock.patch.object(compiling, "CHECKED_DIALECTS", ()),
        ):
            sources += call.plan(device).sources()
            narrow = Layout.contiguous((65,), Scalar.BFLOAT16, is_complex=True)
            value_range(narrow, {SOURCE: 0}, device, None)
    assert any("read_volatile(" in source for source in sources)
    assert len(device.compiled) > len(SMALL)
    assert all(each.code.startswith(b"\x7fELF") and each.registers for each in device.compiled)
    return sources


if __name__ == "__main__":
    compile_every_kind(sys.argv[1])
