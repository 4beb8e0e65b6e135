"""The Device protocol on the CPU."""

import numpy as np
import pytest

from fusefft.errors import DeviceError
from fusefft.runtime.cpu import cpu_device, symbols
from fusefft.runtime.cpu.compiler import Target, compile_source
from fusefft.runtime.device import Entry

FILL = """
define void @fill(i64 %block, ptr %array, double %value) {
  %place = getelementptr double, ptr %array, i64 %block
  store double %value, ptr %place
  ret void
}
"""


def test_a_function_runs_once_a_block():
    device, result = cpu_device(), np.empty(4)
    memory = device.allocate(result.nbytes)
    assert memory.address % 256 == 0
    device.upload(memory.address, np.ones(4))
    device.load(device.compile(FILL), Entry("fill", "Pd"))(3, [memory.address, 2.5], None)
    device.zero(memory.address, 8)
    device.download(result, memory.address)
    assert result.tolist() == [0, 2.5, 2.5, 1]


def test_failures_are_device_errors():
    with pytest.raises(DeviceError, match="could not compile"):
        cpu_device().compile("define nonsense")
    with pytest.raises(DeviceError, match="no function 'absent'"):
        cpu_device().load(cpu_device().compile(FILL), Entry("absent", ""))


@pytest.mark.parametrize(
    ("features", "width"),
    [("", 16), ("+avx,-avx2,+f16c", 16), ("+avx2,+f16c,-avx512f", 32), ("+avx2,+avx512f", 64)],
)
def test_the_width_follows_the_features(features, width):
    assert Target("x86_64-unknown-linux-gnu", "", features).vector_bytes == width


CALLING = """
declare float @{0}(float, float)
define void @calling(i64 %block, ptr %place) {{
  %x = load float, ptr %place
  %y = call float @{0}(float %x, float 4.0)
  %z = frem float %y, %x
  store float %z, ptr %place
  ret void
}}
"""


def test_a_function_that_no_library_has_is_an_error():
    binary = cpu_device().compile(CALLING.format("no_such_function"))
    with pytest.raises(DeviceError, match="calls no_such_function, which no library"):
        cpu_device().load(binary, Entry("calling", "P"))


@pytest.mark.parametrize(
    "triple", ["x86_64-pc-windows-msvc-elf", "aarch64-unknown-linux-gnu", "arm64-apple-darwin"]
)
def test_the_compilers_own_calls_are_found_too(triple):
    binary = compile_source(CALLING.format("hypotf"), Target(triple, ""))
    assert set(symbols.undefined_symbols(binary.code)) - {"_fltused"} == {"hypotf", "fmodf"}
