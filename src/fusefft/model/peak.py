"""Lets a pass report the largest number that it stores, if the target's type may not hold it.

The peak is the largest magnitude of any finite real or imaginary part, taken before narrowing.
It travels as a key: the top 32 bits of its representation, which order as the magnitudes do. That
representation is in the pass's precision, or, if the key has the bit DOUBLE_KEY, in the double
precision that a callback computed in. The engine zeroes PEAK_SLOTS unsigned 32-bit words at the
argument PEAK, a kernel raises any of them to its keys, and the engine reads the largest.

With Overflow.RAISE, keys of values that fit need not be reported. With Overflow.RESCALE the pass
runs twice. It multiplies what it stores by the argument GAIN, but reports the peak from before
that; where GAIN is zero it stores nothing.
"""

from __future__ import annotations

import math
import struct

from fusefft.ir.memory import Write
from fusefft.ir.real import Real, call, select_real
from fusefft.ir.scalar import Scalar

PEAK = "peak"
GAIN = "gain"
PEAK_SLOTS = 64
DOUBLE_KEY = 1 << 31

OVERFLOWS_AT = {
    Scalar.FLOAT16: 65520.0,
    Scalar.BFLOAT16: math.ldexp(2 - 2**-8, 127),
    Scalar.FLOAT32: math.ldexp(2 - 2**-24, 127),
}
"""The smallest magnitude that rounds to infinity."""


def watched_value(write: Write) -> Real:
    """Give a value whose key reaches OVERFLOWS_AT exactly if the write overflows."""
    assert isinstance(write.value, Real)
    if write.buffer.scalar is not Scalar.FLOAT32:
        return write.value
    # A key has too few bits to tell the largest float32 from the next numbers, so they move up.
    size = call("fabs", write.value)
    return select_real((size < OVERFLOWS_AT[Scalar.FLOAT32]) | ~(size < 2.0**128), size, 2.0**128)


def times_gain(write: Write) -> tuple[Write, Real]:
    """Give the write multiplied by GAIN, and that argument, in the precision of its value."""
    assert isinstance(write.value, Real)
    gain = write.value.make("var", data=GAIN)
    return write._replace(value=write.value * gain), gain


def peak_of(key: int, precision: Scalar) -> float:
    """Read the key of a pass of that precision."""
    if precision is Scalar.FLOAT32 and key < DOUBLE_KEY:
        return float(struct.unpack("<f", struct.pack("<I", key))[0])
    return float(struct.unpack("<d", struct.pack("<Q", key % DOUBLE_KEY << 32))[0])


def fitting_factor(peak: float, stored: Scalar, precision: Scalar) -> float:
    """Find the power of two that takes `peak` to where `stored` keeps the most of what is below.

    For float16 that is between 2^14 and 2^15. bfloat16 and float32 have a wide range, so their
    values are moved only when they are near either end of it.
    """
    exponent = math.frexp(peak)[1]
    if peak == 0 or (stored is not Scalar.FLOAT16 and -64 < exponent < 127):
        return 1.0
    may_be_single = precision is Scalar.FLOAT32 and -149 < exponent <= 128
    reach = 126 if may_be_single else 1022
    return math.ldexp(1.0, max(-reach, min(reach, 15 - exponent)))
