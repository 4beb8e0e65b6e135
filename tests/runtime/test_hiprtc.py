"""HIP kernels compile, and report their registers, with no GPU."""

from test_nvrtc import HUNGRY


def test_registers_and_spills_are_reported(rocm, python):
    program = f"""
from fusefft.runtime.hiprtc import compile_for
for waves in (1, 8):
    binary = compile_for({HUNGRY!r} % waves, "gfx90a")
    print(binary.registers, binary.spilled_bytes)
"""
    figures = python("-c", program, LD_LIBRARY_PATH=rocm).stdout.split()
    roomy, roomy_spill, capped, capped_spill = map(int, figures)
    assert 48 < roomy <= 128 and roomy_spill == 0
    assert capped == 64 and capped_spill > 0
