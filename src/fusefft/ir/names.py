"""Names the addresses and numbers that a run passes to its kernels."""

SOURCE = "source"
TARGET = "target"
SCALE = "scale"


def imag_name(name: str) -> str:
    """Name the second plane of planar data."""
    return f"{name}_imag"


def parameter_name(slot: int, imag: bool = False) -> str:
    """Name a callback's parameter. A user's own name never reaches a kernel.

    A scalar parameter is a `real_variable` or an `int_variable` of this name.
    """
    return f"param{slot}_imag" if imag else f"param{slot}"
