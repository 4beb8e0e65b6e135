"""How a pass that stores 16-bit numbers reports the largest of them.

The peak is the largest magnitude of any finite real or imaginary part, taken before narrowing.
It travels as a key: the top 32 bits of its representation in the pass's precision, which order as
the magnitudes do. The engine zeroes PEAK_SLOTS unsigned 32-bit words at the argument PEAK, a
kernel raises any of them to its keys, and the engine reads the largest.

With Overflow.RAISE, keys of values that fit need not be reported. With Overflow.RESCALE the pass
runs twice. It multiplies what it stores by the argument GAIN, but reports the peak from before
that; where GAIN is zero it stores nothing.
"""

from __future__ import annotations

import math
import struct

from fusefft.ir.scalar import Scalar

PEAK = "peak"
GAIN = "gain"
PEAK_SLOTS = 64

OVERFLOWS_AT = {Scalar.FLOAT16: 65520.0, Scalar.BFLOAT16: math.ldexp(2 - 2**-8, 127)}
"""The smallest magnitude that rounds to infinity."""


def peak_of(key: int, precision: Scalar) -> float:
    if precision is Scalar.FLOAT32:
        return float(struct.unpack("<f", struct.pack("<I", key))[0])
    return float(struct.unpack("<d", struct.pack("<Q", key << 32))[0])


def fitting_factor(peak: float, stored: Scalar, precision: Scalar) -> float:
    """The power of two that takes `peak` to where `stored` keeps the most of what lies below.

    For float16 that is between 2^14 and 2^15. bfloat16 has the range of float32, so its values
    are moved only when they are near either end of it.
    """
    exponent = math.frexp(peak)[1]
    if peak == 0 or (stored is Scalar.BFLOAT16 and -64 < exponent < 127):
        return 1.0
    reach = 126 if precision is Scalar.FLOAT32 else 1022
    return math.ldexp(1.0, max(-reach, min(reach, 15 - exponent)))
